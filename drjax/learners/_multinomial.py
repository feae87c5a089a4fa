"""Multinomial logistic regression, by Newton's method on products with the Hessian, which is never formed.

With costs cᵢ, one-hot or imputed labels eᵢ and probabilities pᵢ = softmax(Bᵀxᵢ + offsetᵢ):

    value = −Σ cᵢ eᵢ·log pᵢ,   gradient = Σ cᵢ xᵢ (pᵢ − eᵢ)ᵀ,   Hessian · V = Σ cᵢ xᵢ (pᵢ ∘ (uᵢ − pᵢ·uᵢ))ᵀ for uᵢ = Vᵀxᵢ

The preconditioner gives every row and class the same curvature, as Böhning's bound (1992) does. It takes out the
columns' units and correlations, and needs only their Gram matrix.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.results import Info
from drjax.learners._linear import Design
from drjax.learners._problem import Problem
from drjax.solvers._conjugate_gradients import Operator
from drjax.solvers._linalg import LinearMap, add_diagonal, cholesky, solve_cholesky, weighted_gram
from drjax.solvers._newton import newton


def _preconditioner(gram: Array, diagonal: Array, curvature: Array | float) -> LinearMap:
    factor = cholesky(lax.stop_gradient(add_diagonal(curvature * gram, diagonal)))

    def apply(flat: Array) -> Array:
        solved = solve_cholesky(factor, flat.reshape(len(gram), -1))
        # A constant added to every class changes nothing, so the coefficients are kept to a sum of 0.
        return (solved - solved.mean(axis=1, keepdims=True)).ravel()

    return apply


def solve_multinomial(
    problem: Problem, design: Design, penalties: Array, tol: Array, max_steps: int
) -> tuple[Array, Info]:
    """Minimise Σ cᵢ · log lossᵢ + ½ Σ penaltyⱼ ‖Bⱼ‖², divided by Σ cᵢ so that `tol` is free of the weights' scale."""
    classes = problem.offset.shape[1]
    total = problem.costs.sum()
    costs = problem.costs / total
    # A class with no rows would send a free intercept to −∞.
    diagonal = jnp.maximum(penalties / total, jnp.finfo(total.dtype).eps ** 0.8)
    rows = map_blocks(design, problem.x)
    labels = problem.y if problem.y.ndim == 2 else problem.y[:, None] == jnp.arange(classes)
    gram = lax.stop_gradient(weighted_gram(rows, costs))

    def evaluate(flat: Array) -> tuple[Array, Array, Operator]:
        coef = flat.reshape(-1, classes)
        log_probabilities = jax.nn.log_softmax(rows @ coef + problem.offset)
        probabilities = jnp.exp(log_probabilities)
        value = -costs @ (labels * log_probabilities).sum(axis=1) + (diagonal @ coef**2).sum() / 2
        gradient = rows.T @ (costs[:, None] * (probabilities - labels)) + diagonal[:, None] * coef

        def product(flat: Array) -> Array:
            change = flat.reshape(-1, classes)

            def block(rows: Array, probabilities: Array, costs: Array) -> Array:
                moves = rows @ change
                moves -= (probabilities * moves).sum(axis=1, keepdims=True)
                return rows.T @ (costs[:, None] * probabilities * moves)

            return (sum_blocks(block, rows, probabilities, costs) + diagonal[:, None] * change).ravel()

        curvature = costs @ (probabilities * (1 - probabilities)).sum(axis=1) / (classes - 1)
        return value, gradient.ravel(), Operator(product, _preconditioner(gram, diagonal, curvature))

    start = jnp.zeros(len(diagonal) * classes, rows.dtype)
    at_start = _preconditioner(gram, diagonal, 1 / classes)
    coef, info = newton(evaluate, start, tol=tol, max_steps=max_steps, preconditioner=at_start)
    return coef.reshape(-1, classes), info
