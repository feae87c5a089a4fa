"""Euclidean projection onto a box with a fixed sum."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array, float_type, safe_divide
from drjax.base.checks import Checks, as_array

Box = tuple[Array, Array, Array]  # lower, upper and total


def find_shift(point: Array, box: Box, guess: Array) -> Array:
    """The t at which clip(point − t, lower, upper) sums to the total: Newton's method, kept inside a bracket."""
    lower, upper, total = box
    eps = jnp.finfo(point.dtype).eps

    # Scalars travel in one vector and sums are one product: on a CPU, each separate operation costs more than its work.
    def refine(state: Array) -> Array:
        shift, low, high, steps, _ = state
        moved = point - shift
        clipped = jnp.clip(moved, lower, upper)
        terms = jnp.stack([clipped, (moved > lower) & (moved < upper), abs(clipped)], dtype=point.dtype)
        found, free, size = terms @ jnp.ones_like(point)
        excess = found - total
        low, high = jnp.where(excess > 0, shift, low), jnp.where(excess > 0, high, shift)
        newton = shift + excess / jnp.maximum(free, 1)
        usable = (free > 0) & (newton >= low) & (newton <= high)
        widened = shift + jnp.sign(excess) * 2 * jnp.maximum(abs(excess), abs(shift))
        proposal = jnp.where(usable, newton, jnp.where(jnp.isfinite(high - low), (low + high) / 2, widened))
        # A last Newton step this short is exact unless it crosses a bound, and then its error is of second order.
        settled = abs(excess) <= jnp.where(usable, 256, 4) * eps * size
        unfinished = ~settled & (proposal != shift) & ~jnp.isnan(excess) & (steps < 200)
        return jnp.stack([jnp.where(settled & ~usable, shift, proposal), low, high, steps + 1, unfinished])

    start = jnp.array([guess, -jnp.inf, jnp.inf, 0, 1], point.dtype)
    return lax.while_loop(lambda state: state[-1] > 0, refine, start)[0]


def onto_face(point: Array, solution: Array, lower: Array, upper: Array, total: Array) -> tuple[Array, Array]:
    """Project `point` onto the face of the set on which `solution` lies. Also gives that face's free entries."""
    free = (solution > lower) & (solution < upper)
    pinned = jnp.where(free, point, jnp.where(solution <= lower, lower, upper))
    return pinned - free * safe_divide(pinned.sum() - total, free.sum(dtype=point.dtype)), free


def check_box(checks: Checks, like: Array, lower: Any, upper: Any, total: Any) -> Box:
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
    fixed, box, guess = lax.stop_gradient((point, (lower, upper, total), (point.sum() - total) / len(point)))
    solution = jnp.clip(fixed - find_shift(fixed, box, guess), box[0], box[1])
    on_face = onto_face(point, solution, lower, upper, total)[0]
    return solution + (on_face - lax.stop_gradient(on_face))


def project_box_sum(point: Any, lower: Any, upper: Any, total: Any) -> jax.Array:
    """The nearest x to `point` with lower ≤ x ≤ upper and sum(x) = total. Bounds are scalars or vectors.

    >>> print(np.array2string(project_box_sum([3.0, 1.0, 0.0], 0.0, 1.5, 2.0), precision=3))
    [1.5 0.5 0. ]
    """
    checks = Checks()
    point = checks.vector("point", point)
    box = check_box(checks, point, lower, upper, total)
    return checks.result(_project(point.astype(float_type(point)), *box), point)
