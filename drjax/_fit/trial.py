"""`fit`'s first stage: standardise the rows, and draw those on which the choices are made."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import by_row, effective_rows, normalized, safe_sqrt
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import PILOT_ROWS, Sample, Subsample, draw, subsample
from drjax._base.scaling import Scaler, fit_scaler
from drjax.folds import group_folds

_PROBE_ROWS = 4096
_WEIGHT_FLOOR = 1e-6  # keeps a fold from having no weight at all


@pytree
class Labels:
    """Real labels are fitted as (y − mean) / spread. For classes these are 0 and 1."""

    mean: Array
    spread: Array

    def restore(self, scores: Array) -> Array:
        return self.mean + self.spread * scores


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

    def training(self, folds: int) -> Array:
        """The mask of each fold's training rows, then that of all the rows."""
        return self.mask & (self.fold != jnp.arange(folds + 1, dtype=jnp.int32)[:, None])


class Trial(NamedTuple):
    """The `rows` on which choices are made, as drawn by `pilot`, and the target's `probes`."""

    rows: Rows
    pilot: Subsample
    groups: Array | None
    probes: Sample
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


def _standardize_labels(y: Array, shares: Array) -> Labels:
    """Each output is centred. They share one scale, so that the loss stays the caller's."""
    anchor = take(y, jnp.argmax(shares))
    mean = anchor + shares @ (y - anchor)
    spread = safe_sqrt((shares @ (y - mean) ** 2).mean())
    return Labels(mean, spread + (spread == 0))


def _has_stray_cell(z: Array, target: Sample, reach: Array) -> Array:
    """A wild cell would decide a fit by its leverage. It is only kept in a column where the target has them too."""
    visited = ((abs(target.x) > reach) & target.mask[:, None]).any(axis=0)
    return ((abs(z) > reach) & ~visited).any(axis=1)


def draw_trial(
    source: tuple[Array, Array],
    y: Array,
    ratio: Array,
    target: tuple[Array, Array],
    given: tuple[Array | None, Array | None],
    key: Array,
    *,
    folds: int,
    standardize: bool,
    real_labels: bool,
) -> tuple[Trial, Rows | None, Scaler, Tally]:
    """Also gives all the rows, if the trial is only a part of them. `given` are the caller's folds and groups."""
    (x, base), (fold, groups), draws = source, given, draw(key, source[0])
    standard = fit_scaler(x, normalized(base))
    stray = _has_stray_cell(standard(x), Sample(standard(target[0]), target[1]), standard.reach) & (base > 0)
    scaler = standard if standardize else standard.in_own_units(centred=False)
    mask = (base > 0) & ~stray
    labels = Labels(jnp.zeros((), x.dtype), jnp.ones((), x.dtype))
    if real_labels and standardize:
        labels = _standardize_labels(y, normalized(base * mask))
    x, y = scaler(x) * mask[:, None], (y - labels.mean) / labels.spread * by_row(mask, y)
    base, ratio = _mean_one(base * mask, mask), ratio + _WEIGHT_FLOOR
    weights = _mean_one(base * ratio, mask)
    if groups is not None and fold is None:
        fold = group_folds(groups, mask, key, folds).astype(jnp.int32)

    # Rows that matter to the target are drawn more often, and count for less.
    label = y if y.ndim == 1 else y.sum(axis=1)
    pilot = subsample(x, base, draws, label, tickets=(1.5 + weights).astype(jnp.int32))
    own_fold = jnp.arange(len(pilot.x), dtype=jnp.int32) % folds if fold is None else take(fold, pilot.index)
    own_weights = pilot.shares, pilot.shares * take(ratio, pilot.index)
    rows = Rows(pilot.x, take(y, pilot.index), *(_mean_one(own, pilot.mask) for own in own_weights), own_fold)
    if groups is not None:
        groups = jnp.unique(take(groups, pilot.index), return_inverse=True, size=len(pilot.x))[1]

    probes: Sample = Sample(target[0], normalized(target[1]))
    if len(probes.x) > _PROBE_ROWS:
        probes = subsample(*target, draws, jnp.arange(len(probes.x))).head(_PROBE_ROWS)
    near = fit_scaler(probes.x, probes.shares)
    probes = Sample(scaler(near.centre + near.scale * near.clipped(probes.x)), probes.shares)

    everything = None
    if len(x) > PILOT_ROWS:
        # A function of the row, so that copies share a fold.
        by_content = (((x * draws.direction).sum(axis=1) + label) * 997 % 1 * folds).astype(jnp.int32) % folds
        everything = Rows(x, y, base, weights, by_content if fold is None else fold)
    tally = Tally(mask.sum(), effective_rows(weights), stray.sum(), effective_rows(target[1]))
    return Trial(rows, pilot, groups, probes, labels, key), everything, scaler, tally
