"""From the outcome model of a subsample to that of all the rows."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.cross_fitting import cross_fit
from drjax._base.pytrees import take
from drjax._outcome.held_out import fold_masks, of_each_output
from drjax._outcome.likelihood import likelihood_of
from drjax._outcome.many_classes import held_out_classes, refit_classes
from drjax._outcome.model import FittedOutcome, Moments, Outcome
from drjax._preprocessing.labelled import Source
from drjax.solvers._evidence import Likelihood, Posterior, newton_step
from drjax.solvers._linalg import weighted_gram
from drjax.solvers._line_search import maximize_posterior
from drjax.solvers._shared_evidence import Posteriors, SharedPosterior


def _with_whole_range(model: Outcome, source: Source) -> Outcome:
    return replace(model, low=source.scaler(source.rows.x.min(axis=0)), high=source.scaler(source.rows.x.max(axis=0)))


def predict_the_rest(source: Source, model: Outcome, held_out: Moments) -> FittedOutcome:
    """Rows outside the subsample are held out as it is."""
    model = _with_whole_range(model, source)
    drawn = jnp.where(source.subsample.mask, source.subsample.index, len(source.rows.x))
    return FittedOutcome(model, model.mean(source.rows.x).at[drawn].set(held_out.mean, mode="drop"), held_out.variance)


def _refit_each(model: Outcome, x: Array, likelihood: Likelihood) -> Outcome:
    """Newton steps for each output, with its Hessian summed over blocks of the rows `x`."""

    def scores_of(coef: Array) -> Array:
        return map_blocks(lambda x: model.basis.combine(model.scaler(x), coef), x).T

    def step(posterior: Posteriors) -> Posterior:
        def derivatives(x: Array, y: Array, counts: Array) -> tuple[Array, Array]:
            features = model.basis(model.scaler(x))
            block = replace(likelihood, y=y.T, counts=counts)
            slope, curvature = block.derivatives(posterior.coef @ features.T, posterior.noise[:, None])
            return slope @ features, lax.map(lambda weights: weighted_gram(features, weights), curvature)

        totals = sum_blocks(derivatives, x, likelihood.y.T, likelihood.counts)
        arguments = posterior.coef, *totals, posterior.prior_variance, posterior.noise
        return lax.map(lambda output: newton_step(*output), arguments)

    if likelihood.family == "normal":  # one step is exact
        return replace(model, posterior=step(model.posterior))
    return replace(model, posterior=maximize_posterior(likelihood, model.posterior, step, scores_of))


def _left_out(model: Outcome, x: Array, likelihood: Likelihood) -> Float[Array, "rows outputs"]:
    def block(x: Array, y: Array, counts: Array) -> Array:
        features = model.basis(model.scaler(x))
        return of_each_output(features, replace(likelihood, y=y.T, counts=counts), model.posterior, None).mean

    return map_blocks(block, x, likelihood.y.T, likelihood.counts)


def refit(source: Source, model: Outcome, folds: int | None) -> FittedOutcome:
    """On all the rows, under the subsample's features and prior."""
    rows = source.rows
    likelihood = likelihood_of(source, rows, model.classes, model.of_counts)
    model = _with_whole_range(model, source)

    def without(held: Array, _: None) -> tuple[Array, Outcome]:
        rest = _refit_each(model, rows.x, replace(likelihood, counts=likelihood.counts * ~held))
        return rest.mean(rows.x), rest

    if isinstance(model.posterior, SharedPosterior):
        # Conjugate gradients pass over the features too often to make them anew.
        features = map_blocks(lambda x: model.basis(model.scaler(x)), rows.x)
        posterior = refit_classes(features, likelihood, model.posterior)
        held_out = held_out_classes(features, likelihood, posterior, fold_masks(rows, folds))
        refitted = replace(model, posterior=posterior)
    elif folds is None:
        refitted = _refit_each(model, rows.x, likelihood)
        held_out = _left_out(refitted, rows.x, likelihood)
    else:
        # The last fold holds out no rows.
        held_out, models = cross_fit(without, rows.fold == jnp.arange(folds + 1)[:, None])
        refitted = take(models, folds)
    return FittedOutcome(refitted, held_out, refitted.moments(source.subsample.x).variance)
