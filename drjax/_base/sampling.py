"""Weighted rows, and subsamples of them that don't depend on padding, masks or the order of the rows."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized, safe_divide
from drjax._base.copies import find_copies
from drjax._base.ordering import sort_order
from drjax._base.pytrees import optional, pytree, take

SUBSAMPLE_ROWS = 16384
_GOLDEN_STEP = (5**0.5 - 1) / 2


@pytree
class Sample:
    """Weighted rows, as every core takes them.

    Attributes:
        x: The rows.
        weights: How much each counts. They sum to 1, and are 0 on padding and on masked-out rows.
        index: For a subsample, each row's position in the table that it was drawn from.
        design_effect: How many rows hold the information of one independent row.
        y, ratio, fold, groups: For labelled rows, each one's label, density ratio, fold and group.
    """

    x: Array
    weights: Array
    index: Array = optional()
    design_effect: Array | float = 1.0
    y: Array = optional()
    ratio: Array = optional()
    fold: Array = optional()
    groups: Array | None = None

    @property
    def mask(self) -> Array:
        return self.weights > 0

    @property
    def size(self) -> Array:
        """Kish's effective number of rows, over the design effect."""
        return 1 / (self.design_effect * (self.weights @ self.weights))

    @property
    def importance_weights(self) -> Array:
        """Under which the rows stand for the target. They sum to 1."""
        return normalized(self.weights * self.ratio)

    def select(self, index: Array | slice, weights: Array) -> Self:
        """The rows at `index`, with these weights."""
        rows = jax.tree.map(lambda leaf: take(leaf, index) if jnp.ndim(leaf) else leaf, self)
        return replace(rows, weights=normalized(weights))

    def head(self, rows: int) -> Self:
        """The first rows. Those of a subsample are evenly spread, and its absent rows come last."""
        return self if rows >= len(self.x) else self.select(slice(rows), self.weights[:rows])


def join(first: Sample, second: Sample, rows: int) -> Sample:
    """Up to `rows` from the head of each. Only the mask of the result has a meaning."""
    return Sample(
        *(jnp.concatenate([a[:rows], b[:rows]]) for a, b in ((first.x, second.x), (first.weights, second.weights)))
    )


class Draws(NamedTuple):
    """All the random numbers that subsampling needs, uniform on [0, 1), and the bits of the key that they came from."""

    key: Array
    phase: Array
    jitter: Array

    def project(self, x: Array) -> Array:
        """Each row's position along a random direction, whatever the number of columns."""
        direction = self.jitter[: x.shape[1]] if x.shape[1] <= SUBSAMPLE_ROWS else jnp.resize(self.jitter, x.shape[1:])
        return (x * (1 + direction).astype(x.dtype)).sum(axis=1)


def as_key(bits: Array) -> Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def draw(key: Array) -> Draws:
    numbers = jax.random.uniform(as_key(key), (1 + SUBSAMPLE_ROWS,), jnp.float32)
    return Draws(key, numbers[0], numbers[1:])


def design_effect(x: Array, weights: Array, groups: Array, most: int) -> Array:
    """How many rows are worth one. A group counts once as far as its rows are alike, and row by row for the rest."""
    x = lax.stop_gradient(x - weights @ x)
    totals = jax.ops.segment_sum(weights[:, None] * x, groups, most)
    sizes = jax.ops.segment_sum(weights, groups, most)
    between = safe_divide((totals**2).sum(axis=1), sizes).sum()
    alike = safe_divide(between, (weights @ x**2).sum())
    return 1 / (1 - alike + alike * (weights @ weights) / (sizes @ sizes))


def thin(weights: Array, draws: Draws, importance: Array | None = None) -> tuple[Array, Array]:
    """The positions of at most `SUBSAMPLE_ROWS` rows, and weights that make them stand for all (Horvitz–Thompson).

    It is a systematic sample. A row's inclusion probability is in equal parts the same for all, in proportion to its
    weight, and in proportion to its weight times its `importance`. If there is room for all rows, all are taken.
    """
    if len(weights) <= SUBSAMPLE_ROWS:
        return jnp.arange(len(weights), dtype=jnp.int32), weights
    present = weights > 0
    rows = present.sum(dtype=weights.dtype)
    relative = normalized(weights) + (0 if importance is None else normalized(weights * importance))
    # Whole numbers, as a running sum of floats would lose the small ones.
    chances = present * jnp.where(rows > SUBSAMPLE_ROWS, 1.5 + rows * lax.stop_gradient(relative), 1).astype(jnp.int32)
    edges = jnp.cumsum(chances, dtype=jnp.int32)
    stride = jnp.maximum(edges[-1] / np.float32(SUBSAMPLE_ROWS), 1)
    drawn = (jnp.arange(SUBSAMPLE_ROWS, dtype=jnp.int32) + draws.jitter * (stride > 1)) * stride
    found = jnp.searchsorted(edges, drawn.astype(jnp.int32), side="right").astype(jnp.int32)
    index = jnp.minimum(found, len(weights) - 1)
    each = take(weights, index) * (found < len(weights)) / jnp.maximum(take(chances, index), 1)
    # A row that is drawn twice is taken once, with both weights.
    first = jnp.concatenate([jnp.ones(1, bool), found[1:] != found[:-1]])
    run = jnp.cumsum(first, dtype=jnp.int32) - 1
    return index, first * take(jax.ops.segment_sum(each, run, SUBSAMPLE_ROWS), run)


def spread_order(kept: Array, draws: Draws, late: Array | bool = False) -> Array:
    """An order whose every head is evenly spread over the kept rows, which come first.

    The rows marked `late` are ordered among themselves, after all the others.
    """
    late = jnp.asarray(late)
    ranks = jnp.where(late, jnp.cumsum(kept & late, dtype=jnp.int32), jnp.cumsum(kept & ~late, dtype=jnp.int32))
    # Steps of the golden ratio round a circle are evenly spread wherever one stops.
    turn = ranks.astype(jnp.float32) * _GOLDEN_STEP + draws.phase
    return sort_order(turn - jnp.floor(turn) + (2 * ~kept + 4 * late).astype(jnp.float32))


def arrange(x: Array, labels: Array, weights: Array, draws: Draws, split: int = 0) -> tuple[Array, Array]:
    """The order of a subsample, and the weights in that order, with a set of copies' on its original.

    The first `split` rows are arranged among themselves, and so are the rest.
    """
    order, original = find_copies(x, labels, weights > 0, draws.project(x), split)
    weights = jax.ops.segment_sum(take(weights, order), original, len(x))
    return take((order, weights), spread_order(weights > 0, draws, order >= split))


def subsample(x: Array, weights: Array, draws: Draws, labels: Array | None = None) -> Sample:
    """Up to `SUBSAMPLE_ROWS` of the rows with a positive weight."""
    index, weights = thin(weights, draws)
    labels = jnp.zeros_like(weights) if labels is None else take(labels, index)
    order, weights = arrange(take(x, index), labels, weights, draws)
    index = take(index, order)
    return Sample(take(x, index), normalized(weights), index)
