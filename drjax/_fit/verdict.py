"""`fit`'s third stage: share the model out among the candidates and the outcome model, and estimate its risk."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.pytrees import take
from drjax._base.results import Risk
from drjax._base.sampling import SUBSAMPLE_ROWS
from drjax._fit.estimator import Population
from drjax._fit.imputation import Beliefs, Role, familiarity, guarded, linear_move, outcome_share, usual_doubt
from drjax._fit.result import HeldOutScores, Selection
from drjax._fit.selection import RULES, mix
from drjax._fit.target_risk import target_risk
from drjax._fit.trial import Tally, Trial
from drjax._fit.tuning import Candidates
from drjax._outcome.model import Belief
from drjax._preprocessing.overlap import NO_OVERLAP, Overlap
from drjax.losses import Loss


class Verdict(NamedTuple):
    risk: Risk
    source_risk: Array
    selection: Selection
    held_out: HeldOutScores


def _with_outcome(
    scores: Array, prior: Array, beliefs: Beliefs, trial: Trial, say: Array, classes: bool, role: Role
) -> tuple[Array, Belief, Array, Any]:
    """The scores once the outcome model has played its role, the belief, the model's share, and the role's part."""
    rows, size, own = trial.rows, len(trial.rows.x), beliefs.everywhere
    everywhere = jnp.concatenate([rows.x, trial.probes.x])
    share = outcome_share(trial, prior[:size], beliefs.held_out.scores, classes)
    belief = own._replace(scores=prior + share * (own.scores - prior))
    belief = belief if classes else belief.calibrated(rows.y, normalized(rows.weights))
    if role is Role.PREDICTS:
        familiar = familiarity(trial, beliefs.outcome)
        return familiar.blend(everywhere, prior, own.scores, share), belief, share, familiar
    if role is Role.IMPUTES:
        move = linear_move(trial.probes, scores[size:], scores[size:] + say * (belief.scores - scores)[size:], classes)
        return scores + move(everywhere), belief, say * share, move
    return scores, belief, 0 * share, usual_doubt(trial, beliefs.held_out) if role is Role.GUARDS else None


def judge(
    candidates: Candidates,
    beliefs: Beliefs | None,
    trial: Trial,
    tally: Tally,
    overlap: Overlap,
    shifted: Array,
    penalties: tuple[Array, Array, Array],
    loss: Loss,
    *,
    folds: int,
    own_folds: bool,
    rule: str,
    role: Role,
    quantile: Array,
) -> tuple[Verdict, Any]:
    """Also gives what the outcome model's role needs: its familiarity, the linear move, or the usual doubt.

    `penalties` are the two grids, and the baselines' positions in the first.
    """
    rows, corrects = trial.rows, (rule == "paper") | (shifted & (overlap.outside < NO_OVERLAP))
    if beliefs is not None and role is Role.GUARDS:
        usual = usual_doubt(trial, beliefs.held_out)
        candidates = candidates._replace(probed=guarded(candidates.probed, beliefs.probed, usual))
    shares = jnp.zeros((folds + 1, len(candidates.losses)), rows.x.dtype).at[:, 0].set(1)
    if role is not Role.PREDICTS:
        chosen = jax.vmap(lambda kept: RULES[rule](candidates, trial, loss, kept))(rows.training(folds))
        shares = jnp.where(corrects, chosen, shares)

    # From here on the held-out rows are followed by the probes. Each is scored under choices made without its fold.
    scores = jnp.concatenate([mix(take(shares, rows.fold).T, candidates.scores), mix(shares[-1], candidates.probed)])
    belief, share, extra = None, jnp.zeros((), scores.dtype), None
    if beliefs is not None:
        prior = jnp.concatenate([candidates.scores[0], candidates.probed[0]])
        # The outcome model saw only the trial, so its say shrinks as the linear fits see more rows than that.
        say = corrects * jnp.minimum(SUBSAMPLE_ROWS / tally.rows.astype(scores.dtype), 1)
        scores, belief, share, extra = _with_outcome(scores, prior, beliefs, trial, say, loss.of_classes, role)

    held_out = HeldOutScores(trial.labels.restore(scores[: len(rows.x)]), trial.pilot.index, rows.mask, rows.weights)
    population = Population(trial, tally.target_rows, overlap)
    risks = target_risk(population, scores, belief, loss, quantile, folds if own_folds else None)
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
    return Verdict(*risks, selection, held_out), extra
