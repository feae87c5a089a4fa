"""Where an array lives, which precision it gets, and padding to shapes that are already compiled.

NumPy reads host input, in float64 and with nothing to compile. Traced, sharded and large JAX arrays stay where they
are, and go through the same code with `jax.numpy`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding

from drjax._base.sampling import SUBSAMPLE_ROWS

type Numbers = np.ndarray | jax.Array
COARSE_ROWS = 8192  # up to which compiling a new shape takes far longer than working on padding
_ALIGNMENT = 64
_COARSE_CELLS = 1 << 19


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def on_host(array: Any) -> bool:
    """Whether NumPy can read `array` without breaking a trace, or moving more than a subsample off a device."""
    if not isinstance(array, jax.Array):
        return True
    return (
        not is_traced(array) and len(array.sharding.device_set) == 1 and max(array.shape, default=0) <= SUBSAMPLE_ROWS
    )


def namespace(*arrays: Any) -> Any:
    return np if all(map(on_host, arrays)) else jnp


def _auto_sharded(name: str, array: jax.Array) -> jax.Array:
    """The same shards on a mesh whose axes the compiler manages, as the cores don't annotate their arrays."""
    if is_traced(array) and any(jax.typeof(array).sharding.spec):
        raise ValueError(
            f"{name} is traced and sharded over an explicit mesh axis. Make the mesh with "
            "axis_types=(jax.sharding.AxisType.Auto,), or wrap your function in jax.sharding.auto_axes."
        )
    if is_traced(array) or not isinstance(sharding := array.sharding, NamedSharding):
        return array
    if AxisType.Explicit not in sharding.mesh.axis_types:
        return array
    automatic = NamedSharding(jax.sharding.Mesh(sharding.mesh.devices, sharding.mesh.axis_names), sharding.spec)
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, automatic, shards)


def _to_numpy(name: str, value: Any) -> np.ndarray:
    if hasattr(type(value), "toarray"):
        raise ValueError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    try:
        value = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
        if value.dtype.kind in "mM":
            return (value - np.zeros((), value.dtype)) / np.timedelta64(1, "s")
        if value.dtype.kind in "OSUV":
            return value.astype(np.float32 if jnp.issubdtype(value.dtype, jnp.floating) else np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is not an array of numbers ({error}). Encode it, as pandas.get_dummies does. The classes "
            "in drjax.estimators take text, categories, dates and missing cells as they are."
        ) from None
    return value


def as_array(name: str, value: Any) -> Numbers:
    """A NumPy array of real numbers, or the JAX array itself if it isn't `on_host`."""
    if value is None:
        raise ValueError(f"{name} is None. Pass an array.")
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    array = _to_numpy(name, value) if on_host(value) else _auto_sharded(name, value)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex. Pass real numbers.")
    return array


def float_type(*arrays: Numbers) -> np.dtype:
    """The precision to compute in: that of the floating input, as far as JAX's settings allow."""
    sizes = [array.dtype.itemsize for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) <= 4 else np.float64))


def widen(array: Numbers) -> Numbers:
    """Floats for preparatory arithmetic: float64 on the host, the working precision elsewhere."""
    return np.asarray(array, np.float64) if on_host(array) else array.astype(float_type(array))


def ones(like: Numbers, dtype: Any, rows: int | None = None) -> Numbers:
    """One for each row. XLA mustn't know that: folding a sum over a constant takes it minutes for millions of rows."""
    rows = len(like) if rows is None else rows
    return np.ones(rows, dtype) if on_host(like) else jax.lax.optimization_barrier(jnp.ones(rows, dtype))


def blank(array: Numbers, mask: Numbers | None) -> Numbers:
    """Zero the masked-out rows, whatever they hold."""
    if mask is None:
        return array
    kept = mask.reshape(-1, *[1] * (array.ndim - 1))
    return namespace(array, mask).where(kept, array, np.zeros((), array.dtype))


def _round_up(size: int, least: int, sizes_per_doubling: int) -> int:
    step = max(least, (1 << (size - 1).bit_length()) // (2 * sizes_per_doubling))
    return -(-size // step) * step


def padded_rows(*arrays: Numbers, dense: bool = False) -> int:
    """The row count to compile for. It is tighter for large tables, and for methods that hold a `dense` matrix."""
    rows = max(array.shape[0] for array in arrays)
    if namespace(*arrays) is jnp:
        return rows
    return _round_up(rows, 64, 4 if dense or rows > COARSE_ROWS or arrays[0].size > _COARSE_CELLS else 1)


def padded_columns(*tables: Numbers) -> int:
    width = tables[0].shape[1]
    return _round_up(width, 16, 4) if namespace(*tables) is np and max(map(len, tables)) <= COARSE_ROWS else width


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """JAX on a CPU takes an array without copying it only if it starts at a multiple of 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def pad(array: Numbers, *sizes: int, dtype: Any = None) -> Any:
    """Append zeros along the leading axes, up to `sizes`."""
    dtype = dtype or array.dtype
    shape = (*sizes, *array.shape[len(sizes) :])
    if shape == array.shape:
        return array.astype(dtype)
    if not on_host(array):
        widths = [(0, wanted - present) for wanted, present in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(dtype), widths)
    padded = aligned_zeros(shape, dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def beside(array: Any, like: Any) -> jax.Array:
    """A host result as a JAX array, on the device of the concrete array `like`."""
    if not isinstance(array, np.ndarray | np.generic):
        return array
    pinned = isinstance(like, jax.Array) and not is_traced(like) and like.committed and len(like.devices()) == 1
    return jax.device_put(array, like.sharding if pinned else None)


def trim(array: Any, size: int, axis: int = 0) -> jax.Array:
    """Undo `pad`. Slicing on the host avoids compiling a slice for each new size."""
    if array.shape[axis] == size:
        return array
    kept = (slice(None),) * (axis % array.ndim) + (slice(size),)
    if is_traced(array) or len(array.sharding.device_set) > 1:
        return array[kept]
    return beside(np.asarray(array)[kept], array)
