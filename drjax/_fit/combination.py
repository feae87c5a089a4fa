"""From the candidates and the outcome model to one model: aggregate, and then blend or impute."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.arithmetic import effective_rows, normalized
from drjax._base.batching import python_map
from drjax._base.blocks import map_blocks
from drjax._base.programs import run
from drjax._base.pytrees import pytree, static, take
from drjax._base.sampling import Sample
from drjax._base.scaling import Labels
from drjax._fit import aggregation, imputation
from drjax._fit.aggregation import aggregation_shares, mix, row_losses, squared_distances
from drjax._fit.candidates import Candidates
from drjax._fit.functions import Blend, Capped, FallBack, aggregated, baseline
from drjax._fit.imputation import imputed_labels
from drjax._fit.learners import Function, Learner, Training
from drjax._outcome.model import FittedOutcome
from drjax._preprocessing.labelled import Source, Subsampled, truncated_weights
from drjax._validation.cross_validation import least
from drjax.inference._expectation import Question
from drjax.losses import Loss

CLOSE_TO_UNSHIFTED = 0.8
_OUTCOME_SHARES = np.linspace(1, 0, 11)


@pytree
class Choices:
    """The number of `folds`, the `selection` rule, whether the learner is "auto", and whether there is a target."""

    folds: int = static()
    selection: str = static()
    nonlinear: bool = static()
    has_target: Array | np.bool_


class Combined(NamedTuple):
    """A model's `function` and its `held_out` scores, with the candidates' `shares` in it and the outcome model's."""

    function: Function
    held_out: Array
    shares: Array
    outcome_share: Array


def _settings(rows: Sample) -> tuple[Array | float, float]:
    """The aggregation's temperature, which also allows for rows that are alike in groups, and its prior precision."""
    return aggregation.TEMPERATURE * rows.design_effect, aggregation.PRIOR_PRECISION


def _papers_shares(risks: Array, weights: Array, unweighted: Array) -> Array:
    """Step 3 as printed: the weighted model if m_eff is close to m, else the correction that validates best."""
    close = effective_rows(weights) >= CLOSE_TO_UNSHIFTED * effective_rows(unweighted)
    last = risks.shape[1] - 1
    chosen = jnp.where(close, last, 1 + least(risks[:, 1:-1]))
    return (jnp.arange(last + 1) == chosen[:, None]).astype(risks.dtype)


def _cross_fitted_shares(
    loss: Loss, source: Source, labels: Labels, held_out: Array, distances: Array, choices: Choices
) -> tuple[Array, Array]:
    """The candidates' shares; and their blend's held-out scores, each row's under shares chosen without its fold."""
    rows = source.rows
    training = rows.fold != jnp.arange(choices.folds + 1)[:, None]
    y, scores = labels.restore(rows.y), labels.restore(held_out)
    if choices.selection == "paper":
        weights = normalized(training * rows.importance_weights)
        shares = _papers_shares(weights @ row_losses(loss, y, scores, rows.mask).T, weights, training * rows.weights)
    else:
        weights = training * truncated_weights(rows, rows)
        shares = aggregation_shares(loss, y, scores, weights, labels.spread**2 * distances, *_settings(rows))
    shares = jnp.where(choices.has_target, shares, np.arange(len(held_out)) == 0)
    return shares[-1], mix(take(shares, rows.fold).T, held_out)


def aggregate_candidates(
    learner: Learner, candidates: Candidates, source: Source, steering: Sample, labels: Labels, choices: Choices
) -> Combined:
    """With no target, the unweighted model is kept."""
    each = jax.lax.map if learner.traceable else python_map
    ends, middle = (each(lambda f: f(steering.x), stack) for stack in (candidates.baselines, candidates.corrections))
    middle = middle if learner.corrections.includes_prior else ends[0] + middle
    distances = squared_distances(jnp.concatenate([ends[:1], middle, ends[1:]]), steering.weights)
    shares, held_out = run(_cross_fitted_shares, learner.loss, source, labels, candidates.held_out, distances, choices)
    return Combined(aggregated(learner, candidates, shares), held_out, shares, jnp.zeros_like(shares[0]))


