"""What the outcome model adds to a learner's fit: a share of the predictions, imputed labels, or a fall-back."""

from enum import Enum, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import by_row, effective_rows, normalized, safe_divide
from drjax._base.programs import run
from drjax._base.sampling import Sample
from drjax._fit.trial import Rows, Trial
from drjax._outcome.model import Belief, Outcome, class_chances, fit_outcome, refine
from drjax.learners._linear import Linear
from drjax.solvers._linalg import add_diagonal, regular_whitener, row_space, weighted_gram

_SHARES = np.linspace(0, 1, 11)
_TEMPERATURE = 2.0
_CLASS_STEPS = 8
_LEAST_CHANCE = 1e-6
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

    @property
    def everywhere(self) -> Belief:
        """Of the held-out rows, followed by the probes."""
        scores, variance = (jnp.concatenate(pair) for pair in zip(self.held_out[:2], self.probed[:2], strict=True))
        return Belief(scores, variance, self.probed.noise)


def model_outcome(
    trial: Trial, y: Array, classes: int | None, standardized: bool, folds: int | None, leading: int = 0
) -> Beliefs:
    """With `folds`, rows are held out by the fold, as the caller's groups or folds demand."""
    held = None if folds is None else trial.rows.mask & ~trial.rows.training(folds)[:-1]
    # Half of the centres go where the target is.
    outcome, held_out = fit_outcome(
        trial.pilot, y, classes, standardized=standardized, held=held, favour=1 + trial.rows.ratio, leading=leading
    )
    return Beliefs(outcome, held_out, outcome.believe(trial.probes.x))


def model_labels(trial: Trial, classes: int | None, standardized: bool, folds: int | None, leading: int = 0) -> Beliefs:
    """`model_outcome` of the trial's own labels, as one program for all who ask."""
    options = {"classes": classes, "standardized": standardized, "folds": folds, "leading": leading}
    return run(model_outcome, trial, trial.rows.y, **options)


def refine_outcome(outcome: Outcome, trial: Trial, rows: Rows) -> Outcome:
    counts = normalized(rows.base) * effective_rows(rows.base) / trial.pilot.design_effect
    return refine(outcome, rows.x, rows.y, counts)


def flattened_shares(rows: Rows) -> Array:
    """Under the square root of the ratio."""
    return normalized(rows.base * jnp.sqrt(rows.ratio))


def outcome_share(trial: Trial, prior: Array, own: Array, classes: bool) -> Array:
    """How far to move from the prior's held-out scores to the outcome model's, as a posterior mean."""
    options, shares, y = _SHARES.astype(prior.dtype), flattened_shares(trial.rows), trial.rows.y
    loss = losses.log if classes else losses.squared
    risks = jax.vmap(lambda option: loss(y, prior + option * (own - prior)))(options) @ shares
    surprise = risks if classes else jnp.log(risks + jnp.finfo(risks.dtype).tiny) / 2
    return jax.nn.softmax(-surprise / (_TEMPERATURE * trial.pilot.design_effect * (shares @ shares))) @ options


def linear_move(target: Sample, start: Array, goal: Array, classes: bool) -> Linear:
    """What to add to a linear model that scores `start` on the target, for it to fit the labels that `goal` imputes.

    The move has a ridge penalty that counts as one row. For classes, each step minimises a bound on the log loss
    (Jaakkola and Jordan 2000), so none can overshoot.
    """
    design, penalty = (
        jnp.concatenate([target.x, jnp.ones_like(target.x[:, :1])], axis=1),
        target.weights @ target.weights,
    )
    basis = row_space(design) if design.shape[1] > len(design) else None
    design = design if basis is None else design @ basis

    def solve(curvature: Array, pull: Array) -> Array:
        root = regular_whitener(add_diagonal(weighted_gram(design, target.weights * curvature), penalty))
        return pull @ root @ root.T

    def chances(scores: Array) -> Array:
        return class_chances(scores).T[scores.ndim == 1 :]

    def step(_: int, moves: Array) -> Array:
        now = chances(start + (design @ moves.T).reshape(start.shape))
        logits = abs(jnp.log((now + _LEAST_CHANCE) / (1 - now + _LEAST_CHANCE))) + _LEAST_CHANCE
        pulls = (target.weights * (chances(goal) - now)) @ design - penalty * moves
        return moves + lax.map(lambda own: solve(*own), (jnp.tanh(logits / 2) / (2 * logits), pulls)) / start.ndim

    if classes:
        moves = lax.fori_loop(0, _CLASS_STEPS, step, jnp.zeros((start[0].size, design.shape[1]), design.dtype))
    else:
        moves = solve(jnp.ones_like(penalty), (target.weights * (goal - start).reshape(len(design), -1).T) @ design)
    move = (moves.T if basis is None else basis @ moves.T).reshape(-1, *start.shape[1:])
    return Linear(move[:-1], move[-1], move[-1])


class Familiarity(NamedTuple):
    """The source's range in each column, and the columns' relevance to the outcome model."""

    low: Array
    high: Array
    relevance: Array

    def blend(self, x: Array, prior: Array, own: Array, share: Array) -> Array:
        """The `share` of the way to `own`, falling to none as relevant cells lie a whole range beyond the source."""
        beyond = safe_divide(jnp.maximum(self.low - x, x - self.high), self.high - self.low)
        familiar = 1 - jnp.minimum(jnp.maximum(beyond - 1, 0), 1) @ self.relevance
        return prior + share * by_row(familiar, prior) * (own - prior)


def familiarity(trial: Trial, outcome: Outcome) -> Familiarity:
    x = jnp.where(trial.rows.mask[:, None], trial.rows.x, trial.rows.x[0])
    return Familiarity(x.min(axis=0), x.max(axis=0), outcome.basis.relevance)


def usual_doubt(trial: Trial, held_out: Belief) -> Array:
    return _USUAL_DOUBT * trial.pilot.weights @ held_out.variance.mean(axis=1)


def guarded(scores: Array, belief: Belief, usual: Array) -> Array:
    """Where the outcome model is less sure than among the source's rows, a kernel's scores give way to its own."""
    trust = jnp.minimum(usual / belief.variance.mean(axis=1), 1) ** 2
    return belief.scores + by_row(trust, belief.scores) * (scores - belief.scores)
