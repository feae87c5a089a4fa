"""Can the reported uncertainty be trusted? The coverage of `fit(...).risk`, and the level of the shift test."""

import argparse
import warnings
from functools import partial
from typing import Any

import jax
import numpy as np

import drjax
from experiments import datasets, protocols, store
from experiments.accuracy import harm


def run_trial(trials: Any, learner: str, number: int) -> dict[str, Any]:
    trial = trials(number)
    result = trial.fit(learner, trial.weights(drjax.weights.auto))
    risk, measured = result.risk, trial.score(result.model)[0]
    return {
        "full": min(len(trial.split.x), len(trial.split.x_target)) == protocols.ROWS,
        "covered": risk.lower <= measured <= risk.upper,
        "error": abs(risk.value / measured - 1),
        "source error": abs(result.source_risk / measured - 1),
        "width": (risk.upper - risk.lower) / risk.value,
    }


def summarise(name: str, done: list[dict[str, Any]]) -> list[Any]:
    error, source_error, width = (np.median(store.column(done, key)) for key in ("error", "source error", "width"))
    return [name, len(done), store.column(done, "covered").mean(), error, source_error, error / source_error, width]


def risk_coverage(catalogue: datasets.Catalogue, trials: int) -> None:
    rows = []
    for suite, title in (("B", "narrowed target"), ("A", "narrow source")):
        found = {}
        for name in datasets.NAMES:
            make, classes = harm.trials_of(catalogue, suite, name)
            found[name] = store.resume(
                f"risk/{suite}-{name}", trials, partial(run_trial, make, harm.LEARNERS["linear"][classes])
            )
        every = [trial for done in found.values() for trial in done]
        rows += [
            summarise(f"{title}, 500 rows each", [trial for trial in every if trial["full"]]),
            summarise(f"{title}, all", every),
        ]
        header = ["case", "trials", "coverage", "median error", "of the source estimate", "ratio", "median width"]
        store.report(f"risk-{suite}", header, [summarise(name, done) for name, done in found.items()])
    store.report("risk", header, rows)


def unshifted(key: jax.Array, _: Any) -> jax.Array:
    return jax.random.exponential(key, (2, 200, 5))


def p_value(samples: jax.Array) -> jax.Array:
    return drjax.diagnostics.shift_test(samples[0], samples[1]).p_value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--trials", type=int, default=40)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    risk_coverage(arguments.data, arguments.trials)
    p_values = drjax.simulate.sweep(jax.random.key(0), unshifted, p_value, [0], 2000)
    store.report(
        "shift-test", ["unshifted trials", "rejected at 5%"], [[p_values.size, float(np.mean(p_values <= 0.05))]]
    )


if __name__ == "__main__":
    main()
