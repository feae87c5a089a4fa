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
    """Of the loss averaged over ±width, on the rows where its slope jumps by more than its curvature explains.

    At such a kink, with h for the width, the slope is (ℓ(f + h) − ℓ(f − h)) / 2h and the curvature is
    (ℓ′(f + h) − ℓ′(f − h)) / 2h. Elsewhere they are ℓ′(f) and ℓ″(f).
    """
    finest = lax.stop_gradient(_ROUNDING * jnp.finfo(scores.dtype).eps * abs(scores))
    offsets = jnp.maximum(width, finest) * jnp.array([[-1], [0], [1]], scores.dtype)

    def slope_and_curvature(points: Array) -> tuple[Array, Array]:
        return jax.jvp(partial(slopes, loss), (points,), (jnp.ones_like(points),))

    first, second = jax.vmap(slope_and_curvature)(lax.stop_gradient(scores) + offsets)
    left_slope, _, right_slope = first
    left_curvature, curvature, right_curvature = second
    kinked = right_slope - left_slope > 2 * offsets[2] * (left_curvature + right_curvature) + 1e-5 * abs(right_slope)

    low, high = scores + kinked * offsets[::2]
    span = lax.stop_gradient(high - low) + ~kinked
    chord = (loss(high) - loss(low)) / span
    # By convexity the chord's slope lies between those at its ends, but rounding can take it outside.
    chord += lax.stop_gradient(jnp.where(kinked, jnp.clip(chord, left_slope, right_slope) - chord, 0))
    jump = jnp.where(kinked, right_slope - left_slope, 0)
    return _Rounded(
        slope=jnp.where(kinked, chord, slopes(loss, scores)),
        curvature=jnp.where(kinked, jump / span, curvature),
        excess=jump * width * (width > finest) / 4,
    )


def _line_search(slope_at: Callable[[Array], Array], first: Array) -> Array:
    """A length at which a rising slope, which starts at `first`, is nearly level. NaN counts as too far."""

    def narrow(state: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, steps, _ = state
        slope = slope_at(length)
        level = abs(slope) <= _LEVEL * abs(first)
        low = jnp.where(level | (slope < 0), length, low)
        high = jnp.where(slope < 0, high, length)
        between = jnp.where(low == 0, high / 4, jnp.where(high == jnp.inf, 4 * low, jnp.sqrt(low * high)))
        return between, low, high, steps + 1, level | (high < 1.001 * low)

    def unfinished(state: tuple[Array, ...]) -> Array:
        *_, steps, done = state
        return ~done & (steps < _SEARCH_STEPS)

    start = *jnp.array([1, 0, jnp.inf], first.dtype), jnp.int32(0), first >= 0
    _, low, *_ = lax.while_loop(unfinished, narrow, start)
    return low


class _State(NamedTuple):
    coef: Array
    width: Array
    steps: Array
    residual: Array
    steps_left: Array


def minimize_loss(
    loss: RowLoss, rows: Array, costs: Array, penalties: Array, width: Array, *, tol: Array, max_steps: int
) -> tuple[Array, Info]:
    """Minimise Σ costᵢ loss(rows·θ)ᵢ + ½ Σ penaltyⱼ θⱼ². At θ = 0, most kinks should lie within `width`.

    With X the rows, c the costs, Λ = diag(penalties) and ℓ the rounded loss, each step searches along −H⁻¹g:

        g = Xᵀ (c ℓ′) + Λθ,    H = Xᵀ diag(c ℓ″) X + Λ
    """
    sketch = rough_gram(*rows.shape)

    def counted(values: Array) -> Array:
        # A row of no cost may overflow.
        return costs * jnp.where(costs > 0, values, 0)

    def step(state: _State) -> _State:
        coef = state.coef
        scores = rows @ coef
        here = _rounded(loss, scores, state.width)
        wider = _rounded(loss, scores, _SHRINK * state.width)
        gradient = counted(here.slope) @ rows + penalties * coef
        # Rows that were at a kink before the width last shrank will most likely return to it.
        curvature = jnp.maximum(here.curvature, wider.curvature * (wider.excess > 0) / _SHRINK)
        curvature = counted(jnp.where(curvature > 0, curvature, _LENT * abs(here.slope) / width))
        exact = partial(weighted_gram, rows, curvature)
        if sketch is None:
            hessian = exact()
        else:
            hessian = either(state.steps >= _ROUGH_STEPS, exact, partial(sketch, rows, curvature))
        direction = -solve_positive(add_diagonal(hessian, penalties), gradient)
        move = rows @ direction
        decrement = -gradient @ direction

        def slope_at(length: Array) -> Array:
            along = counted(_rounded(loss, scores + length * move, state.width).slope) @ move
            return along + (penalties * (coef + length * direction)) @ direction

        excess = counted(here.excess).sum()
        residual = safe_divide(decrement + excess, counted(abs(loss(scores))).sum() + penalties @ coef**2 / 2 + floor)
        shrinks = (decrement < excess) & (residual > tol)
        coef += _line_search(slope_at, -decrement) * direction
        steps_left = jnp.where(residual > tol, _SETTLING, (state.steps_left - 1) * (excess > 0))
        return _State(coef, state.width / jnp.where(shrinks, _SHRINK, 1), state.steps + 1, residual, steps_left)

    def solve(start: Array) -> tuple[Array, Info]:
        first = _State(start, width, jnp.int32(0), jnp.full_like(width, jnp.inf), jnp.int32(_SETTLING))
        last = lax.while_loop(lambda state: (state.steps_left > 0) & (state.steps < max_steps), step, first)
        return jnp.append(last.coef, last.width), Info(last.residual <= tol, last.steps, last.residual)

    def optimality(point: Array) -> Array:
        coef = point[:-1]
        final_width = lax.stop_gradient(point[-1])
        gradient = counted(_rounded(loss, rows @ coef, final_width).slope) @ rows + penalties * coef
        return jnp.append(gradient, point[-1] - final_width)

    # It ends problems whose minimum is zero, such as an exact fit.
    floor = jnp.finfo(width.dtype).eps ** 0.5 * counted(abs(loss(jnp.zeros_like(costs)))).sum()
    point, info = implicit_solution(
        optimality, lambda start: solve(start[:-1]), jnp.zeros(len(penalties) + 1, width.dtype)
    )
    return point[:-1], info
