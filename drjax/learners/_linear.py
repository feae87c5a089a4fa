"""Models that are linear in the columns or in a kernel's features."""

from collections.abc import Callable
from typing import Any

import jax

from drjax.base.arrays import Array, by_row, to_device
from drjax.base.checks import as_array, limit_columns
from drjax.base.engines import ops
from drjax.base.model import Model
from drjax.base.pytrees import pytree
from drjax.base.results import Info
from drjax.base.sampling import Subsample
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction
from drjax.kernels.nystrom import MAX_RANK, Nystrom, nystrom_map
from drjax.learners._pipeline import Intercept, Problem, Request

Design = Callable[[Array], Array]


@pytree
class Linear:
    """x·coef + level for scaled x. `intercept` is the same constant for x in the caller's units."""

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

    def _with_prior(self, name: str, own: Array) -> jax.Array:
        prior = self.prior
        structure: Any = jax.tree.structure(self.inputs.features)
        if isinstance(prior, LinearModel) and structure == jax.tree.structure(prior.inputs.features):
            own = own + as_array(name, getattr(prior, name)).reshape(own.shape)
        return to_device(own)

    @property
    def coef(self) -> jax.Array:
        coef, scale = as_array("coef", self.function.coef), as_array("scale", self.inputs.scaler.scale)
        return self._with_prior("coef", coef / by_row(scale, coef))

    @property
    def intercept(self) -> jax.Array:
        return self._with_prior("intercept", as_array("intercept", self.function.intercept))


def kernel_features(problem: Problem, kernel: Kernel, rank: int | None) -> Nystrom:
    """Nyström features on `rank` rows. On all the rows they are exact."""
    rows: Subsample = problem.pilot()
    return nystrom_map(
        with_bandwidth(kernel, rows, problem.seed), rows if rank is None else rows.thin(rank, problem.seed)
    )


def with_constant(problem: Problem, features: Nystrom | None, penalty: Array) -> tuple[Design, Array]:
    """A map from rows to their features and the intercept's constant, and the penalty on each coefficient."""
    has_intercept = problem.intercept is not Intercept.NONE

    def design(x: Array) -> Array:
        return ops.hstack([x if features is None else features(x), ops.full_like(x[:, :1], has_intercept)])

    width = problem.x.shape[1] if features is None else len(features.centres)
    intercept_penalty = {Intercept.FREE: 0, Intercept.PENALIZED: penalty, Intercept.NONE: 1}[problem.intercept]
    return design, ops.append(ops.full(width, penalty), intercept_penalty).astype(penalty.dtype)


def _solve_on_design(
    problem: Problem,
    solve: Callable[..., tuple[Array, Info]],
    penalty: Array,
    origin: Array,
    kernel: Kernel | None,
    rank: int | None,
) -> tuple[Any, Info]:
    features = None if kernel is None else kernel_features(problem, kernel, rank)
    solution, info = solve(problem, *with_constant(problem, features, penalty))
    coef, level = solution[:-1], solution[-1]
    return Linear(coef, level, level - origin @ coef) if features is None else features.expansion(coef, level), info


def run_classifier(
    name: str,
    request: Request,
    solve: Callable[..., tuple[Array, Info]],
    loss: str,
    penalty: Array,
    kernel: str | KernelFunction | None,
    bandwidth: Any,
    rank: Any,
) -> Any:
    """Fit with `solve(problem, design, penalties)`, where `design` appends the constant to the rows' features."""
    if kernel is None:
        if bandwidth is not None:
            raise ValueError(f'bandwidth has no effect on a linear {name}. Also pass kernel="gaussian".')
        limit_columns("x", request.x.shape[1])
        # Only a free intercept makes the objective the same for centred columns.
        scaler, checked, rank = request.scaler(centre=request.intercept is Intercept.FREE), None, None
    else:
        scaler, checked, rank = request.kernel(name, kernel, bandwidth, rank, MAX_RANK)
    return request.run(
        name,
        _solve_on_design,
        scaler,
        LinearModel if kernel is None else Model,
        loss,
        solve=solve,
        penalty=penalty,
        origin=scaler.origin + scaler.origin_remainder,
        kernel=checked,
        rank=rank,
    )
