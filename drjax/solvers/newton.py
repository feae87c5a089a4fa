"""Damped Newton's method for smooth or piecewise quadratic convex functions of a few hundred variables."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array
from drjax.base.results import Info
from drjax.solvers.implicit import default_tolerance, implicit_solution
from drjax.solvers.linalg import solve_positive


class _State(NamedTuple):
    point: Array
    value: Array
    direction: Array
    decrement: Array
    length: Array
    steps: Array


def newton(
    evaluate: Callable[[Array], tuple[Array, Array, Array]],
    start: Array,
    *,
    tol: Array | None = None,
    max_steps: int = 100,
) -> tuple[Array, Info]:
    """Minimise a convex function of a vector.

    Args:
        evaluate: Gives the value, the gradient g and the Hessian H at a point. It is called once per step.
        start: The first point.
        tol: Stop when gᵀH⁻¹g, twice the predicted decrease, is at most this share of the value's size.
        max_steps: The most calls of `evaluate`.

    Returns:
        The minimiser, differentiable in whatever `evaluate` closes over, and the status.
    """
    start = jnp.asarray(start)
    tol = default_tolerance(start.dtype, 1e-7, 1e-14) if tol is None else tol

    def residual(state: _State) -> Array:
        # The floor ends problems whose minimum is zero, such as a fit to one class.
        return jnp.where(state.steps == 0, jnp.inf, state.decrement / jnp.maximum(abs(state.value), 1e-2))

    def step(state: _State) -> _State:
        trial = state.point + state.length * state.direction
        value, gradient, hessian = evaluate(trial)
        slope = gradient @ state.direction
        # By convexity a slope that still points down proves a decrease, even one too small for the values to show.
        accept = (value <= state.value - 1e-4 * state.length * state.decrement) | (slope <= 1e-2 * state.decrement)
        direction = -solve_positive(hessian, gradient)
        moved = _State(trial, value, direction, -gradient @ direction, jnp.ones_like(value), state.steps + 1)
        secant = jnp.clip(jnp.nan_to_num(state.decrement / (state.decrement + slope)), 0.05, 0.5)
        stayed = state._replace(length=state.length * secant, steps=state.steps + 1)
        return _State(*(jnp.where(accept | (state.steps == 0), *pair) for pair in zip(moved, stayed, strict=True)))

    def solve(start: Array) -> tuple[Array, Info]:
        zero = jnp.zeros((), start.dtype)
        state = _State(start, zero, jnp.zeros_like(start), zero, zero, jnp.zeros((), jnp.int32))
        state = lax.while_loop(lambda state: (residual(state) > tol) & (state.steps < max_steps), step, state)
        converged = residual(state) <= tol
        return state.point + converged * state.direction, Info(converged, state.steps, residual(state))

    return implicit_solution(lambda point: evaluate(point)[1], solve, start)
