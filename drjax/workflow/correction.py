"""The compiled part of `fit`: tune, select, refit and estimate the risk, on standardised rows."""

from typing import Any

import jax
import jax.numpy as jnp

from drjax import losses
from drjax.base.arrays import Array
from drjax.base.model import Inputs, Model
from drjax.base.pytrees import take
from drjax.base.results import Risk, effective_rows, void_unless
from drjax.base.sampling import pilot
from drjax.overlap import NO_OVERLAP
from drjax.procedures.folds import deal_folds
from drjax.procedures.held_out import map_settings
from drjax.procedures.selection import RULES, gather_candidates, mix
from drjax.procedures.target_risk import nested_losses, target_risk
from drjax.procedures.tuning import Data, Recipe, correct, refit_baselines, tune
from drjax.workflow.assembly import Labels, Part, assemble, without_prior
from drjax.workflow.result import HeldOutScores, Selection

_PROBE_ROWS = 4096


def _parts(recipe: Recipe, data: Data, unweighted: Any, weighted: Any, shares: Array, rule: str) -> list[Part]:
    """The candidates that count, refitted on all rows."""
    grid, correction_shares = recipe.second_grid, shares[1:-1]
    if rule == "paper":
        best = jnp.argmax(correction_shares)[None]
        grid, correction_shares = take(grid, best), correction_shares[best]
    if not recipe.traceable:
        counted = [index for index, share in enumerate(correction_shares) if share > 0]
        corrections = [Part(correction_shares[i], correct(recipe, data, unweighted, take(grid, i))) for i in counted]
        return [Part(shares[0], unweighted), *corrections, Part(shares[-1], weighted)]

    separable = isinstance(unweighted, Model)

    def correction(setting: dict[str, Array]) -> Any:
        model = correct(recipe, data, unweighted, setting)
        return without_prior(model) if separable else model

    corrections_part = Part(correction_shares, map_settings(correction, grid, traceable=True))
    return [Part(1 - shares[-1] if separable else shares[0], unweighted), corrections_part, Part(shares[-1], weighted)]


def select_and_refit(
    recipe: Recipe,
    data: Data,
    target: tuple[Array, Array],
    inputs: Inputs,
    labels: Labels,
    *,
    outside: Array,
    unshifted: Array,
    valid: Array,
    seed: Array,
    rule: str,
    folds: int,
    level: str,
) -> tuple[Model, Model, Model, Risk, Array, Selection, HeldOutScores]:
    regression = recipe.loss not in losses.CLASSIFICATION
    weights = data.weights
    # A floor keeps a fold from having no weight at all.
    data = Data(data.x, data.y, data.base, weights + 1e-6 * data.base, data.mask)

    rows = pilot(data.x, data.mask, seed, tiebreak=data.y.reshape(len(data.y), -1)[:, 0] / 8)
    probes = pilot(*target, seed).thin(_PROBE_ROWS, seed)
    trial = Data(rows.x, rows.gather(data.y), rows.gather(data.base), rows.gather(data.weights), rows.mask)
    held = deal_folds(rows.mask, folds, seed)
    paths = tune(recipe, trial, held, probes.x)
    candidates = gather_candidates(paths, probes.shares)

    def select(kept: Array) -> Array:
        shares = RULES[rule](candidates, trial, kept, regression)
        keep_prior = (rule == "evidence") & (unshifted | (outside >= NO_OVERLAP))
        return jnp.where(keep_prior, jnp.arange(len(shares)) == 0, shares)

    shares = select(trial.mask)
    scores, row_losses, optimism = nested_losses(select, candidates, paths, trial, held, recipe.loss)
    on_target = probes, mix(shares, candidates.probed), target[1].sum(dtype=shares.dtype)
    risk = target_risk(trial, scores, row_losses, optimism, *on_target, outside, recipe.loss, float(level))

    unweighted, weighted = refit_baselines(recipe, data, paths)
    whole = jnp.ones((), shares.dtype)
    model, unweighted, weighted = (
        assemble(parts, inputs, labels, recipe.loss)
        for parts in (
            _parts(recipe, data, unweighted, weighted, shares, rule),
            [Part(whole, unweighted)],
            [Part(whole, weighted)],
        )
    )
    unit = labels.spread ** {"squared": 2, "absolute": 1}.get(recipe.loss, 0)
    selection = Selection(
        shares,
        unit * trial.mean_loss(candidates.losses, trial.weights),
        recipe.first_grid["penalty"][paths.best_unweighted],
        recipe.first_grid["penalty"][paths.best_weighted],
        recipe.second_grid["penalty"],
        effective_rows(weights),
        data.mask.sum(),
        unshifted,
        rule,
    )
    source_risk = unit * (trial.mean_loss(row_losses, trial.base) + optimism)
    held_out = HeldOutScores(labels.mean + labels.spread * scores, rows.index, rows.mask)
    found = (
        model,
        unweighted,
        weighted,
        jax.tree.map(lambda value: unit * value, risk),
        source_risk,
        selection,
        held_out,
    )
    return void_unless(valid, found) if recipe.traceable else found
