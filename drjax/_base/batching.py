"""Loops over a leading axis: `vmap` in batches that fit in memory, or plain Python."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from drjax._base.programs import equations
from drjax._base.pytrees import stack, take

_LIVE_ARRAYS = 4  # about this many arrays the size of the largest are alive at once
_GRID_MEMORY = 1 << 29


def _largest_array(jaxpr: Any) -> int:
    arrays = (variable.aval for equation in equations(jaxpr) for variable in equation.outvars)
    sizes = (
        math.prod(array.shape) * getattr(array.dtype, "itemsize", 8) for array in arrays if hasattr(array, "shape")
    )
    return max([1, *sizes])


def batch_size_within(memory: int, function: Callable[..., Any], *args: Any) -> int:
    """How many calls like this one fit in `memory` bytes, judging by the largest array that one makes."""
    return max(1, memory // (_LIVE_ARRAYS * _largest_array(jax.make_jaxpr(function)(*args))))


def batched_map(function: Callable[[Any], Any], inputs: Any, batch_size: int) -> Any:
    """`vmap` over equal batches. The last is filled with repeats, so that `function` is compiled once."""
    total = len(jax.tree.leaves(inputs)[0])
    batches = -(-total // batch_size)
    if batches == 1:
        return jax.vmap(function)(inputs)
    size = -(-total // batches)
    if batches * size > total:
        inputs = take(inputs, jnp.minimum(jnp.arange(batches * size), total - 1))
    outputs = lax.map(
        jax.vmap(function), jax.tree.map(lambda leaf: leaf.reshape(batches, size, *leaf.shape[1:]), inputs)
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:total], outputs)


def map_in_memory[T](function: Callable[[Any], T], inputs: Any) -> T:
    """`function` of each entry, stacked. Work that doesn't depend on the entry is done once per batch."""
    return batched_map(function, inputs, batch_size_within(_GRID_MEMORY, function, take(inputs, 0)))


def python_map[T](function: Callable[[Any], T], inputs: Any) -> T:
    """The same result as `lax.map`, without tracing."""
    return stack([function(take(inputs, index)) for index in range(len(jax.tree.leaves(inputs)[0]))])


@custom_vmap
def _anywhere_in_batch(holds: Array) -> Array:
    return holds


_anywhere_in_batch.def_vmap(lambda _, __, holds: (_anywhere_in_batch(holds.any()), False))


def either[T](needed: Array, thorough: Callable[[], T], quick: Callable[[], T]) -> T:
    """`thorough()` if `needed`, and else `quick()`. Under `vmap`, all elements get the first if any needs it."""
    return lax.cond(_anywhere_in_batch(needed), thorough, quick)


def only_if[T](needed: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if `needed`. Unlike `lax.cond`, under `vmap` it skips work that no element needs."""

    def computed() -> T:
        return jax.tree.map(lambda new, old: jnp.where(needed, new, old), compute(), otherwise)

    return either(needed, computed, lambda: otherwise)
