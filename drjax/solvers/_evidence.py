"""Bayesian linear, logistic and Poisson regression whose prior variances maximise the evidence (MacKay 1992).

    f = φ·β,   βₖ ~ N(0, sₖ),   s = L a,   y ~ N(f, σ²), y ~ Bernoulli(sigmoid(f)) or y ~ Poisson(exp f)

φ are a row's features. The amplitudes a scale the parts of the prior, and the loadings L say how much of each part
falls on each coefficient. The last two posteriors are Laplace's approximation (Bishop 2006, sections 3.5 and 4.5). The
Poisson one is a quasi-likelihood (Wedderburn 1974), in which a label's variance is σ² times its mean.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import safe_divide, safe_sqrt
from drjax._base.pytrees import pytree, static
from drjax._base.results import Info
from drjax.solvers._linalg import add_diagonal, weighted_gram, whitener

type Family = Literal["normal", "logistic", "poisson"]
FLAT = 100.0  # a prior variance that is as good as flat, for an intercept in standard units
_TOLERANCE = 1.0


class Posterior(NamedTuple):
    """β ~ N(coef, root rootᵀ), under the prior variances s and the noise σ², which is 1 for a logistic model.

    The methods also serve a stack of these, whose fields lead with an axis of outputs.
    """

    coef: Float[Array, " features"]
    root: Float[Array, "features features"]
    prior_variance: Float[Array, " features"]
    noise: Float[Array, ""]

    def variance(self, features: Float[Array, "rows features"]) -> Float[Array, "rows ..."]:
        return ((features @ self.root) ** 2).sum(axis=-1).T

    def whiten(self, features: Float[Array, "*outputs features"]) -> Float[Array, "*outputs features"]:
        """A vector whose length is the posterior deviation of features·β."""
        return jnp.einsum("...f,...fg->...g", features, self.root)

    @property
    def determined(self) -> Float[Array, " features"]:
        """MacKay's γ = 1 − posterior variance / prior variance: how far the rows determine each coefficient."""
        return jnp.maximum(safe_divide(self.prior_variance - (self.root**2).sum(axis=-1), self.prior_variance), 0)


@pytree
class Likelihood:
    """Labels `y`, each of which counts `counts` times. Logistic ones are 0 and 1, and their logits f + `offset`."""

    y: Float[Array, " rows"]
    counts: Float[Array, " rows"]
    offset: Array | float
    family: Family = static()

    def derivatives(self, scores: Array, noise: Array) -> tuple[Array, Array]:
        """The slope of each row's log likelihood in its score, and minus its second derivative."""
        if self.family == "normal":
            return self.counts * (self.y - scores) / noise, self.counts / noise
        if self.family == "poisson":
            return self.counts * (self.y - jnp.exp(scores)) / noise, self.counts * jnp.exp(scores) / noise
        chance = lax.logistic(scores + self.offset)
        against = lax.logistic(-scores - self.offset)
        return self.counts * (self.y * against - (1 - self.y) * chance), self.counts * chance * against

    def scatter(self, scores: Array) -> Array:
        """The sum of squared residuals, over the mean of the variance function. It estimates σ² times the freedom."""
        if self.family == "normal":
            return self.counts @ (self.y - scores) ** 2
        mean = jnp.exp(scores)
        return self.counts @ (self.y - mean) ** 2 * self.counts.sum() / (self.counts @ mean)


class Prior(NamedTuple):
    """The `loadings` L, and how each amplitude is drawn away from the evidence's maximum.

    It is pulled towards its `guess` as if by `strength` more coefficients. Its own are shrunk by James and Stein's
    1 − threshold / z², and so to nothing unless their mean squared z-score exceeds the `threshold`.
    """

    loadings: Float[Array, "features parts"]
    threshold: Array | float = 1.0
    guess: Array | float = 0.0
    strength: Array | float = 0.0


class State(NamedTuple):
    """What the next step starts from. The likelihood is expanded about the `scores`."""

    amplitudes: Float[Array, " parts"]
    noise: Float[Array, ""]
    scores: Float[Array, " rows"]


def covariance_root(hessian: Array, prior_variance: Array) -> Array:
    """A root of Σ = (H + diag(1/s))⁻¹."""
    scale = safe_sqrt(prior_variance)
    return scale[:, None] * whitener(add_diagonal(hessian * scale[:, None] * scale, 1.0))


