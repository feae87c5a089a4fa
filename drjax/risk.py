"""Estimates of a model's expected loss on the target, from its losses on weighted source rows.

Each takes one loss and one weight per row, and an optional `mask`, and returns a `Risk` with a normal interval at
`level`. The intervals treat the weights and the model as fixed; `fit(...).risk` allows for both being estimated.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from drjax.base.arrays import Array, float_type, namespace, safe_divide, safe_sqrt, shares, widen
from drjax.base.checks import Checks
from drjax.base.results import Risk, void_unless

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


def _mean(values: Array, masses: Array) -> Array:
    # NumPy's product is the quicker, but in float32 a sum drifts less over a million rows.
    return masses @ values if namespace(values, masses) is np else (masses * values).sum()


def variance_of_mean(influence: Array, masses: Array, fitted: int = 1) -> Array:
    """The squared standard error of a mean over equal `masses`, after `fitted` parameters were estimated."""
    xp = namespace(influence, masses)
    return _mean((influence - _mean(influence, masses)) ** 2, masses) / xp.maximum(1 / masses.max() - fitted, 1)


def weighted_mean(losses: Array, weights: Array, masses: Array) -> Influence:
    terms = weights * losses
    return _mean(terms, masses), terms


def normalized_mean(losses: Array, weights: Array, masses: Array) -> Influence:
    weights = safe_divide(weights, _mean(weights, masses))
    value = _mean(weights * losses, masses)
    return value, weights * (losses - value)


def _best_beta(losses: Array, weights: Array, masses: Array) -> Array:
    """Cov(ℓw, w) / Var(w), or the mean loss if the weights are all equal, up to rounding."""
    xp = namespace(losses, weights, masses)
    mean = _mean(weights, masses)
    centred, terms = weights - mean, weights * losses
    pulls = masses * centred
    spread, covariance = _mean(centred, pulls), _mean(terms - _mean(terms, masses), pulls)
    return xp.where(spread > 1e-10 * mean**2, safe_divide(covariance, spread), _mean(losses, masses))


def controlled_mean(losses: Array, weights: Array, masses: Array, beta: Array | None = None) -> Influence:
    beta = _best_beta(losses, weights, masses) if beta is None else beta
    terms = weights * losses - beta * (weights - 1)
    return _mean(terms, masses), terms


def normal_quantile(level: Any) -> float:
    """How many standard errors a two-sided interval at the static `level` reaches."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level is {level!r}. Pass a Python float between 0 and 1, such as 0.95.")
    return NormalDist().inv_cdf((1 + float(level)) / 2)


def normal_interval(value: Array, variance: Array, level: float) -> Risk:
    stderr = safe_sqrt(variance)
    reach = normal_quantile(level) * stderr
    return Risk(value, stderr, value - reach, value + reach)


@jax.jit
def _as_risk(fields: Array) -> Risk:
    """One transfer to the device, where four would take longer than the estimate."""
    return Risk(*fields)


class _Rows:
    """Checked losses and weights, with the equal masses of the rows that the mask keeps."""

    def __init__(self, losses: Any, weights: Any, mask: Any = None) -> None:
        self.checks = Checks()
        rows = len(Checks.per_row("losses", losses, None))
        self.mask = self.checks.mask("mask", mask, rows)
        self.given = self.checks.vector("losses", losses, rows, self.mask)
        self.losses, self.weights = widen(self.given), widen(self.checks.weights(weights, rows, self.mask))
        dtype = self.losses.dtype if namespace(self.losses, self.mask) is np else float_type(self.given)
        self.masses = np.full(rows, 1 / rows, dtype) if self.mask is None else shares(self.mask, dtype)

    def risk(self, value: Array, variance: Array, level: float) -> Risk:
        risk = normal_interval(value, variance, level)
        fields = namespace(value, variance).array([risk.value, risk.stderr, risk.lower, risk.upper])
        return _as_risk(void_unless(self.checks.valid, fields.astype(float_type(self.given))))

    def estimate(self, estimator: Callable[..., Influence], level: float, fitted: int = 1, **options: Any) -> Risk:
        value, influence = estimator(self.losses, self.weights, self.masses, **options)
        return self.risk(value, variance_of_mean(influence, self.masses, fitted), level)


