"""Weighted kernel ridge regression, exact or on Nyström features."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.pytrees import bind
from drjax._base.results import Info, closed_form
from drjax._inputs.model import Model
from drjax._inputs.options import configured_by
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction
from drjax.kernels._products import Expansion
from drjax.learners._linear import kernel_features
from drjax.learners._problem import KERNEL_GRIDS, Centring, Intercept, Method, Problem
from drjax.learners._ridge import moments, solve_ridge
from drjax.learners._train import Setup, train
from drjax.solvers._linalg import add_diagonal, solve

MAX_EXACT_ROWS = 8192


def solve_kernel_ridge(problem: Problem, penalty: Array, kernel: Kernel, rank: int | None) -> tuple[Expansion, Info]:
    if rank is not None:
        features = kernel_features(problem, kernel, rank)
        fit = solve_ridge(replace(problem, origin=0 * penalty), moments(problem, features), penalty)
        return features.expansion(fit.coef, fit.level), closed_form(fit.coef)

    kernel = with_bandwidth(kernel, problem.subsample.head(BANDWIDTH_ROWS))
    y = problem.residuals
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


def _configure(setup: Setup, kernel: Any, bandwidth: Any, rank: Any) -> Method:
    method = Method(
        "kernel_ridge", bind(solve_kernel_ridge), "squared", KERNEL_GRIDS, Centring.CENTRED, needs_penalty=True
    )
    return setup.with_kernel(method, kernel, bandwidth, rank, MAX_EXACT_ROWS)


@configured_by(_configure)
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
    return train(_configure, **locals())
