"""Weighted split conformal prediction (Tibshirani, Barber, Candès and Ramdas 2019).

Calibration rows must be source rows that the model wasn't fitted on. With true weights, a target label is covered with
probability at least 1 − alpha. Calibration weights and new weights must share one scale, as `Weights.ratio` does.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.ordering import sort_order
from drjax._base.pytrees import bind, take
from drjax._inputs.arrays import Numbers, beside, float_type, namespace, pad, padded_rows, trim, widen
from drjax._inputs.checks import Checks
from drjax.typing import Scalar, Scores, Vector, WeightsLike

__all__ = ["intervals", "quantile", "sets"]


def _thresholds(scores: Array, weights: Array, new_weights: Array, alpha: Array) -> Array:
    """For each new weight w, the least score t with Σᵢ wᵢ 1[sᵢ ≤ t] ≥ (1 − α) (Σᵢ wᵢ + w), or +∞ if there is none.

    sᵢ and wᵢ are the score and the weight of calibration row i.
    """
    ordered, weights = take((scores, lax.stop_gradient(weights)), sort_order(scores))
    cumulative = jnp.cumsum(weights)
    # Rounding must not push an exact tie, such as 0.9 · 10 rows, on to the next score.
    needed = (1 - alpha) * (cumulative[-1] + new_weights) * (1 - 4 * jnp.finfo(cumulative.dtype).eps)
    candidates = jnp.append(ordered, jnp.inf)
    return candidates[jnp.searchsorted(cumulative, jnp.where(cumulative[-1] > 0, needed, 1))]


def _class_thresholds(scores: Array, weights: Array, new_weights: Array, alpha: Array, members: Array) -> Array:
    """Within a class the ratio is the same up to a factor, so each is calibrated on its own rows."""
    return jax.vmap(_thresholds, (None, 1, None, None), 1)(scores, weights[:, None] * members, new_weights, alpha)


def _quantile(
    checks: Checks, scores: Any, weights: Any, new_weights: Any, alpha: Any, mask: Any, members: Any = None
) -> Array:
    """Checks and pads the input of `_thresholds`. `members`, of shape (rows, classes), asks for one per class."""
    scores = checks.per_row("scores", scores)
    mask = checks.mask(mask, len(scores), weights)
    dtype = float_type(scores)
    rows = padded_rows(scores)
    scores = checks.finite("scores", scores, mask)
    weights = widen(checks.weights(weights, len(scores), mask))
    new_weights = checks.finite("new_weights", checks.array("new_weights", new_weights))
    checks.require(new_weights >= 0, "new_weights has negative values. Pass non-negative weights.")
    new = new_weights.reshape(-1) / weights.max()
    alpha = checks.number("alpha", alpha, dtype, above=0, below=1)

    padded_scores = pad(scores, rows, dtype=dtype)
    padded_weights = pad(weights / weights.max(), rows, dtype=dtype)
    core = _thresholds if members is None else bind(_class_thresholds, members=pad(members, rows))
    thresholds = checks.run(core, padded_scores, padded_weights, pad(new, padded_rows(new), dtype=dtype), alpha)
    thresholds = trim(thresholds, len(new))
    if new_weights.ndim == 1:
        return thresholds
    return beside(checks.array("thresholds", thresholds).reshape(new_weights.shape), thresholds)


def quantile(
    scores: Vector, weights: WeightsLike | None, new_weights: Vector, alpha: Scalar = 0.1, *, mask: Vector | None = None
) -> Array:
    """For each new row, the 1 − alpha quantile of the weighted scores with that row's own weight placed at +∞.

    A threshold is infinite where the calibration rows weigh too little beside the new row.

    >>> print(quantile([1.0, 2.0, 3.0, 4.0], [1.0, 1.0, 1.0, 1.0], [1.0, 9.0], alpha=0.25))
    [ 4. inf]
    """
    return _quantile(Checks(), scores, weights, new_weights, alpha, mask)


def intervals(
    residuals: Vector,
    weights: WeightsLike | None,
    predictions: Vector,
    new_weights: Vector,
    alpha: Scalar = 0.1,
    *,
    mask: Vector | None = None,
) -> tuple[Array, Array]:
    """Lower and upper limits for the labels of new rows: prediction ± the weighted `quantile` of |residual|.

    Args:
        residuals: y − prediction on the calibration rows.
        predictions: The model's predictions for the new rows.
    """
    checks = Checks()
    scores = abs(1.0 * checks.array("residuals", residuals))
    thresholds = _quantile(checks, scores, weights, new_weights, alpha, mask)
    predictions = checks.vector("predictions", predictions, thresholds.size)
    half_width = checks.array("thresholds", thresholds).reshape(-1)
    dtype = float_type(predictions)
    lower = beside((predictions - half_width).astype(dtype), thresholds)
    upper = beside((predictions + half_width).astype(dtype), thresholds)
    return checks.void((lower, upper))


def _class_probabilities(checks: Checks, name: str, probabilities: Any, mask: Any = None) -> tuple[Numbers, Any]:
    table, mask = checks.table(name, probabilities, mask)
    checks.require((table >= 0) & (table <= 1), f"{name} has values outside [0, 1]. Apply a sigmoid or softmax first.")
    table = table.astype(float_type(table))
    if table.shape[1] == 1:
        table = namespace(table).concatenate([1 - table, table], axis=1)
    return table, mask


def sets(
    probabilities: Scores,
    y: Vector,
    weights: WeightsLike | None,
    new_probabilities: Scores,
    new_weights: Vector,
    alpha: Scalar = 0.1,
    *,
    per_class: bool = True,
    mask: Vector | None = None,
) -> Array:
    """Booleans of shape (new rows, classes): the classes whose probability is high enough to be kept.

    A calibration row's score is −p(its class | x). Class k is kept if −p(k | x) is at most their weighted `quantile`.

    Args:
        probabilities, new_probabilities: Of shape (rows, classes), or (rows,) for the positive one of two classes.
        y: The calibration labels: binary, or the integers 0 to classes − 1.
        per_class: Cover the rows of each class, however rare. A class with too few calibration rows is then in every
            set. False covers only the rows on average, with smaller sets.
    """
    checks = Checks()
    table, mask = _class_probabilities(checks, "probabilities", probabilities, mask)
    new_table, _ = _class_probabilities(checks, "new_probabilities", new_probabilities)
    rows, classes = table.shape
    if new_table.shape[1] != classes:
        raise ValueError(f"new_probabilities has {new_table.shape[1]} classes, not {classes}. Pass the same classes.")
    is_true_class = checks.class_labels(y, rows, mask, classes)[:, None] == np.arange(classes)
    new_weights = checks.vector("new_weights", new_weights, len(new_table))
    scores = -(table * is_true_class).sum(axis=1)
    thresholds = _quantile(checks, scores, weights, new_weights, alpha, mask, is_true_class if per_class else None)
    kept = -new_table <= checks.array("thresholds", thresholds).reshape(len(new_table), -1)
    return beside(kept, thresholds)
