"""Is there a shift, in which columns, and can these weights be trusted to correct it?"""

import dataclasses
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import effective_rows, normalized, safe_divide, safe_sqrt
from drjax._base.blocks import each_block, sum_blocks
from drjax._base.pytrees import optional, pytree, static
from drjax._base.results import Weights
from drjax._base.tails import fit_tail
from drjax._inputs.arrays import Numbers, is_traced, namespace, pad, trim
from drjax._inputs.checks import count
from drjax._inputs.tables import Columns
from drjax._preprocessing.overlap import NO_OVERLAP
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.permutation import permutation_test
from drjax._preprocessing.samples import Prepared
from drjax.kernels._nystrom import default_rank
from drjax.typing import Key, Rows, Vector, WeightsLike

__all__ = ["Balance", "Diagnostics", "ShiftTest", "balance", "diagnose", "outside_support", "shift_test"]

ASSUMPTION = "All of this assumes that p(y | x) is the same in source and target, which unlabelled rows can't confirm."
_LEVEL = 0.05


@pytree
class ShiftTest:
    """The squared maximum mean discrepancy between source and target, and its permutation `p_value`."""

    statistic: Array
    p_value: Array


@pytree
class Balance:
    """Target mean less source mean for each of the `columns`, in standard deviations, `before` and `after`.

    `spread_before` and `spread_after` are the target's standard deviation over the source's. Weights that match the
    means alone may leave those far from 1.
    """

    before: Array
    after: Array
    columns: tuple[Hashable, ...] = static()
    spread_before: Array = optional()
    spread_after: Array = optional()

    def largest(self, count: int) -> np.ndarray:
        """The positions of the columns that differ most, before or after."""
        return np.argsort(-np.abs([self.before, self.after]).max(axis=0), kind="stable")[:count]

    def _spreads(self) -> list[str]:
        """A line on the column whose spread the weights leave furthest from the target's, if spreads are known."""
        if self.spread_after is None:
            return []
        worst = int(np.minimum(self.spread_after, 1 / np.maximum(self.spread_after, 1)).argmin())
        before, after = self.spread_before[worst], self.spread_after[worst]
        return [
            f"Spreads differ most in {self.columns[worst]}: the target's standard deviation is {before:.2f} times the "
            f"source's before weighting, and {after:.2f} times after."
        ]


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
        shifted: Whether there is a shift: by the estimator, if it was given a `Weights`, or else by the test at 5%.
    """

    shift: ShiftTest
    balance: Balance
    rows: Array
    effective_sample_size: Array
    largest_share: Array
    tail_index: Array
    outside: Array
    shifted: Array

    @property
    def no_overlap(self) -> Array:
        return self.outside >= NO_OVERLAP

    @property
    def heavy_tail(self) -> Array:
        return (self.tail_index > 0.7) | (self.tail_index > 1 - 1 / namespace(self.rows).log10(self.rows))

    def __str__(self) -> str:
        if np.ndim(self.rows) or is_traced(self.rows):
            return repr(self)
        self = jax.device_get(self)  # so that printing compiles nothing
        names = self.balance.columns
        before = self.balance.before
        after = self.balance.after
        shown = self.balance.largest(5)
        width = max(len(str(names[column])) for column in shown)
        tail = f", Pareto tail index {self.tail_index:.2f}" if np.isfinite(float(self.tail_index)) else ""
        significant = self.shift.p_value <= _LEVEL
        if self.shifted:
            conclusion = "yes" if significant else "yes, but only the weights show it"
        else:
            conclusion = "none found that weights could correct" if significant else "none found"
        lines = [
            f"Shift: {conclusion} (MMD test, p = {self.shift.p_value:.3f}).",
            "Largest mean differences, in standard deviations, before and after weighting:",
            *(f"  {names[column]!s:{width}}  {before[column]:+.2f}  {after[column]:+.2f}" for column in shown),
            *self.balance._spreads(),
            f"Weights: {self.effective_sample_size:,.0f} effective rows of {self.rows:,}, "
            f"the largest {self.largest_share:.1%} of the total{tail}."
            + (" The tail is heavy, so weighted means are unreliable." if self.heavy_tail else ""),
            f"Overlap: {self.outside:.0%} of the target lies outside the source's support."
            + (" With no overlap, no weights can correct the shift." if self.no_overlap else ""),
            ASSUMPTION,
        ]
        return "\n".join(lines)


def _gaps(source: tuple[Array, Array], target: tuple[Array, Array], weights: Array) -> tuple[Array, ...]:
    """Each column's standardised mean difference, d = (μ_target − μ_source) / √((σ²_source + σ²_target) / 2).

    The second result has the source's mean under `weights` in place of μ_source, and the same denominator. The last two
    are σ_target / σ_source, without and with `weights`.
    """
    samples = [(x, normalized(row_weights)) for x, row_weights in (source, target)]
    # From a real row, and in units of the largest deviation, a constant column is 0 and squares can't overflow.
    anchor = source[0][jnp.argmax(source[1])]

    def deviations(x: Array, weights: Array) -> Array:
        return (x - anchor) * (weights > 0)[:, None]

    largest = [each_block(lambda *rows: abs(deviations(*rows)).max(axis=0), *sample) for sample in samples]
    factor = safe_divide(1, jnp.concatenate(largest).max(axis=0))

    def moment(sample: tuple[Array, Array], about: Array | float = 0.0, power: int = 1) -> Array:
        return sum_blocks(lambda x, weights: weights @ (factor * deviations(x, weights) - about) ** power, *sample)

    weighted_source = source[0], normalized(weights)
    source_mean = moment(samples[0])
    target_mean = moment(samples[1])
    weighted_mean = moment(weighted_source)
    source_variance = moment(samples[0], about=source_mean, power=2)
    target_variance = moment(samples[1], about=target_mean, power=2)
    pooled_deviation = safe_sqrt((source_variance + target_variance) / 2)
    # A column that is constant within each sample is measured by the spread of the two together.
    scale = jnp.where(pooled_deviation > 1e-5, pooled_deviation, abs(target_mean - source_mean) / 2)
    before = safe_divide(target_mean - source_mean, scale)
    after = safe_divide(target_mean - weighted_mean, scale)
    weighted_variance = moment(weighted_source, about=weighted_mean, power=2)
    # A column that is constant in both samples has equal spreads.
    spreads = (
        jnp.sqrt((target_variance + 1e-10) / (variance + 1e-10)) for variance in (source_variance, weighted_variance)
    )
    return before, after, *spreads


def _measure_weights(source_weight: Array, weights: Array) -> tuple[Array, ...]:
    """m, m_eff = (Σ w)² / Σ w², the largest weight's share max w / Σ w, and the Pareto tail index."""
    return (
        (source_weight > 0).sum(dtype=jnp.int32),
        effective_rows(weights),
        weights.max() / weights.sum(),
        fit_tail(weights).shape,
    )


