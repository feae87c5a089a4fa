"""More than two classes. Each is fitted against the rest, and they share their amplitudes and one factorisation."""

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.cross_fitting import cross_fit
from drjax.solvers._evidence import Likelihood
from drjax.solvers._shared_evidence import SharedPosterior, shared_newton_step

_SHARPNESSES = np.geomspace(0.5, 4, 31)


def _step(features: Array, likelihood: Likelihood, posterior: SharedPosterior, kept: Array | bool) -> SharedPosterior:
    slope, curvature = likelihood.derivatives(posterior.coef @ features.T, posterior.noise)
    return shared_newton_step(features, posterior.coef, slope * kept, curvature * kept, posterior.prior_variance[0])


def refit_classes(features: Array, likelihood: Likelihood, start: SharedPosterior, steps: int) -> SharedPosterior:
    """Newton steps on other rows, under the same prior."""
    return lax.fori_loop(0, steps, lambda _, posterior: _step(features, likelihood, posterior, True), start)


def held_out_classes(
    features: Array, likelihood: Likelihood, posterior: SharedPosterior, folds: Array
) -> Float[Array, "rows classes"]:
    """Each row's logits after a Newton step without its fold. Leaving out one row would need each class's Hessian."""

    def without(held: Array, _: None) -> tuple[Array, None]:
        return features @ _step(features, likelihood, posterior, ~held).coef.T, None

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