def blend_with_outcome(model: Combined, question: Question, steering: Sample) -> tuple[Blend, Array]:
    """Aggregate the steps of the way from the outcome model, which the prior favours, to the `model`.

    Also gives that blend's held-out scores.
    """
    rows, outcome = question.source.rows, question.outcome.model
    steps = _OUTCOME_SHARES.astype(rows.x.dtype)
    way = outcome.scores(question.outcome.held_out) - model.held_out
    held_out = model.held_out + steps.reshape(-1, *[1] * way.ndim) * way
    on_target = outcome.predictions(steering.x, question.target.in_subsample(question.on_target.mean))
    distance = squared_distances(jnp.stack([on_target, model.function(steering.x)]), steering.weights)[1]
    loss = losses.get("log" if outcome.classes else "poisson" if outcome.of_counts else "squared")
    weights = truncated_weights(rows, rows)
    share = aggregation_shares(loss, rows.y, held_out, weights, (1 - steps) ** 2 * distance, *_settings(rows)) @ steps
    return Blend(model.function, outcome, share), model.held_out + share * way


def refit_to_imputed_labels(
    learner: Learner, model: Combined, imputer: Blend, question: Question, key: Array
) -> Combined:
    """Correct a linear `model` on the target's rows, which the `imputer` labels, as `impute` does."""
    source, target = question.source.rows, question.target.subsample
    scores = imputer.given(target.x, question.target.in_subsample(question.on_target.mean))
    rows = replace(target, y=imputed_labels(scores, learner.classes))
    weights = imputer.outcome.taper(target.x) * target.weights * target.mask.sum(dtype=target.x.dtype)
    coefficients = 1 + (source.x.max(axis=0) > source.x.min(axis=0)).sum(dtype=weights.dtype)
    dispersion = imputer.outcome.posterior.noise.mean()  # 1 for classes
    penalty = imputation.PRIOR_ROWS * coefficients * dispersion / target.size
    training = Training(rows, weights, target.mask, rows, key)
    move = take(learner.corrections(training, penalty[None], model.function, lambda _: None).functions, 0)
    function = jax.tree.map(jnp.add, model.function, move)
    return Combined(function, model.held_out + move(source.x), model.shares, imputer.share)


def _capped(model: Combined, outcome: FittedOutcome) -> Combined:
    if not outcome.model.of_counts:
        return model
    function = Capped(model.function, outcome.model)
    return model._replace(function=function, held_out=function.cap(model.held_out, outcome.held_out))


def combine(
    learner: Learner,
    candidates: Candidates,
    question: Question,
    target: Subsampled,
    labels: Labels,
    key: Array,
    choices: Choices,
) -> tuple[Combined, Array]:
    """The model, and its scores on all of the `target`'s rows, which are as the learner takes them.

    With no target there is nothing to correct.
    """
    source = question.source
    taper = question.outcome.model.taper(question.target.subsample.x)
    steering = replace(target.subsample, weights=normalized(target.subsample.weights * taper / taper.max()))
    if choices.nonlinear:
        shares = jnp.zeros_like(candidates.info.residual).at[0].set(1)
        unweighted = Combined(baseline(learner, candidates, 0), candidates.held_out[0], shares, shares[1])
        blend, held_out = blend_with_outcome(_capped(unweighted, question.outcome), question, steering)
        return Combined(blend, held_out, shares, blend.share), blend.given(target.rows.x, question.on_target.mean)

    model = aggregate_candidates(learner, candidates, source, steering, labels, choices)
    if learner.imputable and choices.selection == "evidence":
        imputer, _ = blend_with_outcome(model, question, steering)
        refitted = refit_to_imputed_labels(learner, model, imputer, question, key)
        model = jax.tree.map(partial(jnp.where, choices.has_target), refitted, model)
    if learner.traceable:  # the caller's own tables mean nothing to the outcome model
        model = _capped(model, question.outcome)
    if learner.kernel:
        model = model._replace(function=FallBack.of(model.function, question.outcome, source))
    return model, map_blocks(model.function, target.rows.x) if learner.traceable else model.function(target.rows.x)
