"""The airfoil experiment of Tibshirani, Barber, Candès and Ramdas (2019): conformal coverage under a tilt."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import drjax
from drjax import conformal, learners
from experiments import datasets, store

PUBLISHED = {
    "no shift": 0.902,
    "shift, unweighted": 0.822,
    "shift, true weights": 0.908,
    "shift, logistic weights": 0.910,
}


def coverages(key: jax.Array, table: tuple[jax.Array, jax.Array, jax.Array]) -> dict[str, Any]:
    x, y, tilt = table
    order_key, shift_key = jax.random.split(key)
    fitted, calibration, test = jnp.split(jax.random.permutation(order_key, len(x)), [len(x) // 4, len(x) // 2])
    shifted = jax.random.choice(shift_key, test, (len(x) // 4,), p=tilt[test] / tilt[test].sum())
    residuals = y - learners.ridge(x[fitted], y[fitted], penalty=0.0)(x)

    pooled = jnp.concatenate([fitted, calibration, shifted])
    odds = jnp.exp(learners.logistic(x[pooled], jnp.arange(len(pooled)) >= len(x) // 2, penalty=1e-6)(x))

    def coverage(weights: jax.Array, rows: jax.Array) -> jax.Array:
        lower, upper = conformal.intervals(
            residuals[calibration], weights[calibration], (y - residuals)[rows], weights[rows]
        )
        return ((lower <= y[rows]) & (y[rows] <= upper)).mean()

    cases = (jnp.ones_like(y), test), (jnp.ones_like(y), shifted), (tilt, shifted), (odds, shifted)
    return {name: coverage(*case) for name, case in zip(PUBLISHED, cases, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    x, y = parser.parse_args().data.airfoil()
    x[:, [0, 4]] = np.log(x[:, [0, 4]])
    table = (x - x.mean(axis=0)) / x.std(axis=0), y, np.exp(x[:, 4] - x[:, 0])
    found = drjax.simulate.sweep(
        jax.random.key(0), coverages, lambda values: values, tuple(part[None] for part in table), 5000
    )
    store.report(
        "airfoil",
        ["case", "coverage", "published"],
        [[name, float(found[name].mean()), value] for name, value in PUBLISHED.items()],
    )


if __name__ == "__main__":
    main()
