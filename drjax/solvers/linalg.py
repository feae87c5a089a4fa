"""Cholesky factors of matrices that are positive definite in theory and barely so in float32."""

import jax
import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal


def weighted_gram(features: Array, weights: Array) -> Array:
    """Σ w φφᵀ over the rows."""
    return (features.T * weights) @ features


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """The lower factor, after inflating the diagonal by the least share that lets it succeed.

    The share is relative to each entry, so columns of any scale keep their accuracy.
    """
    info = jnp.finfo(matrix.dtype)
    diagonal = jnp.diagonal(matrix)
    diagonal = jnp.where(diagonal > info.tiny, diagonal, 1 / info.eps * (diagonal.max() + info.tiny**0.5))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        share, _ = state
        return 8 * share, lax.linalg.cholesky(add_diagonal(matrix, share * diagonal), symmetrize_input=False)

    def failed(state: tuple[Array, Array]) -> Array:
        share, factor = state
        return jnp.isnan(factor[-1, -1]) & (share < 1)

    return lax.while_loop(failed, attempt, (jnp.asarray(2 * info.eps), jnp.full_like(matrix, jnp.nan)))[1]


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    inner = solve_lower(factor, solve_lower(factor, (tangents[0] + tangents[0].T) / 2).T)
    return factor, factor @ (jnp.tril(inner) - jnp.diag(jnp.diagonal(inner)) / 2)


def solve_lower(factor: Array, rhs: Array, transpose: bool = False) -> Array:
    """L⁻¹ rhs, or L⁻ᵀ rhs, for a vector or a matrix."""
    columns = rhs.reshape(len(rhs), -1)
    solved = lax.linalg.triangular_solve(factor, columns, left_side=True, lower=True, transpose_a=transpose)
    return solved.reshape(rhs.shape)


def solve_cholesky(factor: Array, rhs: Array) -> Array:
    return solve_lower(factor, solve_lower(factor, rhs), transpose=True)


def solve_positive(matrix: Array, rhs: Array) -> Array:
    return solve_cholesky(cholesky(matrix), rhs)


def whitener(matrix: Array) -> Array:
    """W with W Wᵀ = matrix⁻¹, so that Wᵀ matrix W is the identity."""
    return solve_lower(cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype), transpose=True)
