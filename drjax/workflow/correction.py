"""The numerical part of `fit`: tune, select, refit and estimate the risk, on standardised rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax

from drjax import losses
from drjax.base.arrays import Array
from drjax.base.engines import ops
from drjax.base.model import Inputs, Model
from drjax.base.programs import call
from drjax.base.pytrees import bind, take
from drjax.base.results import Risk, effective_rows, void_unless
from drjax.base.sampling import Subsample, pilot
from drjax.overlap import NO_OVERLAP
from drjax.procedures.folds import deal_folds
from drjax.procedures.held_out import Grid
from drjax.procedures.selection import RULES, gather_candidates, mix
from drjax.procedures.target_risk import nested_losses, target_risk
from drjax.procedures.tuning import Data, Paths, Recipe, correct, corrections, refit_baselines, tune
from drjax.workflow.assembly import Labels, Part, assemble, without_prior
from drjax.workflow.result import HeldOutScores, Selection

T = TypeVar("T")
_PROBE_ROWS = 4096


class _Trial(NamedTuple):
    """The source rows at `index` and the target `probes` on which choices are made, and the whole samples' sizes."""

    data: Data
    index: Array
    folds: Array
    probes: Subsample
    effective_rows: Array
    source_rows: Array
    target_rows: Array


class Verdict(NamedTuple):
    risk: Risk
    source_risk: Array
    selection: Selection
    held_out: HeldOutScores


def _parts(recipe: Recipe, data: Data, unweighted: Any, weighted: Any, shares: Array, rule: str) -> list[Part]:
    """The candidates that count, refitted on all rows."""
    grid, correction_shares = recipe.second_grid, shares[1:-1]
    if rule == "paper":
        best = ops.argmax(correction_shares)[None]
        grid, correction_shares = take(grid, best), correction_shares[best]
    if not recipe.traceable:
        counted = [index for index, share in enumerate(correction_shares) if share > 0]
        each = [Part(correction_shares[i], correct(recipe, data, unweighted, take(grid, i))) for i in counted]
        return [Part(shares[0], unweighted), *each, Part(shares[-1], weighted)]

    stack = corrections(recipe, data, unweighted, grid)
    # The caller's own learner may put a fit of its own between the prior and the model.
    given: Any = jax.tree.structure(unweighted)
    separable = isinstance(stack, Model) and given == jax.tree.structure(stack.prior)
    corrections_part = Part(correction_shares, without_prior(stack) if separable else stack)
    return [Part(1 - shares[-1] if separable else shares[0], unweighted), corrections_part, Part(shares[-1], weighted)]


def _draw_trial(data: Data, target: tuple[Array, Array], seed: Array, folds: int) -> tuple[Array, _Trial]:
    """The weights with a floor, which keeps a fold from having no weight at all, and the trial."""
    floored = data.weights + 1e-6 * data.base
    rows = pilot(data.x, data.mask, seed, tiebreak=data.y.reshape(len(data.y), -1)[:, 0] / 8)
    return floored, _Trial(
        Data(rows.x, rows.gather(data.y), rows.gather(data.base), rows.gather(floored), rows.mask),
        rows.index,
        deal_folds(rows.mask, folds, seed),
        pilot(*target, seed).thin(_PROBE_ROWS, seed),
        effective_rows(data.weights),
        data.mask.sum(),
        target[1].sum(dtype=floored.dtype),
    )


def _judge(
    grids: tuple[Grid, Grid],
    trial: _Trial,
    paths: Paths,
    labels: Labels,
    valid: Array,
    *,
    outside: Array,
    unshifted: Array,
    loss: str,
    rule: str,
    level: str,
) -> Verdict:
    data, candidates = trial.data, gather_candidates(paths, trial.probes.shares)

    def select(kept: Array) -> Array:
        shares = RULES[rule](candidates, data, kept, loss not in losses.CLASSIFICATION)
        keep_prior = (rule == "evidence") & (unshifted | (outside >= NO_OVERLAP))
        return ops.where(keep_prior, ops.arange(len(shares)) == 0, shares)

    shares = select(data.mask)
    scores, row_losses, optimism = nested_losses(select, candidates, paths, data, trial.folds, loss)
    on_target = trial.probes, mix(shares, candidates.probed), trial.target_rows
    risk = target_risk(data, scores, row_losses, optimism, *on_target, outside, loss, float(level))

    unit = labels.spread ** {"squared": 2, "absolute": 1}.get(loss, 0)
    selection = Selection(
        shares,
        unit * data.mean_loss(candidates.losses, data.weights),
        grids[0]["penalty"][paths.best_unweighted],
        grids[0]["penalty"][paths.best_weighted],
        grids[1]["penalty"],
        trial.effective_rows,
        trial.source_rows,
        unshifted,
        rule,
    )
    source_risk = unit * (data.mean_loss(row_losses, data.base) + optimism)
    held_out = HeldOutScores(labels.mean + labels.spread * scores, trial.index, data.mask)
    return void_unless(valid, Verdict(jax.tree.map(lambda value: unit * value, risk), source_risk, selection, held_out))


def _refit(
    recipe: Recipe, data: Data, paths: Paths, selection: Selection, inputs: Inputs, labels: Labels, valid: Array
) -> list[Model]:
    unweighted, weighted = refit_baselines(recipe, data, paths)
    whole = ops.ones((), selection.shares.dtype)
    blend = _parts(recipe, data, unweighted, weighted, selection.shares, selection.rule)
    each = blend, [Part(whole, unweighted)], [Part(whole, weighted)]
    return void_unless(valid, [assemble(parts, inputs, labels, recipe.loss) for parts in each])


def select_and_refit(
    recipe: Recipe,
    data: Data,
    target: tuple[Array, Array],
    inputs: Inputs,
    labels: Labels,
    valid: Array,
    *,
    seed: Array,
    folds: int,
    **options: Any,
) -> tuple[list[Model], Verdict]:
    """The doubly robust, unweighted and weighted models, and the verdict on the first. `options` are `_judge`'s.

    Each stage is a program of its own, so that an eager call compiles only those that call the learner.
    """

    def with_learner(stage: Callable[..., T], *args: Any) -> T:
        return call(bind(stage), recipe, *args) if recipe.traceable else stage(recipe, *args)

    floored, trial = call(bind(_draw_trial, folds=folds), data, target, seed, portable=True)
    paths = with_learner(tune, trial.data, trial.folds, trial.probes.x)
    grids = recipe.first_grid, recipe.second_grid
    verdict = call(bind(_judge, loss=recipe.loss, **options), grids, trial, paths, labels, valid, portable=True)
    data = dataclasses.replace(data, weights=floored)
    return with_learner(_refit, data, paths, verdict.selection, inputs, labels, valid), verdict
