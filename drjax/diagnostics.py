"""Is there a shift, in which columns, and can these weights be trusted to correct it?"""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import effective_rows, normalized, safe_divide, safe_sqrt
from drjax._base.blocks import each_block, sum_blocks
from drjax._base.pytrees import pytree, static
from drjax._base.results import Weights
from drjax._base.tails import fit_tail
from drjax._inputs.arrays import is_traced, namespace, pad, trim
from drjax._inputs.checks import count
from drjax._inputs.tables import Columns
from drjax._preprocessing.overlap import NO_OVERLAP
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.permutation import permutation_test
from drjax._preprocessing.samples import Prepared
from drjax.kernels._nystrom import default_rank
from drjax.typing import (
    Key,
    Rows,
    Vector,
    WeightsLike,
)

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
    """Target mean less source mean for each of the `columns`, in standard deviations, `before` and `after`."""

    before: Array
    after: Array
    columns: tuple[Hashable, ...] = static()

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
        shifted: The verdict: that of the estimator, if it was given a `Weights`, or else the test's at the 5% level.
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
        names, before, after = self.balance.columns, self.balance.before, self.balance.after
        shown = self.balance.largest(5)
        width = max(len(str(names[column])) for column in shown)
        tail = f", Pareto tail index {self.tail_index:.2f}" if np.isfinite(self.tail_index) else ""
        verdicts = ("none found", "none found that weights could correct"), ("yes, but only the weights show it", "yes")
        verdict = verdicts[bool(self.shifted)][bool(self.shift.p_value <= _LEVEL)]
        lines = [
            f"Shift: {verdict} (MMD test, p = {self.shift.p_value:.3f}).",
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


def _mean_gaps(source: tuple[Array, Array], target: tuple[Array, Array], weights: Array) -> tuple[Array, Array]:
    samples = [(x, normalized(own)) for x, own in (source, target)]
    # From a real row, and in units of the largest deviation, a constant column is 0 and squares can't overflow.
    anchor = source[0][jnp.argmax(source[1])]

    def deviations(x: Array, shares: Array) -> Array:
        return (x - anchor) * (shares > 0)[:, None]

    largest = [each_block(lambda *rows: abs(deviations(*rows)).max(axis=0), *own) for own in samples]
    factor = safe_divide(1, jnp.concatenate(largest).max(axis=0))

    def moment(sample: tuple[Array, Array], about: Array | float = 0.0, power: int = 1) -> Array:
        return sum_blocks(lambda x, shares: shares @ (factor * deviations(x, shares) - about) ** power, *sample)

    mean, target_mean, weighted_mean = map(moment, [*samples, (source[0], normalized(weights))])
    within = safe_sqrt((moment(samples[0], mean, 2) + moment(samples[1], target_mean, 2)) / 2)
    # A column that is constant within each sample is measured by the spread of the two together.
    scale = jnp.where(within > 1e-5, within, abs(target_mean - mean) / 2)
    return safe_divide(target_mean - mean, scale), safe_divide(target_mean - weighted_mean, scale)


def _measure_weights(own: Array, weights: Array) -> tuple[Array, ...]:
    return (
        (own > 0).sum(dtype=jnp.int32),
        effective_rows(weights),
        weights.max() / weights.sum(),
        fit_tail(weights).shape,
    )


def _read(weights: Any = None, *, source_weight: Any, **samples: Any) -> tuple[Pair, Any]:
    """The pair, and the padded product of `weights` and the rows' own."""
    if isinstance(weights, Weights):
        source_weight, weights = weights.source_weight if source_weight is None else source_weight, weights.values
    pair = Pair(source_weight=source_weight, **samples)
    source = pair.padded()[1][0]
    weights = pair.checks.weights(weights, pair.rows, pair.source.mask, any_scale=True)
    return pair, pad(
        weights if pair.source.weight is None else weights * pair.source.weight, len(source[0]), dtype=pair.dtype
    )


def _test(pair: Pair, survey: Prepared, permutations: int) -> ShiftTest:
    options = {"permutations": count("permutations", permutations), "rank": default_rank(pair.width)}
    return ShiftTest(
        *pair.checks.run(
            permutation_test, survey.samples.source_subsample, survey.samples.target_subsample, pair.key, **options
        )
    )


def _balance(pair: Pair, weights: Any) -> Balance:
    before, after = (trim(gaps, pair.width) for gaps in pair.checks.run(_mean_gaps, *pair.padded()[1], weights))
    return Balance(before, after, pair.columns or tuple(f"x{column}" for column in range(pair.width)))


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
    return _test(pair, pair.prepare()[1], permutations)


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
    """Each column's mean difference, over the root of the two samples' mean variance.

    The rows' own weights count before and after. `weights` multiply the source's.
    """
    return _balance(*_read(**locals()))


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
    direction that best separates the samples, or one in which the target is widest, alone or beside the source; in a
    hollow in up to six columns; or far from every source row. With fewer than 8 rows in a sample a gap is as likely to
    be chance, and it is 0.
    """
    pair = Pair(x_source, x_target, source_mask, target_mask, source_weight, target_weight, key)
    return pair.checks.void(pair.prepare()[1].overlap.outside)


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
    pair, product = _read(**{name: value for name, value in locals().items() if name != "permutations"})
    survey = pair.prepare()[1]
    test, verdict = _test(pair, survey, permutations), getattr(weights, "shifted", None)
    rows, size, largest, tail = pair.checks.run(_measure_weights, pair.padded()[1][0][1], product)
    shifted = test.p_value <= _LEVEL if verdict is None else verdict
    return Diagnostics(
        test, _balance(pair, product), rows, size, largest, tail, pair.checks.void(survey.overlap.outside), shifted
    )


def name_columns(diagnostics: Diagnostics, columns: Columns) -> Diagnostics:
    """The same diagnostics, speaking in these column names."""
    named = dataclasses.replace(diagnostics.balance, columns=columns or diagnostics.balance.columns)
    return dataclasses.replace(diagnostics, balance=named)
