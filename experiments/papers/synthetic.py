"""The data of the paper's Figure 1, and Figure 3 under each reading of Equation 16."""

import argparse
import dataclasses
from typing import Any

import jax
import numpy as np
from scipy import stats

import drjax
from drjax import simulate
from experiments import store

# The narrow sample first shrinks from the broad one's width to the paper's, then moves away.
_SHRINKING = [1.0, 0.8, 0.65, 0.5, 0.4]
_MOVING = [0.0, 0.75, 1.25, 1.6, 2.0, 2.25, 2.5]


def settings(width: float) -> tuple[np.ndarray, np.ndarray]:
    """The narrow sample's means and widths."""
    widths = np.append([wide for wide in _SHRINKING if wide > width], np.full(len(_MOVING), width))
    return np.append(np.zeros(len(widths) - len(_MOVING)), _MOVING), widths


def illustration() -> dict[str, Any]:
    """A truly linear relation, where the unweighted fit is already right and the weights only add variance."""
    rng = np.random.default_rng(0)
    x = rng.normal(-1, 0.7, size=(40, 100))
    y = 0.5 * x + 0.3 * rng.normal(size=x.shape)
    weights = stats.norm.pdf(x, 1.2, 0.5) / stats.norm.pdf(x, -1, 0.7)
    weights /= weights.mean(axis=1, keepdims=True)
    grid = np.linspace(-3, 3, 200)
    lines = jax.vmap(lambda x, y, weights: drjax.learners.ridge(x, y, weights, 1e-6)(grid))
    return {
        "x": x[0], "y": y[0], "weights": weights[0], "grid": grid, "truth": 0.5 * grid,
        "source": stats.norm.pdf(grid, -1, 0.7), "target": stats.norm.pdf(grid, 1.2, 0.5),
        "unweighted": lines(x, y, np.ones_like(x)), "weighted": lines(x, y, weights),
    }  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--readings", nargs="+", choices=simulate.READINGS, default=["matching", "literal"])
    arguments = parser.parse_args()
    store.use_all_cores()
    store.save("illustration", illustration())
    found = {}
    for name in arguments.readings:
        shifts, widths = settings(simulate.READINGS[name].width)
        sweep = simulate.synthetic_sweep(jax.random.key(0), shifts, arguments.trials, reading=name, widths=widths)
        found[name] = dataclasses.asdict(sweep) | {"shifts": shifts, "widths": widths}
        errors = [
            store.geometric_mean(np.transpose(own)) for own in (sweep.unweighted, sweep.weighted, sweep.doubly_robust)
        ]
        shares = np.mean(sweep.effective_sample_size, axis=1) / sweep.rows
        table = np.column_stack([shifts, widths, shares, errors[2] / errors[1], errors[2] / errors[0]])
        store.report(
            f"synthetic-{name}", ["shift", "width", "m_eff/m", "over weighted", "over unweighted"], table.tolist()
        )
    store.save("synthetic", found)


if __name__ == "__main__":
    main()
