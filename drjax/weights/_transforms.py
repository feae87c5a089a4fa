"""Measures of weights, and transforms that trade bias for variance.

A transform's core gives a rising function of the weight, which applies to the source's rows and to new ones alike.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows, safe_divide
from drjax._base.ordering import sort_order
from drjax._base.programs import run
from drjax._base.pytrees import Bound, bind, pytree
from drjax._base.results import Weights
from drjax._base.tails import fit_tail
from drjax._inputs.arrays import beside, float_type, pad, padded_rows, trim, widen
from drjax._inputs.checks import Checks
from drjax._inputs.tables import Table
from drjax.typing import Scalar, WeightsLike
from drjax.weights._given import mean_ratio


def _power(values: Array, power: Array) -> Array:
    # A plain power has no gradient at 0.
    return jnp.where(values > 0, (values + (values == 0)) ** power, power == 0)


def _capped(values: Array, scale: Array, cap: Array) -> Array:
    return jnp.minimum(scale * values, cap)


def _replaced(values: Array, top: Array, smoothed: Array) -> Array:
    return jnp.where(values > top[0], jnp.interp(values, top, smoothed), values)


def _flatten(values: Array, row_weights: Array, power: Array) -> Bound:
    return bind(_power, power=power)


def _clip(values: Array, row_weights: Array, upper: Array) -> Bound:
    """min(scale · w, upper), with mean 1.

    With the k largest at the cap, the rest are scaled to fill the remainder. The true k has the largest such scale.
    """
    order = sort_order(values)
    above = row_weights.sum() - jnp.cumsum(row_weights[order])
    remainder = row_weights.sum() - upper * above
    below = jnp.cumsum((row_weights * values)[order])
    scale = safe_divide(remainder, below).max()
    return bind(_capped, scale=scale, cap=upper)


def _truncate(values: Array, row_weights: Array, threshold: Array | None, unit: Array) -> Bound:
    cap = unit * jnp.sqrt((row_weights > 0).sum(dtype=row_weights.dtype)) if threshold is None else threshold
    return bind(_capped, scale=unit, cap=cap)


def _pareto_smooth(values: Array, row_weights: Array) -> Bound:
    """Pareto smoothing (Vehtari et al. 2024): the j-th largest of the tail's M weights becomes its quantile

    cutoff + scale · (S^(−shape) − 1) / shape,  at the survival probability S = (j − ½) / M.
    """
    tail = fit_tail(values)
    top = values[tail.largest]
    rank = jnp.arange(len(tail.largest), dtype=values.dtype)
    shape = jnp.where(jnp.isfinite(tail.shape) & (tail.shape != 0), tail.shape, 1e-6)
    survival = (rank + 0.5) / jnp.maximum(tail.size, 1)
    quantiles = tail.cutoff + tail.scale * jnp.expm1(-shape * jnp.log(survival)) / shape
    quantiles = jnp.minimum(quantiles, top[0])
    smoothed = jnp.where(jnp.isfinite(tail.shape) & (rank < tail.size), quantiles, top)
    return bind(_replaced, top=top[::-1], smoothed=smoothed[::-1])


@pytree
class _Transformed:
    """function(ratio / unit) / mean."""

    ratio: Any
    unit: Array
    function: Bound
    mean: Array

    def of(self, ratios: Array) -> Array:
        return self.function(ratios / self.unit) / self.mean

    def __call__(self, x: Any) -> Array:
        return run(_Transformed.of, replace(self, ratio=None), self.ratio(x))


def _transform(
    values: Array, row_weights: Array, core: Callable[..., Bound], rescale: bool
) -> tuple[Array, Bound, Array]:
    function = core(values, row_weights)
    found = function(values) * (row_weights > 0)
    mean = row_weights @ found / row_weights.sum() if rescale else jnp.ones((), found.dtype)
    return found / mean, function, mean


def _tail_index(values: Array) -> Array:
    return fit_tail(values).shape


def _measure(core: Callable[[Array], Array], weights: WeightsLike) -> Array:
    checks = Checks()
    dtype = float_type(checks.per_row("weights", weights.values if isinstance(weights, Weights) else weights))
    values = checks.weights(weights, None, None, any_scale=True)
    return checks.run(core, pad(values, padded_rows(values), dtype=dtype))


class _Given:
    """Checked ratios in their `unit`, which is their mean under the `row_weights`."""

    def __init__(self, weights: WeightsLike) -> None:
        self.checks = Checks()
        self.weights = weights
        plain = self.checks.per_row("weights", weights.values if isinstance(weights, Weights) else weights)
        source_weight = weights.source_weight if isinstance(weights, Weights) else None
        table = Table(plain, None if source_weight is None else self.checks.array("weights", source_weight))
        self.dtype = float_type(plain)
        self.row_weights = table.padded_weight(len(plain), self.dtype)
        values = widen(self.checks.weights(plain, len(plain), table.mask))
        self.unit = mean_ratio(values, self.row_weights)
        self.values = values / self.unit

    def number(self, name: str, value: Any, **limits: Any) -> Any:
        return self.checks.number(name, value, self.dtype, **limits)

    def transform(self, core: Callable[..., Bound], rescale: bool = True, **settings: Any) -> Any:
        padded = (pad(vector, padded_rows(self.values), dtype=self.dtype) for vector in (self.values, self.row_weights))
        values, function, mean = self.checks.run(_transform, *padded, bind(core, **settings), rescale=rescale)
        values = trim(values, len(self.values))
        if not isinstance(self.weights, Weights):
            return values
        ratio = _Transformed(self.weights.ratio, beside(self.unit.astype(self.dtype), values), function, mean)
        return replace(self.weights, values=values, ratio=ratio)


def effective_sample_size(weights: WeightsLike) -> Array:
    """(Σw)² / Σw²: the number of unweighted rows whose mean would be as precise.

    >>> print(effective_sample_size([2.0, 2.0, 0.0, 0.0]))
    2.0
    """
    return _measure(effective_rows, weights)


def flatten(weights: WeightsLike, power: Scalar = 0.5) -> Weights | Array:
    """w ^ power (Shimodaira 2000). Power 0 gives uniform weights and 1 leaves them alone.

    Like every transform, it gives an array with mean 1 for an array, and for `Weights` gives `Weights` whose `ratio`
    is transformed too.
    """
    given = _Given(weights)
    return given.transform(_flatten, power=given.number("power", power, at_least=0, at_most=1))


def clip(weights: WeightsLike, upper: Scalar) -> Weights | Array:
    """The multiple of the weights that has mean 1 once it is capped at `upper`, so that none exceeds it.

    >>> print(clip([1.0, 1.0, 2.0, 12.0], 2.0))
    [0.5 0.5 1.  2. ]
    """
    given = _Given(weights)
    cap = given.number("upper", upper, at_least=1)
    message = "upper is too low for the positive weights to reach mean 1. Raise it."
    positive = (given.row_weights * (given.values > 0)).sum()
    given.checks.require(positive * cap >= given.row_weights.sum(), message)
    return given.transform(_clip, False, upper=cap)


def truncate(weights: WeightsLike, threshold: Scalar | None = None, *, normalize: bool = True) -> Weights | Array:
    """Cap the weights at `threshold` times their mean, √m by default (Ionides 2008), then rescale.

    With `normalize=False` it is min(w, threshold), on the weights' own scale, with the same default cap.

    >>> print(truncate([1.0, 2.0, 9.0], 3.0, normalize=False))
    [1. 2. 3.]
    """
    given = _Given(weights)
    unit = given.dtype.type(1) if normalize else given.unit.astype(given.dtype)
    return given.transform(
        _truncate, bool(normalize), threshold=given.number("threshold", threshold, above=0), unit=unit
    )


def pareto_tail_index(weights: WeightsLike) -> Array:
    """The shape k of a Pareto tail fitted to the ⌈min(0.2m, 3√m)⌉ largest of m positive weights (Vehtari et al. 2024).

    Weighted means are unreliable above min(1 − 1/log₁₀ m, 0.7). Weights tied with the next largest are not in the tail,
    and k is kept low if the ten largest are alike, as a subgroup's are. It is −∞ if fewer than five weights are in the
    tail, and NaN with 20 rows or fewer.
    """
    return _measure(_tail_index, weights)


def pareto_smooth(weights: WeightsLike) -> Weights | Array:
    """Replace the largest weights by the quantiles of their Pareto tail, none above the largest, and rescale."""
    return _Given(weights).transform(_pareto_smooth)
