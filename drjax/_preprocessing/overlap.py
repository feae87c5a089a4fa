"""How much of the target lies outside the source's support, where positivity fails.

Effective sample size can't tell: weights fitted across a gap are often nearly uniform. This is the common support test
of Dehejia and Wahba (1999): a target row is outside if a summary of it falls where none of all the source's rows does.
The answer is the largest share that any one column or summary finds.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.blocks import each_block
from drjax._base.sampling import Sample
from drjax._base.scaling import Scaler
from drjax._preprocessing.summaries import CHANCE_ROWS, ROUNDING, fit_summaries

NO_OVERLAP = 0.8
UNSEEN_SHARE = 0.05  # of the target, from which values unlike any in the source make its mean unknowable
_TESTED_ROWS = 1024
_BINS, _BIN_WIDTH = 64, 1 / 8


class Overlap(NamedTuple):
    """The share of the target `outside` the source, the share that each column puts there, and its `unseen` part.

    Unseen values, such as a new category, are further from the source's range than that range is wide.
    """

    outside: Array
    by_column: Array
    unseen: Array

    @classmethod
    def complete(cls, zero: Array) -> Self:
        return cls(zero, zero, zero)

    @property
    def covered(self) -> Array:
        """Whether the source says enough of every part of the target for an interval."""
        return (self.outside < NO_OVERLAP) & (self.unseen.max() < UNSEEN_SHARE)


def _bins(x: Array) -> Array:
    return jnp.minimum(jnp.maximum(x / _BIN_WIDTH + _BINS / 2, 0), _BINS - 1).astype(jnp.uint32)


def _beyond(values: Array, high: Array, minus_low: Array) -> Array:
    """How far each value lies outside the range. Inside it, this is negative."""
    return jnp.maximum(values - high, -values - minus_low) - ROUNDING * (1 + abs(values))


def _outside_columns(target: Sample, occupied: Array, high: Array, minus_low: Array) -> tuple[Array, Array]:
    """For each column, the target's share that is past the source's range or in a gap; and the share that is unseen.

    A cell is in a gap if the source has `occupied` neither its bin nor one next to it.
    """
    adjacent = (abs(np.arange(_BINS) - np.arange(_BINS)[:, None]) <= 1).astype(high.dtype)
    in_gap = (adjacent @ occupied)[_bins(target.x), np.arange(len(high), dtype=np.uint32)] == 0
    past = _beyond(target.x, high, minus_low)
    return target.weights @ ((past > 0) | in_gap), target.weights @ (past > high + minus_low)


def measure_overlap(everything: Sample, scaler: Scaler, source: Sample, target: Sample) -> Overlap:
    """`everything` is the whole source, which the `scaler` standardises as it has the subsamples."""
    everything, scaler, source, target = lax.stop_gradient((everything, scaler, source, target))
    tested = target.head(_TESTED_ROWS)
    summaries = fit_summaries(source.head(_TESTED_ROWS), tested, source.size)
    columns = np.arange(source.x.shape[1], dtype=np.uint32)

    def extremes(x: Array, mask: Array) -> tuple[Array, ...]:
        x = jnp.where(mask[:, None], scaler.winsorized(x), source.x[0])
        occupied = jnp.zeros((_BINS, len(columns)), x.dtype).at[_bins(x), columns].set(1)
        summarized = summaries(x)
        return occupied, x.max(axis=0), (-x).max(axis=0), summarized.max(axis=1), (-summarized).max(axis=1)

    blocks = each_block(extremes, everything.x, everything.mask)
    occupied, high, minus_low, *summaries_range = (extreme.max(axis=0) for extreme in blocks)

    by_column, unseen = _outside_columns(tested, occupied, high, minus_low)

    # The summaries were fitted to the even rows.
    odd_rows = normalized(tested.weights * (np.arange(len(tested.x)) % 2).astype(high.dtype))
    by_summary = odd_rows @ (_beyond(summaries(tested.x).T, *summaries_range) > 0)
    enough = jnp.minimum(source.mask.sum(), target.mask.sum()) >= CHANCE_ROWS
    outside = enough * jnp.maximum(by_column.max(), by_summary.max())
    return Overlap(outside, by_column, unseen * (enough & (unseen * source.size >= CHANCE_ROWS)))
