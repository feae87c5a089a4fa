"""Each weight estimator's RMSE against a known density ratio, and its effective sample size with no shift."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from drjax import weights
from drjax._inputs.options import methods_of
from experiments import peers, store

ESTIMATORS = methods_of(weights)
# From a generator and standard normal rows to target rows, and from rows to the true ratio.
Problem = tuple[int, Callable[[np.random.Generator, np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]


def normal(columns: int, mean: Any, deviation: Any = 1.0) -> Problem:
    """N(mean, deviation²) in the leading columns."""
    mean, deviation = np.broadcast_arrays(np.atleast_1d(mean), deviation)
    means, deviations = np.zeros(columns), np.ones(columns)
    means[: len(mean)], deviations[: len(mean)] = mean, deviation

    def ratio(x: np.ndarray) -> np.ndarray:
        return np.exp((stats.norm.logpdf(x, means, deviations) - stats.norm.logpdf(x)).sum(axis=1))

    return columns, lambda _, rows: means + deviations * rows, ratio


def mixture(*parts: Problem) -> Problem:
    def draw(rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        return np.stack([part[1](rng, rows) for part in parts])[
            rng.integers(len(parts), size=len(rows)), np.arange(len(rows))
        ]

    return parts[0][0], draw, lambda x: np.mean([part[2](x) for part in parts], axis=0)


GAUSSIANS = {f"mean, {d}-D": normal(d, np.full(d, d**-0.5)) for d in (1, 2, 5, 10, 20)}
FAMILIES = {
    "Gaussians": GAUSSIANS,
    "mixtures": {
        "two bumps, 1-D": mixture(normal(1, -1.0, 0.4), normal(1, 1.0, 0.4)),
        "two bumps, 5-D": mixture(normal(5, [-0.8, 0.8], 0.5), normal(5, [0.8, -0.5], 0.5)),
    },
    "scale": {"scale, 2-D": normal(2, [0, 0], 0.5), "scale, 10-D": normal(10, np.zeros(10), 0.8)},
    "sparse": {"2 columns of 50": normal(50, [0.7, 0.7])},
}
METHODS: dict[str, peers.Peer] = {
    **{
        name: partial(lambda estimator, *samples: np.asarray(estimator(*samples).values), estimator)
        for name, estimator in ESTIMATORS.items()
    },
    **{name: partial(peers.weights_or_uniform, peer) for name, peer in peers.PEERS.items()},
    "uniform": lambda x_source, _: np.ones(len(x_source)),
}


def run_trial(problem: Problem, rows: int, trial: int) -> dict[str, Any]:
    columns, draw, ratio = problem
    rng = np.random.default_rng(trial)
    source, unshifted = rng.normal(size=(2, rows, columns))
    target, truth = draw(rng, unshifted), ratio(source)
    errors = {name: np.sqrt(np.mean((method(source, target) - truth) ** 2)) for name, method in METHODS.items()}
    return errors | {f"{name} unshifted": 1 / np.mean(METHODS[name](source, unshifted) ** 2) for name in ESTIMATORS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    problems = {name: problem for family in FAMILIES.values() for name, problem in family.items()}
    done = {
        name: store.resume(
            f"ratios/{arguments.rows}-{name}", arguments.trials, partial(run_trial, problem, arguments.rows)
        )
        for name, problem in problems.items()
    }
    rows = []
    for method in METHODS:
        errors = [store.column(trials, method).mean() for trials in done.values()]
        least = (
            f"{min(store.column(t, f'{method} unshifted').min() for t in done.values()):.2f}"
            if method in ESTIMATORS
            else ""
        )
        rows.append([method, *(f"{error:.2f}" for error in errors), store.geometric_mean(errors), least])
    store.report(f"ratios-{arguments.rows}", ["method", *problems, "geometric mean", "least m_eff/m, no shift"], rows)


if __name__ == "__main__":
    main()
