"""Gaussian process regression: kernel ridge's mean, with its predictive variance."""

from typing import Any

import jax
import jax.numpy as jnp

from drjax.base.arrays import Array
from drjax.base.blocks import map_blocks
from drjax.base.model import Model
from drjax.base.pytrees import pytree
from drjax.base.results import Info
from drjax.kernels.functions import Kernel, KernelFunction
from drjax.kernels.products import Expansion
from drjax.learners._kernel_ridge import MAX_EXACT_ROWS, intercept_variance, smooth, solve_kernel_ridge
from drjax.learners._linear import kernel_features
from drjax.learners._pipeline import Problem, Request
from drjax.learners._ridge import moments
from drjax.solvers.linalg import add_diagonal, solve_positive


@pytree
class _Variance:
    """amplitude · (k(x, x) − k·explained·k + (1 − k·constant)² · intercept), with k = k(x, centres)."""

    kernel: Kernel
    centres: Array
    explained: Array
    constant: Array
    intercept: Array
    amplitude: Array

    def __call__(self, x: Array) -> Array:
        def block(x: Array) -> Array:
            cross = self.kernel(x, self.centres)
            own = jax.vmap(lambda row: self.kernel(row[None], row[None])[0, 0])(x)
            left = jnp.maximum(own - (cross @ self.explained * cross).sum(axis=1), 0)
            return self.amplitude * (left + (1 - cross @ self.constant) ** 2 * self.intercept)

        return map_blocks(block, x, block_rows=1024)


@pytree
class _Posterior:
    mean: Expansion
    variance: _Variance
    noise: Array

    def __call__(self, x: Array) -> Array:
        return self.mean(x)


@pytree
class GaussianProcess(Model):
    """A `Model` that also gives its uncertainty."""

    def variance(self, x_new: Any) -> jax.Array:
        """The posterior variance of f at each row. Add `noise` for that of a new label."""
        if self.info.converged.ndim:
            return jax.vmap(lambda model: model.variance(x_new))(self)
        x, single = self.inputs.rows(x_new)
        variances = self.inputs.apply(self.function.variance, x)
        return variances[0] if single else variances

    @property
    def noise(self) -> jax.Array:
        """The variance of a label of weight 1 about f: amplitude · m · penalty."""
        return self.function.noise


def _solve(
    problem: Problem, kernel: Kernel, penalty: Array, rank: int | None, amplitude: Array | None
) -> tuple[_Posterior, Info]:
    mean, info = solve_kernel_ridge(problem, kernel, penalty, rank)
    identity = jnp.eye(len(mean.centres), dtype=penalty.dtype)
    if rank is None:
        explained = smooth(problem, mean.kernel, penalty, identity)
        constant, precision = explained.sum(axis=1), explained.sum()
    else:
        features = kernel_features(problem, kernel, rank)
        sums, root = moments(problem, features), features.whitener
        centred_inverse = solve_positive(add_diagonal(sums.xx, penalty), identity)
        towards_mean = centred_inverse @ sums.x_mean
        gain = sums.total / (1 + sums.total * sums.x_mean @ towards_mean)
        inverse = centred_inverse - gain * jnp.outer(towards_mean, towards_mean)
        explained = root @ (identity - penalty * inverse) @ root.T
        constant, precision = gain * root @ towards_mean, gain / penalty
    rows = problem.mask.sum(dtype=penalty.dtype)
    if amplitude is None:
        # The marginal likelihood's maximum is yᵀ(K + noise)⁻¹y / m, and penalty · coef is cost · residual.
        products = (problem.y * (problem.y - mean(problem.x))).reshape(len(problem.y), -1).mean(axis=1)
        amplitude = jnp.maximum(problem.costs @ products, 0) / (penalty * (problem.weights > 0).sum(dtype=rows.dtype))
    variance = _Variance(
        mean.kernel, mean.centres, explained, constant, intercept_variance(problem, precision), amplitude
    )
    return _Posterior(mean, variance, amplitude * rows * penalty), info


def gaussian_process(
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
    amplitude: Any = None,
    rank: int | str | None = "auto",
    key: Any = None,
) -> GaussianProcess:
    """A process with mean `prior` and covariance amplitude · kernel, seen through noise amplitude · m · penalty / w.

    Its mean is `kernel_ridge`'s, whose options it shares. `model.variance(x_new)` is the predictive variance of f.

    Args:
        amplitude: The process's variance. The default maximises the marginal likelihood.
    """
    request = Request(x, y, weights, prior, mask, fit_intercept, key=key)
    scaler, checked, rank = request.kernel("gaussian_process", kernel, bandwidth, rank, MAX_EXACT_ROWS)
    return request.run(
        "gaussian_process",
        _solve,
        scaler,
        GaussianProcess,
        kernel=checked,
        penalty=request.number("penalty", penalty, above=0),
        rank=rank,
        amplitude=None if amplitude is None else request.number("amplitude", amplitude, above=0),
    )
