"""Many Bayesian logistic regressions on the same features and under one prior, for little more than the cost of one.

Regression k has the posterior precision Aₖ = diag(1/s) + Φᵀ diag(cₖ) Φ, where cₖ is the rows' curvature. Only the mean
of the Aₖ is formed, and R Rᵀ is its inverse. In the coordinates that R whitens, each Aₖ is close to its diagonal dₖ:

    Aₖ⁻¹ ≈ R diag(1/dₖ) Rᵀ,    dₖ = diag(Rᵀ Aₖ R)

That stands for the posterior covariance, and preconditions the conjugate gradients that find the coefficients. The
labels, scores and coefficients all lead with the axis of regressions.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import safe_divide
from drjax._base.blocks import sum_blocks
from drjax.solvers._conjugate_gradients import Operator, solve_by_products
from drjax.solvers._evidence import Likelihood, Posterior, Prior, State, covariance_root, damped, next_amplitudes
from drjax.solvers._linalg import weighted_gram

_ACCURACY = 0.1  # of a Newton step. At 0.01 it takes three times as long, and predicts no better


class SharedPosterior(NamedTuple):
    """βₖ ~ N(coefₖ, root diag(1 / precisionsₖ) rootᵀ). It has the methods of a stack of `Posterior`s."""

    coef: Float[Array, "outputs features"]
    root: Float[Array, "features features"]
    precisions: Float[Array, "outputs features"]
    prior_variance: Float[Array, "1 features"]

    @property
    def noise(self) -> Float[Array, " outputs"]:
        return jnp.ones_like(self.coef[:, 0])

    def variance(self, features: Float[Array, "rows features"]) -> Float[Array, "rows outputs"]:
        return (features @ self.root) ** 2 @ (1 / self.precisions).T

    def whiten(self, features: Float[Array, "outputs features"]) -> Float[Array, "outputs features"]:
        return features @ self.root * lax.rsqrt(self.precisions)

    @property
    def determined(self) -> Float[Array, "outputs features"]:
        variance = (1 / self.precisions) @ (self.root**2).T
        return jnp.maximum(safe_divide(self.prior_variance - variance, self.prior_variance), 0)


type Posteriors = Posterior | SharedPosterior


def laplace_posterior(features: Array, coef: Array, curvature: Array, prior_variance: Array) -> SharedPosterior:
    """About the `coef`, where the rows' log likelihoods have this `curvature`."""
    root = covariance_root(weighted_gram(features, curvature.mean(axis=0)), prior_variance)
    from_rows = sum_blocks(lambda features, curvature: curvature.T @ (features @ root) ** 2, features, curvature.T)
    from_prior = safe_divide(1, prior_variance) @ root**2
    return SharedPosterior(coef, root, from_rows + from_prior, prior_variance[None])


def newton_coef(features: Array, slope: Array, curvature: Array, posterior: SharedPosterior) -> Array:
    """βₖ + Aₖ⁻¹ (Φᵀ slopeₖ − βₖ/s), from the `slope` and `curvature` of the rows' log likelihoods in their scores."""
    coef, root, precisions, prior_variance = posterior
    prior_precision = safe_divide(1, prior_variance)

    def product(flat: Array) -> Array:
        change = flat.reshape(coef.shape)
        return (prior_precision * change + (curvature * (change @ features.T)) @ features).ravel()

    def preconditioner(flat: Array) -> Array:
        return ((flat.reshape(coef.shape) @ root / precisions) @ root.T).ravel()

    gradient = slope @ features - prior_precision * coef
    return coef + solve_by_products(Operator(product, preconditioner), gradient.ravel(), _ACCURACY).reshape(coef.shape)


def maximize_shared_evidence(
    features: Float[Array, "rows features"], likelihood: Likelihood, prior: Prior, start: State, steps: int
) -> tuple[SharedPosterior, State]:
    """As `maximize_evidence`, with amplitudes that all the regressions' coefficients set together."""

    def step(carry: tuple[SharedPosterior, State], _: None) -> tuple[tuple[SharedPosterior, State], None]:
        last, (amplitudes, noise, scores) = carry
        slope, curvature = likelihood.derivatives(scores, noise)
        slope += curvature * (scores - last.coef @ features.T)
        posterior = laplace_posterior(features, last.coef, curvature, prior.loadings @ amplitudes)
        posterior = posterior._replace(coef=newton_coef(features, slope, curvature, posterior))
        totals = (posterior.coef**2).sum(axis=0), posterior.determined.sum(axis=0)
        fitted = damped(scores, posterior.coef @ features.T)
        return (posterior, State(next_amplitudes(*totals, prior, amplitudes), noise, fitted)), None

    zeros = jnp.outer(0 * start.scores[:, 0], features[0])
    first = SharedPosterior(zeros, jnp.outer(zeros[0], zeros[0]), zeros, zeros[:1])
    return lax.scan(step, (first, start), length=steps)[0]
