"""What the outcome model adds to a learner's fit: a share of the predictions, imputed labels, or a fall-back."""

from enum import Enum, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import by_row, effective_rows, normalized
from drjax._base.sampling import Sample
from drjax._fit.trial import Rows, Trial
from drjax._outcome.model import Belief, Outcome, class_chances, fit_outcome, refine
from drjax.learners._linear import Linear
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram

_SHARES = np.linspace(0, 1, 11)
_TEMPERATURE = 2.0
_USUAL_DOUBT = 2.0  # as a multiple of the mean variance of a held-out source row


class Role(Enum):
    """Of the outcome model, which always takes part in the risk."""

    RISK_ONLY = auto()
    PREDICTS = auto()
    IMPUTES = auto()
    GUARDS = auto()


class Beliefs(NamedTuple):
    """The outcome model, with what it believes of the held-out source rows and of the target's probes."""

    outcome: Outcome
    held_out: Belief
    probed: Belief


def model_outcome(trial: Trial, classes: int | None, standardized: bool, folds: int | None) -> Beliefs:
    """With `folds`, rows are held out by the fold, as the caller's groups or folds demand."""
    held = None if folds is None else trial.rows.mask & ~trial.rows.training(folds)[:-1]
    outcome, held_out = fit_outcome(trial.pilot, trial.rows.y, classes, standardized=standardized, held=held)
    return Beliefs(outcome, held_out, outcome.believe(trial.probes.x))


def refine_outcome(outcome: Outcome, trial: Trial, rows: Rows) -> Outcome:
    counts = normalized(rows.base) * effective_rows(rows.base) / trial.pilot.design_effect
    return refine(outcome, rows.x, rows.y, counts)


def flattened_shares(rows: Rows) -> Array:
    """Under the square root of the ratio."""
    return normalized(jnp.sqrt(rows.base * rows.weights + ~rows.mask) * rows.mask)


def outcome_share(trial: Trial, prior: Array, own: Array, classes: bool) -> Array:
    """How far to move from the prior's held-out scores to the outcome model's, as a posterior mean."""
    options, shares, y = _SHARES.astype(prior.dtype), flattened_shares(trial.rows), trial.rows.y
    loss = losses.log if classes else losses.squared
    risks = jax.vmap(lambda option: loss(y, prior + option * (own - prior)))(options) @ shares
    surprise = risks if classes else jnp.log(risks + jnp.finfo(risks.dtype).tiny) / 2
    return jax.nn.softmax(-surprise / (_TEMPERATURE * trial.pilot.design_effect * (shares @ shares))) @ options


def linear_move(target: Sample, start: Array, goal: Array, classes: bool) -> Linear:
    """What to add to a linear model that scores `start` on the target, for it to fit the labels that `goal` imputes.

    It is one ridge solve, whose penalty counts as one row. For classes, a row counts by the log loss's mean curvature
    between its two scores.
    """
    design = jnp.concatenate([target.x, jnp.ones_like(target.x[:, :1])], axis=1)
    gaps = (goal - start).reshape(len(design), -1)

    def solve(curvature: Array, gaps: Array) -> Array:
        root = regular_whitener(add_diagonal(weighted_gram(design, curvature), target.shares @ target.shares))
        return (curvature * gaps) @ design @ root @ root.T

    if classes:
        between = jax.vmap(lambda step: class_chances(start + step * (goal - start)))(
            np.array([1, 3, 5, 7], gaps.dtype) / 8
        )
        curvature = (between * (1 - between)).mean(axis=0)[:, -gaps.shape[1] :]
        # A move that all the logits share changes nothing.
        gaps -= (between.mean(axis=0) * gaps).sum(axis=1, keepdims=True) if start.ndim > 1 else 0
        moves = lax.map(lambda own: solve(*own), (target.shares * curvature.T, gaps.T))
    else:
        moves = solve(target.shares, gaps.T)
    move = moves.T.reshape(-1, *start.shape[1:])
    return Linear(move[:-1], move[-1], move[-1])


def usual_doubt(trial: Trial, held_out: Belief) -> Array:
    return _USUAL_DOUBT * trial.pilot.shares @ held_out.variance.mean(axis=1)


def guarded(scores: Array, belief: Belief, usual: Array) -> Array:
    """Where the outcome model is less sure than among the source's rows, a kernel's scores give way to its own."""
    trust = jnp.minimum(usual / belief.variance.mean(axis=1), 1) ** 2
    return belief.scores + by_row(trust, belief.scores) * (scores - belief.scores)