def newton_step(coef: Array, gradient: Array, hessian: Array, prior_variance: Array, noise: Array) -> Posterior:
    """β ← β + Σ (g − β/s), where g and −H are the log likelihood's derivatives at β."""
    root = covariance_root(hessian, prior_variance)
    change = root @ ((gradient - safe_divide(coef, prior_variance)) @ root)
    return Posterior(coef + change, root, prior_variance, noise)


def next_amplitudes(squared_coef: Array, determined: Array, prior: Prior, amplitudes: Array) -> Array:
    """MacKay's a ← Σ β² / Σ γ over a part's coefficients, each shared among its parts as its prior variance is."""
    prior_variance = prior.loadings @ amplitudes
    share = safe_divide(prior.loadings * amplitudes, prior_variance[:, None])
    squares = amplitudes * (safe_divide(squared_coef, prior_variance) @ share)
    determined = prior.threshold * (determined @ share)
    eps = jnp.finfo(amplitudes.dtype).eps
    return (squares + prior.strength * prior.guess) / (determined + prior.strength + eps) + eps**2


def damped(scores: Array, proposed: Array) -> Array:
    """A long step of a logit or a logarithm is shortened, since Newton's method could overshoot and diverge."""
    return scores + jnp.arcsinh(proposed - scores)


def maximize_evidence(
    features: Float[Array, "rows features"], likelihood: Likelihood, prior: Prior, start: State, steps: int
) -> tuple[Posterior, State]:
    """Newton steps in the coefficients, in turn with fixed-point steps in the amplitudes and the noise."""
    eps = jnp.finfo(features.dtype).eps
    gram = weighted_gram(features, likelihood.counts) if likelihood.family == "normal" else None

    def step(carry: tuple[Posterior, State], _: None) -> tuple[tuple[Posterior, State], None]:
        last, (amplitudes, noise, scores) = carry
        slope, curvature = likelihood.derivatives(scores, noise)
        gradient = (slope + curvature * (scores - features @ last.coef)) @ features
        hessian = weighted_gram(features, curvature) if gram is None else gram / noise
        posterior = newton_step(last.coef, gradient, hessian, prior.loadings @ amplitudes, noise)
        fitted = features @ posterior.coef
        if likelihood.family != "normal":
            fitted = damped(scores, fitted)
        if likelihood.family != "logistic":
            freedom = jnp.maximum(likelihood.counts.sum() - posterior.determined.sum(), 1)
            noise = likelihood.scatter(fitted) / freedom + (16 * eps) ** 2
        amplitudes = next_amplitudes(posterior.coef**2, posterior.determined, prior, amplitudes)
        return (posterior, State(amplitudes, noise, fitted)), None

    zeros = jnp.zeros_like(features[0])
    first = Posterior(zeros, jnp.outer(zeros, zeros), zeros, start.noise)
    return lax.scan(step, (first, start), length=steps)[0]


def leave_one_out(
    scores: Array, variance: Array, likelihood: Likelihood, noise: Array, together: Array | float = 1.0
) -> tuple[Array, Array]:
    """Each row's score and its posterior variance without that row, or without so many like it `together`.

    With the leverage h = variance · curvature, they are f − variance · slope / (1 − h) and variance / (1 − h). That is
    exact for real labels, and one Newton step for logistic ones (Rad and Maleki 2020).
    """
    slope, curvature = likelihood.derivatives(scores, noise)
    remainder = jnp.maximum(1 - together * variance * curvature, jnp.finfo(scores.dtype).eps ** 0.5)
    return scores - together * variance * slope / remainder, variance / remainder


def status(features: Array, likelihood: Likelihood, posterior: Posterior, steps: int) -> Info:
    """Converged if one more Newton step would be shorter than a posterior standard deviation."""
    slope, _ = likelihood.derivatives(features @ posterior.coef, posterior.noise)
    gradient = slope @ features - safe_divide(posterior.coef, posterior.prior_variance)
    squared_length = ((gradient @ posterior.root) ** 2).sum()
    return Info(squared_length <= _TOLERANCE, jnp.int32(steps), squared_length)
