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
import scipy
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


def _routine(name: str, matrix: np.ndarray) -> Callable[..., Any]:
    # SciPy loads `linalg` on first use. Its wrappers would cost more than these small factorisations.
    return scipy.linalg.get_lapack_funcs(name, dtype=matrix.dtype)


def _or_nan(result: np.ndarray, status: int) -> np.ndarray:
    return result * np.nan if status else result


def _numpy_cholesky(matrix: np.ndarray) -> np.ndarray:
    return _or_nan(*_routine("potrf", matrix)(matrix, lower=True))


def _numpy_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors, status = _routine("syevd", matrix)(matrix, lower=True)
    return _or_nan(values, status), _or_nan(vectors, status)


def invert_lower(factor: np.ndarray) -> np.ndarray:
    """NumPy's engine only: a third of the work of solving for the identity."""
    return _or_nan(*_routine("trtri", factor)(factor, lower=True))


def _either(on_jax: Callable[..., Any], on_numpy: Callable[..., Any], cost: int = 2) -> Callable[..., Any]:
    batched = _in_small_batches(on_jax, cost)
    return lambda *matrices: (on_numpy if running_on_numpy() else batched)(*matrices)


_solve_lower = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)

# None of these has a reverse derivative. `drjax.solvers.linalg` supplies them.
cholesky = _either(functools.partial(lax.linalg.cholesky, symmetrize_input=False), _numpy_cholesky)
solve_cholesky = _either(
    lambda factor, rhs: _solve_lower(factor, _solve_lower(factor, rhs), transpose_a=True),
    lambda factor, rhs: _or_nan(*_routine("potrs", factor)(factor, rhs, lower=True)),
)
eigh = _either(lambda matrix: tuple(jnp.linalg.eigh(matrix)), _numpy_eigh, cost=20)
# Portable code needs none of these.
solve_lower = _in_small_batches(_solve_lower)
solve_lower_transposed = _in_small_batches(functools.partial(_solve_lower, transpose_a=True))
solve = _in_small_batches(jnp.linalg.solve)
