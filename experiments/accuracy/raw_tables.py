"""Whole tables with default settings and no preprocessing: cadata under an induced shift, and the natural shifts."""

import argparse
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error

import drjax
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor
from experiments import datasets, protocols, store, timing
from experiments.accuracy import natural_shifts


def cadata(catalogue: datasets.Catalogue) -> None:
    """Every row is used: a biased sample of half of them is the target, and the others are the source."""
    x, y = catalogue.load("cadata")
    rows: list[list[Any]] = []
    for side in protocols.SIDES:
        biased = drjax.simulate.biased_sample(jax.random.key(0), x, drjax.simulate.alpha_at_quantile(x, side)).mask
        target = np.asarray(biased) & (np.arange(len(x)) % 2 == 0)
        run = partial(drjax.fit, x[~target], y[~target], x[target])
        seconds, result = [timing.readable(timing.seconds(run)) for _ in range(2)], run()
        errors = [
            mean_squared_error(y[target], model(x[target])) ** 0.5
            for model in (result.unweighted, result.weighted, result.model)
        ]
        peak = timing.peak_megabytes()
        sizes = f"{np.sum(~target)} + {target.sum()}"
        rows.append(
            [side, sizes, *(f"{value:,.0f}" for value in (*errors, result.risk.value**0.5)), *seconds, f"{peak:.0f}"]
        )
    header = [
        "target's quantile",
        "rows",
        "RMSE: unweighted",
        "weighted",
        "doubly robust",
        "estimated",
        "first call",
        "second",
        "peak MB",
    ]
    store.report("cadata", header, rows)


def natural() -> None:
    rows = []
    for name, shift in natural_shifts.SHIFTS.items():
        x, y, x_target, y_target = shift.load()
        classes = shift.kind == "class"
        model = (DoublyRobustClassifier if classes else DoublyRobustRegressor)().fit(x, y, X_target=x_target)
        corrected, plain = (
            log_loss(y_target, own.predict_proba(x_target))
            if classes
            else mean_squared_error(y_target, own.predict(x_target))
            for own in (model, clone(model).fit(x, y))
        )
        expected = f"{model.risk_.lower:.3g} to {model.risk_.upper:.3g}"
        rows.append(
            [
                name,
                f"{len(x)} + {len(x_target)}",
                f"{model.effective_sample_size_:.0f}",
                corrected / plain,
                f"{corrected:.3g}",
                expected,
            ]
        )
    store.report("natural", ["shift", "rows", "m_eff", "loss over unweighted", "loss", "expected"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    cadata(parser.parse_args().data)
    natural()


if __name__ == "__main__":
    main()
