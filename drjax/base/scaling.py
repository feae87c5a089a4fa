"""Standardisation that keeps the digits of columns with a large offset, such as timestamps."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, blank, float_type, namespace, safe_sqrt, widen
from drjax.base.pytrees import pytree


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
        scaled = widen(x) - xp.asarray(self.origin)
        scaled -= xp.asarray(self.origin_remainder)
        scaled /= xp.asarray(self.scale)
        return scaled.astype(self.scale.dtype, copy=False)


def identity_scaler(columns: int, dtype: Any) -> Scaler:
    return Scaler(np.zeros(columns, dtype), np.zeros(columns, dtype), np.ones(columns, dtype))


def fit_scaler(samples: Sequence[tuple[Array, Array | None]], dtype: Any, *, scale: bool = True) -> Scaler:
    """The mean and standard deviation of the pooled (rows, mask) pairs. Constant columns get scale 1."""
    xp = namespace(*(array for sample in samples for array in sample))
    first, first_mask = samples[0]
    # Deviations from a real row are exactly zero in a constant column.
    anchor = widen(first[0] if first_mask is None else xp.asarray(first)[xp.argmax(first_mask)])
    deviations = [blank(x - anchor, mask) for x, mask in samples]
    rows = sum(len(x) if mask is None else mask.sum() for x, mask in samples)
    shift = sum(xp.einsum("ij->j", deviation) for deviation in deviations) / rows
    origin = (anchor + shift).astype(dtype)
    remainder = (anchor - origin + shift).astype(dtype)
    if not scale:
        return Scaler(origin, remainder, np.ones(len(origin), dtype))

    # Float32 squares overflow past 1e19, so a trace measures them in units of the largest deviation.
    unit = 1.0 if xp is np else sum(abs(deviation).max(axis=0) for deviation in deviations) + 1e-18
    centred = (blank(deviation - shift, mask) for deviation, (_, mask) in zip(deviations, samples, strict=True))
    centred = centred if xp is np else (part / unit for part in centred)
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
