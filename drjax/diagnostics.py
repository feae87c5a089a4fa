"""Is there a shift, in which columns, and can these weights be trusted to correct it?"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drjax.base.arrays import (
    Array,
    float_type,
    namespace,
    safe_divide,
    safe_sqrt,
    to_device,
    widen,
)
from drjax.base.checks import Checks, Columns, column_names, count
from drjax.base.engines import ops
from drjax.base.programs import program
from drjax.base.pytrees import bind, pytree, static
from drjax.base.results import effective_rows, void_unless
from drjax.base.sampling import Subsample, draw, draw_below, pilot, seed_of
from drjax.base.scaling import anchor_row, column_moments, fit_scaler
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, unit_gaussian
from drjax.kernels.nystrom import default_rank, nystrom_map
from drjax.overlap import NO_OVERLAP, survey
from drjax.tails import reliable_tail_index, tail_index

__all__ = ["Balance", "Diagnostics", "ShiftTest", "balance", "diagnose", "outside_support", "shift_test"]

ASSUMPTION = "All of this assumes that p(y | x) is the same in source and target, which unlabelled rows can't confirm."
_TEST_ROWS = 2048
Sample = tuple[Array, Array]


@pytree
class ShiftTest:
    """The squared maximum mean discrepancy between source and target, and its permutation `p_value`."""

    statistic: Array
    p_value: Array


@pytree
class Balance:
    """Target mean less source mean for each of the `columns`, in standard deviations, `before` and `after`."""

    before: Array
    after: Array
    columns: tuple[Any, ...] = static()

    def largest(self, count: int) -> np.ndarray:
        """The positions of the columns that differ most, before or after."""
        return np.argsort(-np.abs([self.before, self.after]).max(axis=0), kind="stable")[:count]


@pytree
class Diagnostics:
    """Everything that `diagnose` measures. Print it for a summary.

    Attributes:
        shift: The test for any difference between source and target.
        balance: The differences in each column's mean.
        rows: m, the number of source rows.
        effective_sample_size: m_eff.
        largest_share: The largest weight's share of the total.
        tail_index: The Pareto index k of the largest weights.
        outside: The share of the target that lies outside the source's support.
    """

    shift: ShiftTest
    balance: Balance
    rows: Array
    effective_sample_size: Array
    largest_share: Array
    tail_index: Array
    outside: Array

    @property
    def no_overlap(self) -> Array:
        return self.outside >= NO_OVERLAP

    @property
    def heavy_tail(self) -> Array:
        return self.tail_index > reliable_tail_index(self.rows)

    def __str__(self) -> str:
        if np.ndim(self.rows) or isinstance(self.rows, jax.core.Tracer):
            return repr(self)
        self = jax.device_get(self)  # so that printing compiles nothing
        names, before, after = self.balance.columns, self.balance.before, self.balance.after
        shown = self.balance.largest(5)
        width = max(len(str(names[column])) for column in shown)
        tail = f", Pareto tail index {self.tail_index:.2f}" if np.isfinite(self.tail_index) else ""
        lines = [
            f"Shift: {'yes' if self.shift.p_value <= 0.05 else 'none found'} (MMD test, p = {self.shift.p_value:.3f}).",
            "Largest mean differences, in standard deviations, before and after weighting:",
            *(f"  {names[column]!s:{width}}  {before[column]:+.2f}  {after[column]:+.2f}" for column in shown),
            f"Weights: {self.effective_sample_size:,.0f} effective rows of {self.rows:,}, "
            f"the largest {self.largest_share:.1%} of the total{tail}."
            + (" The tail is heavy, so weighted means are unreliable." if self.heavy_tail else ""),
            f"Overlap: {self.outside:.0%} of the target lies outside the source's support."
            + (" With no overlap, no weights can correct the shift." if self.no_overlap else ""),
            ASSUMPTION,
        ]
        return "\n".join(lines)


def _random_subsample(x: Array, mask: Array, seed: Array) -> Subsample:
    """Rows kept by independent chance. An evenly spread subsample would look more alike than permutations do."""
    rows = mask.sum(dtype=np.int32)
    chosen = draw_below(seed, ops.cumsum(mask, dtype=np.int32), rows) < _TEST_ROWS * 15 // 16
    return pilot(x, mask & (chosen | (rows <= _TEST_ROWS)), seed, _TEST_ROWS)


def _shift_test(source: Sample, target: Sample, seed: Array, permutations: int) -> ShiftTest:
    first, second = _random_subsample(*source, draw(seed, 3)), _random_subsample(*target, draw(seed, 4))
    joined = first.join(second)
    # Sorting the pooled rows hides their origin from the choice of centres and bandwidth, so the test stays exact.
    pooled = pilot(joined.x, joined.mask, seed)
    kernel = with_bandwidth(Kernel(bind(unit_gaussian), None), pooled, seed)
    features = nystrom_map(kernel, pooled.thin(default_rank(pooled.x.shape[1]), seed))(pooled.x)
    features = (features - pooled.shares @ features) * pooled.mask[:, None]

    def assign(wanted: Array, draws: Array) -> tuple[Array, Array]:
        """Knuth's selection sampling, for all permutations at once and without a sort."""
        chosen = draws < wanted
        return wanted - chosen, chosen

    row = ops.arange(len(pooled.x), dtype=np.int32)[:, None]
    draws = draw_below(draw(seed, row + 5), ops.arange(permutations), pooled.count - row)
    shuffled = ops.scan(assign, ops.full(permutations, first.count), draws)[1]
    in_source = ops.concatenate([(pooled.index < first.count)[:, None], shuffled], axis=1).astype(features.dtype)
    scale = 1 / first.count.astype(features.dtype) + 1 / second.count.astype(features.dtype)
    statistics = ((in_source.T @ features * scale) ** 2).sum(axis=1)
    return ShiftTest(statistics[0], (statistics >= statistics[0] * (1 - 1e-4) - 1e-10).mean(dtype=features.dtype))


