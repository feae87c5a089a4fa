"""Multinomial logistic regression, by Newton's method on products with the Hessian, which is never formed.

With costs cᵢ, one-hot or imputed labels eᵢ and probabilities pᵢ = softmax(Bᵀxᵢ + offsetᵢ):

    value = −Σ cᵢ eᵢ·log pᵢ,   gradient = Σ cᵢ xᵢ (pᵢ − eᵢ)ᵀ,   Hessian · V = Σ cᵢ xᵢ (pᵢ ∘ (uᵢ − pᵢ·uᵢ))ᵀ for uᵢ = Vᵀxᵢ

The preconditioner is the Hessian's diagonal, which takes out the columns' units and the classes' sizes.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.results import Info
from drjax.learners._linear import Design
from drjax.learners._problem import Problem
from drjax.solvers._conjugate_gradients import Operator
from drjax.solvers._newton import newton


def _precondition(diagonal: Array, flat: Array) -> Array:
    """A constant added to every class changes nothing, so each column's coefficients are kept to a sum of 0."""
    change = flat.reshape(diagonal.shape)
    change = (change - change.mean(axis=0)) / diagonal
    return (change - change.mean(axis=0)).ravel()


def solve_multinomial(
    problem: Problem, design: Design, penalties: Array, tol: Array, max_steps: int, start: Array | None = None
) -> tuple[Array, Info]:
    """Minimise Σ cᵢ · log lossᵢ + ½ Σ penaltyⱼ ‖Bⱼ‖², divided by Σ cᵢ so that `tol` is free of the weights' scale."""
    classes = problem.offset.shape[1]
    total = problem.costs.sum()
    costs = problem.costs[:, None] / total
    # A class with no rows would send a free intercept to −∞.
    penalties = jnp.maximum(penalties / total, jnp.finfo(total.dtype).eps ** 1.2)
    rows = map_blocks(design, problem.x)
    labels = problem.y if problem.y.ndim == 2 else problem.y[:, None] == jnp.arange(classes)

    def diagonal(curvatures: Array) -> Array:
        return lax.stop_gradient(
            sum_blocks(lambda rows, factors: factors.T @ rows**2, rows, costs * curvatures) + penalties
        )

    # Bᵀ is held, with a row for each class, as products with it are then quicker.
    def evaluate(flat: Array) -> tuple[Array, Array, Operator]:
        coef = flat.reshape(classes, -1)
        log_probabilities = jax.nn.log_softmax(rows @ coef.T + problem.offset)
        probabilities = jnp.exp(log_probabilities)
        value = -(costs * labels * log_probabilities).sum() + (coef**2 @ penalties).sum() / 2
        gradient = (costs * (probabilities - labels)).T @ rows + penalties * coef

        def product(flat: Array) -> Array:
            change = flat.reshape(classes, -1)
            moves = rows @ change.T
            moves -= (probabilities * moves).sum(axis=1, keepdims=True)
            return ((costs * probabilities * moves).T @ rows + penalties * change).ravel()

        preconditioner = partial(_precondition, diagonal(probabilities * (1 - probabilities)))
        return value, gradient.ravel(), Operator(product, preconditioner)

    start = jnp.zeros((len(penalties), classes), rows.dtype) if start is None else start
    at_even_odds = partial(_precondition, diagonal(jnp.full_like(problem.offset, 1 / classes)))
    coef, info = newton(evaluate, start.T.ravel(), tol=tol, max_steps=max_steps, preconditioner=at_even_odds)
    return coef.reshape(classes, -1).T, info
