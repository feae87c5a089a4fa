"""The outcome model at each source row, had it been fitted without that row or without its fold."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.cross_fitting import FOLDS, cross_fit
from drjax._base.sampling import Sample
from drjax._outcome.many_classes import held_out_classes
from drjax._outcome.model import Moments
from drjax.solvers._evidence import Likelihood, Posterior, leave_one_out, newton_step
from drjax.solvers._linalg import weighted_gram
from drjax.solvers._shared_evidence import Posteriors, SharedPosterior


def _of_one_output(
    features: Array, likelihood: Likelihood, posterior: Posterior, folds: Array | None
) -> tuple[Array, Array]:
    """One output's mean and variance at each row, without that row or without its fold."""
    scores = features @ posterior.coef
    if folds is None:
        return leave_one_out(scores, posterior.variance(features), likelihood, posterior.noise)
    slope, curvature = likelihood.derivatives(scores, posterior.noise)

    def without(held: Array, _: None) -> tuple[tuple[Array, Array], None]:
        derivatives = (slope * ~held) @ features, weighted_gram(features, curvature * ~held)
        rest = newton_step(posterior.coef, *derivatives, posterior.prior_variance, posterior.noise)
        return (features @ rest.coef, rest.variance(features)), None

    return cross_fit(without, folds)[0]


def of_each_output(features: Array, likelihood: Likelihood, posterior: Posteriors, folds: Array | None) -> Moments:
    """For a stack of posteriors, and labels that lead with the same axis."""

    def of_output(output: tuple[Array, Posterior]) -> tuple[Array, Array]:
        y, posterior = output
        return _of_one_output(features, replace(likelihood, y=y), posterior, folds)

    mean, variance = lax.map(of_output, (likelihood.y, posterior))
    return Moments(mean.T, variance.T)


def fold_masks(rows: Sample, folds: int | None) -> Array:
    """`folds` is None unless groups or the caller decide them."""
    folds = folds or FOLDS
    return rows.fold % folds == jnp.arange(folds)[:, None]


def held_out_moments(
    features: Array, likelihood: Likelihood, posterior: Posteriors, rows: Sample, folds: int | None
) -> Moments:
    if isinstance(posterior, SharedPosterior):
        mean = held_out_classes(features, likelihood, posterior, fold_masks(rows, folds))
        return Moments(mean, posterior.variance(features))
    return of_each_output(features, likelihood, posterior, None if folds is None else fold_masks(rows, folds))
