"""Weighted kernel ridge regression, exact or on Nyström features."""

from typing import Any

import jax.numpy as jnp

from drjax.base.arrays import Array
from drjax.base.model import Model
from drjax.base.results import Info, closed_form
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction
from drjax.kernels.products import Expansion
from drjax.learners._linear import kernel_features
from drjax.learners._pipeline import Intercept, Problem, Request
from drjax.learners._ridge import moments, solve_ridge
from drjax.solvers.linalg import add_diagonal, solve

MAX_EXACT_ROWS = 8192


def solve_kernel_ridge(problem: Problem, kernel: Kernel, penalty: Array, rank: int | None) -> tuple[Expansion, Info]:
    if rank is not None:
        features = kernel_features(problem, kernel, rank)
        fit = solve_ridge(problem, moments(problem, features), penalty, jnp.zeros_like(penalty))
        return features.expansion(fit.coef, fit.level), closed_form(fit.coef)

    kernel = with_bandwidth(kernel, problem.pilot(), problem.seed)
    y = problem.y.reshape(len(problem.y), -1)
    base = (problem.intercept is Intercept.FREE) * problem.costs @ y / problem.costs.sum()
    # (CK + penalty · I) coef = C · residuals, with C the rows' costs: no root of a weight, and no division by one.
    costs = problem.costs[:, None]
    system = add_diagonal(costs * kernel(problem.x, problem.x), penalty)
    solved = solve(system, costs * jnp.concatenate([y - base, jnp.ones_like(y[:, :1])], axis=1))
    # The coefficients sum to zero for a free intercept, and to the intercept for a penalised one.
    level = solved[:, :-1].sum(axis=0) / (solved[:, -1].sum() + (problem.intercept is not Intercept.FREE))
    level *= problem.intercept is not Intercept.NONE
    coef = (solved[:, :-1] - solved[:, -1:] * level).reshape(problem.y.shape)
    return Expansion(kernel, problem.x, coef, (base + level).reshape(coef.shape[1:])), closed_form(coef)


def kernel_ridge(
    x: Any,
    y: Any,
    weights: Any = None,
    penalty: Any = 1.0,
    prior: Any = None,
    mask: Any = None,
    fit_intercept: bool = True,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Any = None,
    rank: int | str | None = "auto",
    key: Any = None,
) -> Model:
    """`ridge` in a kernel's space. With `fit_intercept=False` it is scikit-learn's, with `alpha` = m · penalty.

    Args:
        bandwidth: The kernel's σ. The default is the median distance.
        rank: The number of Nyström features, or None for the exact kernel, which takes at most 8,192 rows. "auto"
            is None up to 1,024 rows and 512 beyond.
    """
    request = Request(x, y, weights, prior, mask, fit_intercept, key=key)
    scaler, checked, rank = request.kernel("kernel_ridge", kernel, bandwidth, rank, MAX_EXACT_ROWS)
    penalty = request.number("penalty", penalty, above=0)
    return request.run("kernel_ridge", solve_kernel_ridge, scaler, Model, kernel=checked, penalty=penalty, rank=rank)
