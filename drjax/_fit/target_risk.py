"""The selected model's error on the target, with an interval that allows for how it was arrived at."""

import jax
import jax.numpy as jnp
from jax import Array

from drjax import risk
from drjax._base.arithmetic import effective_rows, normalized, safe_divide
from drjax._base.results import Risk
from drjax._base.sampling import Sample
from drjax._fit.trial import Trial
from drjax._survey.overlap import NO_OVERLAP, UNSEEN_SHARE, Overlap
from drjax._validation.loss_model import predict_losses
from drjax.losses import Loss

# A target row outside the source's support is taken to have a loss that is uncertain by this multiple of the mean.
_EXTRAPOLATION = 1.5


def _hint(scores: Array, loss: Loss) -> Array:
    """What a model's own scores say about its loss: a classifier's entropy, or a regression's prediction."""
    scores = scores.reshape(len(scores), -1)
    if not loss.of_classes:
        return scores.mean(axis=1, keepdims=True)
    logs = jax.nn.log_softmax(jnp.pad(scores, ((0, 0), (0, int(scores.shape[1] == 1)))))
    return -(jnp.exp(logs) * logs).sum(axis=1, keepdims=True)


def target_risk(
    trial: Trial,
    scores: Array,
    row_losses: Array,
    optimism: Array,
    probed: Array,
    target_rows: Array,
    overlap: Overlap,
    loss: Loss,
    quantile: Array,
) -> Risk:
    """The augmented estimate, whose variance also counts the target's own sampling, the weights and extrapolation."""
    shares = normalized(trial.rows.weights)
    # In units of the mean loss, so that squares neither overflow nor vanish.
    unit = 1 if loss.of_classes else abs(row_losses) @ shares + jnp.finfo(shares.dtype).tiny
    row_losses, optimism = row_losses / unit, optimism / unit
    source = Sample(jnp.concatenate([trial.rows.x, _hint(scores, loss)], axis=1), shares)
    target = Sample(jnp.concatenate([trial.probes.x, _hint(probed, loss)], axis=1), trial.probes.shares)
    on_source, on_target = predict_losses(source, row_losses, target, hints=1)
    augmented, stderr = risk.augmented_mean(
        row_losses - on_source, jnp.ones_like(shares), shares, on_target, target.shares, trial.groups
    )
    weighted = row_losses @ shares
    value = jnp.maximum(augmented, weighted / 2) + optimism

    variance = stderr**2 + (row_losses - weighted) ** 2 @ shares / target_rows
    # The loss model corrects for what the weights left unbalanced. That correction is itself that uncertain.
    variance += (augmented - weighted) ** 2 + optimism**2 + (_EXTRAPOLATION * overlap.outside * value) ** 2
    # A classifier that made no mistake on a few rows may still make some.
    one_row = loss.of_classes / effective_rows(shares)
    stderr = jnp.sqrt(variance + one_row**2 / 2 + 1e-30)

    # Losses are positive and skewed, so the interval is symmetric in their logarithm.
    factor = jnp.exp(quantile * safe_divide(stderr, value + one_row))
    ceiling, known = (1 if loss.counts_mistakes else jnp.inf), overlap.outside < NO_OVERLAP
    lower = known * jnp.maximum((value + one_row) / factor - one_row, 0)
    upper = jnp.where(known & (overlap.unseen.max() < UNSEEN_SHARE), (value + one_row) * factor - one_row, jnp.inf)
    value, lower, upper = (unit * jnp.minimum(own, ceiling) for own in (value, lower, upper))
    return Risk(value, unit * stderr, lower, upper)
