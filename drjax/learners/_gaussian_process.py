"""Gaussian process regression: kernel ridge's mean, with its predictive variance."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Info
from drjax._inputs.model import Model
from drjax._inputs.options import configured_by
from drjax.kernels._functions import Kernel, KernelFunction
from drjax.kernels._nystrom import Nystrom
from drjax.kernels._products import Expansion
from drjax.learners._kernel_ridge import MAX_EXACT_ROWS, solve_kernel_ridge
from drjax.learners._linear import kernel_features, with_constant
from drjax.learners._problem import KERNEL_GRIDS, Centring, Intercept, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.solvers._linalg import add_diagonal, weighted_gram, whitener
from drjax.typing import Key, Network, Predictor, Rows, Scalar, Vector, WeightsLike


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

    function: _Posterior

    def variance(self, x_new: Rows) -> Array:
        """The posterior variance of f at each row. Add `noise` for that of a new label."""
        if self.info.converged.ndim:
            return jax.vmap(lambda model: model.variance(x_new))(self)
        return self.inputs.apply(self.function.variance, x_new)

    @property
    def noise(self) -> Array:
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
    problem: Problem, penalty: Array, kernel: Kernel, rank: int | None, amplitude: Array | None
) -> tuple[_Posterior, Info]:
    mean, info = solve_kernel_ridge(problem, penalty, kernel, rank)
    rows = problem.rows
    if amplitude is None:
        # The marginal likelihood's maximum is yᵀ(K + noise)⁻¹y / m, and penalty · coef is cost · residual.
        products = (problem.residuals * (problem.residuals - mean(problem.x).reshape(len(problem.x), -1))).mean(axis=1)
        amplitude = jnp.maximum(problem.costs @ products, 0) / (penalty * (problem.weights > 0).sum(dtype=rows.dtype))
    variance = (
        _ExactVariance(problem, mean.kernel, penalty, amplitude)
        if rank is None
        else _variance(problem, mean.kernel, penalty, rank, amplitude)
    )
    return _Posterior(mean, variance, amplitude * rows * penalty), info


@dataclass(frozen=True)
class GaussianProcessRegression(LearnerSettings):
    kernel: str | KernelFunction
    bandwidth: Scalar | None
    amplitude: Scalar | None
    rank: int | str | None

    def configure(self, setup: Setup) -> Method:
        amplitude = None if self.amplitude is None else setup.number("amplitude", self.amplitude, above=0)
        solve = bind(_solve, amplitude=amplitude)
        method = Method(
            "gaussian_process", solve, "squared", KERNEL_GRIDS, Centring.CENTRED, GaussianProcess, needs_penalty=True
        )
        return setup.with_kernel(method, self.kernel, self.bandwidth, self.rank, MAX_EXACT_ROWS)


@configured_by(GaussianProcessRegression)
def gaussian_process(
    x: Rows,
    y: Vector,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    kernel: str | KernelFunction = "gaussian",
    bandwidth: Scalar | None = None,
    amplitude: Scalar | None = None,
    rank: int | str | None = "auto",
    key: Key | None = None,
) -> GaussianProcess:
    """A process with mean `prior` and covariance amplitude · kernel, seen through noise amplitude · m · penalty / w.

    Its mean is `kernel_ridge`'s, whose options it shares. `model.variance(x_new)` is the predictive variance of f.
    With a low `rank` it errs on the high side, as it counts all that the features leave out.

    Args:
        amplitude: The process's variance. The default maximises the marginal likelihood.
    """
    settings = GaussianProcessRegression(kernel, bandwidth, amplitude, rank)
    return train(settings, x, y, weights, penalty, prior, mask, fit_intercept, key=key)
