"""Ridge's linear system for many penalties from one factorisation, including those too small to make it regular."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from drjax.solvers._linalg import add_diagonal, eigh, whitener

_LEAST_PIVOT = 1e-4  # as a fraction of the smallest column's variance
_ROUNDING = 4.0  # of an eigenvalue, in units of eps and for each root of a column


def inverses(xx: Array, penalties: Array, outputs: int) -> Callable[[Array], Array]:
    """The map from a matrix to the stack of (xx + penalty · I)⁻¹ times it.

    Its first `outputs` columns must lie in the span of `xx`. They get no part in a direction that is null to rounding,
    so that a penalty of 0 gives the solution of least norm.

    Let the basis B make Bᵀ(xx + pivot · I)B = I and BᵀB = diag(spectrum). Then for every penalty,

        (xx + penalty · I)⁻¹ = B diag(1 / (1 − pivot · spectrum + penalty · spectrum)) Bᵀ.
    """
    fixed, grid = lax.stop_gradient((xx, penalties))
    variances = jnp.diagonal(fixed)
    # Diagonalising the inverse at a middling penalty, not xx itself, keeps columns of very different scales accurate.
    least = _LEAST_PIVOT * jnp.min(variances, where=variances > 0, initial=1)
    pivot = jnp.maximum(jnp.sqrt(grid.min()) * jnp.sqrt(grid.max()), least)
    root = whitener(add_diagonal(fixed, pivot))
    spectrum, rotation = eigh(root.T @ root)
    basis = root @ rotation
    spectrum = jnp.maximum(spectrum, 0)
    curvature = jnp.maximum(1 - pivot * spectrum, 0) + grid[:, None] * spectrum
    columns = (variances > 0).sum(dtype=xx.dtype)
    rounding = _ROUNDING * jnp.finfo(xx.dtype).eps * (1 + jnp.sqrt(columns) * variances @ basis**2)

    def solve(_: Callable[[Array], Array], rhs: Array) -> Array:
        kept = (curvature > rounding)[:, :, None] | (jnp.arange(rhs.shape[-1]) >= outputs)
        return basis @ (kept / jnp.maximum(curvature, rounding)[:, :, None] * (basis.T @ rhs))

    def inverse(rhs: Array) -> Array:
        stacked = jnp.broadcast_to(rhs, (len(penalties), *rhs.shape))
        return lax.custom_linear_solve(lambda x: xx @ x + penalties[:, None, None] * x, stacked, solve, symmetric=True)

    return inverse
