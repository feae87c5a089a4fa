"""Cross-validation's two estimates that look at the target's rows, through the outcome model."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax import risk
from drjax._base.arithmetic import equal_shares, normalized, safe_norm
from drjax._base.pytrees import take
from drjax._base.sampling import Sample, draw, subsample
from drjax._outcome.model import cross_fit, fit_outcome
from drjax._validation.held_out import HeldOut


def augmented_risks(
    found: HeldOut, x: Array, weights: Array, folds: Array, target: Sample, key: Array
) -> tuple[Array, Array]:
    """For each setting, the outcome model of its held-out losses, corrected by the weighted residuals."""
    shares = equal_shares(folds.any(axis=0), x.dtype)
    focus = normalized(shares * weights)  # or the large losses far from the target would swamp the model

    def estimate(losses: Array) -> tuple[Array, Array]:
        unit = abs(losses) @ focus + jnp.finfo(x.dtype).tiny
        outcome, on_source = cross_fit(x, losses / unit, focus, key, None)
        value, stderr = risk.augmented_mean(
            losses / unit - on_source, weights, shares, outcome(target.x), target.weights
        )
        return unit * value, unit * stderr

    return lax.map(estimate, found.losses)


def pseudo_label_risks(
    found: HeldOut, x: Array, y: Array, folds: Array, target: Sample, key: Array
) -> tuple[Array, Array]:
    """Each fit's loss on the target's rows, against labels imputed from the fold that it didn't see (Wang 2023)."""
    assert found.probed is not None
    loss, draws, classes = found.loss, draw(key), None
    if loss.logarithmic:
        raise ValueError('estimator="pseudo_label" imputes Gaussian labels, which this loss refuses. Use "augmented".')
    if loss.of_classes:
        classes, y = (found.probed.shape[3], y) if found.probed.ndim > 3 else (2, (y > 0).astype(y.dtype))

    def on_fold(own: tuple[Array, Array]) -> Array:
        held, scores = own
        rows = subsample(x, held.astype(x.dtype), draws, y.reshape(len(y), -1).sum(axis=1))
        belief = fit_outcome(rows, take(y, rows.index), classes, standardized=False)[0].believe(target.x)
        scores = scores if classes else scores.reshape(-1, *belief.scores.shape)
        return jax.vmap(lambda scores: belief.expected_loss(loss, scores, loss.of_classes)[0])(scores)

    losses = lax.map(on_fold, (folds, found.probed))
    by_fold, evenly = losses @ target.weights, jnp.full(len(folds), 1 / len(folds), x.dtype)
    errors = (
        jax.vmap(risk.standard_error, (0, None))(*own)
        for own in ((by_fold.T, evenly), (losses.mean(axis=0), target.weights))
    )
    return by_fold.mean(axis=0), jax.vmap(safe_norm)(jnp.stack(list(errors), axis=1))
