"""Reddi, Póczos and Smola's estimators, cross-fitted: the unweighted model, its corrections, the weighted model."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.batching import python_map
from drjax._base.blocks import sum_blocks
from drjax._base.cross_fitting import cross_fit
from drjax._base.pytrees import pytree, take
from drjax._base.results import Info
from drjax._base.sampling import Sample
from drjax._base.scaling import Labels
from drjax._fit.learners import Function, Learner, Path, Training
from drjax._preprocessing.labelled import Source
from drjax._validation.cross_validation import least
from drjax.solvers._axes import principal_axes, resolved

_LONG_GRID = 5  # penalties that are tried again on a long table, if each needs a fit of its own


@pytree
class Candidates:
    """Fits to all the rows. The candidates' order is: the unweighted model, its corrections, the weighted model.

    Attributes:
        baselines, corrections: The functions of the two ends and of those between, stacked.
        info: Each candidate's status.
        penalties: The two baselines'.
        held_out: Each candidate's scores at each source row, from the fits without its fold.
    """

    baselines: Any
    corrections: Any
    info: Info
    penalties: Array
    held_out: Float[Array, "candidates rows *outputs"]


def _mean_one(weights: Array, rows: Sample) -> Array:
    return weights * rows.mask.sum(dtype=weights.dtype)


def _tune_baselines(
    learner: Learner, source: Source, labels: Labels, grids: Float[Array, "2 grid"], folds: Array, key: Array
) -> tuple[Path, Array]:
    """Both baselines without each fold, stacked as (2, folds), at their best penalties; and those penalties."""
    rows, loss = source.rows, learner.loss

    def tune(weights: Array, penalties: Array) -> tuple[Path, Array]:
        def without(held: Array, _: None) -> tuple[None, Path]:
            def held_out_totals(function: Function) -> tuple[Array, Array]:
                """The weighted loss, and for a classifier the weight of the rows that it puts in each class."""

                def block(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
                    scores = function(x)
                    losses = jnp.where(weights > 0, loss(labels.restore(y), labels.restore(scores)), 0)
                    named = scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
                    return weights @ losses, weights @ (named[:, None] == jnp.arange(learner.classes or 0))

                held_rows = rows.x, rows.y, weights * held
                return sum_blocks(block, *held_rows) if learner.traceable else block(*held_rows)

            training = Training(rows, _mean_one(weights, rows), rows.mask & ~held, source.subsample, key)
            return None, learner.baselines(training, penalties, None, held_out_totals)

        path = cross_fit(without, folds, traceable=learner.traceable)[1]
        risks, named = (total.sum(axis=0) for total in path.measured)
        if loss.counts_mistakes:
            # With a rare class, always naming the common one is hard to beat on the source, and of no use on a target.
            risks += (named > 0).sum(axis=1) < 2
        best = least(risks, weak_on_ties=loss.counts_mistakes)
        by_penalty = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), path._replace(measured=None))
        return take(by_penalty, best), penalties[best]

    both = jnp.stack([rows.weights, rows.importance_weights]), grids
    return (lax.map if learner.traceable else python_map)(lambda baseline: tune(*baseline), both)


def _cross_fit_candidates(
    learner: Learner, source: Source, labels: Labels, grids: Array, folds: int, key: Array
) -> Candidates:
    """The last fold holds out no rows. The prior is refitted in each."""
    rows = source.rows
    held = rows.mask & (rows.fold % folds == jnp.arange(folds + 1)[:, None])
    baselines, penalties = _tune_baselines(learner, source, labels, grids, held, key)

    def without(held: Array, baselines: Any) -> tuple[Array, Path]:
        prior, weighted = take(baselines, 0), take(baselines, 1)
        training = Training(rows, _mean_one(rows.importance_weights, rows), rows.mask & ~held, source.subsample, key)
        path = learner.corrections(training, learner.correction_penalties, prior, lambda function: function(rows.x))
        scores = jnp.concatenate([prior(rows.x)[None], path.measured, weighted(rows.x)[None]])
        return scores.swapaxes(0, 1), path._replace(measured=None)

    by_fold = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), baselines)
    held_out, corrections = cross_fit(without, held, by_fold.functions, traceable=learner.traceable)
    ends, middle = take((by_fold, corrections), folds)
    info = jax.tree.map(lambda ends, middle: jnp.concatenate([ends[:1], middle, ends[1:]]), ends.info, middle.info)
    return Candidates(ends.functions, middle.functions, info, penalties, held_out.swapaxes(0, 1))


def _narrowed_grids(learner: Learner, source: Source, labels: Labels, folds: int, key: Array) -> Array:
    """Every other penalty from the subsample's choice downwards, as more rows can afford weaker ones."""
    grid, subsample = jnp.sort(learner.penalties), source.subsample
    held = subsample.mask & (subsample.fold == jnp.arange(folds)[:, None])
    chosen = _tune_baselines(learner, replace(source, rows=subsample), labels, jnp.stack([grid, grid]), held, key)[1]
    positions = jnp.searchsorted(grid, chosen)[:, None] - 2 * np.arange(_LONG_GRID)[::-1]
    return grid[jnp.maximum(positions, 0)]


def fit_candidates(learner: Learner, source: Source, labels: Labels, key: Array, folds: int) -> Candidates:
    """`labels` take the source's labels back to the caller's units, in which the loss is measured."""
    axes = None
    if learner.linear:
        x, weights = source.rows.x, source.rows.weights
        axes = principal_axes(x, weights, only_span=True)
        axes *= resolved(x, axes, weights)
        rows, subsample = (replace(sample, x=sample.x @ axes) for sample in (source.rows, source.subsample))
        source = replace(source, rows=rows, subsample=subsample)

    grids = jnp.stack([learner.penalties, learner.penalties])
    separate_fits = learner.baselines.path is None
    if source.is_long and separate_fits and len(learner.penalties) > _LONG_GRID:
        grids = _narrowed_grids(learner, source, labels, folds, key)
    if source.is_long and (separate_fits or learner.classes):  # a classifier's path isn't in closed form
        folds = 2
    found = _cross_fit_candidates(learner, source, labels, grids, folds, key)
    if axes is None:
        return found

    def turned_back(functions: Any) -> Any:
        return replace(functions, coef=jnp.einsum("ca,ka...->kc...", axes, functions.coef))

    return replace(found, baselines=turned_back(found.baselines), corrections=turned_back(found.corrections))
