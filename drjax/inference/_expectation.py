"""The target's mean of a value whose expectation at each row follows from the outcome model.

The estimate is AIPW's. Its variance is that of the influence values, plus what the outcome model doesn't know:

1. its coefficients, as far as the weights leave its features unbalanced;
2. how it may depart from its mean far from the source;
3. anything at all about the share of the target that lies outside the source's support.

The last two can be lopsided: an unknown label can raise a loss far more than lower it. So each limit of the interval
has its own variance (Zou and Donner 2008).
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import safe_divide, safe_norm, safe_sqrt
from drjax._base.blocks import map_blocks
from drjax._base.programs import run
from drjax._base.results import Risk
from drjax._base.sampling import Sample
from drjax._outcome.fitting import predict_target
from drjax._outcome.model import FittedOutcome, Moments
from drjax._preprocessing.labelled import Source, Subsampled, truncated_weights
from drjax._preprocessing.overlap import Overlap
from drjax._preprocessing.summaries import CHANCE_ROWS
from drjax.inference._aipw import Estimate, augmented_mean, student_quantile
from drjax.inference._intervals import Range, one_more_event, score_interval


class Question(NamedTuple):
    """Both samples, the outcome model and its moments `on_target`, the overlap, and the interval's normal quantile."""

    source: Source
    target: Subsampled
    outcome: FittedOutcome
    on_target: Moments
    overlap: Overlap
    quantile: Array | float

    @classmethod
    def of(
        cls, source: Source, target: Subsampled, outcome: FittedOutcome, overlap: Overlap, quantile: Array | float
    ) -> Self:
        return cls(source, target, outcome, run(predict_target, outcome.model, target), overlap, quantile)


class Quantity(NamedTuple):
    """A value for each row, whose mean over the target is asked for.

    Attributes:
        values: On the source's rows.
        expectation: Its expectation g, from the outcome model's f and from `covariates`, such as a model's scores.
        covariates: Those of the source's rows, and of the target's.
        outside: By how much, downwards and upwards, its mean may be wrong on rows outside the source's support.
        is_score: Whether the interval must also hold the mean that the target's own rows will show.
    """

    values: Array
    expectation: Callable[[Array, Array], Array]
    covariates: tuple[Array, Array]
    outside: tuple[Array | float, Array]
    is_score: bool


class _Imbalance(NamedTuple):
    """The estimate's error from a wrong f is Σ cᵢ g(xᵢ), where c is the target's weights and minus the source's."""

    x: Array
    contrast: Array
    moments: Moments
    expectation: Callable[[Array], Array]


def _imbalance(question: Question, quantity: Quantity) -> _Imbalance:
    source, target, outcome = question.source, question.target, question.outcome
    on_target = Moments(target.in_subsample(question.on_target.mean), question.on_target.variance)
    held_out = Moments(source.in_subsample(outcome.held_out), outcome.held_out_variance)
    covariates = jnp.concatenate(
        [source.in_subsample(quantity.covariates[0]), target.in_subsample(quantity.covariates[1])]
    )
    return _Imbalance(
        jnp.concatenate([source.subsample.x, target.subsample.x]),
        jnp.concatenate([-truncated_weights(source.subsample, source.rows), target.subsample.weights]),
        jax.tree.map(lambda *sides: jnp.concatenate(sides), held_out, on_target),
        lambda latent: quantity.expectation(latent, covariates),
    )


def coefficient_deviation(question: Question, imbalance: _Imbalance) -> Array:
    """By the delta method, the posterior deviation of Σ cᵢ g′(xᵢ) f(xᵢ)."""
    slopes = jax.grad(lambda latent: imbalance.contrast @ imbalance.expectation(latent))(imbalance.moments.mean)
    return safe_norm(question.outcome.model.whitened_sum(imbalance.x, jnp.nan_to_num(slopes)).ravel())


def departure_deviations(question: Question, imbalance: _Imbalance) -> Array:
    """How far the error goes down and up, over the quantile, if f is at one limit of its interval at every row."""
    latent = imbalance.moments.mean
    margins = question.quantile * safe_sqrt(imbalance.moments.variance)
    expected = imbalance.expectation(latent)

    def of_output(output: Array) -> Array:
        moved = jnp.stack([latent - margins * output, latent + margins * output])
        errors = (jax.vmap(imbalance.expectation)(moved) - expected) @ imbalance.contrast
        return jnp.maximum(jnp.stack([-errors.min(), errors.max()]), 0)

    errors = lax.map(of_output, jnp.eye(latent.shape[1], dtype=latent.dtype))
    return jax.vmap(safe_norm, 1)(errors) / question.quantile


