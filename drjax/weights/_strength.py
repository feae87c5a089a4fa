"""Label-free evidence of a shift, from ratios predicted for rows that the fit didn't see."""

import jax.numpy as jnp
from jax import Array

from drjax._base.sampling import Sample

_CHANCE = 4.0  # the squared held-out z-score that the best of several fits reaches by chance
_FADE = 5.0  # the squared z-score beyond chance at which 63% of a correction is made


def fade_in(excess: Array) -> Array:
    """The share of a correction to make, from how far a squared z-score exceeds chance. It has no cliff."""
    return -jnp.expm1(jnp.minimum(-excess / _FADE, 0))


def moments(values: Array, rows: Sample) -> tuple[Array, Array]:
    """The mean over the rows (the last axis), and the variance of that mean."""
    mean = values @ rows.weights
    return mean, (values - mean[..., None]) ** 2 @ rows.weights / jnp.maximum(rows.size - 1, 1)


def held_out_strength(source_chance: Array, target_chance: Array, source: Sample, target: Sample) -> Array:
    """From how clearly ratio / (1 + ratio) is higher on the target's held-out rows than on the source's."""
    source_mean, source_variance = moments(source_chance, source)
    target_mean, target_variance = moments(target_chance, target)
    return fade_in(
        jnp.maximum(target_mean - source_mean, 0) ** 2 / (source_variance + target_variance + 1e-8) - _CHANCE
    )
