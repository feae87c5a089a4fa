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


def _mean(values: Array, shares: Array) -> Array:
    # In float32, a sum drifts less than a product over a million rows.
    return (shares * values).sum()


def standard_error(influence: Array, shares: Array, fitted: int = 1, groups: Array | None = None) -> Array:
    """Of a mean under `shares`, after `fitted` parameters were estimated. Rows of one group err together."""
    terms = shares * (influence - _mean(influence, shares))
    if groups is not None:
        terms, shares = (jax.ops.segment_sum(values, groups, len(groups)) for values in (terms, shares))
    rows = effective_rows(shares)
    return safe_norm(terms) * jnp.sqrt(rows / jnp.maximum(rows - fitted, 1))


def weighted_mean(losses: Array, weights: Array, shares: Array) -> Influence:
    terms = weights * losses
    return _mean(terms, shares), terms


def normalized_mean(losses: Array, weights: Array, shares: Array) -> Influence:
    weights = safe_divide(weights, _mean(weights, shares))
    value = _mean(weights * losses, shares)
    return value, weights * (losses - value)


def _best_beta(losses: Array, weights: Array, shares: Array) -> Array:
    """Cov(ℓw, w) / Var(w), or the mean loss if the weights are all equal."""
    mean = _mean(weights, shares)
    centred, terms = weights - mean, weights * losses
    spread, covariance = _mean(centred**2, shares), _mean((terms - _mean(terms, shares)) * centred, shares)
    return jnp.where(spread > _EQUAL_WEIGHTS * mean**2, safe_divide(covariance, spread), _mean(losses, shares))


def controlled_mean(losses: Array, weights: Array, shares: Array, beta: Array | None = None) -> Influence:
    beta = _best_beta(losses, weights, shares) if beta is None else beta
    terms = weights * losses - beta * (weights - 1)
    return _mean(terms, shares), terms


def augmented_mean(
    residuals: Array, weights: Array, shares: Array, on_target: Array, target_shares: Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """A model's mean on the target plus the weighted mean of its held-out residuals, and the standard error."""
    correction, influence = normalized_mean(residuals, weights, shares)
    errors = jnp.stack([standard_error(influence, shares, groups=groups), standard_error(on_target, target_shares)])
    return _mean(on_target, target_shares) + correction, safe_norm(errors)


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
    found = augmented_mean(losses - on_source, weights, normalized(kept), target[0], normalized(target[1]))
    return normal_interval(*found, quantile)


def _sampling_variance(losses: Array, roots: Array, weighted_roots: Array, n: Array, beta: Array | None) -> Array:
    """Of ℓw − β(w − 1), from √p and √p · w: a quadrature's p and w are out of float32's range, but these are not."""
    terms, control = (own - roots * (roots @ own) for own in (weighted_roots * losses, weighted_roots))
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
        masses = widen(checks.weights(probabilities, self.rows, self.mask, "probabilities"))
        roots = (masses / masses.sum()) ** 0.5
        rows = map(self.padded, (self.losses, roots, roots * self.weights))
        return checks.run(_sampling_variance, *rows, number("n", n, above=0), number("beta", beta))


def importance_weighted(losses: Any, weights: Any, *, mask: Any = None, level: float = 0.95) -> Risk:
    """mean(w ℓ), which is unbiased for true weights.

    >>> print(importance_weighted([1.0, 3.0], [0.5, 1.5]).value)
    2.5
    """
    return _Losses(losses, weights, mask).evaluate(_estimate, mean=weighted_mean, quantile=normal_quantile(level))


def self_normalized(losses: Any, weights: Any, *, mask: Any = None, level: float = 0.95) -> Risk:
    """Σ w ℓ / Σ w, for weights on any scale."""
    given = _Losses(losses, weights, mask, any_scale=True)
    return given.evaluate(_estimate, mean=normalized_mean, quantile=normal_quantile(level))


def control_variate(losses: Any, weights: Any, beta: Any = None, *, mask: Any = None, level: float = 0.95) -> Risk:
    """mean(w ℓ) − β (mean(w) − 1), after Kouw and Loog. By default β = Cov(ℓw, w) / Var(w).

    The correction is zero for weights that average 1 over these rows. It acts on true weights, on `Weights.ratio` at
    new rows, and within the folds of `cross_validate`.
    """
    given = _Losses(losses, weights, mask)
    options = {"beta": given.checks.number("beta", beta, given.dtype), "fitted": 2 if beta is None else 1}
    return given.evaluate(_estimate, mean=controlled_mean, quantile=normal_quantile(level), **options)


def augmented(
    losses: Any,
    weights: Any,
    source_predictions: Any,
    target_predictions: Any,
    *,
    mask: Any = None,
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


def target_variance(losses: Any, n: Any, *, probabilities: Any = None) -> Array:
    """E_target[(ℓ − R)²] / n: the sampling variance of the mean loss on n labelled target rows.

    The expectation is over the given `losses`: a large sample, or quadrature nodes with their `probabilities`.
    """
    return _Losses(losses, None).sampling_variance(n, probabilities, 0.0)


def importance_weighted_variance(losses: Any, weights: Any, n: Any, *, probabilities: Any = None) -> Array:
    """E_source[(ℓw − R)²] / n, with the expectation taken as in `target_variance`."""
    return _Losses(losses, weights).sampling_variance(n, probabilities, 0.0)


def control_variate_variance(
    losses: Any, weights: Any, n: Any, beta: Any = None, *, probabilities: Any = None
) -> Array:
    """E_source[(ℓw − β(w − 1) − R)²] / n, for the best β or a given one. Estimating β from the n rows adds to it."""
    return _Losses(losses, weights).sampling_variance(n, probabilities, beta)
