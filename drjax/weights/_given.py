"""`Weights` from a ratio that the caller already has."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from drjax._base.pytrees import bind, pytree
from drjax._base.results import Info, Weights
from drjax._inputs.arrays import Numbers, as_array, beside, float_type, widen
from drjax._inputs.checks import Checks
from drjax.typing import Predictor, Rows, Vector


@pytree
class _UnknownRatio:
    def __call__(self, x: Any) -> Array:
        raise ValueError("These weights were given as an array, so they have no ratio at new rows. Pass a function.")


@pytree
class _Scaled:
    function: Callable[[Any], Any]
    factor: Array

    def __call__(self, x: Any) -> Array:
        scaled = as_array("factor", self.factor) * Checks().per_row("ratio(x)", self.function(x))
        return beside(scaled.astype(self.factor.dtype), self.factor)


def mean_ratio(values: Numbers, row_weights: Numbers | None) -> Any:
    """Σ qᵢ wᵢ / Σ qᵢ for the `row_weights` q, in units of the largest value so that no scale overflows."""
    unit = values.max()
    scaled = values / unit
    return unit * (scaled.mean() if row_weights is None else row_weights @ scaled / row_weights.sum())


def given(
    ratio: Predictor | Vector,
    x_source: Rows | None = None,
    source_weight: Vector | None = None,
    *,
    normalize: bool = True,
) -> Weights:
    """`Weights` from any function of rows, such as a true density ratio, or from an array with one value per row.

    They have no target to judge by, so `outside` is 0 and `shifted` is None.

    Args:
        x_source: The rows at which a function is taken.
        source_weight: The rows' own weights, as in the estimators.
        normalize: False leaves the scale alone, as the unbiased estimates of `drjax.risk` need.

    >>> found = given(np.exp, np.log([1.0, 3.0]))
    >>> print(found.values, found.ratio(np.log([8.0])))
    [0.5 1.5] [4.]
    """
    if callable(ratio) and x_source is None:
        raise ValueError("ratio is a function, so it needs rows. Also pass x_source.")
    checks = Checks()
    rows: Any = x_source  # as the caller gave them, since the function may want a frame
    size = None if rows is None else len(rows)
    values = checks.per_row("ratio", ratio(rows) if callable(ratio) else ratio, size)
    dtype = float_type(values)
    row_weights = None
    if source_weight is not None:
        row_weights = checks.weights(source_weight, len(values), None, "source_weight", any_scale=True)
    values = widen(checks.weights(values, len(values), None if row_weights is None else row_weights > 0, "ratio"))
    mean = mean_ratio(values, row_weights)
    factor = 1 / mean if normalize else mean / mean

    def placed(array: Any) -> Array:
        return beside(checks.place(array.astype(dtype)), None)

    zero = placed(0 * factor)
    status: Any = np.True_, np.int32(0), zero
    scaled, info, factor = checks.void((placed(factor * values), Info(*status), placed(factor)))
    function = _Scaled(bind(ratio), factor) if callable(ratio) else _UnknownRatio()
    return Weights(scaled, function, info, zero, {}, None if row_weights is None else placed(row_weights))
