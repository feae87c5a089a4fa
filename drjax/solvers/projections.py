"""Euclidean projection onto a box with a fixed sum."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array, float_type, safe_divide
from drjax.base.checks import Checks, as_array


def find_shift(point: Array, lower: Array, upper: Array, total: Array, guess: Array) -> Array:
    """The t at which clip(point − t, lower, upper) sums to `total`: Newton's method, kept inside a bracket."""
    eps = jnp.finfo(point.dtype).eps

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        shift, low, high, previous_free, steps, _ = state
        moved = point - shift
        excess = jnp.clip(moved, lower, upper).sum() - total
        free = ((moved > lower) & (moved < upper)).sum(dtype=point.dtype)
        low, high = jnp.where(excess > 0, shift, low), jnp.where(excess > 0, high, shift)
        newton = shift + excess / jnp.maximum(free, 1)
        usable = (free > 0) & (newton >= low) & (newton <= high)
        widened = shift + jnp.sign(excess) * 2 * jnp.maximum(abs(excess), abs(shift))
        fallback = jnp.where(jnp.isfinite(high - low), (low + high) / 2, widened)
        proposal = jnp.where(usable, newton, fallback)
        # The sum is linear in the shift while the free set stays the same, so only rounding is then left.
        settled = usable & (free == previous_free) & (abs(newton - shift) <= 64 * eps * (abs(shift) + reach))
        done = settled | (excess == 0) | (high - low <= eps * abs(shift)) | (proposal == shift) | jnp.isnan(excess)
        return jnp.where(excess == 0, shift, proposal), low, high, free, steps + 1, done

    reach = abs(point).mean()
    infinity = jnp.full((), jnp.inf, point.dtype)
    start = (guess, -infinity, infinity, -infinity, jnp.zeros((), jnp.int32), jnp.zeros((), bool))
    return lax.while_loop(lambda state: ~state[-1] & (state[-2] < 200), refine, start)[0]


def onto_face(point: Array, solution: Array, lower: Array, upper: Array, total: Array) -> tuple[Array, Array]:
    """Project `point` onto the face of the set on which `solution` lies. Also gives that face's free entries."""
    free = (solution > lower) & (solution < upper)
    pinned = jnp.where(free, point, jnp.where(solution <= lower, lower, upper))
    return pinned - free * safe_divide(pinned.sum() - total, free.sum(dtype=point.dtype)), free


def check_box(checks: Checks, like: Array, lower: Any, upper: Any, total: Any) -> tuple[Array, Array, Array]:
    """Bounds and a total that leave at least one feasible point."""
    dtype = float_type(like)
    lower, upper = (as_array(name, bound).astype(dtype) for name, bound in (("lower", lower), ("upper", upper)))
    if any(bound.shape not in ((), like.shape) for bound in (lower, upper)):
        raise ValueError(f"lower and upper have shapes {lower.shape} and {upper.shape}. Pass scalars or {like.shape}.")
    total = checks.number("total", total, dtype)
    least, most = (bound.sum() * (len(like) // bound.size) for bound in (lower, upper))
    slack = 4 * jnp.finfo(dtype).eps * abs(total)
    checks.require(lower <= upper, "lower is above upper, or one of them is NaN. Order the bounds.")
    checks.require((least <= total + slack) & (total - slack <= most), "total is out of the bounds' reach. Widen them.")
    return lower, upper, total


@jax.jit
def _project(point: Array, lower: Array, upper: Array, total: Array) -> Array:
    fixed = lax.stop_gradient((point, lower, upper, total, (point.sum() - total) / len(point)))
    solution = jnp.clip(fixed[0] - find_shift(*fixed), fixed[1], fixed[2])
    on_face = onto_face(point, solution, lower, upper, total)[0]
    return solution + (on_face - lax.stop_gradient(on_face))


def project_box_sum(point: Any, lower: Any, upper: Any, total: Any) -> jax.Array:
    """The nearest x to `point` with lower ≤ x ≤ upper and sum(x) = total. Bounds are scalars or vectors.

    >>> print(project_box_sum([3.0, 1.0, 0.0], 0.0, 1.5, 2.0))
    [1.5 0.5 0. ]
    """
    checks = Checks()
    point = checks.vector("point", point)
    box = check_box(checks, point, lower, upper, total)
    return checks.result(_project(point.astype(float_type(point)), *box), point)
