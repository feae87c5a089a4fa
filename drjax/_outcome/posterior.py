"""One output's Bayesian linear model on the features, with its variances from the evidence (MacKay 1992)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.pytrees import take
from drjax.solvers._linalg import regular_whitener, weighted_gram

STEPS = 3
_PRIOR_COUNT = 0.5  # each amplitude's prior counts as this many well-determined coefficients
_LEAST_NOISE = 1e-5  # as a share of the labels' variance
_LEAST_CURVATURE = 1e-4
_LEAST_REMAINDER = 1e-3  # of the precision along a row, once that row is left out


class Posterior(NamedTuple):
    """Coefficients with covariance `root @ root.T`, and the variances that they were solved under."""

    coef: Array
    root: Array
    amplitudes: Array
    noise: Array

    def moments(self, features: Array) -> tuple[Array, Array]:
        return features @ self.coef, ((features @ self.root) ** 2).sum(axis=1)


class State(NamedTuple):
    """The variances for the next solve, and for classes each row's logit with its variance."""

    amplitudes: Array
    noise: Array
    mean: Array
    variance: Array


def moderation(variance: Array) -> Array:
    """The sigmoid of a Gaussian logit averages to about the sigmoid of its mean times this."""
    return lax.rsqrt(1 + np.pi / 8 * variance)


def class_sites(y: Array, counts: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Labels of 0 and 1 as Gaussian ones: each row's precision, and that times its working label.

    The likelihood's slope and curvature are averaged over the logit's uncertainty. Laplace takes them at its mean.
    """
    factor = moderation(variance)
    chance = lax.logistic(factor * mean)
    precision = counts * (factor * chance * (1 - chance) + _LEAST_CURVATURE)
    return precision, precision * mean + counts * (y - chance)


def sums(features: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
    return weighted_gram(features, precision), pull @ features


def solve(parts: np.ndarray, gram: Array, moment: Array, amplitudes: Array, noise: Array) -> tuple[Posterior, Array]:
    """The posterior, and how many coefficients of each part the rows determine."""
    scale = jnp.sqrt(parts @ amplitudes)
    whitener = regular_whitener(gram * (scale[:, None] * scale / noise) + jnp.eye(len(gram), dtype=gram.dtype))
    root = scale[:, None] * whitener
    determined = jnp.maximum((1 - (whitener**2).sum(axis=1)) @ parts, 0)
    return Posterior(root @ (moment @ root) / noise, root, amplitudes, noise), determined


def fit_output(
    features: Array,
    parts: np.ndarray,
    counts: Array,
    held: Array | None,
    classes: bool,
    last: Array,
    y: Array,
    unit: Array,
    state: State,
) -> tuple[State, Posterior, tuple[Array, Array]]:
    """A few fixed-point steps.

    The `last` call also gives each row's mean and variance without that row, or without its `held` fold.
    """
    fixed: Any = None if classes else sums(features, counts, counts * y)

    def step(state: State, _: None) -> tuple[State, tuple[Posterior, tuple[Array, Array] | None]]:
        amplitudes, noise, mean, variance = state
        sites = class_sites(y, counts, mean, variance) if classes else None
        gram, moment = fixed if sites is None else sums(features, *sites)
        posterior, determined = solve(parts, gram, moment, amplitudes, noise)
        if classes:
            mean, variance = posterior.moments(features)
        else:
            squares = counts @ (y - features @ posterior.coef) ** 2
            noise = squares / jnp.maximum(counts.sum() - determined.sum(), 1) + _LEAST_NOISE * unit
        # The nonlinear parts are expected to be as large as the noise, so they vanish where a line fits exactly.
        expected = jnp.stack([unit, noise, noise, 100 * unit])
        amplitudes = (posterior.coef**2 @ parts + _PRIOR_COUNT * expected) / (determined + _PRIOR_COUNT)
        return State(amplitudes, noise, mean, variance), (posterior, sites)

    state, trail = lax.scan(step, state, length=STEPS)
    posterior, sites = take(trail, STEPS - 1)
    precision, pull = sites or (counts, counts * y)

    def without_fold(fold: Array) -> Array:
        gram, moment = sums(features, precision * ~fold, pull * ~fold)
        own = solve(parts, gram, moment, posterior.amplitudes, posterior.noise)[0]
        return jnp.stack(own.moments(features)) * fold

    def left_out() -> tuple[Array, ...]:
        if held is not None:
            return tuple(lax.map(without_fold, held).sum(axis=0))
        mean, variance = (state.mean, state.variance) if classes else posterior.moments(features)
        gain = variance / posterior.noise
        remainder = jnp.maximum(1 - precision * gain, _LEAST_REMAINDER)
        return mean + gain * (precision * mean - pull) / remainder, variance / remainder

    return state, posterior, lax.cond(last, left_out, lambda: (state.mean, state.variance))
