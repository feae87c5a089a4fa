"""Weighted kernel ridge regression, exact or on Nyström features.

    minimise  Σ cᵢ · ½ (rᵢ − δ(xᵢ) − b)² + penalty/2 · ‖δ‖²

Here cᵢ is row i's cost, rᵢ what the prior leaves of its label, and the norm is the kernel's. By the representer
theorem, δ(x) = Σ αⱼ k(x, xⱼ).
"""

from dataclasses import dataclass, replace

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
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.solvers._linalg import add_diagonal, solve
from drjax.typing import Key, Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

MAX_EXACT_ROWS = 8192


def _solve_exactly(problem: Problem, penalty: Array, kernel: Kernel) -> tuple[Expansion, Info]:
    """(CK + penalty · I) α = C (r − b), with C = diag(c). This form takes no root of a weight, and divides by none.

    The solution is linear in b, so it is found for r and for a constant. Then Σ α = 0 fixes a free intercept, and
    Σ α = b a penalised one.
    """
    free = problem.intercept is Intercept.FREE
    residuals = problem.residuals
    mean = free * problem.costs @ residuals / problem.costs.sum()
    costs = problem.costs[:, None]
    system = add_diagonal(costs * kernel(problem.x, problem.x), penalty)
    solved = solve(system, costs * jnp.concatenate([residuals - mean, jnp.ones_like(residuals[:, :1])], axis=1))
    for_residuals = solved[:, :-1]
    for_constant = solved[:, -1:]
    level = for_residuals.sum(axis=0) / (solved[:, -1].sum() + (not free))  # b, less the mean
    level *= problem.intercept is not Intercept.NONE
    coef = (for_residuals - for_constant * level).reshape(problem.y.shape)
    intercept = (mean + level).reshape(coef.shape[1:])
    return Expansion(kernel, problem.x, coef, intercept), closed_form(coef)


def solve_kernel_ridge(problem: Problem, penalty: Array, kernel: Kernel, rank: int | None) -> tuple[Expansion, Info]:
    """With a `rank`, this is plain ridge regression on that many features."""
    if rank is None:
        return _solve_exactly(problem, penalty, with_bandwidth(kernel, problem.subsample.head(BANDWIDTH_ROWS)))
    features = kernel_features(problem, kernel, rank)
    fit = solve_ridge(replace(problem, origin=0 * penalty), moments(problem, features), penalty)
    return features.expansion(fit.coef, fit.level), closed_form(fit.coef)


@dataclass(frozen=True)
class KernelRidge(LearnerSettings):
    kernel: str | KernelFunction
    bandwidth: Scalar | None
    rank: int | str | None

    def configure(self, setup: Setup) -> Method:
        solve = bind(solve_kernel_ridge)
        method = Method("kernel_ridge", solve, "squared", KERNEL_GRIDS, Centring.CENTRED, needs_penalty=True)
        return setup.with_kernel(method, self.kernel, self.bandwidth, self.rank, MAX_EXACT_ROWS)


@configured_by(KernelRidge)
def kernel_ridge(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Scalar | None = None,
    rank: int | str | None = "auto",
    key: Key | None = None,
) -> Model:
    """`ridge` in a kernel's space. With `fit_intercept=False` it is scikit-learn's, with `alpha` = m · penalty.

    Args:
        bandwidth: The kernel's σ. The default is the median distance.
        rank: The number of Nyström features, or None for the exact kernel, which takes at most 8,192 rows. "auto"
            is None up to 1,024 rows and 512 beyond.
    """
    return train(KernelRidge(kernel, bandwidth, rank), x, y, weights, penalty, prior, mask, fit_intercept, key=key)
