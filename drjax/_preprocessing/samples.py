"""The program that scales and subsamples two samples, and measures their overlap."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows, normalized
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import SUBSAMPLE_ROWS, Draws, Sample, arrange, design_effect, join, thin
from drjax._base.scaling import Scaler, fit_scaler
from drjax._preprocessing.overlap import Overlap, measure_overlap


@pytree
class Samples:
    """What a weight estimator sees: all rows, and a subsample of each side on which to choose settings.

    The rows have been through the `scaler`, and are winsorised at ±`limit`. `sizes` are the effective numbers of
    source and target rows.
    """

    source: Sample
    target: Sample
    source_subsample: Sample
    target_subsample: Sample
    sizes: Array
    scaler: Scaler

    @property
    def limit(self) -> Array:
        return self.scaler.limit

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

    Among all the rows, cells are winsorised `leeway` times as far out as in the subsamples.
    """
    drawn = [thin(weights, draws) for _, weights in (source, target)]
    parts = [
        x if len(x) <= SUBSAMPLE_ROWS else take(x, index)
        for (x, _), (index, _) in zip((source, target), drawn, strict=True)
    ]
    x, index, weights = (jnp.concatenate(both) for both in (parts, *zip(*drawn, strict=True)))
    split = len(parts[0])
    # Each subsample counts as its number of rows.
    weights = jnp.concatenate([normalized(part) * (part > 0).sum(dtype=x.dtype) for _, part in drawn])
    standard = fit_scaler(x, normalized(weights))
    scaler = replace(standard, limit=leeway * standard.limit) if standardize else standard.in_own_units(centred=centred)

    z = standard.winsorized(x)
    order, weights = arrange(z, jnp.arange(len(x)) >= split, weights, draws, split)
    z, index = take((z, index), order)
    effect = jnp.ones((), x.dtype)
    if groups is not None:
        effect = design_effect(z[:split], normalized(weights[:split]), take(groups, index[:split]), len(groups))

    def subsamples(x: Array) -> list[Sample]:
        sides = slice(split), slice(split, None)
        return [Sample(x[side], normalized(weights[side]), index[side], effect) for side in sides]

    whole = [Sample(scaler.winsorized(x), normalized(weights)) for x, weights in (source, target)]
    winsorized = subsamples(z)
    sizes = jnp.stack([subsample.size for subsample in winsorized])
    for side, rows in enumerate(whole):
        if len(rows.x) > SUBSAMPLE_ROWS:
            # Copies lower the subsample's size in the same proportion as that of all the rows.
            sizes = sizes.at[side].multiply(effective_rows(rows.weights) / effective_rows(normalized(drawn[side][1])))
    overlap = measure_overlap(Sample(*source), standard, *winsorized)
    source_subsample, target_subsample = winsorized if standardize else subsamples(scaler(take(x, order)))
    return Prepared(Samples(whole[0], whole[1], source_subsample, target_subsample, sizes, scaler), overlap)
