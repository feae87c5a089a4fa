"""Products with a Gram matrix that hold only a tile of it at a time."""

from typing import Any

import jax
import jax.numpy as jnp

from drjax.base.arrays import Array, float_type, pad, shares, trim, widen
from drjax.base.blocks import map_blocks, sum_blocks
from drjax.base.checks import Checks, as_array
from drjax.base.programs import program
from drjax.base.pytrees import pytree
from drjax.base.sampling import pilot, seed_of
from drjax.base.scaling import Scaler, fit_scaler, identity_scaler
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction, check_kernel

_TILE_ENTRIES = 1 << 19


def blocked_product(kernel: KernelFunction, x: Array, centres: Array, coef: Array) -> Array:
    """kernel(x, centres) @ coef."""

    def rows_of_product(x: Array) -> Array:
        return sum_blocks(lambda centres, coef: kernel(x, centres) @ coef, centres, coef)

    return map_blocks(rows_of_product, x, block_rows=max(128, min(4096, _TILE_ENTRIES // len(centres))))


@pytree
class Expansion:
    """The function Σ coefⱼ k(x, centreⱼ) + offset."""

    kernel: Kernel
    centres: Array
    coef: Array
    offset: Array

    def __call__(self, x: Array) -> Array:
        return blocked_product(self.kernel, x, self.centres, self.coef) + self.offset


def kernel_scaler(kernel: Kernel, samples: list[tuple[Array, Array | None]], dtype: Any) -> Scaler:
    """Centres the rows where that leaves the kernel's values unchanged."""
    if kernel.radial:
        return fit_scaler(samples, dtype, scale=False)
    return identity_scaler(samples[0][0].shape[1], dtype)


def _prepare(
    checks: Checks, names: tuple[str, str], x: Any, y: Any, kernel: str | KernelFunction, bandwidth: Any
) -> tuple[Kernel, list[tuple[Array, Array]], int, int]:
    samples = [checks.rows(name, table) for name, table in zip(names, (x, y), strict=True)]
    x, y = (table for table, _ in samples)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"{' and '.join(names)} have {x.shape[1]} and {y.shape[1]} columns. Pass the same columns.")
    dtype = float_type(x, y)
    checked = check_kernel(checks, kernel, bandwidth, dtype)
    scaler = kernel_scaler(checked, samples, dtype)
    return checked, [scaler.padded(table, None) for table in (x, y)], len(x), len(y)


def _fill_bandwidth(kernel: Kernel, first: tuple[Array, Array], second: tuple[Array, Array]) -> Kernel:
    seed = seed_of(None)
    return with_bandwidth(kernel, pilot(*first, seed).join(pilot(*second, seed)), seed)


@program
def _matvec(kernel: Kernel, x: tuple[Array, Array], y: tuple[Array, Array], vector: Array) -> Array:
    return blocked_product(_fill_bandwidth(kernel, x, y), x[0], y[0], vector)


def matvec(
    x: Any, y: Any, vector: Any, *, kernel: str | KernelFunction = "gaussian", bandwidth: Any = None
) -> jax.Array:
    """kernel(x, y) @ vector, in memory linear in the rows. `vector` has shape (len(y),) or (len(y), k)."""
    checks = Checks()
    checked, (left, right), rows, columns = _prepare(checks, ("x", "y"), x, y, kernel, bandwidth)
    vector = checks.finite("vector", as_array("vector", vector))
    if vector.ndim not in (1, 2) or len(vector) != columns:
        raise ValueError(f"vector has shape {vector.shape}. Pass one entry for each of y's {columns} rows.")
    product = _matvec(checked, left, right, pad(vector.astype(left[0].dtype), len(right[0])))
    return checks.result(trim(product, rows), product)


@program
def _mmd_squared(kernel: Kernel, source: tuple[Array, Array], target: tuple[Array, Array], masses: Array) -> Array:
    kernel = _fill_bandwidth(kernel, source, target)
    pooled = jnp.concatenate([source[0], target[0]])
    signed = jnp.concatenate([masses, -shares(target[1], masses.dtype)])
    return jnp.maximum(signed @ blocked_product(kernel, pooled, pooled, signed), 0)


def mmd_squared(
    x_source: Any,
    x_target: Any,
    weights: Any = None,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Any = None,
) -> jax.Array:
    """‖mean(w φ(source)) − mean(φ(target))‖², the squared maximum mean discrepancy that KMM minimises.

    Time is quadratic in the rows and memory is linear. A missing bandwidth is the median distance.

    >>> print(mmd_squared([0.0, 2.0], [3.0, 5.0], kernel="linear"))
    9.0
    """
    checks = Checks()
    checked, (source, target), rows, _ = _prepare(
        checks, ("x_source", "x_target"), x_source, x_target, kernel, bandwidth
    )
    masses = (widen(checks.weights(weights, rows)) / rows).astype(source[0].dtype)
    return checks.result(_mmd_squared(checked, source, target, pad(masses, len(source[0]))), masses)
