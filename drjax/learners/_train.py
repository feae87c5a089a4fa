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
from drjax._inputs.options import Settings
from drjax._inputs.tables import (
    Origin,
    Table,
    align_columns,
    column_names,
    find_origin,
    flatten_rows,
    shape_rows,
    zero_origin,
)
from drjax._inputs.warnings import warn_unless_converged
from drjax._networks.adapters import as_model, is_module
from drjax.kernels._functions import Kernel, check_kernel
from drjax.kernels._nystrom import check_rank
from drjax.learners._problem import Centring, Intercept, Method, Problem, score_shape
from drjax.typing import Key, Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_EXACT_BY_DEFAULT = 1024
_DEFAULT_RANK = 512
_NEGLIGIBLE = 1e-4  # rows with less than this fraction of the mean weight don't affect centres, bandwidths or scales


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


LearnerSettings = Settings[Setup, Method]


def _solve(
    solve: Callable[[Problem, Array], tuple[Any, Info]],
    penalty: Array,
    data: tuple[Array, Array, Array, Array, Array, Array],
    key: Array,
    fit_intercept: bool,
    has_prior: bool,
    centring: Centring,
) -> tuple[Any, Info, Scaler]:
    """Draw the tuning subsample, scale the columns by it if the learner allows, and run the core."""
    x, y, offset, weights, kept, origin = data
    matters = weights > _NEGLIGIBLE * weights.sum() / kept.sum()
    tuning = subsample(x, matters.astype(x.dtype), draw(key))
    scaler = Scaler(jnp.zeros_like(origin), jnp.ones_like(origin), jnp.full_like(origin, jnp.inf))
    if centring in (Centring.CENTRED, Centring.STANDARDIZED):
        scaler = fit_scaler(tuning.x, equal_shares(tuning.mask, x.dtype))
        if centring is Centring.CENTRED:
            scaler = scaler.in_own_units(centred=True)
        x = scaler(x)
        tuning = Sample(scaler(tuning.x), tuning.weights, tuning.index, tuning.design_effect)
    problem = Problem(x, y, offset, weights, kept > 0, origin, tuning, key, fit_intercept, has_prior)
    function, info = solve(problem, penalty)
    return function, info, scaler


def _choose_origin(table: Table, dtype: np.dtype, centring: Centring, intercept: Intercept) -> Origin:
    """The point to subtract from every row: zero, if moving the columns would change the learner's problem."""
    if centring is Centring.NONE or (centring is Centring.WITH_FREE_INTERCEPT and intercept is not Intercept.FREE):
        return zero_origin(table.x.shape[1], dtype)
    return find_origin(table, dtype, only_far=centring is Centring.FAR_COLUMNS)


def train(
    settings: LearnerSettings,
    x: Rows,
    y: Labels,
    weights: WeightsLike | None,
    penalty: Scalar | None,
    prior: Predictor | Network | None,
    mask: Vector | None,
    fit_intercept: bool = True,
    *,
    features: Predictor | None = None,
    key: Key | None = None,
    penalties: Vector | None = None,
    any_shape: bool = False,
) -> Any:
    """The learner's kind of `Model`, or with `penalties` a batch of them. `any_shape` allows rows such as images."""
    prior_model: Any = as_model(prior) if is_module(prior) else prior
    for name, function in (("prior", prior_model), ("features", features)):
        if function is not None and not callable(function):
            raise ValueError(f"{name} is a {type(function).__name__}. Pass a function of x, such as a fitted model.")

    # Check the rows, and then the options and the labels, which depend on them.
    if isinstance(prior_model, Model):
        x = align_columns("x", x, prior_model.inputs.columns)
    checks = Checks()
    columns = column_names("x", x)
    raw = checks.array("x", x)
    raw, row_shape = flatten_rows(raw) if any_shape else (raw, ())
    raw, kept = checks.table("x", raw, checks.mask(mask, len(raw), weights) if raw.ndim else None)
    mapped = raw if features is None else checks.finite("features(x)", map_features(features, raw), kept)
    table = Table(mapped, kept)
    dtype = float_type(raw)
    setup = Setup(checks, dtype, len(raw), table.x.shape[1], row_shape)
    method = settings.configure(setup)
    labels = setup.labels(y, kept, method.classes, method.check_labels)
    row_weights = checks.weights(weights, len(raw), kept)
    shape = score_shape(labels, method.classes)
    offset = namespace(raw).zeros(shape, dtype)
    if prior_model is not None:
        offset = checks.finite("prior(x)", prior_scores(prior_model, shape_rows(raw, row_shape), shape), kept)
    solve: Any
    if penalties is None:
        solve = method.solve
        checked_penalty = setup.number("penalty", penalty, **method.penalty_limits)
    else:
        solve = method.path
        checked_penalty = setup.number("penalties", penalties, ndim=1, **method.penalty_limits)

    # Centre and pad, and run the core.
    has_prior = prior_model is not None
    origin = _choose_origin(table, dtype, method.centring, Intercept.choose(fit_intercept, has_prior))
    rows = padded_rows(table.x, dense=method.dense)
    width = setup.columns if method.own_width else padded_columns(table.x)
    per_row = (pad(values, rows, dtype=dtype) for values in (labels, offset, row_weights))
    data = origin.subtract(table, rows, width), *per_row, table.padded_weight(rows, dtype), origin.point(width)
    form = {"fit_intercept": bool(fit_intercept), "has_prior": has_prior, "centring": method.centring}
    function, info, scaler = checks.run(_solve, solve, checked_penalty, data, check_key(key), **form)
    warn_unless_converged(method.name, info, method.remedy)

    feature_map = None if features is None else bind(features)
    inputs = Inputs(origin, scaler, feature_map, raw.shape[1], columns, True, row_shape)
    if has_prior and not isinstance(prior_model, Model):
        prior_model = bind(prior_model)
    if penalties is not None:
        inputs, prior_model = jax.tree.map(lambda leaf: _repeat(leaf, len(checked_penalty)), (inputs, prior_model))
    return method.model(function, inputs, info, prior_model, losses.get(method.loss))


def _repeat(leaf: Any, times: int) -> Array:
    return beside(namespace(leaf).broadcast_to(leaf, (times, *np.shape(leaf))), leaf)
