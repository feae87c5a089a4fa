"""A fitted outcome model, and its predictive distribution."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import normalized, safe_sqrt
from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import optional, pytree, static
from drjax._base.scaling import Labels, Scaler
from drjax._outcome.basis import Basis
from drjax.solvers._shared_evidence import Posteriors

_UNKNOWN = 10.0  # standard deviations of the labels, or logits
_LOG_REACH = 2.3  # a mean of ten times the largest label
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_LARGEST_LOG_VARIANCE = 4.0  # beyond which those nodes miss a log-normal label's mean


def class_probabilities(scores: Array) -> Float[Array, "rows classes"]:
    """From one logit, or one for each class."""
    if scores.ndim > 1:
        return jax.nn.softmax(scores)
    return lax.logistic(scores[:, None] * np.array([-1, 1], scores.dtype))


def missed_variance(basis: Basis, posterior: Posteriors, features: Array) -> Float[Array, "rows outputs"]:
    """What the Nyström features miss of each kernel's prior variance, a (1 − ‖φ‖²). It grows away from the centres."""
    kernels = zip(basis.split(features)[1:3], basis.split(posterior.prior_variance)[1:3], strict=True)
    additive, joint = (
        jnp.maximum(1 - (part**2).sum(axis=1, keepdims=True), 0) * amplitude[:, 0] for part, amplitude in kernels
    )
    return additive + joint


def line_deviation(basis: Basis, posterior: Posteriors, x: Array) -> Float[Array, "rows outputs"]:
    """The prior deviation of the line at the standardised rows `x`. It is a Mahalanobis distance from the centre."""
    return safe_sqrt((x @ basis.axes) ** 2 @ basis.split(posterior.prior_variance)[0].T)


class Moments(NamedTuple):
    """Of the latent function f at some rows, in standard units."""

    mean: Float[Array, "rows outputs"]
    variance: Float[Array, "rows outputs"]


