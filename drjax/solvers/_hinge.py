"""The support vector machine's problem, with the true hinge loss, by a primal-dual interior-point method.

A long table goes to the solver of any convex loss instead.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.results import Info
from drjax.solvers._convex import minimize_loss
from drjax.solvers._implicit import implicit_solution
from drjax.solvers._interior import step_to_boundary
from drjax.solvers._linalg import add_diagonal, cholesky, rough_gram, solve_cholesky, weighted_gram


class _Point(NamedTuple):
    """Per row: the hinge's slope in (0, 1), its complement, the loss, and the margin to spare."""

    coef: Array
    slope: Array
    rest: Array
    loss: Array
    spare: Array

    def moved(self, change: _Point, length: Array) -> _Point:
        return _Point(*(value + length * delta for value, delta in zip(self, change, strict=True)))

    def longest_step(self, change: _Point) -> Array:
        return step_to_boundary(*zip(self[1:], change[1:], strict=True))

    def gaps(self) -> Array:
        return self.slope * self.spare + self.rest * self.loss

    def stiffness(self) -> Array:
        return 1 / (self.spare / self.slope + self.loss / self.rest)


def _interior_point(
    rows: Array, goals: Array, costs: Array, penalties: Array, tol: Array, max_steps: int
) -> tuple[_Point, Info]:
    """Mehrotra's (1992) predictor-corrector method on the Karush-Kuhn-Tucker conditions:

        penalties · θ = Σᵢ costᵢ slopeᵢ rowᵢ,    lossᵢ − spareᵢ = goalᵢ − rowᵢ·θ,    slopeᵢ + restᵢ = 1,
        slopeᵢ spareᵢ = restᵢ lossᵢ = μ

    The rows have been multiplied by their labels' signs. The barrier μ falls to zero over the steps.
    """
    # The barrier is weighted by the costs too, so a row of zero cost drops out and nothing is divided by a cost.
    total = costs.sum()

    def step(state: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        now, steps, _ = state
        shortfall = goals - rows @ now.coef
        stationarity = penalties * now.coef - (costs * now.slope) @ rows
        stiffness = now.stiffness()
        factor = cholesky(add_diagonal(weighted_gram(rows, costs * stiffness), penalties))

        def direction(spare_goal: Array | float, loss_goal: Array | float) -> _Point:
            drive = shortfall + spare_goal / now.slope - loss_goal / now.rest
            coef = solve_cholesky(factor, (costs * stiffness * drive) @ rows - stationarity)
            slope = stiffness * (drive - rows @ coef)
            spare = (spare_goal - now.spare * slope) / now.slope - now.spare
            loss = (loss_goal + now.loss * slope) / now.rest - now.loss
            # Rows of zero cost must not limit the step, so they are held where they are.
            return _Point(coef, *(jnp.where(costs > 0, delta, 0) for delta in (slope, -slope, loss, spare)))

        gap = costs @ now.gaps()
        objective = jnp.maximum(costs @ jnp.maximum(shortfall, 0) + penalties @ now.coef**2 / 2, 1e-4 * total)
        # The predictor aims at μ = 0. How far it gets sets the corrector's μ.
        affine = direction(0, 0)
        reached = costs @ now.moved(affine, now.longest_step(affine)).gaps()
        barrier = jnp.maximum(gap * (reached / gap) ** 3, tol * objective / 8) / (2 * total)
        change = direction(barrier - affine.slope * affine.spare, barrier - affine.rest * affine.loss)
        residual = (gap + abs(stationarity @ affine.coef)) / objective
        return now.moved(change, (residual > tol) * now.longest_step(change)), steps + 1, residual

    def unfinished(state: tuple[_Point, Array, Array]) -> Array:
        _, steps, residual = state
        return (residual > tol) & (steps < max_steps)

    half = jnp.full_like(goals, 0.5)
    start = _Point(jnp.zeros_like(penalties), half, half, jnp.maximum(goals, 0) + 1, jnp.maximum(-goals, 0) + 1)
    state = (start, jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, goals.dtype))
    point, steps, residual = lax.while_loop(unfinished, step, state)
    return point, Info(residual <= tol, steps, residual)


def solve_hinge(
    rows: Array, signs: Array, offset: Array, costs: Array, penalties: Array, *, tol: Array, max_steps: int
) -> tuple[Array, Info]:
    """Minimise Σ costᵢ max(0, 1 − signᵢ (rowᵢ·θ + offsetᵢ)) + ½ Σ penaltyⱼ θⱼ², to a relative gap of `tol`."""
    goals = 1 - signs * offset
    if rough_gram(*rows.shape) is not None:
        # So many rows make the objective nearly smooth, and Newton's method needs a third of the steps.
        width = 1 + lax.stop_gradient(costs @ abs(goals) / costs.sum())
        return minimize_loss(
            lambda scores: jnp.maximum(goals - signs * scores, 0),
            rows,
            costs,
            penalties,
            width,
            tol=tol,
            max_steps=max_steps,
        )
    rows = signs[:, None] * rows
    point, info = _interior_point(*lax.stop_gradient((rows, goals, costs, penalties, tol)), max_steps)
    stiffness = point.stiffness()
    settled = lax.stop_gradient(goals - rows @ point.coef)
    slope = jnp.where(costs > 0, point.slope, settled > 0)

    def optimality(coef: Array) -> Array:
        return penalties * coef - (costs * (slope + stiffness * (goals - rows @ coef - settled))) @ rows

    return implicit_solution(optimality, lambda coef: (coef, info), point.coef)
