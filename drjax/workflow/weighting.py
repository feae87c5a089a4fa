"""The forms that `fit` accepts for its weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from drjax import diagnostics, weights
from drjax.base.arrays import Array, blank, mean_one, to_device
from drjax.base.checks import Checks, Columns, choice
from drjax.base.model import Model
from drjax.base.pytrees import pytree
from drjax.base.results import Info, Weights
from drjax.overlap import warn_without_overlap

ESTIMATORS = {
    name: getattr(weights, name) for name in ("auto", "kmm", "kliep", "prm", "ulsif", "classifier", "gaussian")
}


@pytree
class _UnknownRatio:
    def __call__(self, x: Any) -> Array:
        raise ValueError("These weights were given as an array, so they have no ratio at new rows. Pass an estimator.")


@pytree
class _UniformRatio:
    def __call__(self, x: Any) -> Array:
        return to_device(np.ones(len(x)))


def _given(checks: Checks, values: Array, mask: Array | None, ratio: Any, outside: Array, like: Array) -> Weights:
    values = checks.result(mean_one(values, mask), like)
    return Weights(values, ratio, Info(checks.valid, np.int32(0), np.zeros((), values.dtype)), outside, {})


def uniform_weights(checks: Checks, x: Array, mask: Array | None) -> Weights:
    return _given(checks, blank(np.ones(len(x)), mask), mask, _UniformRatio(), checks.result(0, x), x)


def with_columns(found: Weights, columns: Columns) -> Weights:
    """Weights that were estimated on a frame's bare numbers, with a `ratio` that matches new frames by name."""
    if not isinstance(found.ratio, Model) or found.ratio.inputs.columns is not None:
        return found
    return replace(found, ratio=replace(found.ratio, inputs=replace(found.ratio.inputs, columns=columns)))


def resolve_weights(checks: Checks, given: Any, samples: dict[str, Any], key: Any) -> tuple[Weights, bool]:
    """The weights, and whether they were estimated, so that uniform ones mean that no shift was found."""
    x, mask = samples["x_source"], samples["source_mask"]
    if isinstance(given, str):
        given = choice("weights", given, ESTIMATORS)
        return given(**samples, key=key), True
    if callable(given):
        masks = {name: samples[name] for name in ("source_mask", "target_mask") if samples[name] is not None}
        given = given(x, samples["x_target"], **masks)
    values = checks.weights(given, len(x), mask)
    if isinstance(given, Weights):
        return given, True
    outside = diagnostics.outside_support(**samples, key=key)
    warn_without_overlap(outside)
    return _given(checks, values, mask, _UnknownRatio(), outside, x), False
