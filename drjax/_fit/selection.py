"""How much each candidate counts in the final model."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import by_row, effective_rows, normalized
from drjax._base.pytrees import take
from drjax._fit.trial import Trial
from drjax._fit.tuning import Candidates, least
from drjax.losses import Loss

CLOSE_TO_UNSHIFTED = 0.8
_ENOUGH_ROWS = 40
_FLATTENINGS = np.array([[1], [0.75], [0.5], [0.25], [0]])
_TEMPERATURE = 1.5
_CAUTION = 10.0
# A logit that moves by d changes the expected log loss by p(1 − p) d² / 2, about this times d².
_LOGIT_CURVATURE = 0.1

# From the candidates, and a mask of the rows whose losses may be consulted, to shares that sum to 1.
Rule = Callable[[Candidates, Trial, Loss, Array], Array]


def mix(shares: Array, scores: Array) -> Array:
    """The blend's scores. A candidate with no share adds nothing, even if it failed."""
    return jnp.where(by_row(shares, scores) == 0, 0, by_row(shares, scores) * scores).sum(axis=0)


def by_paper(candidates: Candidates, trial: Trial, loss: Loss, kept: Array) -> Array:
    """Step 3 as printed: the weighted model if m_eff is close to m, else the correction that validates best."""
    weights, last = kept * trial.rows.weights, len(candidates.losses) - 1
    close = effective_rows(weights) >= CLOSE_TO_UNSHIFTED * effective_rows(kept * trial.rows.base)
    best = 1 + least(candidates.losses[1:-1] @ normalized(weights))
    return (jnp.arange(last + 1) == jnp.where(close, last, best)).astype(weights.dtype)


def _scoring_shares(trial: Trial, kept: Array) -> tuple[Array, Array]:
    """The weights, flattened as little as leaves enough effective rows to compare candidates on, and those rows."""
    rows = trial.rows
    options = normalized(kept * rows.base * rows.ratio ** _FLATTENINGS.astype(rows.base.dtype))
    sizes = effective_rows(options) / trial.pilot.design_effect
    return take((options, sizes), jnp.argmax(sizes >= jnp.minimum(_ENOUGH_ROWS, 0.7 * sizes[-1])))


def _quasi_likelihood(candidates: Candidates, trial: Trial, loss: Loss, shares: Array) -> tuple[Array, Array]:
    """The mean loss's curvature in the score, and the unit in which the loss acts as a log likelihood.

    Both come from differences over the distance between the candidates, so they need no derivative, and a term in y
    alone changes neither.
    """
    scores, tiny = candidates.scores[0], jnp.finfo(shares.dtype).tiny ** 0.5
    means = candidates.scores.reshape(*candidates.losses.shape, -1).mean(axis=2)
    apart = jnp.nanmedian((means - means[0]) ** 2 @ shares)
    step = lax.stop_gradient(jnp.sqrt(apart + (1e-3 * shares @ means[0]) ** 2)) + tiny
    low, middle, high = (
        jnp.where(trial.rows.mask, loss(trial.labels.restore(trial.rows.y), trial.labels.restore(scores + own)), 0)
        for own in (-step, 0, step)
    )
    bend = abs(shares @ (low + high - 2 * middle)) + 1e-3 * shares @ abs(high - low) + tiny
    return bend / step**2, shares @ ((high - low) * ((high - low) / bend)) / 4 + tiny


def by_evidence(candidates: Candidates, trial: Trial, loss: Loss, kept: Array) -> Array:
    """A posterior over the candidates.

    The likelihood is the weighted held-out loss, counted as m_eff rows. The prior falls with how far a candidate moves
    the unweighted model's scores on the target rows, so a large move needs many effective rows behind it.
    """

    def mean_square(values: Array, shares: Array) -> Array:
        return (values**2).reshape(*values.shape[:2], -1).mean(axis=2) @ shares

    shares, size = _scoring_shares(trial, kept)
    risks, moves = (
        candidates.losses @ shares,
        mean_square(candidates.probed - candidates.probed[0], trial.probes.weights),
    )

    def log_posterior(surprise: Array, moves: Array) -> Array:
        return -size * surprise / _TEMPERATURE - _CAUTION * moves

    def by_difference() -> Array:
        curvature, dispersion = _quasi_likelihood(candidates, trial, loss, shares)
        return log_posterior((risks - risks[0]) / dispersion, curvature * moves / (2 * dispersion))

    if loss.of_classes:
        found = log_posterior(risks - risks[0], _LOGIT_CURVATURE * moves)
    elif loss.power is None:
        found = by_difference()
    else:
        tiny = jnp.finfo(risks.dtype).tiny
        errors = candidates.scores[:1] - trial.rows.y.reshape(candidates.scores.shape[1:])
        surprise = jnp.log((abs(risks) + tiny) / (abs(risks[0]) + tiny)) / loss.power
        found = log_posterior(surprise, moves / (2 * mean_square(errors, shares) + tiny))
        if loss.is_callers_own:
            found = jnp.where((candidates.losses < 0).any(), by_difference(), found)
    return jax.nn.softmax(jnp.fmax(found, -jnp.inf))


RULES: dict[str, Rule] = {"evidence": by_evidence, "reweighting": by_evidence, "paper": by_paper}
