"""How much of a Newton step to take, for each of a stack of Bayesian regressions."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import safe_divide
from drjax.solvers._evidence import Likelihood
from drjax.solvers._shared_evidence import Posteriors

_HALVINGS = 12


def searched_coef(
    likelihood: Likelihood,
    start: Posteriors,
    proposed: Float[Array, "outputs features"],
    scores_of: Callable[[Array], Float[Array, "outputs rows"]],
) -> Float[Array, "outputs features"]:
    """The coefficients of highest posterior density on the way from the `start`'s to the `proposed` ones.

    A row whose label is far against its score has a slope but no curvature, so a whole Newton step can diverge. The log
    density is concave, and bisection finds where its slope along the step is 0.
    """
    change = proposed - start.coef
    scores, moves = jnp.split(scores_of(jnp.concatenate([start.coef, change])), 2)
    change_over_variance = safe_divide(change, start.prior_variance)

    def halve(step: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        slope, _ = likelihood.derivatives(scores + middle * moves, start.noise[:, None])
        from_rows = (slope * moves).sum(axis=1, keepdims=True)
        from_prior = -((start.coef + middle * change) * change_over_variance).sum(axis=1, keepdims=True)
        rising = from_rows + from_prior >= 0
        return jnp.where(rising, middle, low), jnp.where(rising, high, middle)

    zeros = jnp.zeros_like(change[:, :1])
    length, _ = lax.fori_loop(0, _HALVINGS, halve, (zeros, zeros + 1))
    return start.coef + length * change
