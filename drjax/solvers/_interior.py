"""What the interior-point solvers share."""

import jax.numpy as jnp
from jax import Array


def step_to_boundary(*pairs: tuple[Array, Array]) -> Array:
    """The longest step, up to 1, that leaves each (value, change) pair positive with a little to spare."""
    steepest = jnp.stack([(-change / value).max() for value, change in pairs]).max()
    return 1 / jnp.maximum(steepest / 0.99, 1)
