"""Copies of a row, which must not leak across folds or through leave-one-out.

In a discrete table equal rows are independent draws, not copies. That shows in equal rows with unequal labels, or
else in how few rows the columns allow.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.ordering import sort_order
from drjax._base.pytrees import take

_COMMON = 8.0  # a row that is this many times as frequent as the others starts to count as a common case
_DISAGREEING = 0.05  # the share of the sets of equal rows whose labels differ, from which a table is discrete
_SPARSE = 20  # possible rows for each distinct one, from which equal rows are no accident


def _log_possible_rows(x: Array, present: Array) -> Array:
    """From the chance that two rows share a column's least or largest value. `x[0]` is a real row."""
    filled = jnp.where(present[:, None], x, x[0])
    rows = present.astype(x.dtype)
    low = rows @ (filled == filled.min(axis=0)) / rows.sum()
    high = rows @ (filled == filled.max(axis=0)) / rows.sum()
    return -jnp.log(jnp.minimum(low**2 + high**2, 1)).sum()


def find_copies(x: Array, labels: Array, present: Array, projection: Array, split: int = 0) -> tuple[Array, Array]:
    """The rows' order along the `projection`, with absent ones last; and in that order, each row's original.

    An original is the first of a set of copies, or a row that has none. It is given by its place in the order. If
    the first `split` rows are another sample than the rest, a row is common or not beside those of its own sample.
    """
    x, labels, projection = lax.stop_gradient((x, labels, projection))
    order = sort_order(jnp.where(present, projection, jnp.inf), ties=labels)
    x, labels, present = take((x, labels, present), order)
    place = jnp.arange(len(x), dtype=jnp.int32)

    # Each row is compared with the one before it.
    same_row = (x[1:] == x[:-1]).all(axis=1) & present[1:]
    same_label = labels[1:] == labels[:-1]
    new_row = present[1:] & ~same_row
    first = jnp.concatenate([jnp.ones(1, bool), ~(same_row & same_label)])
    start = lax.cummax(place * first)
    copies = take(jax.ops.segment_sum(present.astype(x.dtype), start, len(x)), start)

    counts = jnp.stack([same_row & ~same_label, new_row & same_label, new_row, first[1:] & (copies[1:] > 1)])
    disagreeing, agreeing, distinct, sets = counts.sum(axis=1, dtype=x.dtype)
    discrete = disagreeing * agreeing > _DISAGREEING * distinct * jnp.minimum(sets, (distinct - agreeing) / 2)
    # Unless the columns decide the label, it is one more column in which rows may differ.
    log_possible = _log_possible_rows(x, present)
    log_possible += (disagreeing > 0) * _log_possible_rows(labels[:, None].astype(x.dtype), present)
    discrete |= log_possible < jnp.log(_SPARSE * (distinct + disagreeing + 1))

    # A common case, such as a row of zeros, is split into ever smaller sets the more common it is.
    second = order >= split
    new_in_sample = present & jnp.concatenate([jnp.ones(1, bool), ~same_row | (second[1:] != second[:-1])])

    def count_in_sample(flags: Array) -> Array:
        return jnp.where(second, (flags & second).sum(dtype=x.dtype), (flags & ~second).sum(dtype=x.dtype))

    common = _COMMON * (count_in_sample(present) - copies + 1) / jnp.maximum(count_in_sample(new_in_sample), 1)
    set_size = jnp.where(discrete, 1, jnp.clip(common**2 / jnp.maximum(copies, 1), 1, len(x))).astype(jnp.int32)
    return order, place - (place - start) % set_size
