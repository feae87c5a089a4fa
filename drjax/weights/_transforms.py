"""Measures of weights, and transforms that trade bias for variance. Each transform returns values with mean 1."""

from typing import Any

import jax
import numpy as np

from drjax.base.arrays import Array, mean_one, namespace
from drjax.base.checks import Checks
from drjax.base.results import effective_rows
from drjax.tails import MIN_TAIL, fit_tail, tail_index, tail_size


def _checked(weights: Any) -> tuple[Checks, Array, Array]:
    checks = Checks()
    given = checks.weights(weights)
    return checks, given, mean_one(given)


def _normalized(checks: Checks, values: Array, given: Array) -> jax.Array:
    return checks.result(mean_one(values), given)


def effective_sample_size(weights: Any) -> jax.Array:
    """(Σw)² / Σw²: the number of unweighted rows whose mean would be as precise.

    >>> print(effective_sample_size([2.0, 2.0, 0.0, 0.0]))
    2.0
    """
    checks, given, values = _checked(weights)
    return checks.result(effective_rows(values), given)


def flatten(weights: Any, power: Any = 0.5) -> jax.Array:
    """w ^ power (Shimodaira 2000). Power 0 gives uniform weights and 1 leaves them alone."""
    checks, given, values = _checked(weights)
    power = checks.number("power", power, values.dtype, at_least=0, at_most=1)
    xp = namespace(values, power)
    # A plain power has no gradient at 0.
    return _normalized(checks, xp.where(values > 0, xp.where(values > 0, values, 1) ** power, power == 0), given)


def clip(weights: Any, upper: Any) -> jax.Array:
    """The multiple of the weights that has mean 1 once it is capped at `upper`, so that none exceeds it.

    >>> print(clip([1.0, 1.0, 2.0, 12.0], 2.0))
    [0.5 0.5 1.  2. ]
    """
    checks, given, values = _checked(weights)
    upper = checks.number("upper", upper, values.dtype, at_least=1)
    xp, rows = namespace(values, upper), len(values)
    message = "upper is too low for the positive weights to reach mean 1. Raise it."
    checks.require((values > 0).sum() * upper >= rows, message)
    # With the k largest at the cap, the rest are scaled to fill the remainder. The true k has the largest such scale.
    smallest_sums = xp.cumsum(xp.sort(values))[::-1]
    remainders = rows - upper * xp.arange(rows, dtype=values.dtype)
    scale = xp.where(smallest_sums > 0, remainders / xp.where(smallest_sums > 0, smallest_sums, 1), 0).max()
    return checks.result(xp.minimum(scale * values, upper), given)


def truncate(weights: Any, threshold: Any = None) -> jax.Array:
    """Cap the weights at `threshold` times their mean, √m by default (Ionides 2008), then rescale."""
    checks, given, values = _checked(weights)
    threshold = checks.number(
        "threshold", len(values) ** 0.5 if threshold is None else threshold, values.dtype, above=0
    )
    return _normalized(checks, namespace(values, threshold).minimum(values, threshold), given)


def pareto_tail_index(weights: Any) -> jax.Array:
    """The shape k of a Pareto tail fitted to the ⌈min(0.2m, 3√m)⌉ largest weights (Vehtari et al. 2024).

    Weighted means are unreliable above min(1 − 1/log₁₀ m, 0.7). It is −∞ if those weights are all equal, and NaN with
    20 rows or fewer.
    """
    checks, given, values = _checked(weights)
    return checks.result(tail_index(values), given)


def pareto_smooth(weights: Any) -> jax.Array:
    """Replace the largest weights by the quantiles of their fitted Pareto tail, none above the largest."""
    checks, given, values = _checked(weights)
    xp, size = namespace(values), tail_size(len(values))
    if size < MIN_TAIL:
        return _normalized(checks, values, given)
    order = xp.argsort(values, stable=True)
    ordered = values[order]
    index, scale, cutoff = fit_tail(ordered[-size - 1 :])
    shape = xp.where(xp.isfinite(index) & (index != 0), index, 1e-6)
    log_survival = np.log1p(-(np.arange(size) + 0.5) / size).astype(values.dtype)
    tail = xp.minimum(cutoff + scale * xp.expm1(-shape * log_survival) / shape, ordered[-1])
    # Rows tied with the cutoff, such as zeros, are not part of the tail.
    tail = xp.where(xp.isfinite(index) & (ordered[-size:] > cutoff), tail, ordered[-size:])
    return _normalized(checks, xp.concatenate([ordered[:-size], tail])[xp.argsort(order)], given)
