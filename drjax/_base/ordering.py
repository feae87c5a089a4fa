"""Sorting by way of integers, which XLA on a CPU sorts several times as fast as floats or several keys."""

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.pytrees import take


def _as_integers(values: Array) -> Array:
    """In the same order. A negative float's bits count the wrong way, and −0 becomes 0."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values.astype(jnp.int32)
    magnitude = lax.stop_gradient(abs(values)).view(f"int{8 * values.dtype.itemsize}")
    return lax.select(values < 0, -magnitude, magnitude)


def sort_order(values: Array, ties: Array | None = None) -> Array:
    """The positions that sort a vector. Equal values are ordered by `ties`, and then by position."""
    start = jnp.arange(len(values), dtype=jnp.int32) if ties is None else sort_order(ties)
    keys = _as_integers(values)
    return lax.sort((keys if ties is None else take(keys, start), start), num_keys=1)[1]