def importance_weighted(losses: Any, weights: Any, *, mask: Any = None, level: float = 0.95) -> Risk:
    """mean(w ℓ), which is unbiased for true weights.

    >>> print(importance_weighted([1.0, 3.0], [0.5, 1.5]).value)
    2.5
    """
    return _Rows(losses, weights, mask).estimate(weighted_mean, level)


def self_normalized(losses: Any, weights: Any, *, mask: Any = None, level: float = 0.95) -> Risk:
    """Σ w ℓ / Σ w, for weights on any scale."""
    return _Rows(losses, weights, mask).estimate(normalized_mean, level)


def control_variate(losses: Any, weights: Any, beta: Any = None, *, mask: Any = None, level: float = 0.95) -> Risk:
    """mean(w ℓ) − β (mean(w) − 1), after Kouw and Loog. By default β = Cov(ℓw, w) / Var(w).

    The correction is zero for weights that average 1 over these rows. It acts on true weights, on `Weights.ratio` at
    new rows, and within the folds of `cross_validate`.
    """
    rows = _Rows(losses, weights, mask)
    beta = rows.checks.number("beta", beta, float_type(rows.given))
    return rows.estimate(controlled_mean, level, fitted=2 if beta is None else 1, beta=beta)


def augmented_mean(
    losses: Array, weights: Array, masses: Array, on_source: Array, on_target: Array, target_masses: Array
) -> tuple[Array, Array]:
    """The augmented estimate and its variance."""
    correction, influence = normalized_mean(losses - on_source, weights, masses)
    variance = variance_of_mean(influence, masses) + variance_of_mean(on_target, target_masses)
    return _mean(on_target, target_masses) + correction, variance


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
    rows = _Rows(losses, weights, mask)
    on_source = widen(rows.checks.vector("source_predictions", source_predictions, len(rows.losses), rows.mask))
    on_target = widen(rows.checks.vector("target_predictions", target_predictions))
    target_masses = np.full(len(on_target), 1 / len(on_target), on_target.dtype)
    return rows.risk(
        *augmented_mean(rows.losses, rows.weights, rows.masses, on_source, on_target, target_masses), level
    )


def _sampling_variance(
    estimator: Callable[..., Influence], losses: Any, weights: Any, n: Any, probabilities: Any, **options: Any
) -> jax.Array:
    rows = _Rows(losses, weights)
    masses = widen(rows.checks.weights(probabilities, len(rows.losses), name="probabilities"))
    masses = masses / masses.sum()
    value, terms = estimator(rows.losses, rows.weights, masses, **options)
    n = rows.checks.number("n", n, float_type(rows.given), above=0)
    return rows.checks.result(_mean((terms - value) ** 2, masses) / n, rows.given)


def target_variance(losses: Any, n: Any, *, probabilities: Any = None) -> jax.Array:
    """E_target[(ℓ − R)²] / n: the sampling variance of the mean loss on n labelled target rows.

    The expectation is over the given `losses`: a large sample, or quadrature nodes with their `probabilities`.
    """
    return _sampling_variance(weighted_mean, losses, None, n, probabilities)


def importance_weighted_variance(losses: Any, weights: Any, n: Any, *, probabilities: Any = None) -> jax.Array:
    """E_source[(ℓw − R)²] / n, with the expectation taken as in `target_variance`."""
    return _sampling_variance(weighted_mean, losses, weights, n, probabilities)


def control_variate_variance(
    losses: Any, weights: Any, n: Any, beta: Any = None, *, probabilities: Any = None
) -> jax.Array:
    """E_source[(ℓw − β(w − 1) − R)²] / n, for the best β or a given one. Estimating β from the n rows adds to it."""
    return _sampling_variance(controlled_mean, losses, weights, n, probabilities, beta=beta)
