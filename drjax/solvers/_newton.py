"""Damped Newton's method for smooth or piecewise quadratic convex functions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import by_precision
from drjax._base.batching import either
from drjax._base.results import Info
from drjax.solvers._conjugate_gradients import Operator, conjugate_gradients, solve_by_products
from drjax.solvers._implicit import dense_solve, implicit_solution
from drjax.solvers._linalg import LinearMap, solve_positive

Evaluate = Callable[[Array], tuple[Array, Array, Array | Operator]]
_ROUGH_STEPS = 16  # after which the Hessian is exact
_ROUGH_MARGIN = 1e-2  # the share of the tolerance that a rough Hessian must reach
_ARMIJO = 1e-4  # the share of the predicted decrease that a step must reach
_FLAT = 1e-2  # the share of the first slope that counts as level
_LEAST_VALUE = 1e-2
_LOOSEST = 0.3  # the accuracy of the first directions, where they are found by conjugate gradients


class _State(NamedTuple):
    point: Array
    value: Array
    direction: Array
    decrement: Array
    length: Array
    steps: Array


def _direction(value: Array, gradient: Array, hessian: Array | Operator) -> Array:
    """−H⁻¹g. From products it is found ever more exactly as g falls (Nocedal and Wright 2006, algorithm 7.1)."""
    if not isinstance(hessian, Operator):
        return -solve_positive(hessian, gradient)
    remaining = gradient @ hessian.preconditioner(gradient) / jnp.maximum(abs(value), _LEAST_VALUE)
    return -conjugate_gradients(hessian, gradient, jnp.minimum(_LOOSEST, abs(remaining) ** 0.25))


def newton(
    evaluate: Evaluate,
    start: Array,
    *,
    tol: Array | float | None = None,
    max_steps: int = 100,
    rough: Evaluate | None = None,
    preconditioner: LinearMap | None = None,
) -> tuple[Array, Info]:
    """Minimise a convex function of a vector.

    Each step is x ← x − t H⁻¹g, where t starts at 1 and shrinks until the function falls enough (Armijo's rule). See
    Boyd and Vandenberghe 2004, section 9.5.

    Args:
        evaluate: Gives the value, the gradient g and the Hessian H at a point. It is called once per step. In
            place of a large H it may give an `Operator`, which holds v ↦ Hv and a preconditioner.
        start: The first point.
        tol: Stop when gᵀH⁻¹g, twice the predicted decrease, is at most this share of the value's size.
        max_steps: The most calls of `evaluate`.
        rough: The same with a cheaper, approximate Hessian. It stands in for the first 16 calls.
        preconditioner: A function close to v ↦ H⁻¹v. With it, the minimiser's derivatives need no matrix either.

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
        direction = _direction(value, gradient, hessian)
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

    def linear_solve(product: LinearMap, rhs: Array) -> Array:
        if preconditioner is None:
            return dense_solve(product, rhs)
        return solve_by_products(Operator(product, preconditioner), rhs, jnp.finfo(rhs.dtype).eps ** 0.7)

    return implicit_solution(lambda point: evaluate(point)[1], solve, start, linear_solve)
