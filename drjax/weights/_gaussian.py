"""The ratio of two Gaussian densities.

    log w(x) = log N(x; target mean, target covariance) − log N(x; source mean, source covariance)

Each sample's mean and covariance are first shrunk towards the average of the two.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import safe_divide
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights, closed_form
from drjax._base.sampling import Sample
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.solvers._linalg import add_diagonal, weighted_gram, whitener
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._taper import taper

_RIDGE = 1e-6


@pytree
class _LogDensity:
    """log det W − ½ ‖(x − mean) W‖², up to a constant. The `whitener` W is triangular, and W Wᵀ = covariance⁻¹."""

    mean: Array
    whitener: Array

    def __call__(self, x: Array) -> Array:
        return jnp.log(jnp.diagonal(self.whitener)).sum() - (((x - self.mean) @ self.whitener) ** 2).sum(axis=1) / 2


@pytree
class _LogRatio:
    source: _LogDensity
    target: _LogDensity

    def __call__(self, x: Array) -> Array:
        return self.target(x) - self.source(x)


def _moments(sample: Sample, limit: Array, size: Array) -> tuple[Array, Array, Array, Array]:
    """The mean and the covariance S, in which outliers count as average, and the expected squared error of each.

    For m = `size` rows, those are trace(S) / m and (mean ‖x − mean‖⁴ − ‖S‖²) / m.
    """
    x = sample.x * (abs(sample.x) < limit)
    mean = sample.weights @ x

    def block(x: Array, weights: Array) -> tuple[Array, Array]:
        return weighted_gram(x - mean, weights), weights @ ((x - mean) ** 2).sum(axis=1) ** 2

    covariance, fourth_moment = sum_blocks(block, x, sample.weights)
    mean_noise = jnp.trace(covariance) / size
    covariance_noise = (fourth_moment - (covariance**2).sum()) / size
    return mean, covariance, mean_noise, covariance_noise


def _james_stein(difference: Array, noise: Array, terms: Array) -> Array:
    """James and Stein's shrinkage, noise / ‖difference‖², with the noise taken three standard deviations high.

    A sum of this many squared normal `terms` has a standard deviation of √(2 / terms) times its mean.
    """
    squared_norm = (difference**2).sum()
    high_noise = noise * (1 + 3 * (2 / terms) ** 0.5)
    return jnp.where(squared_norm > 0, jnp.clip(safe_divide(high_noise, squared_norm), 0, 1), 1)


def _gaussian_ratio(samples: Samples, shrinkage: Array | None) -> Estimate:
    of_source = _moments(samples.source, samples.limit, samples.sizes[0])
    of_target = _moments(samples.target, samples.limit, samples.sizes[1])
    means, covariances, mean_noises, covariance_noises = map(jnp.stack, zip(of_source, of_target, strict=True))
    pooled = covariances.mean(axis=0)
    ridge = jnp.full(len(pooled), _RIDGE, pooled.dtype)
    if shrinkage is None:
        columns = jnp.maximum((jnp.diagonal(pooled) > 0).sum(dtype=pooled.dtype), 1)
        mean_shrinkage = _james_stein(means[1] - means[0], mean_noises.sum(), columns)
        terms = columns * (columns + 1) / 2
        covariance_shrinkage = _james_stein(covariances[1] - covariances[0], covariance_noises.sum(), terms)
        ridge += jnp.diagonal(pooled) * columns * (1 / samples.sizes).mean()
    else:
        mean_shrinkage = shrinkage
        covariance_shrinkage = shrinkage

    def shrunken_density(mean: Array, covariance: Array) -> _LogDensity:
        mean = mean + mean_shrinkage * (means.mean(axis=0) - mean)
        covariance = covariance + covariance_shrinkage * (pooled - covariance)
        return _LogDensity(mean, whitener(add_diagonal(covariance, ridge)))

    source, target = map(shrunken_density, means, covariances, strict=True)
    settings = {"mean_shrinkage": mean_shrinkage, "covariance_shrinkage": covariance_shrinkage}
    function = taper(_LogRatio(source, target), samples.target_subsample)
    return Estimate(function, closed_form(source.whitener + target.whitener), settings, logarithmic=True)


@dataclass(frozen=True)
class Gaussian(EstimatorSettings):
    shrinkage: Scalar | None

    def configure(self, pair: Pair) -> Estimator:
        shrinkage = pair.number("shrinkage", self.shrinkage, at_least=0, at_most=1)
        return Estimator("gaussian", bind(_gaussian_ratio, shrinkage=shrinkage))


@configured_by(Gaussian)
def gaussian(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    shrinkage: Scalar | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """The ratio of Gaussians fitted to the target and to the source.

    Args:
        shrinkage: How far the two means and covariances are pulled together, from 0 (the plain fit) to 1 (uniform
            weights). The default removes the share of their difference that sampling noise explains.
    """
    return estimate(
        Gaussian(shrinkage), x_source, x_target, source_weight, target_weight, source_mask, target_mask, key
    )
