"""Differentiable dense linear algebra, for matrices that may be barely positive definite in float32."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, safe_divide
from drjax.base.engines import ops, running_on_numpy
from drjax.solvers import lapack

LinearMap = Callable[[Array], Array]


class _CustomJvp(jax.custom_jvp):
    def __call__(self, matrix: Array) -> Array:
        return self.fun(matrix) if running_on_numpy() else super().__call__(matrix)


def add_diagonal(matrix: Array, diagonal: Array) -> Array:
    if running_on_numpy():
        matrix = matrix.copy()
        matrix.ravel()[:: len(matrix) + 1] += diagonal
        return matrix
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal


def weighted_gram(features: Array, weights: Array) -> Array:
    """Σ w φφᵀ over the rows, for non-negative w."""
    if running_on_numpy():
        # BLAS halves the work for a symmetric product. The root has no gradient at 0, which only matters to JAX.
        features = features * np.sqrt(weights, dtype=features.dtype)[:, None]
        return features.T @ features
    return (features.T * weights) @ features


@_CustomJvp
def cholesky(matrix: Array) -> Array:
    """The lower factor, after inflating the diagonal by the least share that lets it succeed.

    The share is relative to each entry, so columns of any scale keep their accuracy.
    """
    info = np.finfo(matrix.dtype)
    diagonal = matrix.diagonal()
    diagonal = ops.where(diagonal > info.tiny, diagonal, 1 / info.eps * (diagonal.max() + info.tiny**0.5))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        share, _ = state
        return 8 * share, lapack.cholesky(add_diagonal(matrix, share * diagonal))

    def failed(state: tuple[Array, Array]) -> Array:
        share, factor = state
        return ops.isnan(factor[-1, -1]) & (share < 1)

    return ops.while_loop(failed, attempt, (ops.asarray(2 * info.eps), ops.full_like(matrix, np.nan)))[1]


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    inner = solve_lower(factor, solve_lower(factor, (tangents[0] + tangents[0].T) / 2).T)
    return factor, factor @ (jnp.tril(inner) - jnp.diag(jnp.diagonal(inner)) / 2)


def _solve(product: LinearMap, rhs: Array, forward: LinearMap, backward: LinearMap) -> Array:
    columns = rhs.reshape(len(rhs), -1)
    solved = ops.custom_linear_solve(product, columns, lambda _, b: forward(b), lambda _, b: backward(b))
    return solved.reshape(rhs.shape)


def solve(matrix: Array, rhs: Array) -> Array:
    """matrix⁻¹ rhs, for any invertible matrix, and a vector or a matrix on the right."""
    return _solve(lambda x: matrix @ x, rhs, partial(lapack.solve, matrix), partial(lapack.solve, matrix.T))


def solve_lower(factor: Array, rhs: Array) -> Array:
    solvers = (partial(solver, factor) for solver in (lapack.solve_lower, lapack.solve_lower_transposed))
    return _solve(lambda x: factor @ x, rhs, *solvers)


@_CustomJvp
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Rising eigenvalues, and their eigenvectors as columns. Equal eigenvalues give finite gradients."""
    return lapack.eigh(matrix)


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = eigh(*primals)
    rotated = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
    return (values, vectors), (jnp.diagonal(rotated), vectors @ (rotated * safe_divide(1, values - values[:, None])))


def solve_cholesky(factor: Array, rhs: Array) -> Array:
    solver = partial(lapack.solve_cholesky, factor)
    return _solve(lambda x: factor @ (factor.T @ x), rhs, solver, solver)


def solve_positive(matrix: Array, rhs: Array) -> Array:
    return solve_cholesky(cholesky(matrix), rhs)


def whitener(matrix: Array) -> Array:
    """W with W Wᵀ = matrix⁻¹, so that Wᵀ matrix W is the identity."""
    if running_on_numpy():
        return lapack.invert_lower(cholesky(matrix)).T
    return solve_lower(cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)).T
