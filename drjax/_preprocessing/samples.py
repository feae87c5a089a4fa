"""The program that scales and subsamples two samples, and measures their overlap."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import SUBSAMPLE_ROWS, Draws, Sample, arrange, design_effect, join, thin
from drjax._base.scaling import Scaler, fit_scaler
from drjax._preprocessing.overlap import Overlap, measure_overlap


@pytree
class Samples:
    """What a weight estimator sees: all rows, and a pilot subsample of each side on which to choose settings.

    The rows have been through the `scaler`, and wild cells pulled in to ±`reach`. `sizes` are the effective numbers of
    source and target rows.
    """

    source: Sample
    target: Sample
    source_subsample: Sample
    target_subsample: Sample
    sizes: Array
    scaler: Scaler

    @property
    def reach(self) -> Array:
        return self.scaler.reach

    def heads(self, rows: int) -> tuple[Sample, Sample]:
        return self.source_subsample.head(rows), self.target_subsample.head(rows)

    def pooled(self, rows: int) -> Sample:
        return join(self.source_subsample, self.target_subsample, -(-rows // 2))


class Prepared(NamedTuple):
    samples: Samples
    overlap: Overlap


def prepare(
    source: tuple[Array, Array],
    target: tuple[Array, Array],
    groups: Array | None,
    draws: Draws,
    leeway: Array,
    *,
    standardize: bool,
    centred: bool,
) -> Prepared:
    """Each sample is its rows and their weights, which average 1. The target is taken to be grouped like the source.

    Among all the rows, cells are pulled in from `leeway` times as far out as in the pilots.
    """
    picked = [thin(weights, draws) for _, weights in (source, target)]
    parts = [
        x if len(x) <= SUBSAMPLE_ROWS else take(x, index)
        for (x, _), (index, _) in zip((source, target), picked, strict=True)
    ]
    x, index, weights = (jnp.concatenate(pair) for pair in (parts, *zip(*picked, strict=True)))
    split = len(parts[0])
    standard = fit_scaler(x, normalized(weights))
    scaler = replace(standard, reach=leeway * standard.reach) if standardize else standard.in_own_units(centred=centred)

    z = standard.clipped(x)
    order, weights = arrange(z, jnp.arange(len(x)) >= split, weights, draws, split)
    sides = slice(split), slice(split, None)
    z, index, shares = take(z, order), take(index, order), [normalized(weights[side]) for side in sides]
    effect = jnp.ones((), x.dtype)
    if groups is not None:
        effect = design_effect(z[:split], shares[0], take(groups, index[:split]), len(groups))

    def pilots(x: Array) -> list[Sample]:
        return [Sample(x[side], own, index[side], effect) for side, own in zip(sides, shares, strict=True)]

    whole, whole_target = (Sample(scaler.clipped(x), normalized(weights)) for x, weights in (source, target))
    near = pilots(z)
    sizes = jnp.stack([pilot.size for pilot in near])
    if max(len(whole.x), len(whole_target.x)) > SUBSAMPLE_ROWS:
        sizes *= jnp.maximum(
            jnp.stack([own.mask.sum(dtype=x.dtype) for own in (whole, whole_target)]) / SUBSAMPLE_ROWS, 1
        )
    overlap = measure_overlap(Sample(*source), standard, *near)
    source_subsample, target_subsample = near if standardize else pilots(scaler(take(x, order)))
    return Prepared(Samples(whole, whole_target, source_subsample, target_subsample, sizes, scaler), overlap)
