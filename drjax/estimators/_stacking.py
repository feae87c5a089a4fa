"""Boosted trees as one more column for `learner="auto"`, which is stacking (Wolpert 1992).

On a long table, trees find sharp and local structure that kernels miss. Each source row gets the score of trees that
didn't see it, so the outcome model learns how far to trust them, and what to add.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from drjax._fit.result import Fit
from drjax._inputs.model import Model
from drjax._inputs.tables import Columns
from drjax.folds import FOLDS

LEAST_ROWS = 5000  # below which the outcome model does as well alone
NAME = "boosted trees"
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

    `loss` is "log", "poisson" or "squared_error".
    """
    weights = np.ones(len(x)) if weights is None else weights
    part, fold = np.divmod(_units(x, y, groups), FOLDS)
    stopping = (part % _STOPPING_PARTS == 0) & (weights > 0)
    held_out, fitted = np.zeros(len(x)), []
    for held in fold == np.arange(FOLDS)[:, None]:
        training, checking = ~held & ~stopping & (weights > 0), ~held & stopping
        if not (held.any() and checking.any()) or len(np.unique(y[training])) < 2:
            return None
        trees = (
            HistGradientBoostingClassifier(**_TREES) if loss == "log" else HistGradientBoostingRegressor(loss, **_TREES)
        )
        validation = {"X_val": x[checking], "y_val": y[checking], "sample_weight_val": weights[checking]}
        fitted.append(trees.fit(x[training], y[training], weights[training], **validation))
        held_out[held] = _scores(trees, x[held])
    return Stacked(fitted), np.c_[held_out, x]


def for_plain_rows(result: Fit, stacked: Stacked, columns: Columns) -> Fit:
    """The fit of a stacked table, with models that take rows without the trees' column, and add it themselves."""

    def adapted(model: Model) -> Model:
        inputs = replace(model.inputs, features=stacked, width=model.inputs.width - 1, columns=columns)
        return replace(model, inputs=inputs)

    models: dict[str, Any] = {name: adapted(getattr(result, name)) for name in ("model", "unweighted", "weighted")}
    return replace(result, **models)
