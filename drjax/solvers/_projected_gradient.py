"""Accelerated projected gradient for a convex quadratic over a box with a fixed sum."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import by_precision, safe_divide
from drjax._base.batching import either, only_if
from drjax._base.pytrees import bind
from drjax._base.results import Info
from drjax._inputs.arrays import float_type
from drjax._inputs.checks import Checks, count
from drjax._inputs.warnings import warn_unless_converged
from drjax.solvers._implicit import implicit_solution
from drjax.solvers._projections import Box, check_box, find_shift, onto_face, project
from drjax.typing import Scalar, Vector

Matvec = Callable[[Array], Array]
_STEPS_PER_CHECK = 8
_SETTLING_STEPS = 32  # before which the distance travelled says nothing about the distance left
_SECANT_GUARD = 0.03
_TOLERATED_ERROR = 0.05  # of a rough product, as a share of the curvature; with much more, momentum diverges


class Quadratic(NamedTuple):
    """½ ⟨x, Ax⟩ + ⟨linear, x⟩ over a box in which ⟨1, x⟩ is fixed. Inner products are weighted by `metric`."""

    linear: Array
    box: Box
    metric: Array

    def dot(self, first: Array, second: Array) -> Array:
        return self.metric @ (first * second)

    def norm(self, vector: Array) -> Array:
        return jnp.sqrt(self.dot(vector, vector))


class _Iterate(NamedTuple):
    """Products with the matrix are carried along and combined linearly, so that a step needs only one."""

    point: Array
    product: Array
    previous_point: Array
    previous_product: Array
    momentum_age: Array
    curvature: Array
    multiplier: Array


def _step(matvec: Matvec, problem: Quadratic, now: _Iterate) -> _Iterate:
    """One step of projected gradient with Nesterov's momentum, which restarts whenever it points uphill.

        z = x + β (x − x_previous),    x ← project(z − (Az + linear) / L)

    β is the momentum and L the curvature. A step that meets more curvature than L is refused, and L is raised.
    """
    linear, box, metric = problem
    momentum = now.momentum_age / (now.momentum_age + 1.5)
    ahead = now.point + momentum * (now.point - now.previous_point)
    ahead_product = now.product + momentum * (now.product - now.previous_product)
    descended = ahead - (ahead_product + linear + now.multiplier) / now.curvature
    shift = find_shift(descended, box, 0 * now.momentum_age, metric)
    point = jnp.minimum(jnp.maximum(descended - shift, box[0]), box[1])
    product = matvec(point)

    move = point - ahead
    curvature_met = safe_divide(problem.dot(move, product - ahead_product), problem.dot(move, move))
    # The step length follows the curvature met on the current face, which is often far below the largest.
    accept = curvature_met <= now.curvature
    downhill = problem.dot(move, point - now.point) >= 0
    age = downhill * (now.momentum_age + 1)
    moved = _Iterate(point, product, now.point, now.product, age, 0.97 * now.curvature, now.multiplier)
    stayed = now._replace(curvature=jnp.maximum(1.5 * now.curvature, curvature_met))
    chosen = jax.tree.map(partial(lax.select, accept), moved, stayed)
    return chosen._replace(multiplier=now.multiplier + shift * now.curvature)


class _Shortcut(NamedTuple):
    """What a rough product leaves out: `remainder` at the last check, and slope slopeᵀ times the move since then."""

    remainder: Array
    slope: Array
    trusted: Array


def _rough_steps(
    steps: Callable[[Matvec, _Iterate], _Iterate],
    matvec: Matvec,
    rough: Matvec,
    problem: Quadratic,
    now: _Iterate,
    shortcut: _Shortcut,
) -> tuple[_Iterate, _Shortcut]:
    """Take `steps` on rough products while they can be trusted, and end with an exact one."""
    remainder, slope, trusted = shortcut

    def product(point: Array) -> Array:
        return either(
            ~trusted,
            lambda: matvec(point),
            lambda: rough(point) + remainder + slope * problem.dot(slope, point - now.point),
        )

    moved = steps(product, now)
    error = only_if(trusted, lambda: matvec(moved.point), moved.product) - moved.product
    exact = moved._replace(product=moved.product + error, previous_product=moved.previous_product + error)

    move = moved.point - now.point
    change = error + slope * problem.dot(slope, move)
    distance = problem.norm(move)
    # The symmetric rank-one secant, with the usual guard on its denominator.
    denominator = jnp.maximum(problem.dot(change, move), _SECANT_GUARD * problem.norm(change) * distance)
    slope = safe_divide(change, jnp.sqrt(denominator))
    trusted &= problem.norm(error) <= _TOLERATED_ERROR * moved.curvature * distance
    return exact, _Shortcut(remainder + change, slope, trusted)


def _remaining_decrease(now: _Iterate, problem: Quadratic, travelled: Array, convexity: Array | float) -> Array:
    """The distance to the optimal value, or 0 if the point is stationary to rounding."""
    linear, (lower, upper, _), metric = problem
    gradient = now.product + linear
    # Any multiplier of the sum gives a valid duality gap. The least gradient suits a loose upper bound.
    reduced = gradient + jnp.stack([now.multiplier, -jnp.where(lower < upper, gradient, jnp.inf).min()])[:, None]
    room = lax.select(reduced > 0, jnp.stack([now.point - lower] * 2), jnp.stack([now.point - upper] * 2))
    gap = (lax.select(reduced == 0, reduced, reduced * room) @ metric).min()
    slope = problem.norm(reduced[0] * (room[0] != 0))
    rounding = 4 * jnp.finfo(linear.dtype).eps * problem.norm(abs(now.product) + abs(linear))
    # On the final face the distance in value is half the slope times the distance in space, taken here to be no more
    # than that already travelled. On a long plateau it is more, which the gap reveals.
    estimate = jnp.maximum(slope * travelled / 2, lax.select(gap < jnp.inf, gap / 8, slope * travelled))
    remaining = jnp.minimum(estimate, jnp.minimum(gap, slope**2 / (2 * convexity)))
    return lax.select(slope <= rounding, 0 * slope, remaining)


def minimize_quadratic(
    matvec: Matvec,
    problem: Quadratic,
    start: Array,
    *,
    tol: Array,
    max_steps: int,
    convexity: Array | float = 0.0,
    headroom: Array | None = None,
    rough: Matvec | None = None,
) -> tuple[Array, Info]:
    """The core of `projected_gradient`, from a feasible `start`.

    `headroom` is how far the value can possibly fall from `start`. If it is known, `tol` is a share of that.
    `rough` is a cheaper approximation of `matvec`, for the steps between checks. It is dropped if it proves too rough.
    """
    linear, box, metric = problem

    def solve(start: Array) -> tuple[Array, Info]:
        zero = jnp.zeros((), start.dtype)
        tiny = jnp.finfo(start.dtype).tiny
        start_product = matvec(start)
        start_gradient = start_product + linear
        multiplier = -(metric @ start_gradient) / metric.sum()
        descent = start_gradient + multiplier
        curvature = safe_divide(problem.dot(descent, matvec(descent)), problem.dot(descent, descent))
        least_curvature = 1e-6 * abs(descent).max() / (1 + abs(start).max()) + tiny**0.5

        def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
            now, steps, _, shortcut = state
            burst = jnp.minimum(_STEPS_PER_CHECK, max_steps - steps)
            now = now._replace(curvature=jnp.maximum(now.curvature, least_curvature))

            def take_steps(matvec: Matvec, now: _Iterate) -> _Iterate:
                return lax.fori_loop(0, burst, lambda _, now: _step(matvec, problem, now), now)

            if rough is None:
                now = take_steps(matvec, now)
            else:
                now, shortcut = _rough_steps(take_steps, matvec, rough, problem, now, shortcut)
            decrease = problem.dot(start - now.point, (now.product + linear + start_gradient) / 2 + multiplier)
            travelled = lax.select(steps + burst >= _SETTLING_STEPS, problem.norm(now.point - start), zero + jnp.inf)
            remaining = _remaining_decrease(now, problem, travelled, convexity)
            if headroom is not None:
                remaining = jnp.minimum(jnp.maximum(headroom - decrease, 0), remaining)
                decrease = headroom
            return now, steps + burst, remaining / jnp.maximum(decrease, tiny), shortcut

        def unfinished(state: tuple[Any, ...]) -> Array:
            _, steps, residual, _ = state
            return (residual > tol) & (steps < max_steps)

        first = _Iterate(start, start_product, start, start_product, zero, curvature, multiplier)
        shortcut = None if rough is None else _Shortcut(start_product - rough(start), 0 * start, jnp.asarray(True))
        state = (first, jnp.zeros((), jnp.int32), zero + jnp.inf, shortcut)
        last, steps, residual, _ = lax.while_loop(unfinished, advance, state)
        return last.point, Info(residual <= tol, steps, residual)

    def optimality(point: Array) -> Array:
        # Written so that its Jacobian is symmetric: the Hessian along the face, the metric across it.
        on_face, free = onto_face(point, lax.stop_gradient(point), box, metric)
        gradient = free * (matvec(on_face) + linear)
        along = gradient - free * safe_divide(metric @ gradient, metric @ free)
        return (metric + (metric == 0)) * (along + point - on_face)

    def conjugate_gradient(operator: Matvec, rhs: Array) -> Array:
        def solve(operator: Matvec, rhs: Array) -> Array:
            return jax.scipy.sparse.linalg.cg(operator, rhs, tol=by_precision(rhs.dtype, 1e-6, 1e-12))[0]

        # `cg` reads its right-hand side to set a tolerance, so it can't be transposed by itself.
        return lax.custom_linear_solve(operator, rhs, solve, symmetric=True)

    return implicit_solution(optimality, solve, start, conjugate_gradient)


def _minimize_from(matvec: Matvec, linear: Array, box: Box, start: Array, **settings: Any) -> tuple[Array, Info]:
    start = lax.stop_gradient(project(start, box))
    return minimize_quadratic(matvec, Quadratic(linear, box, jnp.ones_like(linear)), start, **settings)


def projected_gradient(
    matvec: Matvec,
    linear: Vector,
    lower: Scalar | Vector,
    upper: Scalar | Vector,
    total: Scalar,
    *,
    start: Vector | None = None,
    tol: Scalar | None = None,
    convexity: Scalar = 0.0,
    max_steps: int = 10_000,
) -> tuple[jax.Array, Info]:
    """Minimise ½ xᵀAx + linear·x subject to lower ≤ x ≤ upper and sum(x) = total.

    Args:
        matvec: x ↦ Ax, for a symmetric positive semi-definite A.
        linear: The linear term, of shape (n,).
        lower, upper: Scalars or vectors. They may be infinite.
        total: The required sum.
        start: The first point. By default, the feasible point nearest to zero.
        tol: Stop when the decrease still to come is at most this share of the decrease made. The default is
            1e-5 in float32 and 1e-10 in float64. What is to come is estimated from the projected gradient and the
            distance travelled, and kept between an eighth of the duality gap and all of it.
        convexity: A lower bound on A's eigenvalues, if you know one. It lets the solver stop sooner.
        max_steps: The most products with A.

    Returns:
        The solution and its status. The solution is differentiable in `linear`, the constraints and whatever
        `matvec` closes over, wherever it is unique.

    >>> x, info = projected_gradient(lambda x: 2 * x, [-4.0, -2.0, 2.0], 0.0, 5.0, 2.0)
    >>> print(np.array2string(x, precision=3), info.converged)
    [1.5 0.5 0. ] True
    """
    checks = Checks()
    linear = checks.vector("linear", linear)
    dtype = float_type(linear)
    start = 0 * linear if start is None else checks.vector("start", start, len(linear))
    box = check_box(checks, linear, lower, upper, total)
    solution, info = checks.run(
        _minimize_from,
        bind(matvec),
        linear.astype(dtype),
        box,
        start.astype(dtype),
        tol=checks.number("tol", by_precision(dtype, 1e-5, 1e-10) if tol is None else tol, dtype, at_least=0),
        convexity=checks.number("convexity", convexity, dtype, at_least=0),
        max_steps=count("max_steps", max_steps),
    )
    warn_unless_converged("projected_gradient", info, "Raise max_steps or tol.")
    return solution, info
