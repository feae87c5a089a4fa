"""Standardisation that keeps the digits of columns with a large offset, such as timestamps."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, blank, float_type, namespace, safe_sqrt, widen
from drjax.base.pytrees import pytree

_CACHED_ENTRIES = 1 << 16


def _runs(x: Array) -> list[slice]:
    """Runs of rows whose float64 temporaries stay in the cache."""
    step = max(1, _CACHED_ENTRIES // x.shape[1])
    return [slice(start, start + step) for start in range(0, len(x), step)]


@pytree
class Scaler:
    """(x − origin) / scale. The origin is a sum of two floats, so float32 holds 14 of its digits."""

    origin: Array
    origin_remainder: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        xp = namespace(x, self.origin, self.scale)
        if xp is jnp and isinstance(x, np.ndarray) and x.dtype != self.scale.dtype:
            # Concrete rows meet a traced origin: split them the same way, before the cast loses digits.
            coarse = x.astype(self.scale.dtype)
            return ((coarse - self.origin) + ((x - coarse).astype(coarse.dtype) - self.origin_remainder)) / self.scale
        if xp is jnp:
            return ((widen(x) - self.origin - self.origin_remainder) / self.scale).astype(self.scale.dtype)
        x, scaled = np.asarray(x), np.empty(x.shape, self.scale.dtype)
        origin, scale = widen(self.origin) + widen(self.origin_remainder), widen(self.scale)
        for run in _runs(x):
            scaled[run] = (x[run] - origin) / scale
        return scaled


def identity_scaler(columns: int, dtype: Any) -> Scaler:
    return Scaler(np.zeros(columns, dtype), np.zeros(columns, dtype), np.ones(columns, dtype))


def fit_scaler(samples: Sequence[tuple[Array, Array | None]], dtype: Any, *, scale: bool = True) -> Scaler:
    """The mean and standard deviation of the pooled (rows, mask) pairs. Constant columns get scale 1."""
    xp = namespace(*(array for sample in samples for array in sample))
    first, first_mask = samples[0]
    # Deviations from a real row are exactly zero in a constant column.
    anchor = widen(first[0] if first_mask is None else xp.asarray(first)[xp.argmax(first_mask)])
    if xp is np:
        samples = [(x[run], None if mask is None else mask[run]) for x, mask in samples for run in _runs(x)]

    def deviations(centre: Array) -> Iterator[Array]:
        return (blank(x - centre, mask) for x, mask in samples)

    rows = sum(len(x) if mask is None else mask.sum() for x, mask in samples)
    shift = sum(xp.einsum("ij->j", part) for part in deviations(anchor)) / rows
    origin = (anchor + shift).astype(dtype)
    remainder = (anchor - origin + shift).astype(dtype)
    if not scale:
        return Scaler(origin, remainder, np.ones(len(origin), dtype))

    # Float32 squares overflow past 1e19, so a trace measures them in units of the largest deviation.
    unit = 1.0 if xp is np else sum(abs(part).max(axis=0) for part in deviations(anchor)) + 1e-18
    centred = deviations(anchor + shift) if xp is np else (part / unit for part in deviations(anchor + shift))
    spread = unit * safe_sqrt(sum(xp.einsum("ij,ij->j", part, part) for part in centred) / rows)
    rounding = jnp.finfo(first.dtype).eps * abs(origin) if jnp.issubdtype(first.dtype, jnp.floating) else 0
    return Scaler(origin, remainder, xp.where(spread > rounding + np.finfo(dtype).tiny, spread, 1).astype(dtype))


def minimal_scaler(x: Array, mask: Array | None, dtype: Any) -> Scaler:
    """Leaves the columns as they are, but for centring those whose offset would take up most of float32's digits."""
    standard = fit_scaler([(x, mask)], dtype)
    far = abs(standard.origin) > 1e3 * standard.scale
    return Scaler(far * standard.origin, far * standard.origin_remainder, np.ones(x.shape[1], dtype))


def loses_digits(x: Array, mask: Array | None) -> bool:
    """Whether concrete `x` has such a column, and is about to be cast to float32."""
    if namespace(x, mask) is not np or x.dtype == np.float32 or float_type(x) != np.float32:
        return False
    return bool((minimal_scaler(x, mask, np.float32).origin * np.ptp(1.0 * x, axis=0)).any())
