"""The exact bias and variance of the three ridge fits, each of which is linear in the labels.

With features Φ, costs C = diag(w) / m and penalties Λ, a fit's coefficients are A y for A = (ΦᵀCΦ + Λ)⁻¹ ΦᵀC. The
doubly robust fit corrects the unweighted A₀ by A (I − Φ A₀).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._inputs.arrays import pad
from drjax._preprocessing.pair import Pair
from drjax.solvers._linalg import add_diagonal, solve_positive, weighted_gram
from drjax.typing import Rows, Scalar, Vector, WeightsLike

_ArrayPair = tuple[Array, Array]


class BiasVariance(NamedTuple):
    """The squared `bias` and the `variance` of a fit, each averaged over the target."""

    bias: Array
    variance: Array

    @property
    def total(self) -> Array:
        """The expected squared distance from the mean label. Add the labels' noise for the mean squared error."""
        return self.bias + self.variance


class RidgeErrors(NamedTuple):
    """The `BiasVariance` of the `unweighted`, `weighted` and `doubly_robust` fits."""

    unweighted: BiasVariance
    weighted: BiasVariance
    doubly_robust: BiasVariance


def _errors(
    source: _ArrayPair,
    target: _ArrayPair,
    origin: Array,
    means: _ArrayPair,
    weights: Array,
    noise: Array,
    penalties: tuple[Array, Array, Array],
    fit_intercept: bool,
) -> RidgeErrors:
    """For a fit with coefficients A y, and target rows φⱼ with normalised weights vⱼ:

        bias² = Σⱼ vⱼ (φⱼᵀ A μ − μⱼ)²,    variance = Σⱼ vⱼ φⱼᵀ A diag(σ²) Aᵀ φⱼ

    μ and σ are the source labels' means and standard deviations, and μⱼ is the mean label at target row j.
    """
    x_source, source_weight = source
    x_target, target_weight = target
    source_means, target_means = means
    unweighted_penalty, weighted_penalty, correction_penalty = penalties

    def features(x: Array) -> Array:
        return jnp.concatenate([x + origin, jnp.full_like(x[:, :1], fit_intercept)], axis=1)

    rows = features(x_source)
    target_rows = features(x_target)
    target_weight = normalized(target_weight)
    is_slope = jnp.arange(rows.shape[1]) < rows.shape[1] - 1

    def smoother(weights: Array, penalty: Array, free_intercept: bool) -> Array:
        """A = (ΦᵀCΦ + Λ)⁻¹ ΦᵀC."""
        costs = weights / source_weight.sum()
        # Without an intercept its column is zero, and a positive penalty keeps the matrix invertible.
        intercept_penalty = 0 if free_intercept else penalty + (not fit_intercept)
        matrix = add_diagonal(weighted_gram(rows, costs), jnp.where(is_slope, penalty, intercept_penalty))
        return solve_positive(matrix, rows.T * costs)

    def error(smoother: Array) -> BiasVariance:
        bias = target_weight @ (target_rows @ (smoother @ source_means) - target_means) ** 2
        covariance = weighted_gram(smoother.T, noise**2)
        variance = target_weight @ (target_rows @ covariance * target_rows).sum(axis=1)
        return BiasVariance(bias, variance)

    unweighted = smoother(source_weight, unweighted_penalty, free_intercept=fit_intercept)
    correction = smoother(weights, correction_penalty, free_intercept=False)
    doubly_robust = unweighted + correction - correction @ rows @ unweighted
    weighted = smoother(weights, weighted_penalty, free_intercept=fit_intercept)
    return RidgeErrors(error(unweighted), error(weighted), error(doubly_robust))


def ridge_errors(
    x: Rows,
    mean: Vector,
    x_target: Rows,
    target_mean: Vector,
    weights: WeightsLike | None,
    noise: Scalar | Vector,
    penalty: Scalar = 1.0,
    correction_penalty: Scalar = 1.0,
    *,
    weighted_penalty: Scalar | None = None,
    fit_intercept: bool = True,
    target_weight: Vector | None = None,
) -> RidgeErrors:
    """The exact errors of three `learners.ridge` fits on the target, over the labels' noise, given rows and weights.

    Nothing may depend on that noise but the labels, so the penalties must be fixed or tuned on other labels.

    Args:
        x, x_target: The rows' features, of moderate size. The target's may be a sample or quadrature nodes.
        mean, target_mean: The true mean label at each of those rows, which needn't be linear in the features.
        noise: The labels' standard deviation: one number, or one for each source row.
        penalty: That of the unweighted fit, and of the weighted one unless `weighted_penalty` is given.
        correction_penalty: That of the weighted fit whose prior is the unweighted one.

    >>> x = np.array([-1.0, 1.0])
    >>> print(ridge_errors(x, 2 * x, x, 2 * x, None, noise=1.0, penalty=0.0).unweighted.total.round(3))
    1.0
    """
    pair = Pair.labelled(x, x_target, None, None, None, target_weight, None, None)
    checks = pair.checks
    dtype = pair.dtype
    origin, (source, target) = pair.padded()
    rows, columns = source[0].shape

    noise = checks.array("noise", noise)
    checks.require(noise >= 0, "noise has negative or missing values. Pass standard deviations.")
    if noise.ndim > 0:
        noise = pad(checks.vector("noise", noise, pair.rows), rows)
    means = (
        pad(checks.vector("mean", mean, pair.rows), rows, dtype=dtype),
        pad(checks.vector("target_mean", target_mean, len(pair.target.x)), len(target[0]), dtype=dtype),
    )
    penalties = (
        pair.number("penalty", penalty, at_least=0),
        pair.number("weighted_penalty", penalty if weighted_penalty is None else weighted_penalty, at_least=0),
        pair.number("correction_penalty", correction_penalty, at_least=0),
    )
    weights = pad(checks.weights(weights, pair.rows, None), rows, dtype=dtype)
    data = source, target, origin.point(columns), means, weights, noise.astype(dtype), penalties
    return checks.run(_errors, *data, fit_intercept=bool(fit_intercept))