@program
def _shift_test_if(valid: Array, test: Callable[..., ShiftTest], source: Sample, target: Sample) -> ShiftTest:
    return void_unless(valid, test(source, target))


class _Comparison:
    """Two checked samples."""

    def __init__(self, x_source: Any, x_target: Any, source_mask: Any, target_mask: Any) -> None:
        self.checks = Checks()
        self.samples = self.checks.samples(x_source, x_target, source_mask, target_mask)
        (self.x, self.mask), (self.x_target, _) = self.samples
        self.dtype = float_type(self.x, self.x_target)
        self.columns = column_names(x_source) or tuple(f"x{column}" for column in range(self.x.shape[1]))

    @functools.cached_property
    def standardized(self) -> list[Sample]:
        scaler = fit_scaler(self.samples, self.dtype)
        return [scaler.padded(x, mask) for x, mask in self.samples]

    def weights(self, weights: Any) -> Array:
        return widen(self.checks.weights(weights, len(self.x), self.mask))

    def result(self, value: Array) -> jax.Array:
        return self.checks.result(value, self.x, self.x_target)

    def shift_test(self, permutations: int, key: Any) -> ShiftTest:
        test = bind(_shift_test, seed=seed_of(key), permutations=count("permutations", permutations))
        return _shift_test_if(self.checks.valid, test, *self.standardized, portable=True)

    def outside(self, key: Any) -> jax.Array:
        return survey(*self.standardized, seed_of(key), self.checks.valid, portable=True)[2]

    def balance(self, weights: Array) -> Balance:
        anchor = anchor_row(self.x, self.mask)
        (mean, spread), (target_mean, target_spread) = (column_moments([sample], anchor) for sample in self.samples)
        weighted_mean = column_moments([(self.x, weights)], anchor, spread=False)[0]
        xp, difference = namespace(mean, target_mean), target_mean - mean
        unit = spread + target_spread + abs(difference)
        within = unit * safe_sqrt((safe_divide(spread, unit) ** 2 + safe_divide(target_spread, unit) ** 2) / 2)
        # A column that is constant within each sample is measured by the spread of the two together.
        scale = xp.where(within > 1e-5 * unit, within, unit / 2)
        before, after = (self.result(safe_divide(gap, scale)) for gap in (difference, target_mean - weighted_mean))
        return Balance(before, after, self.columns)


def shift_test(
    x_source: Any,
    x_target: Any,
    *,
    permutations: int = 499,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
) -> ShiftTest:
    """A permutation test of whether the two samples share one distribution.

    It uses Nyström features of a Gaussian kernel, at the median distance, on up to 2,048 random rows of each.
    """
    return _Comparison(x_source, x_target, source_mask, target_mask).shift_test(permutations, key)


def balance(
    x_source: Any, x_target: Any, weights: Any = None, *, source_mask: Any = None, target_mask: Any = None
) -> Balance:
    """Each column's mean difference, over the root of the two samples' mean variance."""
    samples = _Comparison(x_source, x_target, source_mask, target_mask)
    return samples.balance(samples.weights(weights))


def outside_support(
    x_source: Any, x_target: Any, *, source_mask: Any = None, target_mask: Any = None, key: Any = None
) -> jax.Array:
    """The share of the target that lies where the source has no rows. From 0.8 up, drjax reports no overlap.

    It is the largest of four shares: beyond the source's range in one column, or along the direction that best
    separates the samples; in a gap of one column; or further from the source than its own rows are from each other.
    """
    return _Comparison(x_source, x_target, source_mask, target_mask).outside(key)


def diagnose(
    x_source: Any,
    x_target: Any,
    weights: Any = None,
    *,
    permutations: int = 499,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
) -> Diagnostics:
    """All of the diagnostics at once."""
    samples = _Comparison(x_source, x_target, source_mask, target_mask)
    weights = samples.weights(weights)
    rows = np.int32(len(weights)) if samples.mask is None else samples.mask.sum()
    measures = effective_rows(weights), weights.max() / weights.sum(), tail_index(weights, samples.mask)
    size, largest, tail = map(samples.result, measures)
    return Diagnostics(
        samples.shift_test(permutations, key),
        samples.balance(weights),
        to_device(rows),
        size,
        largest,
        tail,
        samples.outside(key),
    )


def name_columns(diagnostics: Diagnostics, columns: Columns) -> Diagnostics:
    """The same diagnostics, speaking in these column names."""
    named = dataclasses.replace(diagnostics.balance, columns=columns or diagnostics.balance.columns)
    return dataclasses.replace(diagnostics, balance=named)
