"""Weighted logistic regression, binary and multinomial, by Newton's method."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind
from drjax._base.results import Info
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax.kernels._functions import KernelFunction
from drjax.learners._linear import Design, LinearModel, on_design
from drjax.learners._multinomial import solve_multinomial
from drjax.learners._problem import KERNEL_GRIDS, LINEAR_GRIDS, Centring, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.solvers._linalg import Gram, add_diagonal, rough_gram, weighted_gram
from drjax.solvers._newton import newton
from drjax.typing import Key, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_TOLERANCES = 1e-6, 1e-12  # in float32 and in float64
_PATH_SLACK = 100  # a fit that starts from its neighbour's is so close that its last step gains more digits


def _binary_terms(
    coef: Array, gram: Gram, rows: Array, y: Array, offset: Array, costs: Array
) -> tuple[Array, Array, Array]:
    """With labels yᵢ from 0 to 1, costs cᵢ and probabilities pᵢ = sigmoid(xᵢ·β + offsetᵢ):

    value = −Σ cᵢ (yᵢ log pᵢ + (1 − yᵢ) log(1 − pᵢ)),  gradient = Σ cᵢ (pᵢ − yᵢ) xᵢ,  Hessian = Σ cᵢ pᵢ (1 − pᵢ) xᵢ xᵢᵀ.
    """
    logits = rows @ coef + offset
    positive = jax.nn.sigmoid(logits)
    negative = jax.nn.sigmoid(-logits)  # 1 − p would lose its digits
    value = costs @ (jax.nn.softplus(-abs(logits)) + jnp.where(logits > 0, 1 - y, -y) * logits)
    gradient = (costs * ((1 - y) * positive - y * negative)) @ rows
    return value, gradient, gram(rows, costs * (positive * negative + 1e-12))


def _solve_binary(problem: Problem, design: Design, penalties: Array, tol: Array, max_steps: int) -> tuple[Array, Info]:
    """Minimise Σ cᵢ · log lossᵢ + ½ Σ penaltyⱼ βⱼ², divided by Σ cᵢ so that `tol` is free of the weights' scale."""
    total = problem.costs.sum()
    diagonal = penalties / total

    def evaluate(coef: Array, gram: Gram = weighted_gram) -> tuple[Array, Array, Array]:
        data = problem.x, problem.y, problem.offset, problem.costs / total
        value, gradient, hessian = sum_blocks(lambda x, *rest: _binary_terms(coef, gram, design(x), *rest), *data)
        return value + diagonal @ coef**2 / 2, gradient + diagonal * coef, add_diagonal(hessian, diagonal)

    sketch = rough_gram(len(problem.x), len(diagonal))
    rough = sketch and partial(evaluate, gram=sketch)
    return newton(evaluate, jnp.zeros_like(diagonal), tol=tol, max_steps=max_steps, rough=rough)


@dataclass(frozen=True)
class Logistic(LearnerSettings):
    classes: int
    kernel: str | KernelFunction | None
    bandwidth: Scalar | None
    rank: int | str | None
    tol: Scalar | None
    max_steps: int

    def configure(self, setup: Setup) -> Method:
        tol = setup.tolerance(self.tol, _TOLERANCES)
        classes = count("classes", self.classes, 2)
        max_steps = count("max_steps", self.max_steps)
        method = Method(
            "logistic",
            bind(_solve_binary if classes == 2 else solve_multinomial, tol=tol, max_steps=max_steps),
            "log",
            LINEAR_GRIDS if self.kernel is None else KERNEL_GRIDS,
            Centring.WITH_FREE_INTERCEPT,
            classes=classes,
            path=None if classes == 2 else bind(solve_multinomial, tol=_PATH_SLACK * tol, max_steps=max_steps),
            imputable=True,
            remedy="Raise max_steps, tol or the penalty.",
        )
        return on_design(setup, method, self.kernel, self.bandwidth, self.rank)


@configured_by(Logistic)
def logistic(
    x: Rows,
    y: Vector,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    classes: int = 2,
    features: Predictor | None = None,
    kernel: str | KernelFunction | None = None,
    bandwidth: Scalar | None = None,
    rank: int | str | None = "auto",
    tol: Scalar | None = None,
    max_steps: int = 100,
    key: Key | None = None,
) -> LinearModel:
    """Minimise mean(w · log loss) + penalty/2 · ‖f − prior‖². scikit-learn's `C` is 1 / (m · penalty).

    Args:
        y: −1/+1 or 0/1; or with `classes` above 2, the integers 0 to classes − 1.
        classes: Above 2, the model is multinomial and gives one logit per class.
        features, kernel, bandwidth, rank: As in `svm`.
        tol: The relative distance from the least objective at which to take one last step.
    """
    settings = Logistic(classes, kernel, bandwidth, rank, tol, max_steps)
    return train(settings, x, y, weights, penalty, prior, mask, fit_intercept, features=features, key=key)
