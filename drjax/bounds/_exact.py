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
    def features(x: Array) -> Array:
        return jnp.concatenate([x + origin, jnp.full_like(x[:, :1], fit_intercept)], axis=1)

    rows, target_rows, masses = features(source[0]), features(target[0]), normalized(target[1])
    slopes = jnp.arange(rows.shape[1]) < rows.shape[1] - 1

    def smoother(weights: Array, penalty: Array, free_intercept: bool) -> Array:
        costs, last = weights / source[1].sum(), 0 if free_intercept else penalty + (not fit_intercept)
        return solve_positive(
            add_diagonal(weighted_gram(rows, costs), jnp.where(slopes, penalty, last)), rows.T * costs
        )

    def error(smoother: Array) -> BiasVariance:
        bias = masses @ (target_rows @ (smoother @ means[0]) - means[1]) ** 2
        return BiasVariance(
            bias, masses @ (target_rows @ weighted_gram(smoother.T, noise**2) * target_rows).sum(axis=1)
        )

    unweighted, correction = smoother(source[1], penalties[0], fit_intercept), smoother(weights, penalties[2], False)
    corrected = unweighted + correction - correction @ rows @ unweighted
    return RidgeErrors(*map(error, (unweighted, smoother(weights, penalties[1], fit_intercept), corrected)))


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
    checks, dtype, (origin, (source, target)) = pair.checks, pair.dtype, pair.padded()
    noise = checks.array("noise", noise)
    checks.require(noise >= 0, "noise has negative or missing values. Pass standard deviations.")
    noise = noise if noise.ndim == 0 else pad(checks.vector("noise", noise, pair.rows), len(source[0]))
    means = tuple(
        pad(checks.vector(name, values, len(table.x)), len(padded[0]), dtype=dtype)
        for name, values, table, padded in (
            ("mean", mean, pair.source, source),
            ("target_mean", target_mean, pair.target, target),
        )
    )
    named = {"penalty": penalty, "weighted_penalty": penalty if weighted_penalty is None else weighted_penalty}
    penalties = tuple(
        pair.number(*own, at_least=0) for own in (named | {"correction_penalty": correction_penalty}).items()
    )
    weights = pad(checks.weights(weights, pair.rows, None), len(source[0]), dtype=dtype)
    data = source, target, origin.point(source[0].shape[1]), means, weights, noise.astype(dtype), penalties
    return checks.run(_errors, *data, fit_intercept=bool(fit_intercept))
