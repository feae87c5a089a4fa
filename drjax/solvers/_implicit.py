"""Gradients of a solution from the equation that it satisfies, not from the steps that found it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.results import Info
from drjax.solvers import _linalg as linalg

LinearSolver = Callable[[Callable[[Array], Array], Array], Array]


def dense_solve(linear: Callable[[Array], Array], rhs: Array) -> Array:
    return linalg.solve(jax.jacfwd(linear)(jnp.zeros_like(rhs)), rhs)


def implicit_solution(
    optimality: Callable[[Array], Array],
    solve: Callable[[Array], tuple[Array, Info]],
    start: Array,
    linear_solve: LinearSolver = dense_solve,
) -> tuple[Array, Info]:
    """Run `solve(start)`, and differentiate its vector as a root of `optimality`.

    By the implicit function theorem, F(x, θ) = 0 gives ∂x/∂θ = −(∂F/∂x)⁻¹ ∂F/∂θ. Here F is `optimality`, and θ is
    whatever it closes over.
    """

    def solve_with_status(_: Any, start: Array) -> tuple[Array, Array]:
        # `custom_root` only carries floats alongside the root.
        solution, info = solve(start)
        return solution, jnp.stack([info.converged, info.steps, info.residual], dtype=solution.dtype)

    solution, status = lax.custom_root(optimality, start, solve_with_status, linear_solve, has_aux=True)
    return solution, Info(status[0] > 0, status[1].astype(jnp.int32), status[2])
