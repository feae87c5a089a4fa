"""Weighted split conformal prediction (Tibshirani, Barber, Candès and Ramdas 2019).

Calibration rows must be source rows that the model wasn't fitted on. With true weights, a target label is covered with
probability at least 1 − alpha. Calibration weights and new weights must share one scale, as `Weights.ratio` does.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from drjax.base.arrays import Array, by_row, float_type, namespace, to_device, widen
from drjax.base.checks import Checks, as_array

__all__ = ["intervals", "quantile", "sets"]


def _in_rising_order(scores: Array, weights: Array) -> tuple[Array, Array]:
    """The sorted scores and their weights. The first of equal scores may carry all their weight."""
    if namespace(scores, weights) is np:
        order = np.argsort(scores)
        return scores[order], weights[order]
    # XLA sorts lone integers several times as fast as floats, or as anything that carries an index along.
    bits = lax.bitcast_convert_type(lax.stop_gradient(jnp.asarray(scores)), f"int{8 * scores.dtype.itemsize}")
    keys = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)
    place = jnp.searchsorted(lax.sort(keys, is_stable=False), keys)
    ordered = lax.cummax(jax.ops.segment_max(scores, place, len(keys)))
    return ordered, jax.ops.segment_sum(weights, place, len(keys))


def quantile(scores: Any, weights: Any, new_weights: Any, alpha: Any = 0.1, *, mask: Any = None) -> jax.Array:
    """For each new row, the 1 − alpha quantile of the weighted scores with that row's own weight placed at +∞.

    A threshold is infinite where the calibration rows weigh too little beside the new row.

    >>> print(quantile([1.0, 2.0, 3.0, 4.0], [1.0, 1.0, 1.0, 1.0], [1.0, 9.0], alpha=0.25))
    [ 4. inf]
    """
    checks = Checks()
    rows = len(Checks.per_row("scores", scores, None))
    mask = checks.mask("mask", mask, rows)
    given = checks.vector("scores", scores, rows, mask)
    weights = widen(checks.weights(weights, rows, mask))
    new_weights = checks.finite("new_weights", as_array("new_weights", new_weights))
    checks.require(new_weights >= 0, "new_weights has negative values. Pass non-negative weights.")
    alpha = checks.number("alpha", alpha, weights.dtype, above=0, below=1)

    xp = namespace(given, weights, new_weights, alpha)
    ordered, weights = _in_rising_order(xp.asarray(widen(given)), xp.asarray(weights))
    cumulative = xp.cumsum(weights)
    # Rounding must not push an exact tie, such as 0.9 · 10 rows, on to the next score.
    needed = (1 - alpha) * (cumulative[-1] + widen(new_weights)) * (1 - 4 * np.finfo(cumulative.dtype).eps)
    return checks.result(xp.append(ordered, np.inf)[xp.searchsorted(cumulative, needed)], given)


def intervals(
    residuals: Any, weights: Any, predictions: Any, new_weights: Any, alpha: Any = 0.1, *, mask: Any = None
) -> tuple[jax.Array, jax.Array]:
    """Lower and upper limits for the labels of new rows.

    Args:
        residuals: y − prediction on the calibration rows.
        predictions: The model's predictions for the new rows.
    """
    checks = Checks()
    reach = quantile(abs(as_array("residuals", residuals)), weights, new_weights, alpha, mask=mask)
    predictions = checks.vector("predictions", predictions, reach.size)
    reach = as_array("reach", reach).reshape(-1)
    return checks.result(predictions - reach, predictions), checks.result(predictions + reach, predictions)


def _class_probabilities(checks: Checks, name: str, probabilities: Any, mask: Any = None) -> tuple[Array, Array | None]:
    table, mask = checks.rows(name, probabilities, mask)
    checks.require((table >= 0) & (table <= 1), f"{name} has values outside [0, 1]. Apply a sigmoid or softmax first.")
    table = table.astype(float_type(table))
    return namespace(table).concatenate([1 - table, table], axis=1) if table.shape[1] == 1 else table, mask


def sets(
    probabilities: Any,
    y: Any,
    weights: Any,
    new_probabilities: Any,
    new_weights: Any,
    alpha: Any = 0.1,
    *,
    mask: Any = None,
) -> jax.Array:
    """Booleans of shape (new rows, classes): the classes whose probability is high enough to be kept.

    Args:
        probabilities, new_probabilities: Of shape (rows, classes), or (rows,) for the positive one of two classes.
        y: The calibration labels: binary, or the integers 0 to classes − 1.
    """
    checks = Checks()
    table, mask = _class_probabilities(checks, "probabilities", probabilities, mask)
    new_table, _ = _class_probabilities(checks, "new_probabilities", new_probabilities)
    rows, classes = table.shape
    if new_table.shape[1] != classes:
        raise ValueError(f"new_probabilities has {new_table.shape[1]} classes, not {classes}. Pass the same classes.")
    true = checks.labels(y, rows, mask, classes)[:, None] == np.arange(classes)
    new_weights = checks.vector("new_weights", new_weights, len(new_table))
    thresholds = as_array("thresholds", quantile(-(table * true).sum(axis=1), weights, new_weights, alpha, mask=mask))
    return to_device((-new_table <= by_row(thresholds, new_table)) & checks.valid)
