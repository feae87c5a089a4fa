"""LAPACK calls for both engines. JAX's are safe under `vmap` on a CPU.

jaxlib splits a large batch of factorisations over XLA's thread pool, and blocks a thread of that pool until they end.
As many such calls at once as there are threads therefore hang for ever, which two cores make likely. A batch below
2·10⁵ operations isn't split, so these run as a loop over batches that small. Other devices get the whole batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from drjax.base.arrays import Array
from drjax.base.batching import batched_map
from drjax.base.engines import running_on_numpy

_OPERATIONS = 100_000


def _in_small_batches(function: Callable[..., Any], cost: int = 2) -> Callable[..., Any]:
    """`function` of an n × n matrix and perhaps an n × k one, at about cost · n² · max(n, k) operations."""

    @custom_vmap
    def stacked(*stacks: Array) -> Any:
        size, columns = stacks[0].shape[-1], stacks[-1].shape[-1]
        batch_size = max(1, _OPERATIONS // (cost * size**2 * max(size, columns)))
        if len(stacks[0]) <= batch_size:
            return function(*stacks)

        def looped(*stacks: Array) -> Any:
            return batched_map(lambda matrices: function(*matrices), stacks, batch_size)

        return lax.platform_dependent(*stacks, cpu=looped, default=function)

    @stacked.def_vmap
    def merge_axes(length: int, batched: list[bool], *stacks: Array) -> tuple[Any, Any]:
        whole = (
            own if has else jnp.broadcast_to(own, (length, *own.shape))
            for own, has in zip(stacks, batched, strict=True)
        )
        results = stacked(*(stack.reshape(-1, *stack.shape[2:]) for stack in whole))
        split = jax.tree.map(lambda result: result.reshape(length, -1, *result.shape[1:]), results)
        return split, jax.tree.map(lambda _: True, results)

    @jax.jit
    def single(*matrices: Array) -> Any:
        return jax.tree.map(lambda result: result[0], stacked(*(matrix[None] for matrix in matrices)))

    return single


# NumPy's engine leaves SciPy's LAPACK alone: that has a second pool of threads, and the two spin against each other.
def _numpy_cholesky(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return matrix * np.nan


def _numpy_eigh(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.linalg.eigh(matrix)) if np.isfinite(matrix).all() else (matrix[0] * np.nan, matrix * np.nan)


def invert_lower(factor: np.ndarray) -> np.ndarray:
    """For NumPy's engine. By halves, since `inv` can't use the zeros and takes several times as long."""
    half = len(factor) // 2
    if half < 18:
        return np.linalg.inv(factor.T).T
    inverse = np.zeros_like(factor)
    inverse[:half, :half] = first = invert_lower(factor[:half, :half])
    inverse[half:, half:] = second = invert_lower(factor[half:, half:])
    inverse[half:, :half] = -second @ factor[half:, :half] @ first
    return inverse


def _numpy_solve_cholesky(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    inverse = invert_lower(factor)
    return inverse.T @ (inverse @ rhs)


def _either(on_jax: Callable[..., Any], on_numpy: Callable[..., Any], cost: int = 2) -> Callable[..., Any]:
    batched = _in_small_batches(on_jax, cost)
    return lambda *matrices: (on_numpy if running_on_numpy() else batched)(*matrices)


_solve_lower = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)

# None of these has a reverse derivative. `drjax.solvers.linalg` supplies them.
cholesky = _either(functools.partial(lax.linalg.cholesky, symmetrize_input=False), _numpy_cholesky)
solve_cholesky = _either(
    lambda factor, rhs: _solve_lower(factor, _solve_lower(factor, rhs), transpose_a=True), _numpy_solve_cholesky
)
eigh = _either(lambda matrix: tuple(jnp.linalg.eigh(matrix)), _numpy_eigh, cost=20)
# Portable code needs none of these.
solve_lower = _in_small_batches(_solve_lower)
solve_lower_transposed = _in_small_batches(functools.partial(_solve_lower, transpose_a=True))
solve = _in_small_batches(jnp.linalg.solve)
