"""The boundary of every learner: check, centre and pad; run the core; wrap its function in a `Model`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.arithmetic import by_precision, equal_shares
from drjax._base.pytrees import bind
from drjax._base.results import Info
from drjax._base.sampling import Sample, draw, subsample
from drjax._base.scaling import Scaler, fit_scaler
from drjax._inputs.arrays import Numbers, beside, float_type, namespace, pad, padded_columns, padded_rows
from drjax._inputs.checks import Checks, check_key, limit_rows
from drjax._inputs.model import Inputs, Model, map_features, prior_scores
from drjax._inputs.tables import Table, align_columns, column_names, find_origin, flatten_rows, shape_rows, zero_origin
from drjax._inputs.warnings import warn_unless_converged
from drjax._networks.adapters import as_model, is_module
from drjax.kernels._functions import Kernel, check_kernel
from drjax.kernels._nystrom import check_rank
from drjax.learners._problem import Centring, Intercept, Method, Problem, score_shape

_EXACT_BY_DEFAULT = 1024
_DEFAULT_RANK = 512
_NEGLIGIBLE = 1e-4  # rows with less than this share of the mean weight have no say in centres, bandwidths and scales


class Setup(NamedTuple):
    """What a learner knows when it checks its options."""

    checks: Checks
    dtype: np.dtype
    rows: int
    columns: int
    row_shape: tuple[int, ...] = ()

    def number(self, name: str, value: Any, **limits: Any) -> Any:
        if value is None:
            raise ValueError(f"{name} is None. Pass a number.")
        return self.checks.number(name, value, self.dtype, **limits)

    def tolerance(self, tol: Any, defaults: tuple[float, float]) -> Any:
        """`defaults` are for float32 and for float64."""
        return self.number("tol", by_precision(self.dtype, *defaults) if tol is None else tol, at_least=0)

    def labels(self, y: Any, mask: Any, classes: int | None, check: Callable[..., None] | None) -> Numbers:
        y = self.checks.labels(y, self.rows, mask, classes, self.dtype)
        if check is not None:
            check(self.checks, y, mask)
        return y

    def with_kernel(self, method: Method, kernel: Any, bandwidth: Any, rank: Any, max_exact: int) -> Method:
        """`method`, with the kernel and its number of Nyström features (None for exact) bound to its core."""
        if isinstance(rank, str) and rank == "auto":
            rank = None if self.rows <= _EXACT_BY_DEFAULT else _DEFAULT_RANK
        if rank is None:
            limit_rows(
                f"{method.name} with rank=None", self.rows, max_exact, 'Pass rank="auto" or a number of features.'
            )
        checked: Kernel = check_kernel(self.checks, kernel, bandwidth, self.dtype)
        return method._replace(
            solve=bind(method.solve, kernel=checked, rank=None if rank is None else check_rank(rank)),
            centring=Centring.CENTRED if checked.radial else Centring.NONE,
            own_width=not checked.radial,
            dense=rank is None,
            kernel=checked.radial,
            imputable=False,
        )


def _solve(
    solve: Callable[[Problem, Array], tuple[Any, Info]],
    penalty: Array,
    data: tuple[Array, Array, Array, Array, Array, Array],
    key: Array,
    fit_intercept: bool,
    has_prior: bool,
    centring: Centring,
) -> tuple[Any, Info, Scaler]:
    x, y, offset, weights, kept, origin = data
    pilot = subsample(x, (weights > _NEGLIGIBLE * weights.sum() / kept.sum()).astype(x.dtype), draw(key))
    scaler = Scaler(jnp.zeros_like(origin), jnp.ones_like(origin), jnp.full_like(origin, jnp.inf))
    if centring in (Centring.CENTRED, Centring.STANDARDIZED):
        scaler = fit_scaler(pilot.x, equal_shares(pilot.mask, x.dtype))
        scaler = scaler if centring is Centring.STANDARDIZED else scaler.in_own_units(centred=True)
        x, pilot = scaler(x), Sample(scaler(pilot.x), pilot.weights, pilot.index, pilot.design_effect)
    problem = Problem(x, y, offset, weights, kept > 0, origin, pilot, key, fit_intercept, has_prior)
    return *solve(problem, penalty), scaler


def train(
    configure: Callable[..., Method],
    *,
    x: Any,
    y: Any,
    weights: Any,
    prior: Any,
    mask: Any,
    penalty: Any = None,
    penalties: Any = None,
    fit_intercept: bool = True,
    features: Any = None,
    key: Any = None,
    any_shape: bool = False,
    **options: Any,
) -> Any:
    """Every public learner passes all of its arguments. With `penalties` the result is a batch of models."""
    prior = as_model(prior) if is_module(prior) else prior
    for name, function in (("prior", prior), ("features", features)):
        if function is not None and not callable(function):
            raise ValueError(f"{name} is a {type(function).__name__}. Pass a function of x, such as a fitted model.")
    x = align_columns("x", x, prior.inputs.columns) if isinstance(prior, Model) else x
    checks, columns = Checks(), column_names("x", x)
    x = checks.array("x", x)
    x, row_shape = flatten_rows(x) if any_shape else (x, ())
    raw, mask = checks.table("x", x, checks.mask(mask, len(x), weights) if x.ndim else None)
    table = Table(raw if features is None else checks.finite("features(x)", map_features(features, raw), mask), mask)
    setup = Setup(checks, dtype := float_type(raw), len(raw), table.x.shape[1], row_shape)
    method = configure(setup, **options)
    y, weights = setup.labels(y, mask, method.classes, method.check_labels), checks.weights(weights, len(raw), mask)
    shape = score_shape(y, method.classes)
    offset = namespace(raw).zeros(shape, dtype)
    if prior is not None:
        offset = checks.finite("prior(x)", prior_scores(prior, shape_rows(raw, row_shape), shape), mask)
    solve: Any
    if penalties is None:
        solve, penalty = method.solve, setup.number("penalty", penalty, **method.penalty_limits)
    else:
        solve, penalty = method.path, setup.number("penalties", penalties, ndim=1, **method.penalty_limits)

    intercept, centring = Intercept.choose(fit_intercept, prior is not None), method.centring
    fixed = centring is Centring.NONE or (centring is Centring.WITH_FREE_INTERCEPT and intercept is not Intercept.FREE)
    origin = (
        zero_origin(setup.columns, dtype)
        if fixed
        else find_origin(table, dtype, only_far=centring is Centring.FAR_COLUMNS)
    )
    rows, width = (
        padded_rows(table.x, dense=method.dense),
        setup.columns if method.own_width else padded_columns(table.x),
    )
    per_row = (pad(values, rows, dtype=dtype) for values in (y, offset, weights))
    data = origin.subtract(table, rows, width), *per_row, table.padded_weight(rows, dtype), origin.point(width)
    form = {"fit_intercept": bool(fit_intercept), "has_prior": prior is not None, "centring": centring}
    function, info, scaler = checks.run(_solve, solve, penalty, data, check_key(key), **form)
    warn_unless_converged(method.name, info, method.remedy)

    inputs = Inputs(
        origin, scaler, None if features is None else bind(features), raw.shape[1], columns, True, row_shape
    )
    shared = inputs, prior if prior is None or isinstance(prior, Model) else bind(prior)
    if penalties is not None:
        shared = jax.tree.map(lambda leaf: _repeat(leaf, len(penalty)), shared)
    return method.model(function, shared[0], info, shared[1], losses.get(method.loss))


def _repeat(leaf: Any, times: int) -> Array:
    return beside(namespace(leaf).broadcast_to(leaf, (times, *np.shape(leaf))), leaf)
