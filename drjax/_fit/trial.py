"""`fit`'s first stage: standardise the rows, and draw those on which the choices are made."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import by_row, effective_rows, normalized
from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import SUBSAMPLE_ROWS, Draws, Sample, design_effect, subsample
from drjax._base.scaling import Labels, Scaler, fit_labels, fit_scaler
from drjax.folds import group_folds

_PROBE_ROWS = 4096
_SHARED_ROWS = 3  # of the target, from which wild cells like the source's are a part of the population
_IGNORED_EXCESS = 30
_STRAY_SHARE = 0.04  # of the target, up to which wild cells that the source lacks are strays
_WEIGHT_FLOOR = 1e-6  # keeps a fold from having no weight at all


class Data(NamedTuple):
    """What the boundary hands over. Each sample is its padded rows and their own weights."""

    source: tuple[Array, Array]
    target: tuple[Array, Array]
    y: Array
    ratio: Array
    fold: Array | None
    groups: Array | None
    draws: Draws


@pytree
class Rows:
    """Source rows with their folds and two sets of weights of mean 1: their own, `base`, and those times the ratio."""

    x: Array
    y: Array
    base: Array
    weights: Array
    fold: Array

    @property
    def mask(self) -> Array:
        return self.base > 0

    @property
    def ratio(self) -> Array:
        return (self.weights + ~self.mask) / (self.base + ~self.mask)

    def training(self, folds: int) -> Array:
        """The mask of each fold's training rows, then that of all the rows."""
        return self.mask & (self.fold != jnp.arange(folds + 1, dtype=jnp.int32)[:, None])


class Trial(NamedTuple):
    """The `rows` on which choices are made, as drawn by `pilot`, and the target's `probes`."""

    rows: Rows
    pilot: Sample
    groups: Array | None
    probes: Sample
    probe_index: Array
    labels: Labels
    key: Array


class Tally(NamedTuple):
    """Of the whole source: m, m_eff, and the rows left out for a wild cell. Of the target: its effective rows."""

    rows: Array
    effective_rows: Array
    strays: Array
    target_rows: Array


def _mean_one(weights: Array, mask: Array) -> Array:
    return normalized(weights) * mask.sum(dtype=weights.dtype)


def _find_strays(source: Sample, target: Sample, scaler: Scaler) -> tuple[Array, Array]:
    """The source rows to leave out, and for each column the limit beyond which a target's cell is a stray.

    A wild cell would decide a fit by its leverage. It only stays in a column where both samples have them.
    """

    def wild(x: Array, shares: Array) -> Array:
        return ((abs(scaler(x)) > scaler.reach) & (shares > 0)[:, None]).astype(x.dtype)

    def tally(x: Array, shares: Array) -> Array:
        return jnp.stack([jnp.ones_like(shares), shares]) @ wild(x, shares)

    (in_source, _), (in_target, target_share) = (sum_blocks(tally, own.x, own.weights) for own in (source, target))
    shared = (in_source > 0) & (in_target >= _SHARED_ROWS)
    stray = map_blocks(lambda x, shares: wild(x, shares) @ ~shared > 0, source.x, source.weights)
    return stray, jnp.where(shared | (target_share > _STRAY_SHARE), jnp.inf, scaler.reach)


def without_blanks(trial: Trial, everything: Rows | None) -> tuple[Trial, Rows | None]:
    """With a real row in place of each absent one, as code outside JAX may refuse a row of zeros."""

    def filled(own: Any) -> Any:
        return own and replace(own, x=jnp.where(own.mask[:, None], own.x, trial.rows.x[0]))

    return trial._replace(rows=filled(trial.rows), probes=filled(trial.probes)), filled(everything)


def draw_trial(
    data: Data, folds: int, standardize: tuple[bool, bool], classes: int | None
) -> tuple[Trial, Rows | None, Scaler, Tally]:
    """Also gives all the rows, if the trial is only a part of them."""
    (x, base), (x_target, target_weights), y, ratio, fold, groups, draws = data
    standard, probes = fit_scaler(x, normalized(base)), Sample(x_target, normalized(target_weights))
    stray, limits = _find_strays(Sample(x, base), probes, standard)
    scaler, mask = standard if standardize[0] else standard.in_own_units(centred=False), (base > 0) & ~stray
    base, ratio = _mean_one(base * mask, mask), ratio + _WEIGHT_FLOOR
    weights, rows_kept = _mean_one(base * ratio, mask), mask.sum()
    labels = fit_labels(y, base / rows_kept.astype(x.dtype), real=standardize[1] and classes is None)
    x, y = scaler(x) * mask[:, None], (y - labels.mean) / labels.spread * by_row(mask, y)
    if groups is not None and fold is None:
        fold = group_folds(groups, mask, draws.key, folds).astype(jnp.int32)

    # Rows that matter to the target are drawn more often, and count for less.
    label = y if y.ndim == 1 else y.sum(axis=1)
    pilot = subsample(x, base, draws, label, tickets=(1.5 + weights).astype(jnp.int32))
    own_fold = np.arange(len(pilot.x), dtype=np.int32) % folds if fold is None else take(fold, pilot.index)
    own_base, own_weights = _mean_one(jnp.stack([pilot.weights, pilot.weights * take(ratio, pilot.index)]), pilot.mask)
    rows = Rows(pilot.x, take(y, pilot.index), own_base, own_weights, jnp.asarray(own_fold))
    if groups is not None:
        groups = jnp.unique(take(groups, pilot.index), return_inverse=True, size=len(pilot.x))[1]
        effect = design_effect(pilot.x * scaler.scale / standard.scale, pilot.weights, groups, len(groups))
        pilot = replace(pilot, design_effect=effect)

    probe_index = jnp.arange(len(x_target), dtype=jnp.int32)
    if len(x_target) > _PROBE_ROWS:
        probes = subsample(x_target, target_weights, draws, probe_index).head(_PROBE_ROWS)
        probe_index = probes.index
    # A stray's row fades out faster than its leverage grows.
    excess = jnp.maximum(lax.stop_gradient(abs(standard(probes.x)) / limits).max(axis=1), 1)
    shares = normalized(probes.weights * (excess < _IGNORED_EXCESS) / excess**4)
    probes = Sample(scaler(probes.x) * (shares > 0)[:, None], shares)

    everything = None
    if len(x) > SUBSAMPLE_ROWS:
        # A function of the row, so that copies share a fold.
        by_content = ((draws.project(x) + label) * 997 % 1 * folds).astype(jnp.int32) % folds
        everything = Rows(x, y, base, weights, by_content if fold is None else fold)
    tally = Tally(rows_kept, effective_rows(weights), stray.sum(), effective_rows(target_weights))
    return Trial(rows, pilot, groups, probes, probe_index, labels, draws.key), everything, scaler, tally
