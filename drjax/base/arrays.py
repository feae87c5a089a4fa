"""Where an array lives, which precision it gets, and padding to row counts that are already compiled.

Concrete input is prepared by NumPy, in float64 and with nothing to compile. Traced or sharded input goes through
the same code with `ops`. Inside a program that runs on NumPy, every array counts as traced.
"""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.engines import ops, running_on_numpy

Array: TypeAlias = Any  # a JAX array or tracer, or a NumPy array on its way to becoming one
_NUMPY_TYPES = (np.ndarray, np.generic)


def is_traced(*trees: Any) -> bool:
    return running_on_numpy() or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def on_host(array: Any) -> bool:
    """Whether NumPy can read `array` without breaking a trace or gathering shards."""
    if isinstance(array, _NUMPY_TYPES):
        return not running_on_numpy()
    if isinstance(array, jax.core.Tracer):
        return False
    return not isinstance(array, jax.Array) or len(array.sharding.device_set) == 1


def namespace(*arrays: Any) -> Any:
    """NumPy if it can read all of `arrays`, else `ops`."""
    return np if all(map(on_host, arrays)) else ops


def is_floating(array: Array) -> bool:
    return array.dtype in (np.float32, np.float64) or jnp.issubdtype(array.dtype, jnp.floating)


def float_type(*arrays: Array) -> np.dtype:
    """The precision to compute in: that of the floating input, as far as JAX's settings allow."""
    sizes = [array.dtype.itemsize for array in arrays if is_floating(array)]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) <= 4 else np.float64)


def widen(array: Array) -> Array:
    """Floats for preparatory arithmetic: float64 on the host, the working precision elsewhere."""
    return np.asarray(array, np.float64) if on_host(array) else ops.asarray(array, float_type(array))


def to_device(array: Array, dtype: Any = None) -> jax.Array:
    return jax.device_put(np.asarray(array, dtype)) if on_host(array) else ops.asarray(array, dtype)


def by_row(values: Array, like: Array) -> Array:
    """Reshape one value per row so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def blank(array: Array, mask: Array | None) -> Array:
    """Zero the masked-out rows, whatever they hold."""
    if mask is None:
        return array
    if not (isinstance(array, np.ndarray) and isinstance(mask, np.ndarray)):
        return namespace(array, mask).where(by_row(mask, array), array, 0)
    # NumPy's `where` takes several times as long.
    blanked = array.copy(order="K")
    blanked[~mask] = 0
    return blanked


def padded_size(x: Array) -> int:
    """The row count to compile for. Host arrays round up, by at most a quarter once past 256 rows."""
    rows = len(x)
    if not on_host(x):
        return rows
    step = max(64, 1 << max((rows - 1).bit_length() - 3, 0))
    return -(-rows // step) * step


def pad(array: Array, rows: int) -> Array:
    """Append rows of zeros (False, for a mask) up to `rows`."""
    if len(array) == rows:
        return array
    xp = namespace(array)
    return xp.concatenate([array, xp.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def padded_rows(x: Array, mask: Array | None) -> tuple[Array, Array]:
    """`x` at its padded size with its masked-out rows zeroed, and the mask of its real rows."""
    size = padded_size(x)
    return pad(blank(x, mask), size), np.arange(size) < len(x) if mask is None else pad(mask, size)


def trim(array: Array, rows: int, axis: int = 0) -> jax.Array:
    """Undo `pad`. Slicing on the host avoids compiling a slice for each new row count."""
    if array.shape[axis] == rows:
        return array
    kept = (slice(None),) * axis + (slice(rows),)
    return jax.device_put(np.asarray(array)[kept]) if on_host(array) else array[kept]


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0, with finite gradients either way."""
    if isinstance(denominator, np.floating) and denominator != 0:
        return numerator / denominator
    xp = namespace(numerator, denominator)
    return xp.where(denominator == 0, 0, numerator / xp.where(denominator == 0, 1, denominator))


def safe_sqrt(values: Array) -> Array:
    """The square root, 0 for negative rounding errors, with a finite gradient at 0."""
    xp = namespace(values)
    return xp.where(values <= 0, 0, xp.sqrt(xp.where(values <= 0, 1, values)))


def shares(mask: Array, dtype: Any) -> Array:
    """1 / count on the kept rows and 0 elsewhere: `shares @ values` is their mean."""
    kept = mask.astype(dtype)
    return kept * safe_divide(1, kept.sum(axis=-1, keepdims=True))


def mean_one(weights: Array, mask: Array | None = None) -> Array:
    """Weights that are zero on masked-out rows, rescaled to average 1 on the rest."""
    weights = widen(weights)
    return weights * ((len(weights) if mask is None else mask.sum()) / weights.sum())
