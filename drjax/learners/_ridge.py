"""Weighted ridge regression in closed form.

    minimise  mean(w · ½ (y − prior(x) − x·β − b)²) + penalty/2 · ‖β‖²

With a free intercept b, and sums taken about the weighted means, β = (Σ w x xᵀ + penalty · I)⁻¹ Σ w x (y − prior(x)).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import safe_divide
from drjax._base.batching import only_if
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind, take
from drjax._base.results import Info, closed_form
from drjax._inputs.checks import limit_columns
from drjax._inputs.options import configured_by
from drjax.learners._linear import Design, Linear, LinearModel, in_smaller_dimension
from drjax.learners._problem import RIDGE_GRIDS, Centring, Intercept, Method, Problem
from drjax.learners._ridge_radius import penalty_for_radius
from drjax.learners._ridge_spectrum import inverses
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.solvers._linalg import add_diagonal, solve_positive, weighted_gram
from drjax.typing import Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_REGULAR = 100  # a penalty of this many roundings of the largest variance makes the system safely regular


class Moments(NamedTuple):
    """Weighted sums of features and of what the prior leaves of the labels, about their weighted means."""

    total: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array


def moments(problem: Problem, design: Design = lambda x: x) -> Moments:
    """xx = Σ cᵢ (xᵢ − x̄)(xᵢ − x̄)ᵀ and xy = Σ cᵢ (xᵢ − x̄)(yᵢ − ȳ)ᵀ, for the costs cᵢ, whose sum is `total`."""
    costs = problem.costs
    y = problem.residuals
    weights = safe_divide(costs, costs.sum())
    x_mean = sum_blocks(lambda x, weights: weights @ design(x), problem.x, weights)
    y_mean = weights @ y

    def block(x: Array, y: Array, costs: Array) -> Array:
        return weighted_gram(jnp.concatenate([design(x) - x_mean, y - y_mean], axis=1), costs)

    products = sum_blocks(block, problem.x, y, costs)
    width = len(x_mean)
    return Moments(costs.sum(), x_mean, y_mean, products[:width, :width], products[:width, width:])


def _minimizer(problem: Problem, sums: Moments, penalty: Array, inverse: Callable[[Array], Array]) -> Linear:
    """`inverse` applies (xx + penalty · I)⁻¹. A vector of penalties gives a stack of solutions.

    A free intercept is b = ȳ − x̄·β. Otherwise b = (1 − s)(ȳ − x̄·β), with the shrinkage s = penalty / (total + penalty),
    or 1 for no intercept. That leaves one more row in β's problem, at (x̄, ȳ) and with the cost s · total.
    """
    mean = problem.origin + sums.x_mean
    if problem.intercept is Intercept.FREE:
        coef = inverse(sums.xy)
        fit_at_mean = sums.y_mean
        intercept = sums.y_mean - mean @ coef
    else:
        # Sherman and Morrison's formula adds that row, so that large means cost no digits.
        shrinkage = 1 if problem.intercept is Intercept.NONE else safe_divide(penalty, sums.total + penalty)[..., None]
        solved = inverse(jnp.concatenate([sums.xy, mean[:, None]], axis=1))
        centred_coef = solved[..., :-1]
        towards_mean = shrinkage * sums.total * solved[..., -1]
        residual = (sums.y_mean - mean @ centred_coef) / (1 + towards_mean @ mean)[..., None]  # ȳ − x̄·β
        coef = centred_coef + towards_mean[..., None] * residual[..., None, :]
        fit_at_mean = sums.y_mean - shrinkage * residual
        intercept = (1 - shrinkage) * residual
    level = fit_at_mean - sums.x_mean @ coef
    return Linear(*(part if problem.y.ndim == 2 else part.squeeze(-1) for part in (coef, level, intercept)))


def solve_ridge(problem: Problem, sums: Moments, penalty: Array) -> Linear:
    return _minimizer(problem, sums, penalty, partial(solve_positive, add_diagonal(sums.xx, penalty)))


def _solve_path(problem: Problem, sums: Moments, penalties: Array) -> Linear:
    return _minimizer(problem, sums, penalties, inverses(sums.xx, penalties, sums.xy.shape[1]))


def _ridge(problem: Problem, penalty: Array, radius: Array | None) -> tuple[Linear, Info]:
    sums = moments(problem)

    def squared_norm(penalty: Array) -> Array:
        fit = solve_ridge(problem, sums, penalty)
        return (fit.coef**2).sum() + (problem.intercept is Intercept.PENALIZED) * (fit.intercept**2).sum()

    penalty = penalty if radius is None else penalty_for_radius(squared_norm, radius, jnp.trace(sums.xx))
    singular = penalty <= _REGULAR * jnp.finfo(penalty.dtype).eps * sums.xx.max()
    fit = only_if(
        singular, lambda: take(_solve_path(problem, sums, penalty[None]), 0), solve_ridge(problem, sums, penalty)
    )
    return fit, closed_form(fit.coef)


def _ridge_path(problem: Problem, penalties: Array) -> tuple[Linear, Info]:
    fits = _solve_path(problem, moments(problem), penalties)
    return fits, closed_form(fits.coef, penalties.shape)


@dataclass(frozen=True)
class Ridge(LearnerSettings):
    radius: Scalar | None

    def configure(self, setup: Setup) -> Method:
        limit_columns("x", setup.columns)
        radius = None if self.radius is None else setup.number("radius", self.radius, above=0)
        solve = in_smaller_dimension(bind(_ridge, radius=radius))
        path = in_smaller_dimension(bind(_ridge_path))
        return Method("ridge", solve, "squared", RIDGE_GRIDS, Centring.ANY, LinearModel, path=path, imputable=True)


@configured_by(Ridge)
def ridge(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    features: Predictor | None = None,
    radius: Scalar | None = None,
) -> LinearModel:
    """Minimise mean(w · ½(y − f)²) + penalty/2 · ‖f − prior‖². scikit-learn's `alpha` is m · penalty.

    Args:
        y: Of shape (rows,) or (rows, outputs).
        penalty: At 0, the result is the best fit of least norm.
        features: A map from the rows to their features, applied here and whenever the model is called.
        radius: Solve the constrained form, with ‖f − prior‖ ≤ radius, in place of the penalised one.

    >>> model = ridge([0.0, 1.0, 2.0], [1.0, 3.0, 5.0], penalty=0.0)
    >>> print(model.coef.round(3), model.intercept.round(3))
    [2.] 1.0
    """
    return train(Ridge(radius), x, y, weights, penalty, prior, mask, fit_intercept, features=features)


def ridge_path(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalties: Vector = (1e-4, 1e-3, 1e-2, 1e-1, 1.0),
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    features: Predictor | None = None,
) -> LinearModel:
    """`ridge` for many penalties from one factorisation, as a batch of models with a leading penalty axis."""
    settings = Ridge(radius=None)
    return train(settings, x, y, weights, None, prior, mask, fit_intercept, features=features, penalties=penalties)
