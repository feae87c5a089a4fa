"""Accelerated projected gradient for a convex quadratic over a box with a fixed sum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array, float_type, safe_divide
from drjax.base.checks import Checks, count
from drjax.base.pytrees import bind, call
from drjax.base.results import Info, void_unless, warn_unless_converged
from drjax.solvers.implicit import default_tolerance, implicit_solution
from drjax.solvers.projections import check_box, find_shift, onto_face

_STEPS_PER_CHECK = 8


class _Iterate(NamedTuple):
    """Products with the matrix are carried along and combined linearly, so that a step needs only one."""

    point: Array
    product: Array
    previous_point: Array
    previous_product: Array
    momentum_age: Array
    curvature: Array
    multiplier: Array


def _step(matvec: Callable[[Array], Array], linear: Array, box: tuple[Array, ...], now: _Iterate) -> _Iterate:
    momentum = now.momentum_age / (now.momentum_age + 3)
    ahead = now.point + momentum * (now.point - now.previous_point)
    ahead_product = now.product + momentum * (now.product - now.previous_product)
    descended = ahead - (ahead_product + linear + now.multiplier) / now.curvature
    shift = find_shift(descended, *box, jnp.zeros_like(now.multiplier))
    point = jnp.clip(descended - shift, box[0], box[1])
    product = matvec(point)

    move = point - ahead
    met = safe_divide(move @ (product - ahead_product), move @ move)
    # The step length follows the curvature met on the current face, which is often far below the largest.
    accept = met <= now.curvature
    uphill = move @ (point - now.point) < 0
    age = jnp.where(uphill, 0, now.momentum_age + 1)
    moved = _Iterate(point, product, now.point, now.product, age, 0.94 * now.curvature, now.multiplier)
    stayed = now._replace(curvature=jnp.maximum(1.5 * now.curvature, met))
    chosen = _Iterate(*(jnp.where(accept, *pair) for pair in zip(moved, stayed, strict=True)))
    return chosen._replace(multiplier=now.multiplier + shift * now.curvature)


def _duality_gap(point: Array, gradient: Array, multiplier: Array, lower: Array, upper: Array) -> Array:
    """An upper bound on the distance to the optimal value. Any multiplier of the sum gives one; this tries two."""

    def gap(reduced: Array) -> Array:
        room = jnp.where(reduced > 0, point - lower, point - upper)
        return jnp.where(reduced == 0, 0, reduced * room).sum()

    least = jnp.where(lower < upper, gradient, jnp.inf).min()
    return jnp.fmin(gap(gradient + multiplier), gap(gradient - least))


def _remaining_decrease(values: Array, checks: Array) -> Array:
    """Extrapolate the decrease over the last two doublings of the step count as a geometric series, and double it."""
    quarter, half, now = values[checks // 4], values[checks // 2], values[checks]
    recent, earlier = half - now, quarter - half
    rate = jnp.maximum(safe_divide(recent, earlier), 0.2)
    return jnp.where((checks >= 4) & (recent >= 0) & (rate < 1), 2 * recent * rate / (1 - rate), jnp.inf)


def minimize_quadratic(
    matvec: Callable[[Array], Array],
    linear: Array,
    box: tuple[Array, Array, Array],
    start: Array,
    *,
    tol: Array,
    atol: Array,
    max_steps: int,
) -> tuple[Array, Info]:
    """`projected_gradient` for checked arguments, inside a trace."""
    lower, upper, total = box
    max_checks = -(-max_steps // _STEPS_PER_CHECK)

    def solve(start: Array) -> tuple[Array, Info]:
        zero = jnp.zeros((), start.dtype)
        start = jnp.clip(start - find_shift(start, *box, zero), lower, upper)
        start_product = matvec(start)
        start_gradient = start_product + linear
        movable = jnp.broadcast_to(lower < upper, start.shape)
        multiplier = -safe_divide((movable * start_gradient).sum(), movable.sum(dtype=start.dtype))
        descent = movable * (start_gradient + multiplier)
        curvature = safe_divide(descent @ matvec(descent), descent @ descent)
        floor = 1e-6 * abs(descent).max() / (1 + abs(start).max()) + jnp.finfo(start.dtype).tiny ** 0.5

        def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
            now, values, checks, steps, _ = state
            burst = jnp.minimum(_STEPS_PER_CHECK, max_steps - steps)
            now = now._replace(curvature=jnp.maximum(now.curvature, floor))
            now = lax.fori_loop(0, burst, lambda _, now: _step(matvec, linear, box, now), now)
            gradient = now.product + linear
            change = (now.point - start) @ ((gradient + start_gradient) / 2 + multiplier)
            values = values.at[checks + 1].set(jnp.minimum(change, values[checks]))
            gap = _duality_gap(now.point, gradient, now.multiplier, lower, upper)
            remaining = jnp.minimum(gap, _remaining_decrease(values, checks + 1) + change - values[checks + 1])
            residual = jnp.where(gap <= atol, 0, remaining / jnp.maximum(-change, jnp.finfo(start.dtype).tiny))
            return now, values, checks + 1, steps + burst, residual

        first = _Iterate(start, start_product, start, start_product, zero, curvature, multiplier)
        optimal = _duality_gap(start, start_gradient, multiplier, lower, upper) <= atol
        none = jnp.zeros((), jnp.int32)
        state = (first, jnp.zeros(max_checks + 1, start.dtype), none, none, jnp.where(optimal, zero, jnp.inf))
        last, _, _, steps, residual = lax.while_loop(lambda s: (s[-1] > tol) & (s[-2] < max_steps), advance, state)
        return last.point, Info(residual <= tol, steps, residual)

    def optimality(point: Array) -> Array:
        # Written so that its Jacobian is symmetric: the Hessian along the face, the identity across it.
        on_face, free = onto_face(point, lax.stop_gradient(point), lower, upper, total)
        gradient = free * (matvec(on_face) + linear)
        return gradient - free * safe_divide(gradient.sum(), free.sum(dtype=point.dtype)) + point - on_face

    def conjugate_gradient(operator: Callable[[Array], Array], rhs: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(operator, rhs, tol=default_tolerance(rhs.dtype, 1e-6, 1e-12))[0]

    return implicit_solution(optimality, solve, start, conjugate_gradient)


def _minimize_if(valid: Array, *problem: Any, **settings: Any) -> tuple[Array, Info]:
    return void_unless(valid, minimize_quadratic(*problem, **settings))


def projected_gradient(
    matvec: Callable[[Array], Array],
    linear: Any,
    lower: Any,
    upper: Any,
    total: Any,
    *,
    start: Any = None,
    tol: Any = 1e-6,
    atol: Any = 0.0,
    max_steps: int = 10_000,
) -> tuple[jax.Array, Info]:
    """Minimise ½ xᵀAx + linear·x subject to lower ≤ x ≤ upper and sum(x) = total.

    Args:
        matvec: x ↦ Ax, for a symmetric positive semi-definite A.
        linear: The linear term, of shape (n,).
        lower, upper: Scalars or vectors. They may be infinite.
        total: The required sum.
        start: The first point. By default, the feasible point nearest to zero.
        tol: Stop when the decrease still to come is at most this share of the decrease made. What is to come is
            the smaller of the duality gap and twice an extrapolation of the progress so far.
        atol: Also stop when the duality gap is at most this.
        max_steps: The most products with A.

    Returns:
        The solution and its status. The solution is differentiable in `linear`, the constraints and whatever
        `matvec` closes over, wherever it is unique.

    >>> x, info = projected_gradient(lambda x: 2 * x, [-4.0, -2.0, 2.0], 0.0, 5.0, 2.0)
    >>> print(x.round(3), info.converged)
    [1.5 0.5 0. ] True
    """
    checks = Checks()
    linear = checks.vector("linear", linear)
    dtype = float_type(linear)
    start = 0 * linear if start is None else checks.vector("start", start, len(linear))
    box = check_box(checks, linear, lower, upper, total)
    solve = bind(
        _minimize_if,
        tol=checks.number("tol", tol, dtype, at_least=0),
        atol=checks.number("atol", atol, dtype, at_least=0),
        max_steps=count("max_steps", max_steps),
    )
    solution, info = call(solve, checks.valid, bind(matvec), linear.astype(dtype), box, start.astype(dtype))
    warn_unless_converged("projected_gradient", info, "Raise max_steps or tol.")
    return solution, info
