"""`fit`'s third stage: share the model out among the candidates, and estimate its risk."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.pytrees import take
from drjax._base.results import Risk
from drjax._fit.result import HeldOutScores, Selection
from drjax._fit.selection import RULES, mix
from drjax._fit.target_risk import target_risk
from drjax._fit.trial import Tally, Trial
from drjax._fit.tuning import Candidates, least
from drjax._survey.overlap import NO_OVERLAP, Overlap
from drjax.losses import Loss


class Verdict(NamedTuple):
    risk: Risk
    source_risk: Array
    selection: Selection
    held_out: HeldOutScores


def judge(
    candidates: Candidates,
    trial: Trial,
    tally: Tally,
    overlap: Overlap,
    shifted: Array,
    penalties: tuple[Array, Array, Array],
    *,
    folds: int,
    loss: Loss,
    rule: str,
    quantile: Array,
) -> Verdict:
    """`penalties` are the two grids, and the baselines' positions in the first."""
    rows, training = trial.rows, trial.rows.training(folds)
    shares = jax.vmap(lambda kept: RULES[rule](candidates, trial, loss, kept))(training)
    keep_prior = (rule == "evidence") & (~shifted | (overlap.outside >= NO_OVERLAP))
    shares = jnp.where(keep_prior, jnp.arange(shares.shape[1]) == 0, shares)

    # Each row is scored under the choices that were made without its fold.
    scores = mix(take(shares, rows.fold).T, candidates.scores)
    row_losses = loss(trial.labels.restore(rows.y), trial.labels.restore(scores)) * rows.mask
    first_choices = least(normalized(training * rows.base) @ candidates.first_losses.T)
    nested = jnp.take_along_axis(candidates.first_losses, take(first_choices, rows.fold)[None], axis=0)[0]
    base = normalized(rows.base)
    optimism = jnp.maximum((nested - candidates.losses[0]) @ base, 0)

    probed = mix(shares[-1], candidates.probed)
    risk = target_risk(trial, scores, row_losses, optimism, probed, tally.target_rows, overlap, loss, quantile)
    first_grid, second_grid, positions = penalties
    selection = Selection(
        shares[-1],
        candidates.losses @ normalized(rows.weights),
        *take(first_grid, positions),
        second_grid,
        tally.effective_rows,
        tally.rows,
        ~shifted,
        tally.strays,
        rule,
    )
    held_out = HeldOutScores(trial.labels.restore(scores), trial.pilot.index, rows.mask, rows.weights)
    return Verdict(risk, row_losses @ base + optimism, selection, held_out)
