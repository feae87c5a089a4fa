"""The weighted support vector machine (Cortes and Vapnik 1995), linear or with a kernel.

    minimise  Σ cᵢ · max(0, 1 − sᵢ (offsetᵢ + zᵢ·θ)) + ½ Σ penaltyⱼ θⱼ²

Here cᵢ is row i's cost, sᵢ = ±1 its label, offsetᵢ the prior's score, and zᵢ the row's features with the intercept's
constant. With more than two classes, each is fitted against the rest.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.blocks import map_blocks
from drjax._base.pytrees import bind
from drjax._base.results import Info, worst
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax.kernels._functions import KernelFunction
from drjax.learners._linear import Design, LinearModel, on_design
from drjax.learners._problem import Centring, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.solvers._hinge import solve_hinge
from drjax.typing import Key, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_TOLERANCES = 3e-5, 1e-9  # in float32 and in float64
_GRIDS = np.logspace(-4, 1, 9), np.logspace(-3, 1, 9)


def _solve(problem: Problem, design: Design, penalties: Array, tol: Array, max_steps: int) -> tuple[Array, Info]:
    rows = map_blocks(design, problem.x)

    def separate(positive: Array, offset: Array) -> tuple[Array, Info]:
        signs = jnp.where(positive, 1, -1).astype(rows.dtype)
        return solve_hinge(rows, signs, offset, problem.costs, penalties, tol=tol, max_steps=max_steps)

    if problem.offset.ndim == 1:
        return separate(problem.y > 0, problem.offset)
    each_class = problem.y == jnp.arange(problem.offset.shape[1])[:, None]
    coef, info = jax.lax.map(lambda one: separate(*one), (each_class, problem.offset.T))
    return coef.T, worst(info)


@dataclass(frozen=True)
class SVM(LearnerSettings):
    classes: int
    kernel: str | KernelFunction | None
    bandwidth: Scalar | None
    rank: int | str | None
    tol: Scalar | None
    max_steps: int

    def configure(self, setup: Setup) -> Method:
        tol = setup.tolerance(self.tol, _TOLERANCES)
        method = Method(
            "svm",
            bind(_solve, tol=tol, max_steps=count("max_steps", self.max_steps)),
            "error",
            _GRIDS,
            Centring.WITH_FREE_INTERCEPT,
            classes=count("classes", self.classes, 2),
            needs_penalty=True,
            remedy="Raise max_steps, tol or the penalty.",
        )
        return on_design(setup, method, self.kernel, self.bandwidth, self.rank)


@configured_by(SVM)
def svm(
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
    """Minimise mean(w · max(0, 1 − y f)) + penalty/2 · ‖f − prior‖². scikit-learn's `C` is 1 / (m · penalty).

    Args:
        y: −1/+1 or 0/1; or with `classes` above 2, the integers 0 to classes − 1.
        classes: Above 2, each class is fitted against the rest, and the model gives one margin per class.
        features: A map from the rows to their features.
        kernel: None for a linear model. A kernel model has no `coef`.
        bandwidth: The kernel's σ. The default is the median distance.
        rank: The number of Nyström features, or None for the exact kernel, which takes at most 4,096 rows. "auto"
            is None up to 1,024 rows and 512 beyond.
        tol: The relative distance from the least objective: 3e-5 in float32 and 1e-9 in float64 by default.
    """
    settings = SVM(classes, kernel, bandwidth, rank, tol, max_steps)
    return train(settings, x, y, weights, penalty, prior, mask, fit_intercept, features=features, key=key)
