"""The ratio of two Gaussian densities."""

from typing import Any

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
from drjax.weights._estimate import Estimate, Estimator, estimate
from drjax.weights._taper import taper

_RIDGE = 1e-6


@pytree
class _LogDensity:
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


def _moments(sample: Sample, reach: Array, size: Array) -> tuple[Array, Array, Array, Array]:
    """The mean and the covariance, in which wild cells count as average, and the expected squared error of each."""
    x = sample.x * (abs(sample.x) < reach)
    mean = sample.weights @ x

    def block(x: Array, shares: Array) -> tuple[Array, Array]:
        return weighted_gram(x - mean, shares), shares @ ((x - mean) ** 2).sum(axis=1) ** 2

    covariance, fourth = sum_blocks(block, x, sample.weights)
    return mean, covariance, jnp.trace(covariance) / size, (fourth - (covariance**2).sum()) / size


def _noise_share(difference: Array, noise: Array, terms: Array) -> Array:
    """James and Stein's shrinkage, with the noise taken three standard deviations high."""
    size = (difference**2).sum()
    return jnp.where(size > 0, jnp.clip(safe_divide(noise * (1 + 3 * (2 / terms) ** 0.5), size), 0, 1), 1)


def _gaussian_ratio(samples: Samples, shrinkage: Array | None) -> Estimate:
    both = [
        _moments(own, samples.reach, samples.sizes[side]) for side, own in enumerate((samples.source, samples.target))
    ]
    means, covariances, mean_noises, covariance_noises = map(jnp.stack, zip(*both, strict=True))
    pooled = covariances.mean(axis=0)
    ridge = jnp.full(len(pooled), _RIDGE, pooled.dtype)
    if shrinkage is None:
        columns = jnp.maximum((jnp.diagonal(pooled) > 0).sum(dtype=pooled.dtype), 1)
        mean_shrinkage = _noise_share(means[1] - means[0], mean_noises.sum(), columns)
        terms = columns * (columns + 1) / 2
        covariance_shrinkage = _noise_share(covariances[1] - covariances[0], covariance_noises.sum(), terms)
        ridge += jnp.diagonal(pooled) * columns * (1 / samples.sizes).mean()
    else:
        mean_shrinkage = covariance_shrinkage = shrinkage
    source, target = (
        _LogDensity(
            mean + mean_shrinkage * (means.mean(axis=0) - mean),
            whitener(add_diagonal(covariance + covariance_shrinkage * (pooled - covariance), ridge)),
        )
        for mean, covariance in zip(means, covariances, strict=True)
    )
    settings = {"mean_shrinkage": mean_shrinkage, "covariance_shrinkage": covariance_shrinkage}
    function = taper(_LogRatio(source, target), samples.target_subsample)
    return Estimate(function, closed_form(source.whitener + target.whitener), settings, logarithmic=True)


def _configure(pair: Pair, shrinkage: Any) -> Estimator:
    shrinkage = pair.number("shrinkage", shrinkage, at_least=0, at_most=1)
    return Estimator("gaussian", bind(_gaussian_ratio, shrinkage=shrinkage))


@configured_by(_configure)
def gaussian(
    x_source: Any,
    x_target: Any,
    source_weight: Any = None,
    target_weight: Any = None,
    *,
    shrinkage: Any = None,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
) -> Weights:
    """The ratio of Gaussians fitted to the target and to the source.

    Args:
        shrinkage: How far the two means and covariances are pulled together, from 0 (the plain fit) to 1 (uniform
            weights). The default removes the share of their difference that sampling noise explains.
    """
    return estimate(_configure, **locals())
