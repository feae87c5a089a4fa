"""Nyström features: a finite feature map whose inner products approximate a kernel."""

from typing import Any

import numpy as np

from drjax.base.arrays import Array, float_type
from drjax.base.checks import Checks, column_names, count, limit_rows
from drjax.base.engines import ops
from drjax.base.model import Inputs, Model
from drjax.base.programs import call
from drjax.base.pytrees import bind, pytree
from drjax.base.results import Info, closed_form, void_unless
from drjax.base.sampling import Subsample, pilot, seed_of
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction, check_kernel
from drjax.kernels.products import Expansion, kernel_scaler
from drjax.solvers.linalg import add_diagonal, whitener

MAX_RANK = 4096


@pytree
class Nystrom:
    """φ(x) = k(x, centres) W, where W whitens the centres' Gram matrix."""

    kernel: Kernel
    centres: Array
    whitener: Array

    def __call__(self, x: Array) -> Array:
        return self.kernel(x, self.centres) @ self.whitener

    def expansion(self, coef: Array, offset: Array) -> Expansion:
        """The function φ(x)·coef + offset."""
        return Expansion(self.kernel, self.centres, self.whitener @ coef, offset)


def nystrom_map(kernel: Kernel, centres: Subsample) -> Nystrom:
    mask = centres.mask
    gram = kernel(centres.x, centres.x) * mask * mask[:, None]
    # Directions below the rounding error of the kernel's values would only amplify it.
    noise = 8 * np.finfo(gram.dtype).eps * ops.sqrt(centres.count.astype(gram.dtype))
    diagonal = ops.where(mask, noise * ops.diagonal(gram), 1)
    return Nystrom(kernel, centres.x, whitener(add_diagonal(gram, diagonal)) * mask[:, None])


def check_rank(rank: Any, name: str = "rank") -> int:
    rank = count(name, rank)
    limit_rows("A basis of kernel functions", rank, MAX_RANK, f"Lower {name}.")
    return rank


def default_rank(columns: int) -> int:
    """Enough centres to span the linear functions with room to spare, within reason."""
    return min(max(128, 2 * columns), 1024)


def _build(x: Array, mask: Array, valid: Array, kernel: Kernel, rank: int, seed: Array) -> tuple[Nystrom, Info]:
    rows = pilot(x, mask, seed)
    features = nystrom_map(with_bandwidth(kernel, rows, seed), rows.thin(rank, seed))
    return void_unless(valid, (features, closed_form(features.whitener)))


def nystrom(
    x: Any, rank: int = 128, *, kernel: str | KernelFunction = "gaussian", bandwidth: Any = None, key: Any = None
) -> Model:
    """A feature map φ with φ(a) φ(b)ᵀ ≈ kernel(a, b), built on `rank` of the rows of `x` (or all, if fewer).

    Pass it to a linear learner as `features=`.

    >>> features = nystrom([0.0, 1.0, 2.0, 3.0], rank=2)
    >>> features([0.5, 1.5, 2.5]).shape
    (3, 2)
    """
    checks, columns = Checks(), column_names(x)
    x, _ = checks.rows("x", x)
    dtype = float_type(x)
    checked = check_kernel(checks, kernel, bandwidth, dtype)
    scaler = kernel_scaler(checked, [(x, None)], dtype)
    build = bind(_build, kernel=checked, rank=min(check_rank(rank), len(x)), seed=seed_of(key))
    features, info = call(build, *scaler.padded(x, None), checks.valid)
    return Model(features, Inputs(scaler, None, x.shape[1], columns), info)
