"""Copies of a row, which must not leak across folds or through leave-one-out.

In a discrete table equal rows are independent draws, not copies. That shows in equal rows with unequal labels, or
else in how few rows the columns allow.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.ordering import sort_order
from drjax._base.pytrees import take

_MOST_COPIES = 32  # a row that occurs more often is taken to be a common case
_NATURAL_SHARE = 0.05  # of the sets of equal rows, that must disagree in their labels
_SPARSE = 20  # possible rows for each distinct one, from which equal rows are no accident


def _log_possible_rows(x: Array, present: Array) -> Array:
    """From the chance that two rows share a column's least or largest value. `x[0]` is a real row."""
    filled, rows = jnp.where(present[:, None], x, x[0]), present.astype(x.dtype)
    low, high = rows @ (filled == jnp.stack([filled.min(axis=0), filled.max(axis=0)])[:, None]) / rows.sum()
    return -jnp.log(jnp.minimum(low * low + high * high, 1)).sum()


def _sort(x: Array, labels: Array, weights: Array, along: Array) -> tuple[Array, Array, Array]:
    """An order with equal rows together, and in that order: their sets' total weights, and which are copies.

    The first of a set is no copy, and a row that stands for itself has its own weight as its total.
    """
    x, labels, along = lax.stop_gradient((x, labels, along))
    order = sort_order(jnp.where(weights > 0, along, jnp.inf), ties=labels)
    x, labels, weights = take((x, labels, weights), order)
    present = weights > 0
    twin, agree = (x[1:] == x[:-1]).all(axis=1) & present[1:], labels[1:] == labels[:-1]
    first = jnp.concatenate([jnp.ones(1, bool), ~(twin & agree)])
    run = jnp.cumsum(first, dtype=jnp.int32) - 1
    total, size = take(jax.ops.segment_sum(jnp.stack([weights, jnp.ones_like(weights)], axis=1), run, len(x)), run).T

    others = present[1:] & ~twin
    tallies = jnp.stack([twin & ~agree, others & agree, others, first[1:] & (size[1:] > 1)])
    disagreeing, agreeing, distinct, sets = tallies.sum(axis=1, dtype=x.dtype)
    natural = disagreeing * agreeing > _NATURAL_SHARE * distinct * jnp.minimum(sets, (distinct - agreeing) / 2)
    natural |= (disagreeing == 0) & (_log_possible_rows(x, present) < jnp.log(_SPARSE * (distinct + 1)))
    apart = natural | (size > _MOST_COPIES)
    return order, lax.select(apart, weights, total), ~(apart | first)


def merge_copies(x: Array, labels: Array, weights: Array, along: Array) -> tuple[Array, Array]:
    """The rows' order by the projection `along`, and in it their weights, with a set of copies' on its first."""
    order, totals, is_copy = _sort(x, labels, weights, along)
    return order, totals * ~is_copy


def originals(x: Array, labels: Array, mask: Array, along: Array) -> Array:
    """For each row, the position of the first of its copies."""
    order, _, is_copy = _sort(x, labels, mask.astype(x.dtype), along)
    first = lax.cummax(jnp.arange(len(x), dtype=jnp.int32) * ~is_copy)
    return jnp.zeros_like(order).at[order].set(take(order, first))
