"""A positive definite linear system that is known only by its products, for when the matrix is too large to form."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax.solvers._linalg import LinearMap


class Operator(NamedTuple):
    """The `product` v ↦ Hv, and a `preconditioner` that is close to v ↦ H⁻¹v."""

    product: LinearMap
    preconditioner: LinearMap


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    steps: Array


def conjugate_gradients(operator: Operator, rhs: Array, accuracy: Array | float) -> Array:
    """H⁻¹ rhs, by preconditioned conjugate gradients (Nocedal and Wright 2006, algorithm 5.3).

    It stops when the residual r is that `accuracy` times the first, in the norm √(rᵀ M⁻¹ r) of the preconditioner M,
    or after as many steps as there are unknowns.
    """
    first = operator.preconditioner(rhs)
    goal = accuracy**2 * (rhs @ first)

    def step(state: _State) -> _State:
        image = operator.product(state.direction)
        length = safe_divide(state.size, state.direction @ image)
        residual = state.residual - length * image
        preconditioned = operator.preconditioner(residual)
        size = residual @ preconditioned
        direction = preconditioned + size / state.size * state.direction
        return _State(state.solution + length * state.direction, residual, direction, size, state.steps + 1)

    start = _State(jnp.zeros_like(rhs), rhs, first, rhs @ first, jnp.zeros((), jnp.int32))
    return lax.while_loop(lambda state: (state.size > goal) & (state.steps < len(rhs)), step, start).solution


def solve_by_products(operator: Operator, rhs: Array, accuracy: Array | float) -> Array:
    """The same, differentiable in `rhs` and in whatever the product closes over."""

    def solve(product: LinearMap, rhs: Array) -> Array:
        return conjugate_gradients(operator._replace(product=product), rhs, accuracy)

    return lax.custom_linear_solve(operator.product, rhs, solve, symmetric=True)
