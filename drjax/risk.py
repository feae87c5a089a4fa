"""Estimates of a model's expected loss on the target, from its losses on weighted source rows.

Each takes one loss and one weight per row, and an optional `mask`, and returns a `Risk` with a normal interval at
`level`. The intervals treat the weights and the model as fixed; `fit(...).risk` allows for both being estimated.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows, normalized, safe_divide, safe_norm
from drjax._base.results import Risk
from drjax._inputs.arrays import Numbers, float_type, pad, padded_rows, widen
from drjax._inputs.checks import Checks, normal_quantile
from drjax._inputs.tables import Table
from drjax.inference._aipw import augmented_mean
from drjax.typing import Scalar, Vector, WeightsLike

__all__ = [
    "augmented",
    "control_variate",
    "control_variate_variance",
    "importance_weighted",
    "importance_weighted_variance",
    "self_normalized",
    "target_variance",
]

# An estimate, and each row's influence on it: the estimate's variance is that of the influences' mean.
Influence = tuple[Array, Array]
_EQUAL_WEIGHTS = 1e-10  # a relative variance below this is rounding


def _mean(values: Array, probabilities: Array) -> Array:
    # In float32, a sum drifts less than a product over a million rows.
    return (probabilities * values).sum()


def standard_error(influence: Array, probabilities: Array, fitted: int = 1, groups: Array | None = None) -> Array:
    """Of a mean under `probabilities`, after `fitted` parameters were estimated. Rows of one group err together."""
    terms = probabilities * (influence - _mean(influence, probabilities))
    if groups is not None:
        terms, probabilities = (jax.ops.segment_sum(values, groups, len(groups)) for values in (terms, probabilities))
    rows = effective_rows(probabilities)
    return safe_norm(terms) * jnp.sqrt(rows / jnp.maximum(rows - fitted, 1))


def weighted_mean(losses: Array, weights: Array, probabilities: Array) -> Influence:
    terms = weights * losses
    return _mean(terms, probabilities), terms


def normalized_mean(losses: Array, weights: Array, probabilities: Array) -> Influence:
    weights = safe_divide(weights, _mean(weights, probabilities))
    value = _mean(weights * losses, probabilities)
    return value, weights * (losses - value)


def _best_beta(losses: Array, weights: Array, probabilities: Array) -> Array:
    """Cov(ℓw, w) / Var(w), or the mean loss if the weights are all equal."""
    mean = _mean(weights, probabilities)
    centred, terms = weights - mean, weights * losses
    spread, covariance = (
        _mean(centred**2, probabilities),
        _mean((terms - _mean(terms, probabilities)) * centred, probabilities),
    )
    return jnp.where(spread > _EQUAL_WEIGHTS * mean**2, safe_divide(covariance, spread), _mean(losses, probabilities))


def controlled_mean(losses: Array, weights: Array, probabilities: Array, beta: Array | None = None) -> Influence:
    beta = _best_beta(losses, weights, probabilities) if beta is None else beta
    terms = weights * losses - beta * (weights - 1)
    return _mean(terms, probabilities), terms


def normal_interval(value: Array, stderr: Array, quantile: Array | float) -> Risk:
    return Risk(value, stderr, value - quantile * stderr, value + quantile * stderr)


def _estimate(
    losses: Array,
    weights: Array,
    kept: Array,
    mean: Callable[..., Influence],
    quantile: float,
    fitted: int = 1,
    **options: Any,
) -> Risk:
    value, influence = mean(losses, weights, normalized(kept), **options)
    return normal_interval(value, standard_error(influence, normalized(kept), fitted), quantile)


def _augmented(
    losses: Array, weights: Array, kept: Array, on_source: Array, target: tuple[Array, Array], quantile: float
) -> Risk:
    found = augmented_mean(
        losses - on_source, normalized(weights * kept), target[0], normalized(target[1]), None, quantile
    )
    return normal_interval(found.value, found.stderr, quantile)


def _sampling_variance(losses: Array, roots: Array, weighted_roots: Array, n: Array, beta: Array | None) -> Array:
    """Of ℓw − β(w − 1), from √p and √p · w: a quadrature's p and w are out of float32's range, but these are not."""
    terms, control = (part - roots * (roots @ part) for part in (weighted_roots * losses, weighted_roots))
    if beta is None:
        beta = safe_divide(terms @ control, control @ control) * (control @ control > _EQUAL_WEIGHTS)
    return ((terms - beta * control) ** 2).sum() / n


class _Losses:
    """Checked losses and weights."""

    def __init__(self, losses: Any, weights: Any, mask: Any = None, *, any_scale: bool = False) -> None:
        self.checks = checks = Checks()
        losses = checks.per_row("losses", losses)
        self.rows, self.dtype, self.mask = len(losses), float_type(losses), checks.mask(mask, len(losses), weights)
        self.losses = checks.finite("losses", losses, self.mask)
        self.weights = checks.weights(weights, self.rows, self.mask, any_scale=any_scale)

    def padded(self, values: Numbers) -> Any:
        return pad(values, padded_rows(self.losses), dtype=self.dtype)

    def evaluate(self, core: Callable[..., Any], *args: Any, **options: Any) -> Any:
        kept = Table(self.losses, self.mask).padded_weight(padded_rows(self.losses), self.dtype)
        return self.checks.run(core, self.padded(self.losses), self.padded(self.weights), kept, *args, **options)

    def sampling_variance(self, n: Any, probabilities: Any, beta: Any) -> Array:
        checks, number = self.checks, partial(self.checks.number, dtype=self.dtype)
        given = widen(checks.weights(probabilities, self.rows, self.mask, "probabilities"))
        roots = (given / given.sum()) ** 0.5
        rows = map(self.padded, (self.losses, roots, roots * self.weights))
        return checks.run(_sampling_variance, *rows, number("n", n, above=0), number("beta", beta))


def importance_weighted(
    losses: Vector, weights: WeightsLike, *, mask: Vector | None = None, level: float = 0.95
) -> Risk:
    """mean(w ℓ), which is unbiased for true weights.

    >>> print(importance_weighted([1.0, 3.0], [0.5, 1.5]).value)
    2.5
    """
    return _Losses(losses, weights, mask).evaluate(_estimate, mean=weighted_mean, quantile=normal_quantile(level))


def self_normalized(losses: Vector, weights: WeightsLike, *, mask: Vector | None = None, level: float = 0.95) -> Risk:
    """Σ w ℓ / Σ w, for weights on any scale."""
    given = _Losses(losses, weights, mask, any_scale=True)
    return given.evaluate(_estimate, mean=normalized_mean, quantile=normal_quantile(level))


def control_variate(
    losses: Vector, weights: WeightsLike, beta: Scalar | None = None, *, mask: Vector | None = None, level: float = 0.95
) -> Risk:
    """mean(w ℓ) − β (mean(w) − 1), after Kouw and Loog. By default β = Cov(ℓw, w) / Var(w).

    The correction is zero for weights that average 1 over these rows. It acts on true weights, on `Weights.ratio` at
    new rows, and within the folds of `cross_validate`.
    """
    given = _Losses(losses, weights, mask)
    options = {"beta": given.checks.number("beta", beta, given.dtype), "fitted": 2 if beta is None else 1}
    return given.evaluate(_estimate, mean=controlled_mean, quantile=normal_quantile(level), **options)


def augmented(
    losses: Vector,
    weights: WeightsLike,
    source_predictions: Vector,
    target_predictions: Vector,
    *,
    mask: Vector | None = None,
    level: float = 0.95,
) -> Risk:
    """The target mean of a model of the loss, plus the self-normalised weighted mean of that model's residuals.

    It is consistent if either the weights or the loss model is (Li, Lam and Prusty 2020; Kato et al. 2023).

    Args:
        source_predictions: The predicted loss at each source row, from a fit that didn't see that row.
        target_predictions: The predicted loss at each target row.
    """
    given = _Losses(losses, weights, mask, any_scale=True)
    on_source = given.checks.vector("source_predictions", source_predictions, given.rows, given.mask)
    on_target = given.checks.vector("target_predictions", target_predictions)
    rows = padded_rows(on_target)
    target = pad(on_target, rows, dtype=given.dtype), Table(on_target).padded_weight(rows, given.dtype)
    return given.evaluate(_augmented, given.padded(on_source), target, quantile=normal_quantile(level))


def target_variance(losses: Vector, n: Scalar, *, probabilities: Vector | None = None) -> Array:
    """E_target[(ℓ − R)²] / n: the sampling variance of the mean loss on n labelled target rows.

    The expectation is over the given `losses`: a large sample, or quadrature nodes with their `probabilities`.
    """
    return _Losses(losses, None).sampling_variance(n, probabilities, 0.0)


def importance_weighted_variance(
    losses: Vector, weights: WeightsLike, n: Scalar, *, probabilities: Vector | None = None
) -> Array:
    """E_source[(ℓw − R)²] / n, with the expectation taken as in `target_variance`."""
    return _Losses(losses, weights).sampling_variance(n, probabilities, 0.0)


def control_variate_variance(
    losses: Vector, weights: WeightsLike, n: Scalar, beta: Scalar | None = None, *, probabilities: Vector | None = None
) -> Array:
    """E_source[(ℓw − β(w − 1) − R)²] / n, for the best β or a given one. Estimating β from the n rows adds to it."""
    return _Losses(losses, weights).sampling_variance(n, probabilities, beta)
