"""Sorting and quantiles by way of integers, which XLA on a CPU sorts several times as fast as floats."""

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.pytrees import take

_ROUNDING = 1e-5  # of a sum of weights, so that an exact tie always falls the same way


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


def column_quantiles(x: Array, weights: Array, level: float) -> Array:
    """Each column's least value with that share of the weight at or below it. `weights` broadcast against `x`.

    It is found by bisection on the values' bits, which is quicker than sorting each column.
    """
    keys = _as_integers(x)
    weights = lax.stop_gradient(weights)
    needed = (level - _ROUNDING) * weights.sum(axis=0)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low & high) + ((low ^ high) >> 1)  # their mean, without overflow
        enough = (weights * (keys <= middle)).sum(axis=0) >= needed
        return lax.select(enough, low, middle), lax.select(enough, middle, high)

    limits = jnp.iinfo(keys.dtype)
    start = jnp.full_like(keys[0], limits.min), jnp.full_like(keys[0], limits.max)
    _, found = lax.fori_loop(0, limits.bits, halve, start)
    return jnp.where((keys <= found) & (weights > 0), x, -jnp.inf).max(axis=0)