def _read(
    x_source: Rows,
    x_target: Rows,
    weights: WeightsLike | None,
    source_mask: Vector | None,
    target_mask: Vector | None,
    source_weight: Vector | None,
    target_weight: Vector | None,
    key: Key | None = None,
) -> tuple[Pair, Numbers]:
    """The pair, and the padded product of `weights` and `source_weight`."""
    if isinstance(weights, Weights):
        if source_weight is None:
            source_weight = weights.source_weight
        weights = weights.values
    pair = Pair(x_source, x_target, source_mask, target_mask, source_weight, target_weight, key)
    _, ((padded_source, _), _) = pair.padded()
    product = pair.checks.weights(weights, pair.rows, pair.source.mask, any_scale=True)
    if pair.source.weight is not None:
        product = product * pair.source.weight
    return pair, pad(product, len(padded_source), dtype=pair.dtype)


def _test(pair: Pair, prepared: Prepared, permutations: int) -> ShiftTest:
    statistic, p_value = pair.checks.run(
        permutation_test,
        prepared.samples.source_subsample,
        prepared.samples.target_subsample,
        pair.key,
        permutations=count("permutations", permutations),
        rank=default_rank(pair.width),
    )
    return ShiftTest(statistic, p_value)


def _balance(pair: Pair, weights: Numbers) -> Balance:
    _, (source, target) = pair.padded()
    before, after, *spreads = (trim(gaps, pair.width) for gaps in pair.checks.run(_gaps, source, target, weights))
    columns = pair.columns or tuple(f"x{column}" for column in range(pair.width))
    return Balance(before, after, columns, *spreads)


def shift_test(
    x_source: Rows,
    x_target: Rows,
    *,
    permutations: int = 499,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> ShiftTest:
    """A permutation test of whether the two samples, with their own weights, share one distribution.

    It uses Nyström features of a Gaussian kernel, at the median distance, on up to 2,048 random rows of each.
    """
    pair = Pair(x_source, x_target, source_mask, target_mask, source_weight, target_weight, key)
    _, prepared = pair.prepare()
    return _test(pair, prepared, permutations)


def balance(
    x_source: Rows,
    x_target: Rows,
    weights: WeightsLike | None = None,
    *,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
) -> Balance:
    """Each column's mean difference, over the root of the two samples' mean variance; and its ratio of spreads.

    The rows' own weights count before and after. `weights` multiply the source's.
    """
    pair, product = _read(x_source, x_target, weights, source_mask, target_mask, source_weight, target_weight)
    return _balance(pair, product)


def outside_support(
    x_source: Rows,
    x_target: Rows,
    *,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Array:
    """The share of the target that lies where none of the source's rows do. From 0.8 up, drjax reports no overlap.

    It is the largest of these shares: beyond the source's range or in a gap of it, in one column; beyond it along the
    direction that best separates the samples, or one in which the target is widest, alone or beside the source; or in
    an empty region of up to six columns. With fewer than 8 rows in a sample a gap is as likely to be chance, and it
    is 0.
    """
    pair = Pair(x_source, x_target, source_mask, target_mask, source_weight, target_weight, key)
    _, prepared = pair.prepare()
    return pair.checks.void(prepared.overlap.outside)


def diagnose(
    x_source: Rows,
    x_target: Rows,
    weights: WeightsLike | None = None,
    *,
    permutations: int = 499,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Diagnostics:
    """All of the diagnostics at once."""
    pair, product = _read(x_source, x_target, weights, source_mask, target_mask, source_weight, target_weight, key)
    _, prepared = pair.prepare()
    _, ((_, row_weights), _) = pair.padded()
    test = _test(pair, prepared, permutations)
    rows, effective_size, largest_share, tail_index = pair.checks.run(_measure_weights, row_weights, product)
    shifted = getattr(weights, "shifted", None)
    if shifted is None:
        shifted = test.p_value <= _LEVEL
    return Diagnostics(
        shift=test,
        balance=_balance(pair, product),
        rows=rows,
        effective_sample_size=effective_size,
        largest_share=largest_share,
        tail_index=tail_index,
        outside=pair.checks.void(prepared.overlap.outside),
        shifted=shifted,
    )


def name_columns(diagnostics: Diagnostics, columns: Columns) -> Diagnostics:
    """The same diagnostics, speaking in these column names."""
    named = dataclasses.replace(diagnostics.balance, columns=columns or diagnostics.balance.columns)
    return dataclasses.replace(diagnostics, balance=named)