@pytree
class Outcome:
    """The posterior of f, where a standardised label is f plus noise, or f is the logit of a class against the rest,
    or f is the logarithm of a count's mean over the source's.

    Attributes:
        posterior: That of every output's coefficients.
        low, high: The source's range in each standardised column.
        hull: The largest `line_deviation` in the source, which bounds an ellipsoid around it (Cook 1979).
        squared_slopes: The mean squared slope of f along each column.
        lost_slopes: The part of the line's slopes that isn't followed beyond that range.
        curved_variance: The variance over the source of the part of f that no line explains.
        shape: That of one row's scores.
        sharpness: For many classes, the factor on their logits.
        ceiling: For counts, the f of the largest label.
    """

    scaler: Scaler
    labels: Labels
    basis: Basis
    posterior: Posteriors
    low: Float[Array, " columns"]
    high: Float[Array, " columns"]
    hull: Float[Array, " outputs"]
    squared_slopes: Float[Array, "outputs columns"]
    lost_slopes: Float[Array, "outputs columns"]
    curved_variance: Float[Array, " outputs"]
    classes: int | None = static()
    shape: tuple[int, ...] = static()
    sharpness: Array = optional()
    ceiling: Array = optional()

    @property
    def noise(self) -> Array:
        """The variance of a real label about f, in the labels' units. For counts, it is the variance over the mean."""
        unit = jnp.exp(self.labels.mean) if self.of_counts else self.labels.spread**2
        return (unit * self.posterior.noise).reshape(self.shape)

    @property
    def of_counts(self) -> bool:
        return self.ceiling is not None

    def _beyond(self, x: Array) -> Float[Array, "rows columns"]:
        """How far each standardised cell lies outside the source's range, with its sign."""
        return x - jnp.minimum(jnp.maximum(x, self.low), self.high)

    def extrapolation_variance(self, x: Array) -> Float[Array, "rows outputs"]:
        """Beyond the source's range, f may take a new slope along a column, a priori as steep as its slopes within."""
        return self._beyond(self.scaler(x)) ** 2 @ self.squared_slopes.T

    def _levelling(self, x: Array) -> Float[Array, "rows outputs"]:
        return self._beyond(self.scaler(x)) @ self.lost_slopes.T

    def mean(self, x: Array) -> Float[Array, "rows outputs"]:
        return map_blocks(lambda x: self.basis.combine(self.scaler(x), self.posterior.coef) - self._levelling(x), x)

    def moments(self, x: Array) -> Moments:
        def block(x: Array) -> Array:
            features = self.basis(self.scaler(x))
            variance = self.posterior.variance(features)
            variance += missed_variance(self.basis, self.posterior, features) + self.extrapolation_variance(x)
            return jnp.stack([features @ self.posterior.coef.T - self._levelling(x), variance], axis=1)

        both = map_blocks(block, x)
        return Moments(both[:, 0], both[:, 1])

    def whitened_sum(self, x: Array, coefficients: Float[Array, "rows outputs"]) -> Float[Array, "outputs features"]:
        """A vector whose length is the posterior deviation of Σ cᵢ f(xᵢ), as far as the features reach."""
        totals = sum_blocks(lambda x, coefficients: coefficients.T @ self.basis(self.scaler(x)), x, coefficients)
        return self.posterior.whiten(totals)

    def scores(self, latent: Float[Array, "rows outputs"]) -> Array:
        """Predicted labels in their own units, logits, or the logarithms of counts' means, from values of f."""
        if self.of_counts:
            # Far above the largest label, exp(f) goes on along its tangent, so that a far row can't overflow.
            excess = jnp.maximum(latent - self.ceiling - _LOG_REACH, 0)
            latent = jnp.minimum(latent, self.ceiling + _LOG_REACH) + jnp.log1p(excess)
        if self.classes and self.classes > 2:
            latent = jax.nn.log_sigmoid(latent)
            latent = jax.nn.log_softmax(latent if self.sharpness is None else self.sharpness * latent)
        return self.labels.restore(latent.reshape(latent.shape[0], *self.shape))

    def predictions(self, x: Array, latent: Float[Array, "rows outputs"]) -> Array:
        """The scores at the rows `x`, from the mean of f there."""
        if self.classes:
            # Among collinear columns a row can be far from the source, though each cell is within its range.
            past_hull = jnp.maximum(line_deviation(self.basis, self.posterior, self.scaler(x)) - self.hull, 0)
            # The sigmoid of a normal logit averages to about the sigmoid of this (MacKay 1992).
            latent *= lax.rsqrt(1 + np.pi / 8 * (self.extrapolation_variance(x) + past_hull**2))
        return self.scores(latent)

    def __call__(self, x: Array) -> Array:
        return self.predictions(x, self.mean(x))

    def variance(self, x: Array) -> Array:
        """Of f, in the units of the scores."""
        return self.labels.spread**2 * self.moments(x).variance.reshape(x.shape[0], *self.shape)

    def taper(self, x: Array) -> Array:
        """1 / (1 + extrapolation variance / 10²)², in standard units. A row weighted by it can't steer a fit.

        It is 1 within the source's range, and far beyond it falls faster than a row's leverage grows.
        """
        return jnp.maximum(1 / (1 + self.extrapolation_variance(x).mean(axis=1) / _UNKNOWN**2), 1e-15) ** 2

    def _label(self, scores: Array, normal: Array) -> Array:
        """The label that belongs to a standard `normal` draw."""
        if not self.of_counts:
            return scores + normal * jnp.sqrt(self.noise)
        variance = jnp.minimum(jnp.log1p(self.noise * jnp.exp(-scores)), _LARGEST_LOG_VARIANCE)
        return jnp.exp(scores + normal * jnp.sqrt(variance) - variance / 2)

    def for_each_class(self, function: Callable[[Array], Array], rows: int) -> Float[Array, "rows classes"]:
        """A `function` of the rows' labels, were they all of one class, for each class."""
        classes = jnp.arange(self.classes, dtype=self.low.dtype)
        return jax.vmap(lambda label: function(jnp.full(rows, label)), out_axes=1)(classes)

    def mean_over_classes(self, latent: Float[Array, "rows outputs"], values: Float[Array, "rows classes"]) -> Array:
        return (class_probabilities(self.scores(latent)) * values).sum(axis=1)

    def expected(self, function: Callable[[Array], Array], latent: Float[Array, "rows outputs"]) -> Array:
        """For each row, the mean of a `function` of the labels, given f.

        Real labels' noise is taken to be normal, and counts to be log-normal with their mean and variance.
        """
        if self.classes:
            return self.mean_over_classes(latent, self.for_each_class(function, len(latent)))
        scores = self.scores(latent)
        nodes = jnp.asarray(_NODES, scores.dtype)
        values = jax.vmap(lambda node: function(self._label(scores, node)), out_axes=1)(nodes)
        defined = jnp.isfinite(values)  # the caller's loss may be undefined for some labels, such as negative ones
        return (normalized(defined * _NODE_WEIGHTS.astype(scores.dtype)) * jnp.where(defined, values, 0)).sum(axis=1)


class FittedOutcome(NamedTuple):
    """The `model`, and the mean of f at each of the source's rows from a fit without it.

    The subsample's rows also have the variance of that. For many classes or a refitted long table, it is the model's.
    """

    model: Outcome
    held_out: Float[Array, "rows outputs"]
    held_out_variance: Float[Array, "subsample outputs"]
