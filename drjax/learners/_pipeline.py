"""What every learner does before and after its own solver: check, subtract the prior, pad; wrap, warn."""

from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

import jax
import numpy as np

from drjax.base.arrays import Array, float_type, pad, widen
from drjax.base.checks import Checks, align_columns, column_names, limit_rows
from drjax.base.engines import ops
from drjax.base.model import Inputs, Model, map_features, prior_scores
from drjax.base.programs import program
from drjax.base.pytrees import bind, pytree, static
from drjax.base.results import Info, void_unless, warn_unless_converged
from drjax.base.sampling import Subsample, pilot, seed_of
from drjax.base.scaling import Scaler, fit_scaler, identity_scaler
from drjax.kernels.functions import Kernel, KernelFunction, check_kernel
from drjax.kernels.nystrom import check_rank
from drjax.kernels.products import kernel_scaler

M = TypeVar("M", bound=Model)
_EXACT_BY_DEFAULT = 1024
_DEFAULT_RANK = 512


class Intercept(Enum):
    FREE = "free"
    PENALIZED = "penalized"
    NONE = "none"


@pytree
class Problem:
    """Padded rows. `offset` is the prior's scores, except that real labels `y` have had it subtracted."""

    x: Array
    y: Array
    offset: Array
    weights: Array
    mask: Array
    seed: Array
    intercept: Intercept = static()

    @property
    def costs(self) -> Array:
        """The factor of each row's loss in the objective."""
        return self.weights / self.mask.sum(dtype=self.x.dtype)

    def pilot(self) -> Subsample:
        return pilot(self.x, self.mask, self.seed)


@program
def _run(solve: Callable[[Problem], tuple[Any, Info]], problem: Problem, valid: Array) -> tuple[Any, Info]:
    return void_unless(valid, solve(problem))


class Request:
    """One call of a learner: its checked data, and the checks that its settings join."""

    def __init__(
        self,
        x: Any,
        y: Any,
        weights: Any,
        prior: Any,
        mask: Any,
        fit_intercept: bool = True,
        *,
        features: Any = None,
        classes: int | None = None,
        key: Any = None,
    ) -> None:
        for name, function in (("prior", prior), ("features", features)):
            if function is not None and not callable(function):
                raise ValueError(
                    f"{name} is a {type(function).__name__}. Pass a function of x, such as a fitted model."
                )
        if isinstance(prior, Model):
            x = align_columns("x", x, prior.inputs.columns)
        self.checks = checks = Checks()
        self.columns, self.seed = column_names(x), seed_of(key)
        raw, self.mask = checks.rows("x", x, mask)
        self.rows, self.width = raw.shape
        self.dtype = float_type(raw)
        self.x = raw if features is None else checks.finite("features(x)", map_features(features, raw), self.mask)
        self.y = checks.labels(y, self.rows, self.mask, classes)
        self.weights = checks.weights(weights, self.rows, self.mask)
        shape = self.y.shape if classes in (None, 2) else (self.rows, classes)
        self.offset = np.zeros(shape, self.dtype)
        if prior is not None:
            self.offset = checks.finite("prior(x)", prior_scores(prior, raw, shape), self.mask)
            self.y = widen(self.y) - self.offset if classes is None else self.y
        self.prior = prior if prior is None or isinstance(prior, Model) else bind(prior)
        self.features = None if features is None else bind(features)
        self.intercept = (
            Intercept.NONE if not fit_intercept else Intercept.FREE if prior is None else Intercept.PENALIZED
        )

    def number(self, name: str, value: Any, **limits: Any) -> Array:
        if value is None:
            raise ValueError(f"{name} is None. Pass a number.")
        return self.checks.number(name, value, self.dtype, **limits)

    def scaler(self, *, centre: bool, scale: bool = False) -> Scaler:
        if not centre:
            return identity_scaler(self.x.shape[1], self.dtype)
        return fit_scaler([(self.x, self.mask)], self.dtype, scale=scale)

    def kernel(
        self, method: str, kernel: str | KernelFunction, bandwidth: Any, rank: Any, max_exact: int
    ) -> tuple[Scaler, Kernel, int | None]:
        """The scaler that suits a kernel, the kernel, and its number of Nyström features (None for exact)."""
        if isinstance(rank, str) and rank == "auto":
            rank = None if self.rows <= _EXACT_BY_DEFAULT else _DEFAULT_RANK
        if rank is None:
            limit_rows(f"{method} with rank=None", self.rows, max_exact, 'Pass rank="auto" or a number of features.')
        checked = check_kernel(self.checks, kernel, bandwidth, self.dtype)
        scaler = kernel_scaler(checked, [(self.x, self.mask)], self.dtype)
        return scaler, checked, None if rank is None else check_rank(rank)

    def run(
        self,
        name: str,
        solve: Callable[..., tuple[Any, Info]],
        scaler: Scaler,
        model_type: type[M],
        loss: str = "squared",
        /,
        portable: bool = False,
        **settings: Any,
    ) -> M:
        x, mask = scaler.padded(self.x, self.mask)
        y, offset, weights = (pad(values.astype(self.dtype), len(x)) for values in (self.y, self.offset, self.weights))
        problem = Problem(x, y, offset, weights, mask, self.seed, self.intercept)
        function, info = _run(bind(solve, **settings), problem, self.checks.valid, portable=portable)
        warn_unless_converged(name, info)
        shared = Inputs(scaler, self.features, self.width, self.columns, portable=portable), self.prior
        if info.converged.ndim:
            shared = jax.tree.map(lambda leaf: ops.broadcast_to(leaf, info.converged.shape + ops.shape(leaf)), shared)
        return model_type(function, shared[0], info, shared[1], loss)
