"""Models that are linear in the columns or in a kernel's features."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import equal_shares
from drjax._base.pytrees import Bound, bind, pytree
from drjax._base.results import Info
from drjax._base.sampling import Sample
from drjax._inputs.arrays import as_array, beside
from drjax._inputs.checks import limit_columns
from drjax._inputs.model import Model
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel
from drjax.kernels._nystrom import MAX_RANK, Nystrom, nystrom_map
from drjax.learners._problem import Intercept, Method, Problem
from drjax.learners._train import Setup
from drjax.solvers._linalg import row_space

Design = Callable[[Array], Array]
_ROUNDING = 32  # of a coordinate, in units of eps


@pytree
class Linear:
    """x·coef + level for centred and scaled x. `intercept` is the same constant for x in the caller's units."""

    coef: Array
    level: Array
    intercept: Array

    def __call__(self, x: Array) -> Array:
        return x @ self.coef + self.level


@pytree
class LinearModel(Model):
    """A `Model` with `coef`, of shape (features,) or (features, outputs), and `intercept`.

    A linear prior on the same features is included in both. With any other prior they describe the correction alone.
    """

    function: Linear

    def _with_prior(self, name: str, value: Any) -> Array:
        prior = self.prior
        structure: Any = jax.tree.structure(self.inputs.features)
        if isinstance(prior, LinearModel) and structure == jax.tree.structure(prior.inputs.features):
            value = value + as_array(name, getattr(prior, name)).reshape(value.shape)
        return beside(value, self.function.coef)

    @property
    def coef(self) -> Array:
        coef = as_array("coef", self.function.coef)
        scale = as_array("scale", self.inputs.scaler.scale)
        padded = coef / scale.reshape(scale.shape + (1,) * (coef.ndim - scale.ndim))
        features = (slice(None),) * (scale.ndim - 1) + (slice(self.inputs.origin.coarse.shape[-1]),)
        return self._with_prior("coef", padded[features])

    @property
    def intercept(self) -> Array:
        return self._with_prior("intercept", as_array("intercept", self.function.intercept))


def kernel_features(problem: Problem, kernel: Kernel, rank: int | None) -> Nystrom:
    """Nyström features on `rank` rows. On all the rows they are exact."""
    kernel = with_bandwidth(kernel, problem.subsample.head(BANDWIDTH_ROWS))
    if rank is None:
        return nystrom_map(kernel, Sample(problem.x, equal_shares(problem.mask, problem.x.dtype)))
    return nystrom_map(kernel, problem.subsample.head(rank))


def with_constant(problem: Problem, features: Design, penalty: Array) -> tuple[Design, Array]:
    """A map from rows to their features and the intercept's constant, and the penalty on each coefficient."""

    def design(x: Array) -> Array:
        return jnp.hstack([features(x), jnp.full_like(x[:, :1], problem.intercept is not Intercept.NONE)])

    width = jax.eval_shape(features, problem.x).shape[1]
    # Without an intercept the constant's column is zero, and any positive penalty keeps the system regular.
    last = {Intercept.FREE: 0 * penalty, Intercept.PENALIZED: penalty, Intercept.NONE: 1 + penalty}[problem.intercept]
    return design, jnp.append(jnp.full(width, penalty), last)


def _solve_on_design(
    problem: Problem,
    penalty: Array,
    solve: Callable[..., tuple[Array, Info]],
    kernel: Kernel | None = None,
    rank: int | None = None,
) -> tuple[Any, Info]:
    """δ(x) = φ(x)·β + b, where φ gives the columns or the kernel's features, and `solve` finds (β, b)."""
    if kernel is not None:
        features = kernel_features(problem, kernel, rank)
        solution, info = solve(problem, *with_constant(problem, features, penalty))
        return features.expansion(solution[:-1], solution[-1]), info
    design, as_line = _centred_columns(problem)
    solution, info = solve(problem, *with_constant(problem, design, penalty))
    return as_line(solution), info


