"""`fit`'s third stage: share the model out among the candidates and the outcome model, and estimate its risk."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import by_row, normalized
from drjax._base.pytrees import take
from drjax._base.results import Risk
from drjax._base.sampling import PILOT_ROWS
from drjax._fit.imputation import Beliefs, Role, familiarity, guarded, linear_move, outcome_share, usual_doubt
from drjax._fit.result import HeldOutScores, Selection
from drjax._fit.selection import RULES, mix
from drjax._fit.target_risk import target_risk
from drjax._fit.trial import Tally, Trial
from drjax._fit.tuning import Candidates
from drjax._outcome.model import Belief
from drjax._survey.overlap import NO_OVERLAP, Overlap
from drjax.losses import Loss


class Verdict(NamedTuple):
    risk: Risk
    source_risk: Array
    selection: Selection
    held_out: HeldOutScores


def judge(
    candidates: Candidates,
    beliefs: Beliefs,
    trial: Trial,
    tally: Tally,
    overlap: Overlap,
    shifted: Array,
    penalties: tuple[Array, Array, Array],
    *,
    folds: int,
    loss: Loss,
    rule: str,
    role: Role,
    quantile: Array,
) -> tuple[Verdict, Any]:
    """Also gives what the outcome model's role needs: its familiarity, the linear move, or the usual doubt.

    `penalties` are the two grids, and the baselines' positions in the first.
    """
    rows, size = trial.rows, len(trial.rows.x)
    extra: Any = None
    if role is Role.GUARDS:
        extra = usual_doubt(trial, beliefs.held_out)
        candidates = candidates._replace(probed=guarded(candidates.probed, beliefs.probed, extra))
    shares = jax.vmap(lambda kept: RULES[rule](candidates, trial, loss, kept))(rows.training(folds))
    corrects = (rule == "paper") | (shifted & (overlap.outside < NO_OVERLAP))
    shares = jnp.where(corrects, shares, jnp.arange(shares.shape[1]) == 0)

    # From here on the held-out rows are followed by the probes. Each is scored under choices made without its fold.
    scores = jnp.concatenate([mix(take(shares, rows.fold).T, candidates.scores), mix(shares[-1], candidates.probed)])
    everywhere = jnp.concatenate([rows.x, trial.probes.x])
    prior = jnp.concatenate([candidates.scores[0], candidates.probed[0]])
    own, variance = (jnp.concatenate(pair) for pair in zip(beliefs.held_out[:2], beliefs.probed[:2], strict=True))
    share = outcome_share(trial, candidates.scores[0], beliefs.held_out.scores, loss.of_classes)
    belief = Belief(prior + share * (own - prior), variance, beliefs.probed.noise)
    belief = belief if loss.of_classes else belief.calibrated(rows.y, normalized(rows.weights))
    if role is Role.PREDICTS:
        extra = familiarity(trial, beliefs.outcome)
        shares = jnp.zeros_like(shares).at[:, 0].set(1)
        scores = prior + share * by_row(extra(everywhere), own) * (own - prior)
    elif role is Role.IMPUTES:
        # The outcome model saw only the trial, so its say shrinks as the linear fits see more rows than that.
        say = corrects * jnp.minimum(PILOT_ROWS / tally.rows.astype(share.dtype), 1)
        extra = linear_move(
            trial.probes, scores[size:], scores[size:] + say * (belief.scores - scores)[size:], loss.of_classes
        )
        share, scores = say * share, scores + extra(everywhere)
    else:
        share *= 0

    held_out = HeldOutScores(trial.labels.restore(scores[:size]), trial.pilot.index, rows.mask, rows.weights)
    row_losses = loss(trial.labels.restore(rows.y), held_out.scores) * rows.mask
    risk = target_risk(trial, scores, belief, row_losses, tally.target_rows, overlap, loss, quantile)
    first_grid, second_grid, positions = penalties
    unweighted_penalty, weighted_penalty = take(first_grid, positions)
    selection = Selection(
        shares[-1],
        candidates.losses @ normalized(rows.weights),
        unweighted_penalty,
        weighted_penalty,
        second_grid,
        tally.effective_rows,
        tally.rows,
        ~shifted,
        tally.strays,
        share,
        rule,
        role is Role.PREDICTS,
    )
    return Verdict(risk, row_losses @ trial.pilot.shares, selection, held_out), extra
