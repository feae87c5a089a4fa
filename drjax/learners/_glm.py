"""A linear or kernel model under any convex loss.

    minimise  Σ cᵢ · loss(yᵢ, offsetᵢ + zᵢ·θ) + ½ Σ penaltyⱼ θⱼ²

Here cᵢ is row i's cost, offsetᵢ the prior's score, and zᵢ the row's features with the intercept's constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import normalized
from drjax._base.blocks import map_blocks
from drjax._base.programs import run
from drjax._base.pytrees import bind
from drjax._base.results import Info
from drjax._inputs.arrays import Numbers
from drjax._inputs.checks import Checks, count
from drjax._inputs.options import configured_by
from drjax.kernels._functions import KernelFunction
from drjax.learners._linear import Design, LinearModel, on_design
from drjax.learners._problem import KERNEL_GRIDS, LINEAR_GRIDS, Centring, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.losses import Loss
from drjax.solvers._convex import minimize_loss, slopes
from drjax.typing import Key, Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_TOLERANCES = 2e-6, 1e-10  # in float32 and in float64
_TEST_ROWS = 64
_TEST_SCORES = np.sinh(np.linspace(-12, 12, 97)) / 10  # at which a caller's loss is checked, about 0 and each label


def _solve(
    problem: Problem, design: Design, penalties: Array, loss: Loss, tol: Array, max_steps: int
) -> tuple[Array, Info]:
    # The solver needs a distance from the first scores within which most of the loss's kinks lie.
    width = lax.stop_gradient(2 * normalized(problem.weights) @ abs(problem.y - problem.offset))
    y = _filled(problem)
    return minimize_loss(
        lambda scores: loss(y, scores + problem.offset),
        map_blocks(design, problem.x),
        problem.costs,
        penalties,
        width + (width == 0),
        tol=tol,
        max_steps=max_steps,
    )


def _filled(problem: Problem) -> Array:
    """The labels, with a real one on each absent row, as the loss may be undefined at 0."""
    return jnp.where(problem.mask, problem.y, problem.y[jnp.argmax(problem.mask)])


def _root(rising: Callable[[Array], Array], dtype: Any) -> Array:
    """By bisection over 24 decades on either side of 0."""

    def halve(step: Array, middle: Array) -> Array:
        return middle + jnp.where(rising(1e-12 * jnp.sinh(middle)) < 0, 28, -28) * 0.5 ** step.astype(dtype)

    return 1e-12 * jnp.sinh(lax.fori_loop(0, 24, halve, jnp.zeros((), dtype)))


def _curvature(problem: Problem, loss: Loss) -> Array:
    """Of the mean loss about the best constant b, as a secant, since a loss with kinks has no second derivative.

    With g(f) = mean loss′(y, f), it is (g(b + h) − g(b − h)) / 2h, for the h at which that rise is mean |loss′(y, b)|.
    """
    y, weights, loss = lax.stop_gradient((_filled(problem), normalized(problem.weights), loss))

    def slope(score: Array) -> Array:
        return slopes(lambda scores: loss(y, scores), jnp.full_like(y, score))

    best = _root(lambda score: weights @ slope(score), y.dtype)
    rise = weights @ abs(slope(best))
    width = _root(lambda width: weights @ (slope(best + width) - slope(best - width)) - rise, y.dtype)
    return jnp.where(rise * width > 0, rise / (2 * width), 1)


def _inspect_loss(loss: Loss, y: Array) -> tuple[Array, Array, Array]:
    """Whether the loss is finite at a score of 0, has a slope, and has one that never falls."""
    grid = jnp.asarray(_TEST_SCORES, y.dtype)[:, None]
    grid = jnp.sort(jnp.concatenate([grid + 0 * y, grid + y]), axis=0)
    slope = jax.vmap(lambda scores: slopes(partial(loss, y), scores))(grid)
    slope = jnp.where(jnp.isfinite(slope), slope, jnp.nan)
    scale = abs(slope[1:]) + jnp.nanmedian(abs(slope), axis=0).min()
    falls = jnp.diff(slope, axis=0) < -1e-3 * scale
    finite = jnp.isfinite(loss(y, 0 * y)).all()
    sloped = (abs(slope) > 0).any()
    return finite, sloped, ~falls.any()


def check_labels(checks: Checks, y: Numbers, mask: Numbers | None, loss: Loss) -> None:
    if y.ndim != 1:
        raise ValueError(f"y has shape {y.shape}, but this loss fits one label per row. Use vmap for several.")
    if loss.logarithmic:
        checks.require(y >= 0, "y has negative values, which the Poisson loss doesn't allow. Choose another loss.")
    elif loss.is_callers_own:
        spread = np.arange(_TEST_ROWS) * len(y) // _TEST_ROWS
        some = y[spread] if mask is None else y[spread] + ~mask[spread] * y[mask.argmax()]
        finite, sloped, convex = run(_inspect_loss, loss, 1.0 * some)
        checks.require(
            finite, "loss is NaN or infinite at a score of 0. Define it for every score, as exp(score) does."
        )
        checks.require(sloped, "loss has no slope in the score, so it can't be minimised. Use a convex surrogate.")
        checks.require(convex, "loss isn't convex in the score. Check its sign, or use a convex one.")


@dataclass(frozen=True)
class GLM(LearnerSettings):
    loss: str | losses.LossFunction
    delta: Scalar | None
    quantile: Scalar | None
    kernel: str | KernelFunction | None
    bandwidth: Scalar | None
    rank: int | str | None
    tol: Scalar | None
    max_steps: int

    def _checked_loss(self, setup: Setup) -> Loss:
        loss = losses.get(self.loss)
        if loss.counts_mistakes:
            raise ValueError(f'loss is {loss.name!r}, which isn\'t convex. Use "hinge" or "log".')
        parameters = ("delta", "huber", self.delta, np.inf), ("quantile", "quantile", self.quantile, 1)
        for name, owner, value, below in parameters:
            if value is not None:
                if loss.name != owner:
                    raise ValueError(f'{name} has no effect on this loss. Also pass loss="{owner}".')
                loss = loss.using(**{name: setup.number(name, value, above=0, below=below)})
        return loss

    def configure(self, setup: Setup) -> Method:
        loss = self._checked_loss(setup)
        tol = setup.tolerance(self.tol, _TOLERANCES)
        method = Method(
            "glm",
            bind(_solve, loss=loss, tol=tol, max_steps=count("max_steps", self.max_steps)),
            loss,
            LINEAR_GRIDS if self.kernel is None else KERNEL_GRIDS,
            Centring.WITH_FREE_INTERCEPT,
            classes=2 if loss.of_classes else None,
            check_labels=bind(check_labels, loss=loss),
            grid_unit=bind(_curvature, loss=loss),
            remedy="Raise max_steps, tol or the penalty.",
        )
        return on_design(setup, method, self.kernel, self.bandwidth, self.rank)


@configured_by(GLM)
def glm(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    loss: str | losses.LossFunction = "poisson",
    delta: Scalar | None = None,
    quantile: Scalar | None = None,
    features: Predictor | None = None,
    kernel: str | KernelFunction | None = None,
    bandwidth: Scalar | None = None,
    rank: int | str | None = "auto",
    tol: Scalar | None = None,
    max_steps: int = 300,
    key: Key | None = None,
) -> LinearModel:
    """Minimise mean(w · loss(y, f)) + penalty/2 · ‖f − prior‖², for any loss that is convex in the score f.

    The model gives raw scores, which for "poisson" are the logarithm of the mean. For weights with mean 1, the
    penalty is the `alpha` of scikit-learn's `PoissonRegressor`.

    Args:
        loss: "poisson", "huber", "quantile" or another name from `drjax.losses`; or a function of (y, scores) in
            `jax.numpy` that gives one loss per row. It may have kinks, and must be finite at every score.
        delta: Where Huber's loss turns linear, in the labels' units. It is 1 by default.
        quantile: The level of the "quantile" loss, ½ by default.
        features, kernel, bandwidth, rank: As in `svm`.
        tol: The relative distance from the least objective at which to take one last step.

    >>> print(f"{np.exp(glm([0.0, 1.0, 2.0], [1.0, 3.0, 9.0], penalty=0.0).coef[0]):.2f}")
    3.00
    """
    settings = GLM(loss, delta, quantile, kernel, bandwidth, rank, tol, max_steps)
    return train(settings, x, y, weights, penalty, prior, mask, fit_intercept, features=features, key=key)
