"""Differentiable dense linear algebra, for matrices that may be barely positive definite in float32."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax._base.blocks import pad_rows, sum_blocks
from drjax._base.sampling import SUBSAMPLE_ROWS
from drjax.solvers import _lapack as lapack

LinearMap = Callable[[Array], Array]
Gram = Callable[[Array, Array], Array]
_SKETCH_ROWS = 32  # for each column, at the least
_LEAST_SKETCH_ROWS = 4096
_MOST_MERGED = 64
_LEAST_SKETCHED = 8  # columns
_INFLATION = 48  # in units of eps


def add_diagonal(matrix: Array, diagonal: Array | float) -> Array:
    return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal


def weighted_gram(features: Array, weights: Array) -> Array:
    """Σ w φφᵀ over the rows."""
    return sum_blocks(lambda features, weights: (features.T * weights) @ features, features, weights)


def _sketched_gram(features: Array, weights: Array, merged: int) -> Array:
    """Of sums of `merged` rows with random signs: a count sketch. Unlike a subsample, it sees every row."""

    def block(features: Array, weights: Array) -> Array:
        rows = -(-len(weights) // merged) * merged
        signs = np.random.default_rng(0).choice([-1, 1], len(weights)).astype(weights.dtype)
        terms = pad_rows(features * (signs * jnp.sqrt(weights))[:, None], rows)
        sketch = reduce(jnp.add, jnp.split(terms, merged))
        return sketch.T @ sketch

    return sum_blocks(block, *lax.stop_gradient((features, weights)))


def rough_gram(rows: int, columns: int) -> Gram | None:
    """A cheaper `weighted_gram` that is close enough for a Newton step, if a table of this shape has one.

    Two rows that each decide a coefficient may be merged by chance, so a solver that stalls must turn to the exact one.
    """
    merged = min(rows // max(_SKETCH_ROWS * columns, _LEAST_SKETCH_ROWS), _MOST_MERGED)
    if rows <= SUBSAMPLE_ROWS or columns < _LEAST_SKETCHED or merged < 2:
        return None
    return partial(_sketched_gram, merged=1 << merged.bit_length() - 1)


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """The lower factor, after inflating the diagonal by the least share that lets it succeed.

    The share is relative to each entry, so columns of any scale keep their accuracy.
    """
    limits = np.finfo(matrix.dtype)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    diagonal = matrix * identity
    empty = (diagonal <= limits.tiny) * identity
    diagonal = diagonal + empty * ((diagonal.max() + limits.tiny**0.5) / limits.eps)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        share, _ = state
        return 8 * share, lapack.cholesky(matrix + share * diagonal)

    def failed(state: tuple[Array, Array]) -> Array:
        share, factor = state
        return (factor[-1, -1] != factor[-1, -1]) & (share < 1)

    return lax.while_loop(failed, attempt, (jnp.asarray(2 * limits.eps), jnp.full_like(matrix, np.nan)))[1]


def _half_lower(change: Array) -> Array:
    """The lower triangular Φ with Φ + Φᵀ equal to the symmetric part of `change`."""
    return jnp.tril(change + change.T) / 2 - jnp.diag(jnp.diagonal(change)) / 2


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dL = L Φ(L⁻¹ dA L⁻ᵀ), where Φ is `_half_lower`."""
    factor = cholesky(*primals)
    return factor, factor @ _half_lower(solve_lower(factor, solve_lower(factor, tangents[0]).T))


def _solve(product: LinearMap, rhs: Array, forward: LinearMap, backward: LinearMap) -> Array:
    columns = rhs.reshape(len(rhs), -1)
    solved = lax.custom_linear_solve(product, columns, lambda _, b: forward(b), lambda _, b: backward(b))
    return solved.reshape(rhs.shape)


def solve(matrix: Array, rhs: Array) -> Array:
    """matrix⁻¹ rhs, for any invertible matrix, and a vector or a matrix on the right."""
    return _solve(lambda x: matrix @ x, rhs, partial(lapack.solve, matrix), partial(lapack.solve, matrix.T))


def solve_lower(factor: Array, rhs: Array) -> Array:
    solvers = (partial(solver, factor) for solver in (lapack.solve_lower, lapack.solve_lower_transposed))
    return _solve(lambda x: factor @ x, rhs, *solvers)


@jax.custom_jvp
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Rising eigenvalues, and their eigenvectors as columns. Equal eigenvalues give finite gradients."""
    return lapack.eigh(matrix)


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """With M = Vᵀ dA V: dλᵢ = Mᵢᵢ, and dvⱼ = Σᵢ vᵢ Mᵢⱼ / (λⱼ − λᵢ) over the λᵢ that differ from λⱼ."""
    values, vectors = eigh(*primals)
    rotated = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
    return (values, vectors), (jnp.diagonal(rotated), vectors @ (rotated * safe_divide(1, values - values[:, None])))


def solve_cholesky(factor: Array, rhs: Array) -> Array:
    solver = partial(lapack.solve_cholesky, factor)
    return _solve(lambda x: factor @ (x.T @ factor).T, rhs, solver, solver)


def solve_positive(matrix: Array, rhs: Array) -> Array:
    solver = partial(lapack.solve_cholesky, cholesky(lax.stop_gradient(matrix)))
    return _solve(lambda x: matrix @ x, rhs, solver, solver)


def _with_whitener_jvp(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        root = wrapped(*primals)
        return root, -root @ _half_lower(root.T @ tangents[0] @ root).T

    return wrapped


@_with_whitener_jvp
def whitener(matrix: Array) -> Array:
    """W with W Wᵀ = matrix⁻¹, so that Wᵀ matrix W is the identity."""
    return lapack.solve_lower_transposed(cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))


@_with_whitener_jvp
def regular_whitener(matrix: Array) -> Array:
    """`whitener` for a matrix with a ridge of its own. A fixed inflation outweighs rounding, so one try is enough."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    inflation = (_INFLATION + len(matrix) / 4) * np.finfo(matrix.dtype).eps
    return lapack.solve_lower_transposed(lapack.cholesky(matrix * (1 + float(inflation) * identity)), identity)


@jax.custom_jvp
def row_space(rows: Array) -> Array:
    """For more columns than rows: orthonormal columns that span the rows, as (columns, rows).

    Under a ridge penalty a linear model lies in that span, so it can be solved for there.
    """
    return lapack.span(rows)


@row_space.defjvp
def _row_space_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Only the span has a meaning, so the columns move at right angles to it.
    basis = row_space(*primals)
    coordinates = primals[0] @ basis
    orthogonal = tangents[0] - tangents[0] @ basis @ basis.T
    gram = coordinates.T @ coordinates
    gram = add_diagonal(gram, np.finfo(gram.dtype).eps ** 0.75 * jnp.trace(gram))
    return basis, solve_positive(gram, coordinates.T @ orthogonal).T
