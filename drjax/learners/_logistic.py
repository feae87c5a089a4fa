"""Weighted logistic regression, binary and multinomial, by Newton's method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind
from drjax._base.results import Info
from drjax._inputs.checks import count, limit_columns
from drjax._inputs.options import configured_by
from drjax.kernels._functions import KernelFunction
from drjax.learners._linear import Design, LinearModel, on_design
from drjax.learners._problem import KERNEL_GRIDS, LINEAR_GRIDS, Centring, Method, Problem
from drjax.learners._train import Setup, train
from drjax.solvers._linalg import Gram, add_diagonal, rough_gram, weighted_gram
from drjax.solvers._newton import newton

_TOLERANCES = 1e-6, 1e-12  # in float32 and in float64


def _binary_terms(
    coef: Array, gram: Gram, rows: Array, y: Array, offset: Array, costs: Array
) -> tuple[Array, Array, Array]:
    signs = 2 * y - 1
    margins = signs * (rows @ coef + offset)
    wrong = jax.nn.sigmoid(-margins)
    curvature = wrong * jax.nn.sigmoid(margins) + 1e-12
    return costs @ jax.nn.softplus(-margins), -(costs * signs * wrong) @ rows, gram(rows, costs * curvature)


def _multinomial_terms(
    coef: Array, gram: Gram, rows: Array, y: Array, offset: Array, costs: Array
) -> tuple[Array, Array, Array]:
    classes = offset.shape[1]
    log_chances = jax.nn.log_softmax(rows @ coef.reshape(-1, classes) + offset)
    chances, true = jnp.exp(log_chances), y[:, None] == jnp.arange(classes)
    spread = (rows[:, :, None] * chances[:, None, :]).reshape(len(rows), -1)
    same_class = jnp.tile(jnp.eye(classes, dtype=rows.dtype), (rows.shape[1], 1))
    own_class = (spread.T @ (costs[:, None] * rows))[:, :, None] * same_class[:, None, :]
    hessian = own_class.reshape(len(coef), -1) - gram(spread, costs)
    gradient = rows.T @ (costs[:, None] * (chances - true))
    return -costs @ (true * log_chances).sum(axis=1), gradient.ravel(), hessian


def _solve(problem: Problem, design: Design, penalties: Array, tol: Array, max_steps: int) -> tuple[Array, Info]:
    outputs = problem.offset.shape[1:]
    terms = _multinomial_terms if outputs else _binary_terms
    total = problem.costs.sum()
    diagonal = penalties / total
    if outputs:
        limit_columns("x, counted once for each class,", len(penalties) * outputs[0])
        # A constant added to every class changes nothing, so the intercepts need a slight pull to be unique.
        diagonal = jnp.repeat(jnp.maximum(diagonal, jnp.finfo(total.dtype).eps ** 0.8), outputs[0])

    def evaluate(coef: Array, gram: Gram = weighted_gram) -> tuple[Array, Array, Array]:
        data = problem.x, problem.y, problem.offset, problem.costs / total
        value, gradient, hessian = sum_blocks(lambda x, *rest: terms(coef, gram, design(x), *rest), *data)
        return value + diagonal @ coef**2 / 2, gradient + diagonal * coef, add_diagonal(hessian, diagonal)

    # The multinomial Hessian is a difference, which a sketch could make indefinite.
    sketch = None if outputs else rough_gram(len(problem.x), len(diagonal))
    rough = sketch and partial(evaluate, gram=sketch)
    coef, info = newton(evaluate, jnp.zeros_like(diagonal), tol=tol, max_steps=max_steps, rough=rough)
    return coef.reshape(-1, *outputs), info


def _configure(setup: Setup, classes: int, kernel: Any, bandwidth: Any, rank: Any, tol: Any, max_steps: int) -> Method:
    tol = setup.tolerance(tol, _TOLERANCES)
    method = Method(
        "logistic",
        bind(_solve, tol=tol, max_steps=count("max_steps", max_steps)),
        "log",
        LINEAR_GRIDS if kernel is None else KERNEL_GRIDS,
        Centring.WITH_FREE_INTERCEPT,
        classes=count("classes", classes, 2),
        imputable=True,
        remedy="Raise max_steps, tol or the penalty.",
    )
    return on_design(setup, method, kernel, bandwidth, rank)


@configured_by(_configure)
def logistic(
    x: Any,
    y: Any,
    weights: Any = None,
    penalty: Any = 1.0,
    prior: Any = None,
    mask: Any = None,
    fit_intercept: bool = True,
    *,
    classes: int = 2,
    features: Callable[[Array], Array] | None = None,
    kernel: str | KernelFunction | None = None,
    bandwidth: Any = None,
    rank: int | str | None = "auto",
    tol: Any = None,
    max_steps: int = 100,
    key: Any = None,
) -> LinearModel:
    """Minimise mean(w · log loss) + penalty/2 · ‖f − prior‖². scikit-learn's `C` is 1 / (m · penalty).

    Args:
        y: −1/+1 or 0/1; or with `classes` above 2, the integers 0 to classes − 1.
        classes: Above 2, the model is multinomial and gives one logit per class.
        features, kernel, bandwidth, rank: As in `svm`.
        tol: The relative distance from the least objective at which to take one last step.
    """
    return train(_configure, **locals())
