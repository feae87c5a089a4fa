"""LAPACK calls that are safe under `vmap` on a CPU.

jaxlib splits a large batch of factorisations over XLA's thread pool, and blocks a thread of that pool until they end.
As many such calls at once as there are threads therefore hang for ever, which two cores make likely. A batch below
2·10⁵ operations isn't split, so these run as a loop over batches that small. Other devices get the whole batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from drjax._base.batching import batched_map

_OPERATIONS = 100_000


def _in_small_batches(function: Callable[..., Any], cost: int = 2) -> Callable[..., Any]:
    """`function` of an n × n matrix and perhaps an n × k one, at about cost · n² · max(n, k) operations."""

    @custom_vmap
    def stacked(*stacks: Array) -> Any:
        size = stacks[0].shape[-1]
        columns = stacks[-1].shape[-1]
        batch_size = max(1, _OPERATIONS // (cost * size**2 * max(size, columns)))
        if stacks[0].ndim == 2 or len(stacks[0]) <= batch_size:
            return function(*stacks)

        def looped(*stacks: Array) -> Any:
            return batched_map(lambda matrices: function(*matrices), stacks, batch_size)

        return lax.platform_dependent(*stacks, cpu=looped, default=function)

    @stacked.def_vmap
    def merge_axes(length: int, batched: list[bool], *stacks: Array) -> tuple[Any, Any]:
        whole = [
            stack if is_batched else jnp.broadcast_to(stack, (length, *stack.shape))
            for stack, is_batched in zip(stacks, batched, strict=True)
        ]
        results = stacked(*(stack.reshape(-1, *stack.shape[-2:]) for stack in whole))
        split = jax.tree.map(lambda result: result.reshape(*whole[0].shape[:-2], *result.shape[1:]), results)
        return split, jax.tree.map(lambda _: True, results)

    return stacked


_solve_lower = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)

# None of these has a reverse derivative. `_linalg` supplies them.
cholesky = _in_small_batches(functools.partial(lax.linalg.cholesky, symmetrize_input=False))
solve_cholesky = _in_small_batches(
    lambda factor, rhs: _solve_lower(factor, _solve_lower(factor, rhs), transpose_a=True)
)
eigh = _in_small_batches(lambda matrix: tuple(jnp.linalg.eigh(matrix, symmetrize_input=False)), cost=20)
span = _in_small_batches(lambda rows: jnp.linalg.qr(rows.mT)[0])
solve_lower = _in_small_batches(_solve_lower)
solve_lower_transposed = _in_small_batches(functools.partial(_solve_lower, transpose_a=True))
solve = _in_small_batches(jnp.linalg.solve)
