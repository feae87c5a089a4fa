"""Weighted ridge regression in closed form.

    minimise  mean(w · ½ (y − prior(x) − x·β − b)²) + penalty/2 · ‖β‖²

With a free intercept b, and sums taken about the weighted means, β = (Σ w x xᵀ + penalty · I)⁻¹ Σ w x (y − prior(x)).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
from drjax.learners._problem import LINEAR_GRIDS, Centring, Intercept, Method, Problem
from drjax.learners._ridge_radius import penalty_for_radius
from drjax.learners._ridge_spectrum import inverses
from drjax.learners._train import Setup, train
from drjax.solvers._linalg import add_diagonal, solve_positive, weighted_gram

_REGULAR = 100  # a penalty of this many roundings of the largest variance makes the system safely regular


class Moments(NamedTuple):
    """Weighted sums of features and of what the prior leaves of the labels, about their weighted means."""

    total: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array


def moments(problem: Problem, design: Design = lambda x: x) -> Moments:
    costs, y = problem.costs, problem.residuals
    shares = safe_divide(costs, costs.sum())
    x_mean, y_mean = sum_blocks(lambda x, shares: shares @ design(x), problem.x, shares), shares @ y

    def block(x: Array, y: Array, costs: Array) -> Array:
        return weighted_gram(jnp.concatenate([design(x) - x_mean, y - y_mean], axis=1), costs)

    products, width = sum_blocks(block, problem.x, y, costs), len(x_mean)
    return Moments(costs.sum(), x_mean, y_mean, products[:width, :width], products[:width, width:])


def _minimizer(problem: Problem, sums: Moments, penalty: Array, inverse: Callable[[Array], Array]) -> Linear:
    """`inverse` applies (xx + penalty · I)⁻¹. A vector of penalties gives a stack of solutions."""
    mean = problem.origin + sums.x_mean
    if problem.intercept is Intercept.FREE:
        coef = inverse(sums.xy)
        level, intercept = sums.y_mean, sums.y_mean - mean @ coef
    else:
        # An intercept that isn't free leaves one more row, at the mean. Sherman and Morrison's formula adds it, so
        # that large means cost no digits.
        held = 1 if problem.intercept is Intercept.NONE else safe_divide(penalty, sums.total + penalty)[..., None]
        solved = inverse(jnp.concatenate([sums.xy, mean[:, None]], axis=1))
        centred, towards_mean = solved[..., :-1], held * sums.total * solved[..., -1]
        misfit = (sums.y_mean - mean @ centred) / (1 + towards_mean @ mean)[..., None]
        coef = centred + towards_mean[..., None] * misfit[..., None, :]
        level, intercept = sums.y_mean - held * misfit, (1 - held) * misfit
    parts = coef, level - sums.x_mean @ coef, intercept
    return Linear(*(part if problem.y.ndim == 2 else part.squeeze(-1) for part in parts))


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


def _configure(setup: Setup, radius: Any = None) -> Method:
    limit_columns("x", setup.columns)
    solve = in_smaller_dimension(
        bind(_ridge, radius=None if radius is None else setup.number("radius", radius, above=0))
    )
    path = in_smaller_dimension(bind(_ridge_path))
    return Method("ridge", solve, "squared", LINEAR_GRIDS, Centring.ANY, LinearModel, path=path, imputable=True)


@configured_by(_configure)
def ridge(
    x: Any,
    y: Any,
    weights: Any = None,
    penalty: Any = 1.0,
    prior: Any = None,
    mask: Any = None,
    fit_intercept: bool = True,
    *,
    features: Callable[[Array], Array] | None = None,
    radius: Any = None,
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
    return train(_configure, **locals())


def ridge_path(
    x: Any,
    y: Any,
    weights: Any = None,
    penalties: Any = (1e-4, 1e-3, 1e-2, 1e-1, 1.0),
    prior: Any = None,
    mask: Any = None,
    fit_intercept: bool = True,
    *,
    features: Callable[[Array], Array] | None = None,
) -> LinearModel:
    """`ridge` for many penalties from one factorisation, as a batch of models with a leading penalty axis."""
    return train(_configure, **locals())
