"""Gaussian process regression: kernel ridge's mean, with its predictive variance (Rasmussen and Williams 2006).

    var f(x) = amplitude · [k(x, x) − ‖φ(x)‖² + penalty · z(x)ᵀ (Σ cᵢ zᵢ zᵢᵀ + Λ)⁻¹ z(x)]

Here φ gives the kernel's features, z appends the intercept's constant to them, cᵢ is row i's cost, and the diagonal
matrix Λ holds each coefficient's penalty.
"""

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
from drjax.typing import Key, Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike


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
            features = self.features(x)
            diagonal = jax.vmap(lambda row: self.features.kernel(row[None], row[None])[0, 0])(x)
            left_out = jnp.maximum(diagonal - (features**2).sum(axis=1), 0)
            whitened = features @ self.root[:-1] + self.constant * self.root[-1]
            return self.amplitude * (left_out + (whitened**2).sum(axis=1))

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


def _likeliest_amplitude(problem: Problem, mean: Expansion, penalty: Array) -> Array:
    """The marginal likelihood peaks at rᵀα / m, for the m rows of positive weight and the mean's coefficients α.

    Here r is what the prior leaves of the labels, and αᵢ = cᵢ (rᵢ − mean(xᵢ)) / penalty.
    """
    fitted = mean(problem.x).reshape(len(problem.x), -1)
    products = (problem.residuals * (problem.residuals - fitted)).mean(axis=1)
    rows = (problem.weights > 0).sum(dtype=problem.x.dtype)
    return jnp.maximum(problem.costs @ products, 0) / (penalty * rows)


def _solve(
    problem: Problem, penalty: Array, kernel: Kernel, rank: int | None, amplitude: Array | None
) -> tuple[_Posterior, Info]:
    mean, info = solve_kernel_ridge(problem, penalty, kernel, rank)
    if amplitude is None:
        amplitude = _likeliest_amplitude(problem, mean, penalty)
    variance = (
        _ExactVariance(problem, mean.kernel, penalty, amplitude)
        if rank is None
        else _variance(problem, mean.kernel, penalty, rank, amplitude)
    )
    noise = amplitude * problem.rows * penalty
    return _Posterior(mean, variance, noise), info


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
    y: Labels,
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
