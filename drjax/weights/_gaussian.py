"""The ratio of two Gaussian densities."""

from typing import Any

import jax.numpy as jnp

from drjax.base.arrays import Array, safe_divide
from drjax.base.blocks import sum_blocks
from drjax.base.pytrees import pytree
from drjax.base.results import Weights, closed_form
from drjax.solvers.linalg import add_diagonal, weighted_gram, whitener
from drjax.weights._outliers import taper
from drjax.weights._pipeline import Estimate, Request, Samples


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


def _moments(x: Array, shares: Array) -> tuple[Array, Array, Array, Array]:
    """The mean and the covariance, and the expected squared error of each."""
    mean = shares @ x

    def block(x: Array, shares: Array) -> tuple[Array, Array]:
        return weighted_gram(x - mean, shares), shares @ ((x - mean) ** 2).sum(axis=1) ** 2

    covariance, fourth = sum_blocks(block, x, shares)
    per_row = shares.max()
    return mean, covariance, per_row * jnp.trace(covariance), per_row * (fourth - (covariance**2).sum())


def _noise_share(difference: Array, noise: Array, terms: int) -> Array:
    """James and Stein's shrinkage, with the noise taken three standard deviations high."""
    size = (difference**2).sum()
    return jnp.where(size > 0, jnp.clip(safe_divide(noise * (1 + 3 * (2 / terms) ** 0.5), size), 0, 1), 1)


def _gaussian_ratio(samples: Samples, shrinkage: Array | None) -> Estimate:
    means, covariances, mean_noises, covariance_noises = (
        jnp.stack(pair)
        for pair in zip(
            _moments(samples.source, samples.source_shares),
            _moments(samples.target, samples.target_shares),
            strict=True,
        )
    )
    columns, pooled = means.shape[1], covariances.mean(axis=0)
    ridge = jnp.full(columns, 1e-6, pooled.dtype)
    mean_shrinkage = covariance_shrinkage = shrinkage
    if shrinkage is None:
        mean_shrinkage = _noise_share(means[1] - means[0], mean_noises.sum(), columns)
        terms = columns * (columns + 1) // 2
        covariance_shrinkage = _noise_share(covariances[1] - covariances[0], covariance_noises.sum(), terms)
        ridge += jnp.diagonal(pooled) * columns * (samples.source_shares.max() + samples.target_shares.max()) / 2
    source, target = (
        _LogDensity(
            mean + mean_shrinkage * (means.mean(axis=0) - mean),
            whitener(add_diagonal(covariance + covariance_shrinkage * (pooled - covariance), ridge)),
        )
        for mean, covariance in zip(means, covariances, strict=True)
    )
    settings = {"mean_shrinkage": mean_shrinkage, "covariance_shrinkage": covariance_shrinkage}
    function = taper(_LogRatio(source, target), samples.target_pilot)
    return Estimate(function, closed_form(source.whitener + target.whitener), settings, logarithmic=True)


def gaussian(
    x_source: Any,
    x_target: Any,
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
    request = Request(x_source, x_target, source_mask, target_mask, key)
    return request.run(
        "gaussian", _gaussian_ratio, shrinkage=request.number("shrinkage", shrinkage, at_least=0, at_most=1)
    )
