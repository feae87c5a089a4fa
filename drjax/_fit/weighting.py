"""The forms that `fit`, the estimates and the estimators accept for their weights."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from drjax import weights
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights
from drjax._inputs.arrays import as_array, beside, ones
from drjax._inputs.checks import choice
from drjax._inputs.model import Model
from drjax._inputs.options import configure, is_built_in, methods_of, own_options
from drjax._inputs.tables import shape_rows
from drjax._preprocessing.overlap import Overlap
from drjax._preprocessing.pair import Pair, warn_about_overlap
from drjax.weights._estimate import own_weights, run_estimator


@pytree
class _UniformRatio:
    def __call__(self, x: Any) -> Array:
        return beside(ones(as_array("x", x), np.float32), None)


def _from_values(pair: Pair, values: Any, **fields: Any) -> Weights:
    found = weights.given(pair.checks.place(values.astype(pair.dtype)), source_weight=pair.source.weight)
    return pair.checks.void(replace(found, **fields))


def uniform_weights(pair: Pair) -> tuple[Weights, Overlap]:
    """For a source that is its own target."""
    found = _from_values(pair, ones(pair.source.x, pair.dtype), ratio=_UniformRatio(), shifted=np.False_)
    return found, Overlap.complete(found.outside)


def _call_own(function: Any, pair: Pair, key: Any) -> Any:
    """The caller's estimator gets what is needed of the masks, the rows' weights and the key."""
    accepted = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    given = {"key": key} if key is not None and "key" in accepted else {}
    for side, table in (("source", pair.source), ("target", pair.target)):
        if table.weight is not None:
            name = f"{side}_mask" if table.weight.dtype == bool else f"{side}_weight"
            if name not in accepted and not takes_any:
                raise ValueError(
                    f"weights is a function that takes no {name}, which these rows need. Add that keyword."
                )
            given[name] = table.weight
    return function(*(shape_rows(table.x, pair.row_shape) for table in (pair.source, pair.target)), **given)


def resolve_weights(pair: Pair, given: Any, key: Any) -> tuple[Weights, Overlap]:
    """The ratio of the target to the source as its own weights define it, and the overlap of the two."""
    if isinstance(given, str):
        given = choice("weights", given, methods_of(weights))
    function, options = bind(given).unpack() if callable(given) else (None, {})
    if is_built_in(function) and options.keys() <= set(own_options(function)):
        found, prepared = run_estimator(configure(function, pair, options), pair)
        return found, prepared.overlap

    given = _call_own(given, pair, key) if callable(given) else given
    values = given.values if isinstance(given, Weights) else given
    values = pair.checks.weights(values, pair.rows, pair.source.mask, any_scale=True)
    overlap = pair.prepare()[1].overlap
    if not isinstance(given, Weights):
        warn_about_overlap(overlap, pair.columns)
        return _from_values(pair, values, outside=overlap.outside), overlap
    ratio = given.ratio
    if isinstance(ratio, Model) and ratio.inputs.columns is None:
        # It was estimated on a frame's bare numbers, but should match new frames by name.
        ratio = replace(ratio, inputs=replace(ratio.inputs, columns=pair.columns))
    return replace(given, ratio=ratio, outside=overlap.outside, source_weight=own_weights(pair, given.values)), overlap
