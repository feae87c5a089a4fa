"""Euclidean projection onto a box with a fixed sum."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax._inputs.arrays import Numbers, float_type
from drjax._inputs.checks import Checks
from drjax.typing import Scalar, Vector

_MAX_STEPS = 200
# Errors of the sum, in units of its rounding.
_SHORT_STEP = 256
_ROUNDING = 4
Box = tuple[Array, Array, Array]  # lower, upper and total


def find_shift(point: Array, box: Box, guess: Array, metric: Array) -> Array:
    """The t at which clip(point − t) has the total as its weighted sum: Newton's method, kept inside a bracket."""
    lower, upper, total = box
    eps = jnp.finfo(point.dtype).eps

    # Scalars travel in one vector and sums are one product: on a CPU, each separate operation costs more than its work.
    def refine(state: Array) -> Array:
        shift, low, high, steps, _ = state
        moved = point - shift
        clipped = jnp.minimum(jnp.maximum(moved, lower), upper)
        terms = jnp.stack([clipped, (moved > lower) & (moved < upper), abs(clipped)], dtype=point.dtype)
        found, free, size = terms @ metric
        excess = found - total
        low = lax.select(excess > 0, shift, low)
        high = lax.select(excess > 0, high, shift)
        newton = shift + excess / free
        usable = (free > 0) & (newton >= low) & (newton <= high)
        widened = shift + lax.sign(excess) * 2 * jnp.maximum(abs(excess), abs(shift))
        proposal = lax.select(usable, newton, lax.select(high - low < jnp.inf, (low + high) / 2, widened))
        # A last Newton step this short is exact unless it crosses a bound, and then its error is of second order.
        settled = abs(excess) <= lax.select(usable, _SHORT_STEP * eps * size, _ROUNDING * eps * size)
        unfinished = ~settled & (proposal != shift) & (excess == excess) & (steps < _MAX_STEPS)
        return jnp.stack([lax.select(settled & ~usable, shift, proposal), low, high, steps + 1, unfinished])

    start = jnp.concatenate([guess[None], np.array([-np.inf, np.inf, 0, 1], point.dtype)])
    return lax.while_loop(lambda state: state[-1] > 0, refine, start)[0]


def onto_face(point: Array, solution: Array, box: Box, metric: Array) -> tuple[Array, Array]:
    """Project `point` onto the face of the set on which `solution` lies. Also gives that face's free entries."""
    lower, upper, total = box
    free = (solution > lower) & (solution < upper)
    pinned = jnp.where(free, point, jnp.where(solution <= lower, lower, upper))
    return pinned - free * safe_divide(metric @ pinned - total, metric @ free), free


def check_box(checks: Checks, like: Numbers, lower: Any, upper: Any, total: Any) -> Any:
    """Bounds and a total that leave at least one feasible point."""
    dtype = float_type(like)
    lower = checks.array("lower", lower).astype(dtype)
    upper = checks.array("upper", upper).astype(dtype)
    if any(bound.shape not in ((), like.shape) for bound in (lower, upper)):
        raise ValueError(f"lower and upper have shapes {lower.shape} and {upper.shape}. Pass scalars or {like.shape}.")
    total = checks.number("total", total, dtype)
    least = lower.sum() * (len(like) // lower.size)
    most = upper.sum() * (len(like) // upper.size)
    slack = 4 * jnp.finfo(dtype).eps * abs(total)
    checks.require(lower <= upper, "lower is above upper, or one of them is NaN. Order the bounds.")
    checks.require((least <= total + slack) & (total - slack <= most), "total is out of the bounds' reach. Widen them.")
    return lower, upper, total


def project(point: Array, box: Box) -> Array:
    """x = clip(point − t, lower, upper), where t, the Lagrange multiplier of the sum, makes Σ x = total."""
    fixed, fixed_box = lax.stop_gradient((point, box))
    lower, upper, total = fixed_box
    metric = jnp.ones_like(point)
    shift = find_shift(fixed, fixed_box, (fixed.sum() - total) / len(point), metric)
    return onto_face(point, jnp.clip(fixed - shift, lower, upper), box, metric)[0]


def project_box_sum(point: Vector, lower: Scalar | Vector, upper: Scalar | Vector, total: Scalar) -> jax.Array:
    """The nearest x to `point` with lower ≤ x ≤ upper and sum(x) = total. Bounds are scalars or vectors.

    >>> print(np.array2string(project_box_sum([3.0, 1.0, 0.0], 0.0, 1.5, 2.0), precision=3))
    [1.5 0.5 0. ]
    """
    checks = Checks()
    point = checks.vector("point", point)
    box = check_box(checks, point, lower, upper, total)
    return checks.run(project, point.astype(float_type(point)), box)
