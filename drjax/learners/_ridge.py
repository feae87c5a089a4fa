"""Weighted ridge regression in closed form: for one penalty, for a path of them, or for a radius."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from drjax.base.arrays import Array, safe_divide
from drjax.base.blocks import sum_blocks
from drjax.base.checks import limit_columns
from drjax.base.engines import ops
from drjax.base.results import Info, closed_form
from drjax.learners._linear import Design, Linear, LinearModel
from drjax.learners._pipeline import Intercept, Problem, Request
from drjax.solvers.linalg import add_diagonal, eigh, solve_positive, weighted_gram, whitener


class Moments(NamedTuple):
    """Weighted sums of features and labels, about their weighted means."""

    total: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array


def moments(problem: Problem, design: Design = lambda x: x) -> Moments:
    costs, y = problem.costs, problem.y.reshape(len(problem.y), -1)
    total = costs.sum()
    x_mean = safe_divide(sum_blocks(lambda x, costs: costs @ design(x), problem.x, costs), total)
    y_mean = safe_divide(costs @ y, total)

    def block(x: Array, y: Array, costs: Array) -> Array:
        return weighted_gram(ops.concatenate([design(x) - x_mean, y - y_mean], axis=1), costs)

    products, width = sum_blocks(block, problem.x, y, costs), len(x_mean)
    return Moments(total, x_mean, y_mean, products[:width, :width], products[:width, width:])


def solve_ridge(
    problem: Problem, sums: Moments, penalty: Array, origin: Array, inverse: Callable[[Array], Array] | None = None
) -> Linear:
    """The solution, given `inverse` for (xx + penalty · I)⁻¹ if there is a quicker way to apply it.

    Minimising over the intercept leaves the centred problem plus one more row, at the mean, whose weight is zero if
    the intercept is free. That row is added by Sherman and Morrison's formula, so large means cost no digits.
    With `inverse`, `penalty` may be a vector, which gives a stack of solutions.
    """
    inverse = inverse or (lambda rhs: solve_positive(add_diagonal(sums.xx, penalty), rhs))
    mean = origin + sums.x_mean
    if problem.intercept is Intercept.FREE:
        coef = inverse(sums.xy)
        level, intercept = sums.y_mean, sums.y_mean - mean @ coef
    else:
        held = 1 if problem.intercept is Intercept.NONE else safe_divide(penalty, sums.total + penalty)[..., None]
        solved = inverse(ops.concatenate([sums.xy, mean[:, None]], axis=1))
        centred, towards_mean = solved[..., :-1], held * sums.total * solved[..., -1]
        misfit = (sums.y_mean - mean @ centred) / (1 + towards_mean @ mean)[..., None]
        coef = centred + towards_mean[..., None] * misfit[..., None, :]
        level, intercept = sums.y_mean - held * misfit, (1 - held) * misfit
    parts = coef, level - sums.x_mean @ coef, intercept
    return Linear(*(part if problem.y.ndim == 2 else part[..., 0] for part in parts))


def _penalty_for_radius(problem: Problem, sums: Moments, radius: Array, origin: Array, least: Array) -> Array:
    """The smallest penalty, no less than `least`, whose solution lies within the radius."""

    def excess(log_penalty: Array) -> Array:
        fit = solve_ridge(problem, sums, ops.exp(log_penalty), origin)
        intercept = (problem.intercept is Intercept.PENALIZED) * fit.intercept
        return ops.log((fit.coef**2).sum() + (intercept**2).sum() + 1e-36) - 2 * ops.log(radius)

    def bisect(excess: Callable[[Array], Array], middle: Array) -> Array:
        def halve(step: Array, middle: Array) -> Array:
            return middle + ops.where(excess(middle) > 0, 20, -20) * 0.5 ** step.astype(middle.dtype)

        return lax.fori_loop(0, np.finfo(middle.dtype).nmant + 6, halve, middle)

    # The root lies within e^±40 of the columns' variance, or the constraint is slack.
    middle = ops.stop_gradient(ops.log(ops.trace(sums.xx) + 1e-12))
    root = lax.custom_root(excess, middle, bisect, lambda slope, rhs: rhs * safe_divide(1, slope(ops.ones_like(rhs))))
    return ops.maximum(ops.exp(root) * (root > middle - 39), least)


def _ridge(problem: Problem, penalty: Array, radius: Array | None, origin: Array) -> tuple[Linear, Info]:
    sums = moments(problem)
    if radius is not None:
        penalty = _penalty_for_radius(problem, sums, radius, origin, penalty)
    fit = solve_ridge(problem, sums, penalty, origin)
    return fit, closed_form(fit.coef)


def _path(problem: Problem, penalties: Array, origin: Array) -> tuple[Linear, Info]:
    sums = moments(problem)
    # Diagonalising the inverse at a middling penalty, not xx itself, keeps columns of very different scales accurate.
    xx, pivot = ops.stop_gradient((sums.xx, ops.sqrt(penalties.min()) * ops.sqrt(penalties.max())))
    root = whitener(add_diagonal(xx, pivot))
    spectrum, rotation = eigh(root.T @ root)
    spectrum, basis = ops.clip(spectrum, 0, 1 / pivot), root @ rotation
    gains = 1 / (ops.maximum(1 - pivot * spectrum, 0) + ops.stop_gradient(penalties)[:, None] * spectrum)

    def inverse(rhs: Array) -> Array:
        return ops.custom_linear_solve(
            lambda coef: sums.xx @ coef + penalties[:, None, None] * coef,
            ops.broadcast_to(rhs, (len(penalties), *rhs.shape)),
            lambda _, rhs: basis @ (gains[:, :, None] * (basis.T @ rhs)),
            symmetric=True,
        )

    fits = solve_ridge(problem, sums, penalties, origin, inverse)
    return fits, closed_form(fits.coef, penalties.shape)


def _run(
    request: Request, solve: Callable[..., tuple[Linear, Info]], portable: bool = True, **settings: Any
) -> LinearModel:
    limit_columns("x", request.x.shape[1])
    scaler = request.scaler(centre=True)
    return request.run(
        "ridge",
        solve,
        scaler,
        LinearModel,
        portable=portable,
        origin=scaler.origin + scaler.origin_remainder,
        **settings,
    )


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
        features: A map from the rows to their features, applied here and whenever the model is called.
        radius: Solve the constrained form, with ‖f − prior‖ ≤ radius, in place of the penalised one.

    >>> model = ridge([0.0, 1.0, 2.0], [1.0, 3.0, 5.0], penalty=0.0)
    >>> print(model.coef.round(3), model.intercept.round(3))
    [2.] 1.0
    """
    request = Request(x, y, weights, prior, mask, fit_intercept, features=features)
    if radius is not None:
        penalty, radius = 0.0, request.number("radius", radius, above=0)
    return _run(request, _ridge, radius is None, penalty=request.number("penalty", penalty, at_least=0), radius=radius)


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
    """`ridge` for many positive penalties from one factorisation, as a batch of models with a leading penalty axis."""
    request = Request(x, y, weights, prior, mask, fit_intercept, features=features)
    return _run(request, _path, penalties=request.number("penalties", penalties, above=0, ndim=1))
