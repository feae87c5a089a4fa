"""The one way to prepare labelled source rows, and the target rows that a question is about."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import by_row, class_indicators, effective_rows, normalized, safe_divide
from drjax._base.copies import find_copies
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import SUBSAMPLE_ROWS, Draws, Sample, design_effect, spread_order, thin
from drjax._base.scaling import Labels, Scaler, fit_labels, fit_scaler
from drjax._preprocessing.strays import find_strays

_LEAST_RATIO = 1e-6  # keeps a fold from having no weight at all


@pytree
class Subsampled:
    """All the `rows`, and a `subsample` of them on which to choose settings. For a short table they are the same."""

    rows: Sample
    subsample: Sample

    @property
    def is_long(self) -> bool:
        return len(self.rows.x) > len(self.subsample.x)

    def in_subsample(self, values: Array) -> Array:
        """From one value for each of the `rows`."""
        return take(values, self.subsample.index) if self.is_long else values


@pytree
class Source(Subsampled):
    """Labelled rows. `scaler` and `labels` standardise them, if they aren't already."""

    scaler: Scaler
    labels: Labels


class Preparation(NamedTuple):
    """What was done to the caller's rows and labels, and for each row its original and whether it is a stray."""

    scaler: Scaler
    labels: Labels
    original: Array
    strays: Array
    rows: Array
    effective_rows: Array


def deal_rows(x: Array, y: Array, present: Array, draws: Draws, scaler: Scaler) -> tuple[Array, Array, Array]:
    """An order that depends on the rows' contents alone; and for each row, its original and that one's rank.

    Folds are the ranks' remainders, so each is evenly spread, and a row's copies follow it.
    """
    label = y.reshape(len(y), -1).sum(axis=1)
    order, first = find_copies(x, label, present, draws.project(scaler.winsorized(x)))
    ranks = jnp.cumsum(first == jnp.arange(len(x)), dtype=jnp.int32)
    originals_and_ranks = jnp.stack([take(order, first), ranks], axis=1)
    original, rank = jnp.zeros_like(originals_and_ranks).at[order].set(originals_and_ranks).T
    return order, original, rank


def prepare_source(
    given: Sample, draws: Draws, standardize: Array, folds: int, classes: int | None
) -> tuple[Source, Preparation]:
    """Standardise the columns and the labels, as the two flags ask; leave out strays; and merge copies.

    The `given` weights may have any scale. Absent rows are filled with a real one, as a learner may refuse zeros.
    """
    scaler = fit_scaler(given.x, normalized(given.weights))
    outputs = class_indicators(given.y, classes)
    outputs = fit_labels(outputs, normalized(given.weights), real=True)(outputs)
    strays = find_strays(scaler(given.x), outputs, given.weights, scaler.limit, classes is not None)
    weights = normalized(given.weights * ~strays)
    present = weights > 0
    labels = fit_labels(given.y, weights, real=classes is None)

    order, original, rank = deal_rows(given.x, given.y, present, draws, scaler)
    importance_weights = weights * (given.ratio + _LEAST_RATIO)
    merged, merged_importance = jax.ops.segment_sum(jnp.stack([weights, importance_weights], 1), original, len(rank)).T
    ratio = safe_divide(normalized(merged_importance), merged)

    applied_scaler, later_scaler = scaler.split(standardize[0])
    applied_labels, later_labels = labels.split(standardize[1])
    x, y = (jnp.where(by_row(present, values), values, values[present.argmax()]) for values in (given.x, given.y))
    fold = rank % folds if given.fold is None else given.fold
    index = jnp.arange(len(x), dtype=jnp.int32)
    rows = Sample(applied_scaler(x), merged, index, jnp.ones((), x.dtype), applied_labels(y), ratio, fold, given.groups)

    drawn, drawn_weights = thin(take(merged, order), draws, take(ratio, order))
    spread = spread_order(drawn_weights > 0, draws)
    subsample = rows.select(take(order, take(drawn, spread)), take(drawn_weights, spread))
    if given.groups is not None:
        standard = later_scaler.winsorized(rows.x)
        rows = replace(rows, design_effect=design_effect(standard, merged, given.groups, len(x)))
        subsample = replace(subsample, design_effect=rows.design_effect)
    source = Source(rows if len(x) > SUBSAMPLE_ROWS else subsample, subsample, later_scaler, later_labels)
    sizes = present.sum(), effective_rows(importance_weights)
    return source, Preparation(applied_scaler, applied_labels, original, strays, *sizes)


def prepare_target(given: Sample, draws: Draws, scaler: Scaler, source: Source) -> tuple[Subsampled, Array]:
    """The target's rows, after the `scaler` that the source went through; and each column's number of far cells.

    Those are outliers that lie further from the source's range than that range is wide. The subsample favours far rows.
    """
    x = jnp.where(given.mask[:, None], given.x, given.x[given.mask.argmax()])
    rows = Sample(scaler(x), normalized(given.weights), jnp.arange(len(x), dtype=jnp.int32))
    low = source.rows.x.min(axis=0)
    high = source.rows.x.max(axis=0)
    distances = abs(source.scaler(rows.x))
    far = (distances > source.scaler.limit) & (jnp.maximum(rows.x - high, low - rows.x) > high - low)
    subsample = rows if len(x) <= SUBSAMPLE_ROWS else rows.select(*thin(rows.weights, draws, distances.sum(axis=1)))
    return Subsampled(rows, subsample), (far & given.mask[:, None]).sum(axis=0)


def truncated_weights(rows: Sample, whole: Sample) -> Array:
    """The `rows`' importance weights, with the ratio capped at √m for the m rows of the `whole` (Ionides 2008).

    The cap bounds the variance, and its bias vanishes as the rows grow.
    """
    return normalized(rows.weights * jnp.minimum(rows.ratio, jnp.sqrt(whole.mask.sum(dtype=rows.x.dtype))))
