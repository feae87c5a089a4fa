"""Passes over the rows in blocks, so that wide intermediates never exist for all rows at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_LEAST_ROWS, _MOST_ROWS = 256, 4096
_CACHED_CELLS = 1 << 17
# Up to this many blocks or rows, a loop would cost more to compile than it saves.
_WHOLE_BLOCKS, _WHOLE_ROWS = 2, 2048
# A block takes a run of rows from each of this many equal parts, so every shard of a row-sharded array works on
# every block and no row changes device.
_LANES = 64


def pad_rows(array: Array, rows: int) -> Array:
    """Append rows of zeros up to `rows`."""
    padding = [(0, rows - len(array), 0)] + [(0, 0, 0)] * (array.ndim - 1)
    return array if rows == len(array) else lax.pad(array, jnp.zeros((), array.dtype), padding)


def _fitting_rows(arrays: tuple[Array, ...]) -> int:
    """The rows of a block, which on a CPU should stay in its cache."""
    if jax.default_backend() != "cpu" or len(arrays[0]) <= _WHOLE_ROWS:
        return _MOST_ROWS
    rows = _CACHED_CELLS // max(math.prod(array.shape[1:]) for array in arrays)
    return min(max(1 << rows.bit_length() >> 1, _LEAST_ROWS), _MOST_ROWS)


def _in_blocks[T](
    function: Callable[..., T], arrays: tuple[Array, ...], block_rows: int
) -> tuple[int, Callable[..., T]]:
    """The number of blocks, and `function` of the block at an index."""
    rows = len(arrays[0])
    blocks = -(-rows // block_rows)
    run = -(-rows // (blocks * _LANES))
    laid_out = [
        pad_rows(array, _LANES * blocks * run).reshape(_LANES, blocks, run, *array.shape[1:]) for array in arrays
    ]

    def on_block(index: Array) -> T:
        parts = (lax.dynamic_slice_in_dim(array, index, 1, axis=1, allow_negative_indices=False) for array in laid_out)
        return function(*(part.reshape(_LANES * run, *part.shape[3:]) for part in parts))

    return blocks, jax.checkpoint(on_block, prevent_cse=False)


def sum_blocks[T](function: Callable[..., T], *arrays: Array) -> T:
    """The sum of `function` over blocks of rows. Rows of zeros, used as padding, must add nothing."""
    block_rows = _fitting_rows(arrays)
    if len(arrays[0]) <= _WHOLE_BLOCKS * block_rows:
        return function(*arrays)
    blocks, term = _in_blocks(function, arrays, block_rows)
    zero = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(term, 0))
    return lax.fori_loop(0, blocks, lambda index, total: jax.tree.map(jnp.add, total, term(index)), zero)


def each_block[T](function: Callable[..., T], *arrays: Array) -> T:
    """The results of `function` on each block of rows, stacked. Blocks are padded with rows of zeros."""
    block_rows = _fitting_rows(arrays)
    if len(arrays[0]) <= _WHOLE_BLOCKS * block_rows:
        return jax.tree.map(lambda leaf: leaf[None], function(*arrays))
    blocks, term = _in_blocks(function, arrays, block_rows)
    return lax.map(term, jnp.arange(blocks))


def map_blocks(function: Callable[..., Any], *arrays: Array, block_rows: int | None = None) -> Array:
    """`function(*arrays)` for a function that treats each row on its own."""
    rows = arrays[0].shape[0]
    if jax.export.is_symbolic_dim(rows):
        return function(*arrays)
    block_rows = block_rows or _fitting_rows(arrays)
    if rows <= _WHOLE_BLOCKS * block_rows:
        return function(*arrays)
    blocks, term = _in_blocks(function, arrays, block_rows)
    like = jax.eval_shape(term, 0)
    run, trailing = like.shape[0] // _LANES, like.shape[1:]

    def fill(index: Array, result: Array) -> Array:
        part = term(index).reshape(_LANES, 1, run, *trailing)
        return lax.dynamic_update_slice_in_dim(result, part, index, axis=1, allow_negative_indices=False)

    empty = jnp.zeros((_LANES, blocks, run, *trailing), like.dtype)
    return lax.fori_loop(0, blocks, fill, empty).reshape(-1, *trailing)[:rows]
