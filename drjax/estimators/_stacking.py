"""Boosted trees as one more column for `learner="auto"`, which is stacking (Wolpert 1992).

On a long table, trees find sharp and local structure that kernels miss. Each source row gets the score of trees that
didn't see it, so the outcome model learns how far to trust them, and what to add.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from drjax import losses
from drjax._base.sampling import SUBSAMPLE_ROWS
from drjax._fit.result import Fit
from drjax._inputs.model import Model
from drjax._inputs.tables import Columns
from drjax.folds import FOLDS

LEAST_ROWS = 5000  # on shorter tables the trees would take most of the time, and the outcome model usually beats them
NAME = "boosted trees"
LOSSES = "squared", "log", "poisson"
# Half of the columns at each split make the folds' trees differ, so that their mean gains more.
_TREES: dict[str, Any] = {
    "max_iter": 2000,
    "early_stopping": True,
    "n_iter_no_change": 30,
    "max_features": 0.5,
    "random_state": 0,
}
_STOPPING_PARTS = 10  # of which one is kept for early stopping


@dataclass(frozen=True, eq=False)
class Stacked:
    """From rows to the mean score of the folds' `trees`, followed by their own columns."""

    trees: list[Any]

    def __call__(self, x: Any) -> np.ndarray:
        x = np.asarray(x)
        return np.c_[np.mean([_scores(trees, x) for trees in self.trees], axis=0), x]


def _new_trees(loss: str) -> Any:
    if loss == "log":
        return HistGradientBoostingClassifier(**_TREES)
    return HistGradientBoostingRegressor("poisson" if loss == "poisson" else "squared_error", **_TREES)


def _scores(trees: Any, x: np.ndarray) -> np.ndarray:
    """On the scale of the outcome model's line."""
    if hasattr(trees, "decision_function"):
        return trees.decision_function(x)
    return np.log(trees.predict(x)) if trees.loss == "poisson" else trees.predict(x)


def _units(x: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
    """A number for each row that its group, or else its copies, share. The numbers are in no order."""
    keys = np.c_[x, y] if groups is None else np.asarray(groups)
    return np.unique(pd.util.hash_pandas_object(pd.DataFrame(keys), index=False), return_inverse=True)[1]


def stack(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, groups: Any, loss: str
) -> tuple[Stacked, np.ndarray] | None:
    """The map for new rows, and the source with its held-out scores. None if a fold leaves nothing to learn from.

    `loss` is one of the `LOSSES`.
    """
    weights = np.ones(len(x)) if weights is None else weights
    part, fold = np.divmod(_units(x, y, groups), FOLDS)
    stopping = (part % _STOPPING_PARTS == 0) & (weights > 0)
    held_out, fitted = np.zeros(len(x)), []
    for held in fold == np.arange(FOLDS)[:, None]:
        training, checking = ~held & ~stopping & (weights > 0), ~held & stopping
        if not (held.any() and checking.any()) or len(np.unique(y[training])) < 2:
            return None
        trees = _new_trees(loss)
        validation = {"X_val": x[checking], "y_val": y[checking], "sample_weight_val": weights[checking]}
        fitted.append(trees.fit(x[training], y[training], weights[training], **validation))
        held_out[held] = _scores(trees, x[held])
    return Stacked(fitted), np.c_[held_out, x]


def with_risk_of_the_mean(result: Fit, stacked: Stacked, x: np.ndarray, weights: np.ndarray | None) -> Fit:
    """The held-out losses are those of one fold's trees, and the mean of all five does better.

    It gains the folds' disagreement, mean loss(y, fₖ) − loss(y, mean fₖ) (Krogh and Vedelsby 1995). Under these losses
    that doesn't depend on y, so the target's rows `x` give it.
    """
    rows = np.flatnonzero(np.ones(len(x)) if weights is None else weights)
    rows = rows[:: -(-len(rows) // SUBSAMPLE_ROWS)]
    each = np.array([result.model(Stacked([trees])(x[rows])) for trees in stacked.trees], float)
    mean = each.mean(axis=0)
    loss = losses.of_model(result.model)
    # Any label would do, and one near the prediction loses the fewest digits.
    y = np.exp(mean) if loss.logarithmic else 1.0 * (mean > 0) if loss.of_classes else mean
    disagreement = np.mean([loss(y, scores) for scores in each], axis=0) - loss(y, mean)
    gain = np.average(disagreement, weights=None if weights is None else weights[rows])
    value, lower, upper = (
        jnp.maximum(limit - gain, 0) for limit in (result.risk.value, result.risk.lower, result.risk.upper)
    )
    risk = replace(result.risk, value=value, lower=lower, upper=upper)
    return replace(result, risk=risk, source_risk=result.source_risk - gain)


def for_plain_rows(result: Fit, stacked: Stacked, columns: Columns) -> Fit:
    """The fit of a stacked table, with models that take rows without the trees' column, and add it themselves."""

    def adapted(model: Model) -> Model:
        inputs = replace(model.inputs, features=stacked, width=model.inputs.width - 1, columns=columns)
        return replace(model, inputs=inputs)

    models: dict[str, Any] = {name: adapted(getattr(result, name)) for name in ("model", "unweighted", "weighted")}
    return replace(result, **models)
