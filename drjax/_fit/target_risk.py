"""The selected model's error on the target, with an interval that allows for how it was arrived at."""

import jax.numpy as jnp
from jax import Array

from drjax import risk
from drjax._base.arithmetic import normalized
from drjax._base.results import Risk
from drjax._base.scaling import fit_labels
from drjax._fit.imputation import flattened_shares
from drjax._fit.trial import Trial
from drjax._outcome.model import Belief
from drjax._survey.overlap import NO_OVERLAP, UNSEEN_SHARE, Overlap
from drjax.losses import Loss

# A target row outside the source's support is taken to have a loss that is uncertain by this multiple of the mean.
_EXTRAPOLATION = 1.5
_SIGNIFICANT = 2.0  # standard errors
_MAX_LOG_FACTOR = 20.0
_TINY = 1e-12  # beside a mean loss of 1


def target_risk(
    trial: Trial,
    scores: Array,
    belief: Belief,
    losses: Array,
    target_rows: Array,
    overlap: Overlap,
    loss: Loss,
    quantile: Array,
) -> Risk:
    """The target's mean expected loss, corrected by how the source's held-out `losses` differ from theirs.

    `scores` and `belief` are of the held-out source rows, followed by the probes.
    """
    rows, masses, labels = trial.rows, trial.probes.shares, trial.labels
    flat, full, plain = flattened_shares(rows), normalized(rows.weights), trial.pilot.shares
    # In units of the mean loss, so that squares neither overflow nor vanish.
    spread = labels.spread * fit_labels(rows.y, plain, real=True).spread  # labels aren't always standardised
    unit = 1 if loss.of_classes else abs(losses) @ plain + jnp.finfo(plain.dtype).eps ** 2 * spread**loss.power
    found = belief.expected_loss(lambda *own: loss(*map(labels.restore, own)) / unit, scores, loss.of_classes)
    (expected, on_target), (doubt, target_doubt) = (jnp.split(own, [len(losses)]) for own in found)
    losses = losses / unit
    surprises, modelled = (losses - expected) * rows.mask, masses @ on_target

    # Flattened weights are less noisy. The full ones take over once their answer is significantly different.
    step = full - flat
    chance = _SIGNIFICANT**2 * step**2 @ (surprises - flat @ surprises) ** 2
    shares = flat + step * jnp.maximum(1 - chance / ((step @ surprises) ** 2 + _TINY), 0)
    correction, per_row = shares @ surprises, trial.pilot.design_effect * (shares @ shares)
    value = jnp.maximum(modelled + correction, jnp.minimum(modelled, shares @ losses) / 2)

    squares = (surprises - correction) ** 2
    sampling = (
        shares**2 @ squares
        if trial.groups is None
        else risk.standard_error(surprises, shares, groups=trial.groups) ** 2
    )
    # The few rows that carry the weight may hold none of the rare large losses that the whole source shows.
    both = jnp.stack([surprises, losses])
    pooled = ((both - (both @ plain)[:, None]) ** 2 @ plain).min() / ((plain @ losses) ** 2 + _TINY) * value**2
    variance = jnp.maximum(sampling + shares @ squares / target_rows, pooled * (per_row + 1 / target_rows))
    variance += masses @ (on_target - modelled) ** 2 / target_rows
    # The correction cancels the outcome model's error only as far as the weighted source shares its doubt.
    variance += (
        jnp.maximum(masses @ target_doubt - shares @ doubt, 0) ** 2 + (_EXTRAPOLATION * overlap.outside * value) ** 2
    )
    # A classifier that made no mistake on a few rows may still make some.
    one_row = per_row if loss.of_classes else _TINY
    stderr = jnp.sqrt(variance + one_row**2 / 2)

    # Losses are positive and skewed, so the interval is symmetric in their logarithm.
    factor = jnp.exp(jnp.minimum(quantile * stderr / (value + one_row), _MAX_LOG_FACTOR))
    ceiling, known = (1 if loss.counts_mistakes else jnp.inf), overlap.outside < NO_OVERLAP
    lower = known * jnp.maximum((value + one_row) / factor - one_row, 0)
    upper = jnp.where(known & (overlap.unseen.max() < UNSEEN_SHARE), (value + one_row) * factor - one_row, jnp.inf)
    value, lower, upper = (unit * jnp.minimum(own, ceiling) for own in (value, lower, upper))
    return Risk(value, unit * stderr, lower, upper)
