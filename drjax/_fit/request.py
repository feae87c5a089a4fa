"""`fit`'s boundary: the caller's learner and labels, checked, and the rows as that learner takes them."""

from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array

from drjax._base.pytrees import bind
from drjax._fit.learners import Learner, configure_built_in, configure_callers
from drjax._inputs.arrays import Numbers
from drjax._inputs.model import map_features
from drjax._inputs.options import is_built_in
from drjax._inputs.tables import Origin, Table, align_columns, column_names, find_origin
from drjax._preprocessing.pair import Pair, pad_tables
from drjax._validation.callers import CallersLearner
from drjax.learners._train import Setup


class Request(NamedTuple):
    """The padded source and target `tables`, less the `origin`, and whether to `standardize` columns and labels."""

    learner: Learner
    y: Numbers
    origin: Origin
    tables: list[tuple[Array, Array]]
    standardize: tuple[bool, bool]


def _mapped(pair: Pair, features: Any) -> tuple[Table, Table]:
    if features is None:
        return pair.source, pair.target
    source, target = (
        Table(pair.checks.finite(f"features({name})", map_features(features, table.x), table.mask), table.weight)
        for name, table in (("x", pair.source), ("x_target", pair.target))
    )
    return source, target


def read_request(
    pair: Pair,
    y: Any,
    function: Any,
    options: dict[str, Any],
    features: Any,
    grids: tuple[Any, Any],
    loss: Any,
    *,
    standardize: bool,
    jit: bool,
) -> Request:
    """`function` is the learner, and `options` are its keywords."""
    tables = _mapped(pair, features)
    y = pair.checks.array("y", y)
    setup = Setup(pair.checks, pair.dtype, pair.rows, tables[0].x.shape[1], pair.row_shape)
    if is_built_in(function):
        learner, whole_labels, method = configure_built_in(setup, function, options, grids, loss)
    else:
        callers = CallersLearner(bind(function, **options), pair.row_shape, jit)
        labelled = y, pair.source.mask
        learner, whole_labels, method = configure_callers(setup, callers, options.get("classes"), grids, loss, labelled)
    y = setup.labels(y, pair.source.mask, learner.classes, method and method.check_labels)

    scale_columns = standardize and not pair.row_shape  # the cells of an image or a sequence share their unit
    own_width = method is None or method.own_width
    dense = method is not None and method.dense
    if scale_columns and features is None:
        origin, padded = pair.padded(own_width=own_width, dense=dense)
    else:
        origin = find_origin(tables[0], pair.dtype, only_far=not scale_columns)
        padded = pad_tables(*tables, origin, own_width, dense)
    # A rotation would mix columns that are in different units.
    learner = replace(learner, linear=learner.linear and scale_columns)
    return Request(learner, y, origin, padded, (scale_columns, standardize and not whole_labels))


def read_own_tables(pair: Pair, learner: Learner, tables: tuple[Any, Any], no_target: bool) -> tuple[Any, Any]:
    """The source and the target as the caller's learner takes them."""
    if learner.traceable:
        raise ValueError("learner_rows is for your own learner, outside a trace. Also pass jit=False.")
    source, target = tables[0], tables[0] if no_target else tables[1]
    rows = len(pair.source.x), len(pair.target.x)
    if tuple(getattr(table, "shape", (0,))[0] for table in (source, target)) != rows:
        raise ValueError(f"learner_rows must be two arrays or frames, of {rows[0]} and {rows[1]} rows.")
    return source, align_columns("learner_rows", target, column_names("learner_rows", source))
