PYTHON ?= python3
BIN := .venv/bin
# DATA=folder reads the benchmark data from there instead of downloading it.
DATA_OPTION := $(if $(DATA),--data "$(DATA)")

.PHONY: test test-newest lint figures table experiments benchmark matrix

test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# A quick part of the tests under a newer Python than .python-version names: make test-newest PYTHON=python3.15
test-newest:
	$(PYTHON) -m venv .venv/newest
	.venv/newest/bin/python -m pip install --quiet --editable . pytest
	.venv/newest/bin/python -m pytest -q tests/solvers tests/learners/test_ridge.py tests/test_export.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

figures: .venv/dev
	$(BIN)/python -m experiments.papers.headline
	$(BIN)/python -m experiments.papers.synthetic
	$(BIN)/python -m experiments.papers.bounds
	$(BIN)/python -m experiments.papers.control_variates
	$(BIN)/python -m paper_figures headline synthetic bounds control_variates walkthrough

table: .venv/dev
	$(BIN)/python -m experiments.papers.table $(DATA_OPTION)
	$(BIN)/python -m paper_figures table

experiments: .venv/benchmark
	$(BIN)/python -m experiments.accuracy.harm $(DATA_OPTION)
	$(BIN)/python -m experiments.accuracy.harm --parts papers_learners --suites AB $(DATA_OPTION)
	$(BIN)/python -m experiments.accuracy.ablation $(DATA_OPTION)
	$(BIN)/python -m experiments.accuracy.questions $(DATA_OPTION)
	$(BIN)/python -m experiments.accuracy.long_tables
	$(BIN)/python -m experiments.accuracy.against_catboost $(DATA_OPTION)
	$(BIN)/python -m experiments.accuracy.ratios
	$(BIN)/python -m experiments.accuracy.calibration
	$(BIN)/python -m experiments.papers.airfoil $(DATA_OPTION)
	$(BIN)/python -m experiments.papers.application
	$(BIN)/python -m experiments.accuracy.raw_tables $(DATA_OPTION)

benchmark: .venv/benchmark
	$(BIN)/python -m experiments.speed.races
	$(BIN)/python -m experiments.speed.scale

matrix: .venv/benchmark
	$(BIN)/python -m experiments.speed.matrix

# Each of these files marks that its extra is installed.
.venv/dev .venv/benchmark: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(@F)]"
	touch $@
