"""The penalty at which ridge regression meets a constraint on its norm."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import safe_divide

_LOG_RANGE = 40  # the root lies within e^±40 of the columns' variance, or the constraint is slack


def penalty_for_radius(squared_norm: Callable[[Array], Array], radius: Array, variance: Array) -> Array:
    """The smallest penalty whose solution, with its `squared_norm(penalty)`, lies within the radius.

    The norm falls as the penalty rises, so bisection finds the root of log ‖β(penalty)‖² − log radius². Gradients come
    from the implicit function theorem. A root at the bottom of the range means a slack constraint, and a penalty of 0.
    """

    def excess(log_penalty: Array) -> Array:
        return jnp.log(squared_norm(jnp.exp(log_penalty)) + 1e-36) - 2 * jnp.log(radius)

    def bisect(excess: Callable[[Array], Array], middle: Array) -> Array:
        def halve(step: Array, middle: Array) -> Array:
            return middle + jnp.where(excess(middle) > 0, _LOG_RANGE, -_LOG_RANGE) * 0.5 ** step.astype(middle.dtype)

        return lax.fori_loop(1, jnp.finfo(middle.dtype).nmant + 7, halve, middle)

    middle = lax.stop_gradient(jnp.log(variance + 1e-12))
    root = lax.custom_root(excess, middle, bisect, lambda slope, rhs: rhs * safe_divide(1, slope(jnp.ones_like(rhs))))
    return jnp.exp(root) * (root > middle - _LOG_RANGE + 1)
