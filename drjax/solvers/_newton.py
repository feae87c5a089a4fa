"""Damped Newton's method for smooth or piecewise quadratic convex functions of a few hundred variables."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import by_precision
from drjax._base.batching import either
from drjax._base.results import Info
from drjax.solvers._implicit import implicit_solution
from drjax.solvers._linalg import solve_positive

Evaluate = Callable[[Array], tuple[Array, Array, Array]]
_ROUGH_STEPS = 16  # after which the Hessian is exact
_ROUGH_MARGIN = 1e-2  # the share of the tolerance that a rough Hessian must reach
_ARMIJO = 1e-4  # the share of the predicted decrease that a step must reach
_FLAT = 1e-2  # the share of the first slope that counts as level
_LEAST_VALUE = 1e-2


class _State(NamedTuple):
    point: Array
    value: Array
    direction: Array
    decrement: Array
    length: Array
    steps: Array


def newton(
    evaluate: Evaluate,
    start: Array,
    *,
    tol: Array | float | None = None,
    max_steps: int = 100,
    rough: Evaluate | None = None,
) -> tuple[Array, Info]:
    """Minimise a convex function of a vector.

    Each step is x ← x − t H⁻¹g, where t starts at 1 and shrinks until the function falls enough (Armijo's rule). See
    Boyd and Vandenberghe 2004, section 9.5.

    Args:
        evaluate: Gives the value, the gradient g and the Hessian H at a point. It is called once per step.
        start: The first point.
        tol: Stop when gᵀH⁻¹g, twice the predicted decrease, is at most this share of the value's size.
        max_steps: The most calls of `evaluate`.
        rough: The same with a cheaper, approximate Hessian. It stands in for the first 16 calls.

    Returns:
        The minimiser, differentiable in whatever `evaluate` closes over, and the status.
    """
    start = jnp.asarray(start)
    tol = by_precision(start.dtype, 1e-7, 1e-14) if tol is None else tol

    def residual(state: _State) -> Array:
        # The floor ends problems whose minimum is zero, such as a fit to one class.
        return state.decrement / jnp.maximum(abs(state.value), _LEAST_VALUE)

    def step(state: _State) -> _State:
        trial = state.point + state.length * state.direction
        if rough is None:
            value, gradient, hessian = evaluate(trial)
        else:
            value, gradient, hessian = either(
                state.steps >= _ROUGH_STEPS, partial(evaluate, trial), partial(rough, trial)
            )
        slope = gradient @ state.direction
        # By convexity a slope that still points down proves a decrease, even one too small for the values to show.
        accept = (value <= state.value - _ARMIJO * state.length * state.decrement) | (slope <= _FLAT * state.decrement)
        direction = -solve_positive(hessian, gradient)
        moved = _State(trial, value, direction, -gradient @ direction, jnp.ones_like(value), state.steps + 1)
        # A refused step is shortened to where the slope, taken as linear, would be zero.
        secant = jnp.minimum(jnp.fmax(state.decrement / (state.decrement + slope), 0.05), 0.5)
        stayed = state._replace(length=state.length * secant, steps=state.steps + 1)
        return jax.tree.map(partial(lax.select, accept), moved, stayed)

    def unfinished(state: _State) -> Array:
        # The last step squares the error only if its Hessian is exact.
        goal = tol if rough is None else jnp.where(state.steps <= _ROUGH_STEPS, _ROUGH_MARGIN * tol, tol)
        return (residual(state) > goal) & (state.steps < max_steps)

    def solve(start: Array) -> tuple[Array, Info]:
        zero = jnp.zeros((), start.dtype)
        state = _State(start, zero, jnp.zeros_like(start), zero + jnp.inf, zero, jnp.zeros((), jnp.int32))
        state = lax.while_loop(unfinished, step, state)
        converged = residual(state) <= tol
        return state.point + converged * state.direction, Info(converged, state.steps, residual(state))

    return implicit_solution(lambda point: evaluate(point)[1], solve, start)
