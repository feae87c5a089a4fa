"""Products with a Gram matrix that hold only a tile of it at a time."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from drjax._base.arithmetic import normalized
from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import pytree
from drjax._base.sampling import draw, join, subsample
from drjax._base.scaling import fit_scaler
from drjax._inputs.arrays import float_type, pad, padded_rows, trim
from drjax._inputs.checks import Checks, check_key
from drjax._inputs.tables import find_origin, zero_origin
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction, check_kernel
from drjax.typing import Rows, Scalar, WeightsLike

_Padded = tuple[Array, Array]  # a padded table, with weights of 1 on its real rows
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


def _prepare(kernel: Kernel, first: _Padded, second: _Padded) -> tuple[Kernel, Array, Array]:
    """The kernel with a bandwidth, and the two tables, centred if that leaves its values unchanged."""
    scaler = fit_scaler(first[0], normalized(first[1])).in_own_units(centred=kernel.radial)
    if kernel.bandwidth is None:
        draws = draw(check_key(None))
        pooled = join(subsample(*first, draws), subsample(*second, draws), BANDWIDTH_ROWS // 2)
        kernel = with_bandwidth(kernel, pooled)
    return kernel, scaler(first[0]), scaler(second[0])


def _matvec(kernel: Kernel, first: _Padded, second: _Padded, vector: Array) -> Array:
    return blocked_product(*_prepare(kernel, first, second), vector)


def _mmd_squared(kernel: Kernel, source: _Padded, target: _Padded, weights: Array) -> Array:
    """MMD² = sᵀ K s, where K is the Gram matrix of the pooled rows (Gretton et al. 2012, the biased estimate).

    sᵢ is wᵢ / m on each of the m source rows, and −1 / n on each of the n target rows.
    """
    kernel, x_source, x_target = _prepare(kernel, source, target)
    pooled = jnp.concatenate([x_source, x_target])
    signed = jnp.concatenate([weights / source[1].sum(), -normalized(target[1])])
    return jnp.maximum(signed @ blocked_product(kernel, pooled, pooled, signed), 0)


def _read(checks: Checks, kernel: str | KernelFunction, bandwidth: Any, **given: Any) -> tuple[Any, ...]:
    """The kernel, the two padded tables, and their numbers of rows."""
    (first_name, first), (second_name, second) = given.items()
    tables = checks.table(first_name, first), checks.like(second_name, second, first_name, first)
    dtype = float_type(*(table.x for table in tables))
    width = tables[0].x.shape[1]
    checked = check_kernel(checks, kernel, bandwidth, dtype)
    origin = find_origin(tables[0], dtype) if checked.radial else zero_origin(width, dtype)
    padded = []
    for table in tables:
        rows = padded_rows(table.x)
        padded.append((origin.subtract(table, rows, width), table.padded_weight(rows, dtype)))
    return checked, *padded, *(len(table.x) for table in tables)


def matvec(
    x: Rows, y: Rows, vector: ArrayLike, *, kernel: str | KernelFunction = "gaussian", bandwidth: Scalar | None = None
) -> Array:
    """kernel(x, y) @ vector, in memory linear in the rows. `vector` has shape (len(y),) or (len(y), k)."""
    checks = Checks()
    checked, left, right, rows, columns = _read(checks, kernel, bandwidth, x=x, y=y)
    vector = checks.finite("vector", checks.array("vector", vector))
    if vector.ndim not in (1, 2) or len(vector) != columns:
        raise ValueError(f"vector has shape {vector.shape}. Pass one entry for each of y's {columns} rows.")
    padded_vector = pad(vector, len(right[0]), dtype=right[0].dtype)
    return trim(checks.run(_matvec, checked, left, right, padded_vector), rows)


def mmd_squared(
    x_source: Rows,
    x_target: Rows,
    weights: WeightsLike | None = None,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Scalar | None = None,
) -> Array:
    """‖mean(w φ(source)) − mean(φ(target))‖², the squared maximum mean discrepancy that KMM minimises.

    Time is quadratic in the rows and memory is linear. A missing bandwidth is the median distance.

    >>> print(mmd_squared([0.0, 2.0], [3.0, 5.0], kernel="linear"))
    9.0
    """
    checks = Checks()
    checked, source, target, rows, _ = _read(checks, kernel, bandwidth, x_source=x_source, x_target=x_target)
    mask = checks.mask(None, rows, weights)
    x, _ = source
    if mask is not None:
        source = x, pad(mask, len(x), dtype=x.dtype)
    weights = pad(checks.weights(weights, rows, mask), len(x), dtype=x.dtype)
    return checks.run(_mmd_squared, checked, source, target, weights)
