PYTHON ?= python3
BIN := .venv/bin
# DATA=folder reads the benchmark data from there instead of downloading it.
DATA_OPTION := $(if $(DATA),--data "$(DATA)")

.PHONY: test lint figures table experiments benchmark matrix

test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: .venv/dev
	$(BIN)/python -m experiments.synthetic
	$(BIN)/python -m experiments.bounds
	$(BIN)/python -m experiments.control_variates
	$(BIN)/python -m paper_figures synthetic bounds control_variates walkthrough

table: .venv/dev
	$(BIN)/python -m experiments.table $(DATA_OPTION)
	$(BIN)/python -m paper_figures table

experiments: .venv/benchmark
	$(BIN)/python -m experiments.harm $(DATA_OPTION)
	$(BIN)/python -m experiments.harm --learners paper --suites AB $(DATA_OPTION)
	$(BIN)/python -m experiments.ratios
	$(BIN)/python -m experiments.calibration $(DATA_OPTION)
	$(BIN)/python -m experiments.airfoil $(DATA_OPTION)
	$(BIN)/python -m experiments.application
	$(BIN)/python -m experiments.raw_tables $(DATA_OPTION)

benchmark: .venv/benchmark
	$(BIN)/python -m experiments.speed
	$(BIN)/python -m experiments.scale

matrix: .venv/benchmark
	$(BIN)/python -m experiments.matrix

# Each of these files marks that its extra is installed.
.venv/dev .venv/benchmark: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(@F)]"
	touch $@
