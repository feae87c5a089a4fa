"""Gaussian process regression: kernel ridge's mean, with its predictive variance."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from drjax.base.arrays import Array
from drjax.base.blocks import map_blocks, sum_blocks
from drjax.base.model import Model
from drjax.base.pytrees import pytree
from drjax.base.results import Info
from drjax.kernels.functions import Kernel, KernelFunction
from drjax.kernels.nystrom import Nystrom
from drjax.kernels.products import Expansion
from drjax.learners._kernel_ridge import MAX_EXACT_ROWS, solve_kernel_ridge
from drjax.learners._linear import kernel_features, with_constant
from drjax.learners._pipeline import Intercept, Problem, Request
from drjax.solvers.linalg import add_diagonal, weighted_gram, whitener


@pytree
class _Variance:
    """What the features leave of k(x, x), plus the uncertainty of their coefficients and the intercept.

    As two sums of squares it keeps its digits in float32, even at the tiny penalties where the amplitude is huge.
    """

    features: Nystrom
    constant: Array
    root: Array
    amplitude: Array

    def __call__(self, x: Array) -> Array:
        def block(x: Array) -> Array:
            rows = self.features(x)
            own = jax.vmap(lambda row: self.features.kernel(row[None], row[None])[0, 0])(x)
            uncertain = rows @ self.root[:-1] + self.constant * self.root[-1]
            return self.amplitude * (jnp.maximum(own - (rows**2).sum(axis=1), 0) + (uncertain**2).sum(axis=1))

        return map_blocks(block, x, block_rows=1024)


@pytree
class _Posterior:
    mean: Expansion
    variance: Callable[[Array], Array]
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


def _variance(problem: Problem, kernel: Kernel, penalty: Array, rank: int | None, amplitude: Array) -> _Variance:
    features = kernel_features(problem, kernel, rank)
    design, penalties = with_constant(problem, features, penalty)
    gram = sum_blocks(lambda x, costs: weighted_gram(design(x), costs), problem.x, problem.costs)
    root = jnp.sqrt(penalty) * whitener(add_diagonal(gram, penalties))
    return _Variance(features, jnp.asarray(problem.intercept is not Intercept.NONE, root.dtype), root, amplitude)


@pytree
class _ExactVariance:
    """Factorises on request: that costs twice the mean's fit, and the model would hold two rows × rows matrices."""

    problem: Problem
    kernel: Kernel
    penalty: Array
    amplitude: Array

    def __call__(self, x: Array) -> Array:
        return _variance(self.problem, self.kernel, self.penalty, None, self.amplitude)(x)


def _solve(
    problem: Problem, kernel: Kernel, penalty: Array, rank: int | None, amplitude: Array | None
) -> tuple[_Posterior, Info]:
    mean, info = solve_kernel_ridge(problem, kernel, penalty, rank)
    rows = problem.mask.sum(dtype=penalty.dtype)
    if amplitude is None:
        # The marginal likelihood's maximum is yᵀ(K + noise)⁻¹y / m, and penalty · coef is cost · residual.
        products = (problem.y * (problem.y - mean(problem.x))).reshape(len(problem.y), -1).mean(axis=1)
        amplitude = jnp.maximum(problem.costs @ products, 0) / (penalty * (problem.weights > 0).sum(dtype=rows.dtype))
    variance = (
        _ExactVariance(problem, mean.kernel, penalty, amplitude)
        if rank is None
        else _variance(problem, mean.kernel, penalty, rank, amplitude)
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
    With a low `rank` it errs on the high side, as it counts all that the features leave out.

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