def _centred_columns(problem: Problem) -> tuple[Design, Callable[[Array], Linear]]:
    """The features of a linear model, and the way from their coefficients and the constant's to its line."""
    # Only a free intercept makes the objective the same for centred columns.
    centred = problem.intercept is Intercept.FREE
    mean = lax.stop_gradient(equal_shares(problem.mask, problem.x.dtype) @ problem.x) * centred

    def as_line(solution: Array) -> Linear:
        coef = solution[:-1]
        level = solution[-1] - mean @ coef
        return Linear(coef, level, level - problem.origin @ coef)

    return lambda x: x - mean, as_line


def _solve_path(problem: Problem, penalties: Array, solve: Callable[..., tuple[Array, Info]]) -> tuple[Linear, Info]:
    """From the last penalty, which is the strongest, to the first.

    Each solution starts from the line through the two before it, against the penalty's logarithm. That is the predictor
    of a predictor-corrector method (Park and Hastie 2007). It goes no further than the step between those two.
    """
    design, as_line = _centred_columns(problem)
    steps = jnp.diff(jnp.log(lax.stop_gradient(penalties)))
    reaches = jnp.clip(jnp.nan_to_num(steps[:-1] / steps[1:]), 0, 1)
    reaches = jnp.zeros_like(penalties).at[: len(reaches)].set(reaches)

    def one_penalty(carry: tuple[Array, Array], entry: tuple[Array, Array]) -> tuple[Any, tuple[Linear, Info]]:
        (earlier, last), (penalty, reach) = carry, entry
        start = last + reach * (last - earlier)
        solution, info = solve(problem, *with_constant(problem, design, penalty), start=start)
        return (last, solution), (as_line(solution), info)

    zeros = jnp.zeros((problem.x.shape[1] + 1, *problem.offset.shape[1:]), penalties.dtype)
    return lax.scan(one_penalty, (zeros, zeros), (penalties, reaches), reverse=True)[1]


def _solve_in_row_space(
    problem: Problem, penalty: Array, solve: Callable[..., tuple[Linear, Info]]
) -> tuple[Linear, Info]:
    """The minimiser lies in the span of the rows. So with Q an orthonormal basis of it, fit γ on xQ; then β = Qγ."""
    if problem.x.shape[1] <= len(problem.x) + 1:
        return solve(problem, penalty)
    basis = row_space(jnp.vstack([problem.x, problem.origin]))
    x = problem.x @ basis
    # A direction that the rows lack mustn't pass for a column in tiny units.
    rounding = _ROUNDING * jnp.finfo(x.dtype).eps * (abs(problem.x) @ abs(basis)).max(axis=0)
    lacked = abs(x).max(axis=0) < rounding
    reduced = replace(problem, x=x - lax.stop_gradient(x * lacked), origin=problem.origin @ basis)
    fit, info = solve(reduced, penalty)
    # A vector of penalties puts its axis before the coefficients'.
    coef = jnp.moveaxis(jnp.tensordot(basis, fit.coef, (1, penalty.ndim)), 0, penalty.ndim)
    return replace(fit, coef=coef), info


def in_smaller_dimension(solve: Bound) -> Bound:
    """The core of a linear model, run in the span of the rows where they are fewer than the columns."""
    return bind(_solve_in_row_space, solve=solve)


def on_design(setup: Setup, method: Method, kernel: Any, bandwidth: Any, rank: Any) -> Method:
    """A linear or kernel method, from one whose core is `solve(problem, design, penalties)` and gives coefficients.

    If it has a `path`, that is such a core which also takes a `start`. Only a linear model uses it.
    """
    solve: Bound = bind(_solve_on_design, solve=method.solve)
    if kernel is not None:
        return setup.with_kernel(method._replace(solve=solve, path=None), kernel, bandwidth, rank, MAX_RANK)
    if bandwidth is not None:
        raise ValueError(f'bandwidth has no effect on a linear {method.name}. Also pass kernel="gaussian".')
    limit_columns("x", setup.columns)
    path = method.path and in_smaller_dimension(bind(_solve_path, solve=method.path))
    return method._replace(solve=in_smaller_dimension(solve), path=path, model=LinearModel)
