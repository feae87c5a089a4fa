"""Random choices of rows that don't depend on padding, masks or the order of the rows.

A draw is a hash of a seed and a position. Unlike `jax.random`, that needs no shuffle and compiles in no time.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, blank, on_host, shares
from drjax.base.engines import ops
from drjax.base.pytrees import pytree

PILOT_ROWS = 16384


def seed_of(key: Any) -> Array:
    """32 bits from a JAX key. None is `jax.random.key(0)`."""
    if key is None:
        return np.uint32(0)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.ndim != 1:
        raise ValueError(f"key is {key!r}. Pass one JAX key, such as jax.random.key(0), or None.")
    words = np.asarray(key) if on_host(key) else key
    return (words[:1] * np.uint32(0x9E3779B1) + words[-1:])[0]


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def draw(seed: Array, positions: Array) -> Array:
    """32 random bits for each position. With one position, the seed of a separate stream."""
    scrambled = _mix(ops.asarray(seed) + np.uint32(0x9E3779B9))
    return _mix(scrambled + ops.asarray(positions).astype(np.uint32) * np.uint32(0x9E3779B1))


def draw_below(seed: Array, positions: Array, limit: Array) -> Array:
    """A random integer from 0 to limit − 1 for each position."""
    return (draw(seed, positions) % ops.maximum(limit, 1).astype(np.uint32)).astype(np.int32)


def deal(seed: Array, ranks: Array, hands: int) -> Array:
    """Deal ranked rows into hands of equal size: each run of `hands` rows gives one row to each."""
    return (ranks + draw_below(seed, ranks // hands, hands)) % hands


def _spread(seed: Array, rows: Array, size: int) -> Array:
    """Ranks of `size` rows out of `rows`, one from each equal run; or of all of them, if there are no more."""
    slots = ops.arange(size + 1, dtype=np.int32)
    edges = ops.where(rows <= size, slots, slots * (rows // size) + slots * (rows % size) // size)
    return edges[:-1] + draw_below(seed, slots[:-1], edges[1:] - edges[:-1])


@pytree
class Subsample:
    """Rows `x` that came from positions `index`. Only the first `count` are real; the rest are zeros."""

    x: Array
    index: Array
    count: Array

    @property
    def mask(self) -> Array:
        return ops.arange(len(self.x)) < self.count

    @property
    def shares(self) -> Array:
        return shares(self.mask, self.x.dtype)

    def thin(self, size: int, seed: Array) -> "Subsample":
        """At most `size` of these rows, evenly spread."""
        if size >= len(self.x):
            return self
        ranks = _spread(seed, self.count, size)
        return Subsample(ops.by_column(self.x[ranks]), self.index[ranks], ops.minimum(self.count, size))

    def join(self, other: "Subsample") -> "Subsample":
        slots = ops.arange(len(self.x) + len(other.x))
        order = ops.where(slots < self.count, slots, slots - self.count + len(self.x))
        order, count = ops.minimum(order, len(slots) - 1), self.count + other.count
        x, index = (ops.concatenate(parts)[order] for parts in ((self.x, other.x), (self.index, other.index)))
        return Subsample(ops.by_column(blank(x, slots < count)), index, count)

    def gather(self, values: Array) -> Array:
        """The entries of a per-row array that belong to these rows."""
        return blank(values[self.index], self.mask)


def pilot(x: Array, mask: Array, seed: Array, size: int = PILOT_ROWS, tiebreak: Array = 0) -> Subsample:
    """Up to `size` kept rows, on which settings are chosen.

    They are sorted along a random direction, so whatever is picked from them by rank ignores the caller's row order.
    """
    rows = mask.sum(dtype=np.int32)
    if len(x) > size:
        index = ops.searchsorted(ops.cumsum(mask, dtype=np.int32), _spread(seed, rows, size) + 1)
        index = ops.minimum(index, len(x) - 1).astype(np.int32)
        x, mask = x[index], ops.arange(size) < rows
        tiebreak = tiebreak[index] if ops.ndim(tiebreak) else tiebreak
    else:
        index = ops.arange(len(x), dtype=np.int32)
    direction = 1 + draw(seed, ops.arange(x.shape[1])).astype(x.dtype) / 2.0**32
    order = ops.argsort(ops.where(mask, ops.stop_gradient(x @ direction + tiebreak), np.inf), stable=True)
    return Subsample(ops.by_column(blank(x, mask)[order]), index[order], ops.minimum(rows, size))
