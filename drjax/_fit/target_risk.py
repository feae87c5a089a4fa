"""A model's mean loss on the target, from a model of the labels or else of the losses themselves."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.results import Risk
from drjax._base.scaling import fit_labels
from drjax._fit.estimator import Modelled, Population, estimate_mean, positive_interval, signed_interval
from drjax._fit.imputation import model_outcome
from drjax._fit.trial import Trial
from drjax._outcome.model import Belief
from drjax.losses import Loss


def _model_values(trial: Trial, values: Array, folds: int | None) -> Modelled:
    """The outcome model of any real values."""
    belief = model_outcome(trial, values, None, standardized=False, folds=folds).everywhere
    return Modelled(values, belief.scores, jnp.sqrt(belief.variance[:, 0]))


def target_risk(
    population: Population, scores: Array, belief: Belief | None, loss: Loss, quantile: Array, folds: int | None
) -> tuple[Risk, Array]:
    """The target's risk and the source's. `scores` and `belief` are of the held-out source rows, then the probes.

    A loss that needs its labels whole can't take those that the outcome model draws, so it has no use for a `belief`.
    """
    trial = population.trial
    rows, labels, plain = trial.rows, trial.labels, trial.pilot.weights
    losses = jnp.where(rows.mask, loss(labels.restore(rows.y), labels.restore(scores[: len(rows.y)])), 0)
    # In units of the mean loss, so that squares neither overflow nor vanish.
    spread = labels.spread * fit_labels(rows.y, plain, real=True).spread  # labels aren't always standardised
    unit = 1 if loss.of_classes else abs(losses) @ plain + jnp.finfo(plain.dtype).eps ** 2 * spread ** (loss.power or 0)
    positive = (losses >= 0).all() if loss.is_callers_own else True
    if belief is None or loss.power is None:
        modelled = _model_values(trial, losses / unit, folds)
        modelled = modelled._replace(expected=jnp.maximum(modelled.expected, jnp.where(positive, 0, -jnp.inf)))
    else:
        expected = belief.expected_loss(lambda *own: loss(*map(labels.restore, own)) / unit, scores, loss.of_classes)
        modelled = Modelled(losses / unit, *expected)

    mean = estimate_mean(population, modelled, positive)
    found = positive_interval(population, mean, quantile, loss.of_classes, 1 if loss.counts_mistakes else jnp.inf)
    if loss.is_callers_own:
        found = jax.tree.map(partial(jnp.where, positive), found, signed_interval(population, mean, quantile))
    return jax.tree.map(lambda own: unit * own, found), losses @ plain
