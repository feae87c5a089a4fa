"""Measures of weights, and transforms that trade bias for variance. Each transform returns values with mean 1."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows, safe_divide
from drjax._base.results import Weights
from drjax._base.tails import fit_tail
from drjax._inputs.arrays import float_type, pad, padded_rows, trim
from drjax._inputs.checks import Checks
from drjax._inputs.tables import Table


def _mean_one(values: Array, kept: Array) -> Array:
    return values * (kept.sum() / values.sum())


def _flatten(values: Array, kept: Array, power: Array) -> Array:
    # A plain power has no gradient at 0.
    return _mean_one(jnp.where(values > 0, (values + (values == 0)) ** power, kept * (power == 0)), kept)


def _clip(values: Array, kept: Array, upper: Array) -> Array:
    # With the k largest at the cap, the rest are scaled to fill the remainder. The true k has the largest such scale.
    remainders = kept.sum() - upper * jnp.arange(len(values), dtype=values.dtype)
    return jnp.minimum(safe_divide(remainders, jnp.cumsum(jnp.sort(values))[::-1]).max() * values, upper)


def _truncate(values: Array, kept: Array, threshold: Array | None) -> Array:
    return _mean_one(
        jnp.minimum(_mean_one(values, kept), jnp.sqrt(kept.sum()) if threshold is None else threshold), kept
    )


def _pareto_smooth(values: Array, kept: Array) -> Array:
    tail = fit_tail(values)
    top, rank = values[tail.largest], jnp.arange(len(tail.largest), dtype=values.dtype)
    shape = jnp.where(jnp.isfinite(tail.shape) & (tail.shape != 0), tail.shape, 1e-6)
    survival = (rank + 0.5) / jnp.maximum(tail.size, 1)
    quantiles = jnp.minimum(tail.cutoff + tail.scale * jnp.expm1(-shape * jnp.log(survival)) / shape, top[0])
    smoothed = jnp.where(jnp.isfinite(tail.shape) & (rank < tail.size), quantiles, top)
    return _mean_one(values.at[tail.largest].set(smoothed), kept)


def _effective_size(values: Array, _: Array) -> Array:
    return effective_rows(values)


def _tail_index(values: Array, _: Array) -> Array:
    return fit_tail(values).shape


class _Given:
    """Checked weights, on a moderate scale."""

    def __init__(self, weights: Any) -> None:
        self.checks = Checks()
        plain = self.checks.per_row("weights", weights.values if isinstance(weights, Weights) else weights)
        self.dtype, self.mask = float_type(plain), self.checks.mask(None, len(plain), weights)
        self.values = self.checks.weights(weights, len(plain), self.mask, any_scale=True)

    def number(self, name: str, value: Any, **limits: Any) -> Any:
        return self.checks.number(name, value, self.dtype, **limits)

    def measure(self, core: Callable[..., Array], *settings: Any) -> Array:
        rows = padded_rows(self.values)
        kept = Table(self.values, self.mask).padded_weight(rows, self.dtype)
        return self.checks.run(core, pad(self.values, rows, dtype=self.dtype), kept, *settings)

    def transform(self, core: Callable[..., Array], *settings: Any) -> Array:
        return trim(self.measure(core, *settings), len(self.values))


def effective_sample_size(weights: Any) -> Array:
    """(Σw)² / Σw²: the number of unweighted rows whose mean would be as precise.

    >>> print(effective_sample_size([2.0, 2.0, 0.0, 0.0]))
    2.0
    """
    return _Given(weights).measure(_effective_size)


def flatten(weights: Any, power: Any = 0.5) -> Array:
    """w ^ power (Shimodaira 2000). Power 0 gives uniform weights and 1 leaves them alone."""
    given = _Given(weights)
    return given.transform(_flatten, given.number("power", power, at_least=0, at_most=1))


def clip(weights: Any, upper: Any) -> Array:
    """The multiple of the weights that has mean 1 once it is capped at `upper`, so that none exceeds it.

    >>> print(clip([1.0, 1.0, 2.0, 12.0], 2.0))
    [0.5 0.5 1.  2. ]
    """
    given = _Given(weights)
    upper, rows = (
        given.number("upper", upper, at_least=1),
        len(given.values) if given.mask is None else given.mask.sum(),
    )
    message = "upper is too low for the positive weights to reach mean 1. Raise it."
    given.checks.require((given.values > 0).sum() * upper >= rows, message)
    return given.transform(_clip, upper)


def truncate(weights: Any, threshold: Any = None) -> Array:
    """Cap the weights at `threshold` times their mean, √m by default (Ionides 2008), then rescale."""
    given = _Given(weights)
    return given.transform(_truncate, given.number("threshold", threshold, above=0))


def pareto_tail_index(weights: Any) -> Array:
    """The shape k of a Pareto tail fitted to the ⌈min(0.2m, 3√m)⌉ largest of m positive weights (Vehtari et al. 2024).

    Weighted means are unreliable above min(1 − 1/log₁₀ m, 0.7). Weights tied with the next largest are not in the tail,
    and k is kept low if the ten largest are alike, as a subgroup's are. It is −∞ if fewer than five weights are in the
    tail, and NaN with 20 rows or fewer.
    """
    return _Given(weights).measure(_tail_index)


def pareto_smooth(weights: Any) -> Array:
    """Replace the largest weights by the quantiles of their Pareto tail, none above the largest, and rescale."""
    return _Given(weights).transform(_pareto_smooth)
