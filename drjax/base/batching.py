"""`vmap` in batches small enough to fit in memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

from drjax.base.pytrees import take

# About this many arrays the size of the largest are alive at once.
_LIVE_ARRAYS = 4


def _largest_array(jaxpr: Any) -> int:
    sizes = [1]
    for equation in jaxpr.eqns:
        arrays = (variable.aval for variable in equation.outvars if hasattr(variable.aval, "shape"))
        sizes += [math.prod(array.shape) * getattr(array.dtype, "itemsize", 8) for array in arrays]
        nested = jax.tree.leaves(list(equation.params.values()))
        sizes += [_largest_array(inner) for inner in nested if isinstance(inner, Jaxpr | ClosedJaxpr)]
    return max(sizes)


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
    outputs = jax.lax.map(
        jax.vmap(function), jax.tree.map(lambda leaf: leaf.reshape(batches, size, *leaf.shape[1:]), inputs)
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:total], outputs)
