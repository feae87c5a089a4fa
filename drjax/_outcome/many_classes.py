"""More than two classes. Each is fitted against the rest, and they share their amplitudes and one factorisation."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.cross_fitting import cross_fit
from drjax.solvers._evidence import Likelihood
from drjax.solvers._line_search import maximize_posterior, search_line
from drjax.solvers._shared_evidence import SharedPosterior, laplace_posterior, newton_coef

_SHARPNESSES = np.geomspace(0.5, 4, 31)


def _newton_step(features: Array, likelihood: Likelihood, posterior: SharedPosterior) -> SharedPosterior:
    derivatives = likelihood.derivatives(posterior.coef @ features.T, posterior.noise)
    return posterior._replace(coef=newton_coef(features, *derivatives, posterior))


def refit_classes(features: Array, likelihood: Likelihood, start: SharedPosterior) -> SharedPosterior:
    """On other rows, under the same prior. One factorisation, at the `start`, serves all the steps."""
    _, curvature = likelihood.derivatives(start.coef @ features.T, start.noise)
    start = laplace_posterior(features, start.coef, curvature, start.prior_variance[0])
    step = partial(_newton_step, features, likelihood)
    return maximize_posterior(likelihood, start, step, lambda coef: coef @ features.T)


def held_out_classes(
    features: Array, likelihood: Likelihood, posterior: SharedPosterior, folds: Array
) -> Float[Array, "rows classes"]:
    """Each row's logits after a Newton step without its fold. Leaving out one row would need each class's Hessian."""

    def without(held: Array, _: None) -> tuple[Array, None]:
        rest = replace(likelihood, counts=likelihood.counts * ~held)
        proposed = _newton_step(features, rest, posterior)
        coef = search_line(rest, posterior, proposed.coef, lambda coef: coef @ features.T)[0]
        return features @ coef.T, None

    return cross_fit(without, folds)[0]


def sharpness(held_out: Float[Array, "rows classes"], likelihood: Likelihood) -> Array:
    """Classes that are each fitted against the rest are too unsure together, so their logits are scaled up.

    This is temperature scaling (Guo et al. 2017): the factor's posterior mean, given the held-out logits.
    """
    factors = _SHARPNESSES.astype(held_out.dtype)

    def log_likelihood(factor: Array) -> Array:
        log_probabilities = jax.nn.log_softmax(factor * jax.nn.log_sigmoid(held_out))
        return likelihood.counts @ (likelihood.y.T * log_probabilities).sum(axis=1)

    return jax.nn.softmax(lax.map(log_likelihood, factors)) @ factors
