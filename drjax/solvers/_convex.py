"""A penalised sum of any convex loss of linear scores, smooth or not.

Newton's method with a line search, on a loss whose kinks are rounded over a width that shrinks as the steps settle
(Madsen and Nielsen 1993). A smooth loss is never rounded.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax._base.batching import either
from drjax._base.results import Info
from drjax.solvers._implicit import implicit_solution
from drjax.solvers._linalg import add_diagonal, rough_gram, solve_positive, weighted_gram

RowLoss = Callable[[Array], Array]
_SHRINK = 4.0
_LENT = 1e-3  # the curvature of a straight piece, as a share of its slope over the first width
_LEVEL = 0.05  # the share of the first slope at which a line search ends
_SEARCH_STEPS = 60
_ROUGH_STEPS = 40  # after which the Hessian is exact
_SETTLING = 6  # steps within the tolerance, for the slopes at the kinks to settle, as gradients need them
_ROUNDING = 16  # the least width, in roundings of a score


def slopes(loss: RowLoss, scores: Array) -> Array:
    return jax.jvp(loss, (scores,), (jnp.ones_like(scores),))[1]


class _Rounded(NamedTuple):
    """Per row: the slope, the curvature, and a bound on what the rounding has added to the loss."""

    slope: Array
    curvature: Array
    excess: Array


def _rounded(loss: RowLoss, scores: Array, width: Array) -> _Rounded:
    """Of the loss averaged over ±width, on the rows where its slope jumps by more than its curvature explains."""
    finest = lax.stop_gradient(_ROUNDING * jnp.finfo(scores.dtype).eps * abs(scores))
    reach = jnp.maximum(width, finest) * jnp.array([[-1], [0], [1]], scores.dtype)
    derivatives = jax.vmap(lambda own: jax.jvp(lambda own: slopes(loss, own), (own,), (jnp.ones_like(own),)))
    (left, _, right), (left_bend, bend, right_bend) = derivatives(lax.stop_gradient(scores) + reach)
    kinked = right - left > 2 * reach[2] * (left_bend + right_bend) + 1e-5 * abs(right)

    low, high = scores + kinked * reach[::2]
    span = lax.stop_gradient(high - low) + ~kinked
    chord = (loss(high) - loss(low)) / span
    chord += lax.stop_gradient(jnp.where(kinked, jnp.clip(chord, left, right) - chord, 0))
    jump = jnp.where(kinked, right - left, 0)
    return _Rounded(
        jnp.where(kinked, chord, slopes(loss, scores)),
        jnp.where(kinked, jump / span, bend),
        jump * width * (width > finest) / 4,
    )


def _line_search(slope_at: Callable[[Array], Array], first: Array) -> Array:
    """A length at which a rising slope, which starts at `first`, is nearly level. NaN counts as too far."""

    def narrow(state: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, steps, _ = state
        slope = slope_at(length)
        level = abs(slope) <= _LEVEL * abs(first)
        low, high = jnp.where(level | (slope < 0), length, low), jnp.where(slope < 0, high, length)
        between = jnp.where(low == 0, high / 4, jnp.where(high == jnp.inf, 4 * low, jnp.sqrt(low * high)))
        return between, low, high, steps + 1, level | (high < 1.001 * low)

    start = *jnp.array([1, 0, jnp.inf], first.dtype), jnp.int32(0), first >= 0
    return lax.while_loop(lambda state: ~state[4] & (state[3] < _SEARCH_STEPS), narrow, start)[1]


class _State(NamedTuple):
    coef: Array
    width: Array
    steps: Array
    residual: Array
    steps_left: Array


def minimize_loss(
    loss: RowLoss, rows: Array, costs: Array, penalties: Array, width: Array, *, tol: Array, max_steps: int
) -> tuple[Array, Info]:
    """Minimise Σ costᵢ loss(rows·θ)ᵢ + ½ Σ penaltyⱼ θⱼ². At θ = 0, most kinks should lie within `width`."""
    sketch = rough_gram(*rows.shape)

    def counted(values: Array) -> Array:
        # A row of no cost may overflow.
        return costs * jnp.where(costs > 0, values, 0)

    def step(state: _State) -> _State:
        coef, scores = state.coef, rows @ state.coef
        here, wider = (_rounded(loss, scores, own * state.width) for own in (1, _SHRINK))
        gradient = counted(here.slope) @ rows + penalties * coef
        # Rows that were at a kink before the width last shrank will most likely return to it.
        curvature = jnp.maximum(here.curvature, wider.curvature * (wider.excess > 0) / _SHRINK)
        curvature = counted(jnp.where(curvature > 0, curvature, _LENT * abs(here.slope) / width))
        exact = partial(weighted_gram, rows, curvature)
        hessian = (
            exact() if sketch is None else either(state.steps >= _ROUGH_STEPS, exact, partial(sketch, rows, curvature))
        )
        direction = -solve_positive(add_diagonal(hessian, penalties), gradient)
        move, decrement = rows @ direction, -gradient @ direction

        def slope_at(length: Array) -> Array:
            along = counted(_rounded(loss, scores + length * move, state.width).slope) @ move
            return along + (penalties * (coef + length * direction)) @ direction

        excess = counted(here.excess).sum()
        residual = safe_divide(decrement + excess, counted(abs(loss(scores))).sum() + penalties @ coef**2 / 2 + floor)
        shrinks = (decrement < excess) & (residual > tol)
        coef += _line_search(slope_at, -decrement) * direction
        left = jnp.where(residual > tol, _SETTLING, (state.steps_left - 1) * (excess > 0))
        return _State(coef, state.width / jnp.where(shrinks, _SHRINK, 1), state.steps + 1, residual, left)

    def solve(start: Array) -> tuple[Array, Info]:
        first = _State(start, width, jnp.int32(0), jnp.full_like(width, jnp.inf), jnp.int32(_SETTLING))
        last = lax.while_loop(lambda state: (state.steps_left > 0) & (state.steps < max_steps), step, first)
        return jnp.append(last.coef, last.width), Info(last.residual <= tol, last.steps, last.residual)

    def optimality(point: Array) -> Array:
        coef, final = point[:-1], lax.stop_gradient(point[-1])
        gradient = counted(_rounded(loss, rows @ coef, final).slope) @ rows + penalties * coef
        return jnp.append(gradient, point[-1] - final)

    # It ends problems whose minimum is zero, such as an exact fit.
    floor = jnp.finfo(width.dtype).eps ** 0.5 * counted(abs(loss(jnp.zeros_like(costs)))).sum()
    point, info = implicit_solution(
        optimality, lambda start: solve(start[:-1]), jnp.zeros(len(penalties) + 1, width.dtype)
    )
    return point[:-1], info
