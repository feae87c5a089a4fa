"""A last tilt that closes the clear gaps left between the columns' means, using all the rows.

It balances approximately, as Wang and Zubizarreta (2020) do: a gap stays open as far as chance explains it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import pytree
from drjax._base.sampling import Sample
from drjax._preprocessing.samples import Samples
from drjax.solvers._tilt import exponential_tilt
from drjax.weights._screening import FEATURES

_ROUNDING = 1e-4


@pytree
class Tilted:
    """A log ratio plus a line in some `columns`."""

    function: Callable[[Array], Array]
    columns: Array
    slope: Array

    def __call__(self, x: Array) -> Array:
        return self.function(x) + x[:, self.columns] @ self.slope


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    mean, square = sum_blocks(lambda x, weights: (weights @ x, weights @ x**2), x, weights)
    return mean, jnp.maximum(square - mean**2, 0)


def _log_weights(source: Sample, log_ratio: Array) -> Array:
    return jax.nn.log_softmax(jnp.log(source.weights + ~source.mask) + log_ratio, where=source.mask)


def tilt_along_gap(
    function: Callable[[Array], Array], log_ratio: Array, samples: Samples, unit: Array, threshold: Array
) -> tuple[Tilted, Array]:
    """The same as `tilt`, for a shift that is spread so thinly over many columns that none of them shows it.

    With g the gap that the weights leave between the means, in columns of that `unit`, the rows are projected on g. For
    a normal projection with the variance σ², the slope ‖g‖² / σ² closes the gap. Sampling alone puts a part into ‖g‖²,
    so that stays open, and so do √threshold of its standard deviations.
    """
    source, target = samples.source, samples.target
    weights = jnp.exp(_log_weights(source, log_ratio))
    mean, variance = _moments(source.x, weights)
    goal, target_variance = _moments(target.x, target.weights)
    gap = (goal - mean) / unit
    noise = jnp.maximum(variance, target_variance) / unit**2 * (1 / samples.sizes).sum()
    chance = noise.sum() + jnp.sqrt(2 * threshold * noise @ noise + _ROUNDING**4)
    direction = gap / unit
    spread = _moments(source.x @ direction[:, None], weights)[1]
    target_spread = _moments(target.x @ direction[:, None], target.weights)[1]
    slope = direction * safe_divide(jnp.maximum(gap @ gap - chance, 0), jnp.maximum(spread, target_spread))
    return Tilted(function, jnp.arange(len(slope), dtype=jnp.int32), slope), log_ratio + source.x @ slope


def tilt(
    function: Callable[[Array], Array], log_ratio: Array, samples: Samples, threshold: Array
) -> tuple[Tilted, Array]:
    """The tilted `function`, and its values on the source, where it had those of `log_ratio`.

    A column whose gap had the squared z-score z² is closed by James and Stein's 1 − threshold / z². A further penalty,
    the squared length of what is left to close, keeps the tilt mild where the target's means are out of reach.
    """
    source = samples.source
    log_weights = _log_weights(source, log_ratio)
    weights = jnp.exp(log_weights)
    goal, target_variance = _moments(samples.target.x, samples.target.weights)
    source_mean, source_variance = _moments(source.x, source.weights)
    # A rare category has no variance in a sample that happens to lack it, so the larger of the two stands in.
    variance = jnp.maximum(target_variance, _moments(source.x, weights)[1]) + _ROUNDING**2
    z_squared = (goal - source_mean) ** 2 / (source_variance / samples.sizes[0] + variance / samples.sizes[1])

    columns = lax.top_k(z_squared, min(FEATURES, len(goal)))[1]
    goal, variance, z_squared = goal[columns], variance[columns], z_squared[columns]
    x = source.x[:, columns]

    closed = safe_divide(jnp.maximum(z_squared - threshold, 0), z_squared)
    distance = closed @ ((weights @ x - goal) ** 2 / variance)
    penalties = variance * ((1 - closed) / (closed + _ROUNDING**2) + distance + _ROUNDING)
    slope, _ = exponential_tilt(x - goal, log_weights, penalties)
    return Tilted(function, columns, slope), log_ratio + x @ slope