def outside_deviations(question: Question, quantity: Quantity) -> Array:
    """A few target rows lie beyond any sample by chance, and don't count."""
    by_chance = CHANCE_ROWS / 2 / question.source.rows.size
    return jnp.maximum(question.overlap.outside - by_chance, 0) * jnp.stack(jnp.broadcast_arrays(*quantity.outside))


def label_noise_deviation(residuals: Array, weights: Array, estimate: Estimate, target_weights: Array) -> Array:
    """The target's own rows differ from the estimate by their values' noise, where the population does by their draw.

    This is what the first adds, if it is the larger.
    """
    noise = safe_norm(safe_sqrt(weights) * (residuals - weights @ residuals)) * safe_norm(target_weights)
    return noise * safe_sqrt(1 - safe_divide(safe_norm(estimate.target_influence), noise) ** 2)


def clustering_deviation(on_source: Array, rows: Sample, groups: Array, estimate: Estimate) -> Array:
    """The target is taken to be grouped like the source, so its mean has the design effect that g has there.

    This is what that adds to the deviation of independent rows.
    """
    influence = rows.weights * jnp.where(rows.mask, on_source - rows.weights @ jnp.where(rows.mask, on_source, 0), 0)
    by_group = jax.ops.segment_sum(influence, groups, len(influence))
    design_effect = safe_divide(safe_norm(by_group), safe_norm(influence)) ** 2
    return safe_norm(estimate.target_influence) * safe_sqrt(design_effect - 1)


def estimate_mean(question: Question, quantity: Quantity) -> tuple[Estimate, Array]:
    """The estimate under truncated weights, and the deviations, down and up, that its interval still lacks."""
    source, target, outcome = question.source, question.target, question.outcome
    on_source = map_blocks(quantity.expectation, outcome.held_out, quantity.covariates[0])
    on_target = map_blocks(quantity.expectation, question.on_target.mean, quantity.covariates[1])
    residuals = jnp.where(source.rows.mask, quantity.values - on_source, 0)
    weights = truncated_weights(source.rows, source.rows)
    estimate = augmented_mean(residuals, weights, on_target, target.rows.weights, source.rows.groups, question.quantile)

    imbalance = _imbalance(question, quantity)
    deviations = [
        coefficient_deviation(question, imbalance),
        departure_deviations(question, imbalance),
        outside_deviations(question, quantity),
    ]
    if source.rows.groups is not None:
        deviations.append(clustering_deviation(on_source, source.rows, source.rows.groups, estimate))
    if quantity.is_score:
        deviations.append(label_noise_deviation(residuals, weights, estimate, target.rows.weights))
    return estimate, jax.vmap(safe_norm, 1)(jnp.stack(jnp.broadcast_arrays(*deviations)))


def with_limits(question: Question, estimate: Estimate, deviations: Array, limits: Range, one_more: Array) -> Risk:
    """Where the source doesn't cover the target, the interval is the whole range (Manski 1989)."""

    def widened(deviation: Array) -> Risk:
        stderr = safe_norm(jnp.stack([estimate.stderr, deviation]))
        # Satterthwaite's formula, for a part of the variance that is known.
        freedom = estimate.degrees_of_freedom / (safe_divide(estimate.stderr, stderr) ** 4 + 1e-9)
        return score_interval(estimate.value, stderr, student_quantile(question.quantile, freedom), limits, one_more)

    both = jax.vmap(widened)(deviations)
    covered = question.overlap.covered
    lower = jnp.where(covered, both.lower[0], limits.low)
    upper = jnp.where(covered, both.upper[1], limits.high)
    return Risk(both.value[0], both.stderr.max(), lower, upper)


def limited_mean(question: Question, quantity: Quantity, limits: Range) -> Risk:
    """The estimate, with an interval that stays within the values' `limits`."""
    one_more = one_more_event(quantity.values, question.source.rows, limits)
    return with_limits(question, *estimate_mean(question, quantity), limits, one_more)
