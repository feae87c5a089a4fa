"""Standardisation that keeps the digits of columns with a large offset, such as timestamps."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import (
    Array,
    blank,
    float_type,
    is_floating,
    namespace,
    pad,
    padded_rows,
    padded_size,
    safe_sqrt,
    widen,
)
from drjax.base.pytrees import pytree

Sample = tuple[Array, Array | None]
_CACHED_ENTRIES = 1 << 14


def _runs(x: np.ndarray, *rows: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Runs of `x` whose float64 temporaries stay in the cache, each with `rows` repeated to its shape.

    Broadcasting a short row would take NumPy several times as long.
    """
    step = max(1, _CACHED_ENTRIES // x.shape[1])
    tiles = [np.full_like(x[:step], row, np.float64) for row in rows] if len(x) > step else rows
    for start in range(0, len(x), step):
        yield slice(start, start + step), *(tile[: len(x) - start] if tile.ndim == 2 else tile for tile in tiles)


def _aligned_empty(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """XLA on a CPU reads an array in place if it starts on a multiple of 64 bytes, and copies any other."""
    memory = np.empty(shape[0] * shape[1] * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


@pytree
class Scaler:
    """(x − origin) / scale. The origin is a sum of two floats, so float32 holds 14 of its digits."""

    origin: Array
    origin_remainder: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        xp = namespace(x, self.origin, self.scale)
        if xp is not np and isinstance(x, np.ndarray) and x.dtype != self.scale.dtype:
            # Concrete rows meet a traced origin: split them the same way, before the cast loses digits.
            coarse = x.astype(self.scale.dtype)
            return ((coarse - self.origin) + ((x - coarse).astype(coarse.dtype) - self.origin_remainder)) / self.scale
        if xp is not np:
            return ((widen(x) - self.origin - self.origin_remainder) / self.scale).astype(self.scale.dtype)
        return self._on_host(np.asarray(x), len(x))

    def padded(self, x: Array, mask: Array | None) -> tuple[Array, Array]:
        """`padded_rows` of the scaled rows, without the copies that it would make of them."""
        if namespace(x, mask, self.origin, self.scale) is not np:
            return padded_rows(self(x), mask)
        scaled = self._on_host(np.asarray(x), padded_size(x))
        kept = pad(np.ones(len(x), bool) if mask is None else mask, len(scaled))
        scaled[~kept] = 0
        return scaled, kept

    def _on_host(self, x: np.ndarray, rows: int) -> np.ndarray:
        scaled = _aligned_empty((rows, x.shape[1]), self.scale.dtype)
        for run, origin, factor in _runs(x, widen(self.origin) + widen(self.origin_remainder), 1 / widen(self.scale)):
            scaled[: len(x)][run] = (x[run] - origin) * factor
        return scaled


def identity_scaler(columns: int, dtype: Any) -> Scaler:
    return Scaler(np.zeros(columns, dtype), np.zeros(columns, dtype), np.ones(columns, dtype))


def anchor_row(x: Array, mask: Array | None) -> Array:
    """A real row. Deviations from it keep their digits, and are exactly zero in a constant column."""
    if mask is None:
        return widen(x[0])
    xp = namespace(x, mask)
    # Reading x stops XLA from folding the search through a constant mask, which takes it 10 s for a million rows.
    return widen(xp.asarray(x)[xp.argmax(mask & xp.isfinite(x[:, 0]))])


def column_moments(samples: Sequence[Sample], anchor: Array, spread: bool = True) -> tuple[Array, Array]:
    """The mean of the pooled rows less `anchor`, and their standard deviation. A sample's mask may be weights."""
    total = sum(len(x) if masses is None else masses.sum() for x, masses in samples)
    if namespace(anchor, *(array for sample in samples for array in sample)) is np:
        sums = np.zeros((2, len(anchor)))
        for x, masses in samples:
            for run, anchors in _runs(x, anchor):
                part = x[run] - anchors
                counts = np.ones(len(part)) if masses is None else widen(masses[run])
                sums[0] += counts @ part
                sums[1] += counts @ np.square(part, out=part) if spread else 0
        mean, square = sums / total
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    def average(parts: list[Array]) -> Array:
        counted = zip(parts, samples, strict=True)
        return sum((part if own is None else own[:, None] * part).sum(axis=0) for part, (_, own) in counted) / total

    deviations = [blank(x - anchor, None if masses is None else masses > 0) for x, masses in samples]
    mean = average(deviations)
    if not spread:
        return mean, 0 * mean
    # Float32 needs a second pass, in units of the largest deviation so that squares can't overflow.
    unit = sum(abs(part).max(axis=0) for part in deviations) + 1e-18
    return mean, unit * safe_sqrt(average([((part - mean) / unit) ** 2 for part in deviations]))


def fit_scaler(samples: Sequence[Sample], dtype: Any, *, scale: bool = True) -> Scaler:
    """The mean and standard deviation of the pooled (rows, mask) pairs. Constant columns get scale 1."""
    first, anchor = samples[0][0], anchor_row(*samples[0])
    shift, spread = column_moments(samples, anchor, scale)
    origin = (anchor + shift).astype(dtype)
    remainder = (anchor - origin + shift).astype(dtype)
    if not scale:
        return Scaler(origin, remainder, np.ones(len(origin), dtype))
    xp = namespace(spread)
    rounding = jnp.finfo(first.dtype).eps * abs(origin) if is_floating(first) else 0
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
