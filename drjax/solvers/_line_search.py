"""Newton's method with a line search, for a stack of Bayesian regressions.

A row whose label is far against its score has a slope but no curvature, so whole Newton steps can diverge.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import safe_divide
from drjax._base.batching import only_if
from drjax.solvers._evidence import Likelihood
from drjax.solvers._shared_evidence import Posteriors

type Scores = Callable[[Float[Array, "outputs features"]], Float[Array, "outputs rows"]]
_HALVINGS = 16
_MOST_STEPS = 20  # those that are not needed are skipped


def search_line(likelihood: Likelihood, start: Posteriors, proposed: Array, scores_of: Scores) -> tuple[Array, Array]:
    """The coefficients of highest posterior density on the way from the `start`'s to Newton's `proposed` ones.

    The log density is concave, and bisection finds where its slope along the way is 0. Also gives that slope at the
    start, which is the squared length of Newton's step in posterior standard deviations.
    """
    change = proposed - start.coef
    scores, moves = jnp.split(scores_of(jnp.concatenate([start.coef, change])), 2)
    change_over_variance = safe_divide(change, start.prior_variance)

    def slope_at(length: Array) -> Float[Array, "outputs 1"]:
        slope, _ = likelihood.derivatives(scores + length * moves, start.noise[:, None])
        from_rows = (slope * moves).sum(axis=1, keepdims=True)
        from_prior = -((start.coef + length * change) * change_over_variance).sum(axis=1, keepdims=True)
        return from_rows + from_prior

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        rising = slope_at(middle) >= 0
        return jnp.where(rising, middle, low), jnp.where(rising, high, middle)

    zeros = jnp.zeros_like(change[:, :1])
    length, _ = lax.fori_loop(0, _HALVINGS, halve, (zeros, zeros + 1))
    return start.coef + length * change, slope_at(zeros)


def maximize_posterior(
    likelihood: Likelihood, start: Posteriors, newton_step: Callable[[Any], Posteriors], scores_of: Scores
) -> Any:
    """Steps until one is shorter than a posterior standard deviation, for every output."""

    def step(posterior: Posteriors) -> tuple[Posteriors, Array]:
        proposed = newton_step(posterior)
        coef, squared_lengths = search_line(likelihood, posterior, proposed.coef, scores_of)
        return proposed._replace(coef=coef), (squared_lengths > 1).any()

    def step_if_unfinished(_: int, state: tuple[Posteriors, Array]) -> tuple[Posteriors, Array]:
        posterior, unfinished = state
        return only_if(unfinished, lambda: step(posterior), state)

    return lax.fori_loop(0, _MOST_STEPS, step_if_unfinished, (start, jnp.array(True)))[0]
