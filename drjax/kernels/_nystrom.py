"""Nyström features: a finite feature map whose inner products approximate a kernel."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.pytrees import pytree
from drjax._base.results import Info, closed_form
from drjax._base.sampling import Sample, draw, subsample
from drjax._base.scaling import Scaler, fit_scaler
from drjax._inputs.arrays import float_type, padded_rows
from drjax._inputs.checks import Checks, check_key, count, limit_rows
from drjax._inputs.model import Inputs, Model
from drjax._inputs.tables import column_names, find_origin, zero_origin
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction, check_kernel
from drjax.kernels._products import Expansion
from drjax.solvers._linalg import whitener
from drjax.typing import Key, Rows, Scalar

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


def nystrom_map(kernel: Kernel, centres: Sample) -> Nystrom:
    """The Nyström approximation k(a, b) ≈ k(a, C) K⁻¹ k(C, b) (Williams and Seeger 2001), as features.

    C is the centres and K = k(C, C). With W Wᵀ = K⁻¹, the features are φ(x) = k(x, C) W.
    """
    kept = centres.mask.astype(centres.x.dtype)
    gram = kernel(centres.x, centres.x) * kept * kept[:, None]
    # Directions below the rounding error of the kernel's values would only amplify it.
    noise = 8 * np.finfo(gram.dtype).eps * jnp.sqrt(kept.sum())
    gram += jnp.eye(len(gram), dtype=gram.dtype) * (noise * gram + 1 - kept)
    return Nystrom(kernel, centres.x, whitener(gram) * kept[:, None])


def check_rank(rank: Any, name: str = "rank") -> int:
    rank = count(name, rank)
    limit_rows("A basis of kernel functions", rank, MAX_RANK, f"Lower {name}.")
    return rank


def default_rank(columns: int) -> int:
    """Enough centres to span the linear functions with room to spare, within reason."""
    return min(max(128, 2 * columns), 1024)


def _build(x: Array, weights: Array, key: Array, kernel: Kernel, rank: int) -> tuple[Nystrom, Scaler, Info]:
    scaler = fit_scaler(x, normalized(weights)).in_own_units(centred=kernel.radial)
    rows = subsample(scaler(x), weights, draw(key))
    features = nystrom_map(with_bandwidth(kernel, rows.head(BANDWIDTH_ROWS)), rows.head(rank))
    return features, scaler, closed_form(features.whitener)


def nystrom(
    x: Rows,
    rank: int = 128,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Scalar | None = None,
    key: Key | None = None,
) -> Model:
    """A feature map φ with φ(a) φ(b)ᵀ ≈ kernel(a, b), built on `rank` of the rows of `x` (or all, if fewer).

    Pass it to a linear learner as `features=`.

    >>> features = nystrom([0.0, 1.0, 2.0, 3.0], rank=2)
    >>> features([0.5, 1.5, 2.5]).shape
    (3, 2)
    """
    checks = Checks()
    table = checks.table("x", x)
    dtype = float_type(table.x)
    rows, width = table.x.shape
    size = padded_rows(table.x)
    checked = check_kernel(checks, kernel, bandwidth, dtype)
    origin = find_origin(table, dtype) if checked.radial else zero_origin(width, dtype)
    centred = origin.subtract(table, size, width)
    weights = table.padded_weight(size, dtype)
    features, scaler, info = checks.run(
        _build, centred, weights, check_key(key), checked, rank=min(check_rank(rank), rows)
    )
    return Model(features, Inputs(origin, scaler, None, width, column_names("x", x)), info)
