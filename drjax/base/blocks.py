"""Passes over the rows in blocks, so that wide intermediates never exist for all rows at once."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from drjax.base.arrays import Array, pad
from drjax.base.engines import ops, running_on_numpy

BLOCK_ROWS = 4096
# A block takes a run of rows from each of this many equal parts, so every shard of a row-sharded array works on
# every block and no row changes device.
_LANES = 64


def _split(arrays: tuple[Array, ...], block_rows: int) -> tuple[int, Callable[[Array], list[Array]]]:
    rows = len(arrays[0])
    blocks = -(-rows // block_rows)
    run = -(-rows // (blocks * _LANES))
    laid_out = [
        pad(jnp.asarray(array), _LANES * blocks * run).reshape(_LANES, blocks, run, *array.shape[1:])
        for array in arrays
    ]

    def block(index: Array) -> list[Array]:
        return [
            lax.dynamic_index_in_dim(array, index, axis=1, keepdims=False).reshape(_LANES * run, *array.shape[3:])
            for array in laid_out
        ]

    return blocks, block


def _in_turn(function: Callable[..., Any], arrays: tuple[Array, ...], block_rows: int) -> Iterator[Any]:
    for start in range(0, len(arrays[0]), block_rows):
        yield function(*(ops.by_column(array[start : start + block_rows]) for array in arrays))


def sum_blocks(function: Callable[..., Any], *arrays: Array, block_rows: int = BLOCK_ROWS) -> Any:
    """The sum of `function` over blocks of rows. Rows of zeros, used as padding, must add nothing."""
    if len(arrays[0]) <= block_rows:
        return function(*arrays)
    if running_on_numpy():
        return functools.reduce(functools.partial(jax.tree.map, np.add), _in_turn(function, arrays, block_rows))
    blocks, block = _split(arrays, block_rows)
    term = jax.checkpoint(lambda index: function(*block(index)), prevent_cse=False)
    zero = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(term, 0))
    return lax.fori_loop(0, blocks, lambda index, total: jax.tree.map(jnp.add, total, term(index)), zero)


def each_block(function: Callable[..., Array], *arrays: Array, block_rows: int = BLOCK_ROWS) -> Array:
    """The results of `function` on each block of rows, stacked. Blocks are padded with rows of zeros."""
    if len(arrays[0]) <= block_rows:
        return function(*arrays)[None]
    blocks, block = _split(arrays, block_rows)
    return lax.map(jax.checkpoint(lambda index: function(*block(index)), prevent_cse=False), jnp.arange(blocks))


def map_blocks(function: Callable[..., Array], *arrays: Array, block_rows: int = BLOCK_ROWS) -> Array:
    """`function(*arrays)` for a function that treats each row on its own."""
    rows = len(arrays[0])
    if rows <= block_rows:
        return function(*arrays)
    if running_on_numpy():
        return np.concatenate(list(_in_turn(function, arrays, block_rows)))
    stacked = each_block(function, *arrays, block_rows=block_rows)
    trailing = stacked.shape[2:]
    return stacked.reshape(len(stacked), _LANES, -1, *trailing).swapaxes(0, 1).reshape(-1, *trailing)[:rows]
