"""Cross-validation's two estimates that look at the target's rows, through the outcome model."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax import risk
from drjax._base.arithmetic import equal_shares, normalized, safe_norm
from drjax._base.sampling import Sample
from drjax._validation.held_out import HeldOut
from drjax.inference._aipw import augmented_mean
from drjax.learners._outcome import fit_in_place


def augmented_risks(
    found: HeldOut, x: Array, weights: Array, folds: Array, target: Sample, key: Array
) -> tuple[Array, Array]:
    """For each setting, the outcome model of its held-out losses, corrected by the weighted residuals."""
    weights = normalized(folds.any(axis=0) * weights)

    def estimate(losses: Array) -> tuple[Array, Array]:
        unit = abs(losses) @ weights + jnp.finfo(x.dtype).tiny
        # The model is weighted too, or the large losses far from the target would swamp it.
        outcome, on_source = fit_in_place(Sample(x, weights, y=losses / unit), key, None)
        mean = augmented_mean(losses / unit - on_source, weights, outcome(target.x), target.weights, None, 0.0)
        return unit * mean.value, unit * mean.stderr

    return lax.map(estimate, found.losses)


def pseudo_label_risks(
    found: HeldOut, x: Array, y: Array, folds: Array, target: Sample, key: Array
) -> tuple[Array, Array]:
    """Each fit's loss on the target's rows, against labels imputed from the fold that it didn't see (Wang 2023)."""
    assert found.on_target is not None
    loss, classes = found.loss, None
    if loss.logarithmic:
        raise ValueError('estimator="pseudo_label" imputes Gaussian labels, which this loss refuses. Use "augmented".')
    if loss.of_classes:
        classes = found.on_target.shape[3] if found.on_target.ndim > 3 else 2
        y = y if classes > 2 else (y > 0).astype(y.dtype)

    def on_fold(fold: tuple[Array, Array]) -> Array:
        held, scores = fold
        outcome, _ = fit_in_place(Sample(x, equal_shares(held, x.dtype), y=y), key, classes)
        latent = outcome.mean(target.x)
        scores = scores if classes else scores.reshape(len(scores), len(latent), *outcome.shape)
        return jax.vmap(lambda scores: outcome.expected(lambda y: loss(y, scores), latent))(scores)

    losses = lax.map(on_fold, (folds, found.on_target))
    by_fold = losses @ target.weights
    evenly = jnp.full(len(folds), 1 / len(folds), x.dtype)
    between_folds = jax.vmap(risk.standard_error, (1, None))(by_fold, evenly)
    between_rows = jax.vmap(risk.standard_error, (0, None))(losses.mean(axis=0), target.weights)
    return by_fold.mean(axis=0), jax.vmap(safe_norm)(jnp.stack([between_folds, between_rows], axis=1))
