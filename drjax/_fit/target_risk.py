"""A model's mean loss on the target, by way of a model of the labels or else of the losses themselves."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.blocks import map_blocks
from drjax._base.programs import run
from drjax._base.results import Risk
from drjax._base.scaling import Labels, fit_labels
from drjax._outcome.fitting import fit_outcome
from drjax._preprocessing.labelled import Source
from drjax.inference._expectation import Quantity, Question, limited_mean
from drjax.inference._intervals import Range
from drjax.losses import Loss


def _losses(source: Source, scores: Array, loss: Loss, labels: Labels) -> tuple[Array, Array]:
    """The source's losses in units of their mean, so that squares neither overflow nor vanish; and that unit."""
    rows = source.rows
    losses = jnp.where(rows.mask, loss(labels.restore(rows.y), labels.restore(scores)), 0)
    if loss.of_classes:
        return losses, jnp.ones((), losses.dtype)
    rounding = jnp.finfo(losses.dtype).eps ** 2 * (labels.spread * source.labels.spread) ** (loss.power or 0)
    unit = abs(losses) @ rows.weights + rounding
    return losses / unit, unit


def _loss_of_a_constant(source: Source, scores: Array, loss: Loss, labels: Labels) -> Array:
    """The source's loss at the mean score, for all rows. Outside the support, a model may do no better than that."""
    rows = source.rows
    constant = jnp.broadcast_to(rows.weights @ scores, scores.shape)
    losses = jnp.where(rows.mask, loss(labels.restore(rows.y), labels.restore(constant)), 0)
    return abs(losses @ rows.weights)


def _risk(question: Question, quantity: Quantity, loss: Loss, unit: Array) -> tuple[Risk, Array]:
    never_negative = (quantity.values >= 0).all() if loss.is_callers_own else True
    low = jnp.where(never_negative, 0, -jnp.inf).astype(unit.dtype)
    found = limited_mean(question, quantity, Range(low, 1.0 if loss.counts_mistakes else jnp.inf))
    return jax.tree.map(lambda part: unit * part, found), unit * question.source.rows.weights @ quantity.values


def risk_by_labels(
    question: Question, held_out: Array, on_target: Array, loss: Loss, labels: Labels
) -> tuple[Risk, Array]:
    """The target's risk and the source's, of a model with these scores. The outcome model gives the expected losses."""
    losses, unit = _losses(question.source, held_out, loss, labels)
    outcome = question.outcome.model

    def relative_loss(y: Array, scores: Array) -> Array:
        return loss(labels.restore(y), labels.restore(scores)) / unit

    def expected_loss(latent: Array, scores: Array) -> Array:
        return outcome.expected(lambda y: relative_loss(y, scores), latent)

    def loss_for_each_class(scores: Array) -> Array:
        return outcome.for_each_class(lambda y: relative_loss(y, scores), len(scores))

    outside = 0.0, _loss_of_a_constant(question.source, held_out, loss, labels) / unit
    quantity = Quantity(losses, expected_loss, (held_out, on_target), outside, True)
    if outcome.classes:
        # The interval takes the expectation twice for each class, so these are found once, beforehand.
        class_losses = map_blocks(loss_for_each_class, held_out), map_blocks(loss_for_each_class, on_target)
        quantity = quantity._replace(expectation=outcome.mean_over_classes, covariates=class_losses)
    return _risk(question, quantity, loss, unit)


def _with_losses_for_labels(source: Source, held_out: Array, loss: Loss, labels: Labels) -> tuple[Source, Array]:
    losses, unit = _losses(source, held_out, loss, labels)
    rows = replace(source.rows, y=losses)
    subsample = replace(source.subsample, y=source.in_subsample(losses))
    return Source(rows, subsample, source.scaler, fit_labels(losses, rows.weights, real=True)), unit


def _mean_of_losses(question: Question, loss: Loss, unit: Array) -> tuple[Risk, Array]:
    losses = question.source.rows.y
    low = jnp.where((losses >= 0).all(), 0, -jnp.inf).astype(losses.dtype)

    def expected_loss(latent: Array, _: Array) -> Array:
        return jnp.maximum(question.outcome.model.scores(latent), low)

    unused = losses, question.target.rows.weights
    return _risk(
        question, Quantity(losses, expected_loss, unused, (0.0, question.source.labels.spread), True), loss, unit
    )


def risk_by_losses(
    question: Question, held_out: Array, loss: Loss, labels: Labels, folds: int | None
) -> tuple[Risk, Array]:
    """The same for a loss that needs its labels whole, and so can't take the normal ones of the outcome model."""
    source, unit = run(_with_losses_for_labels, question.source, held_out, loss, labels)
    outcome = fit_outcome(source, None, folds=folds, all_rows=False)
    return run(
        _mean_of_losses, Question.of(source, question.target, outcome, question.overlap, question.quantile), loss, unit
    )
