"""Boosted trees' scores as more columns for `learner="auto"`, which is stacking (Wolpert 1992).

On a long table, trees find sharp and local structure that kernels miss. Each source row gets the score of trees that
didn't see it, so the outcome model learns how far to trust them, and what to add.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from drjax import losses
from drjax._base.cross_fitting import FOLDS
from drjax._base.sampling import SUBSAMPLE_ROWS
from drjax._fit.result import Fit
from drjax._inputs.model import Model
from drjax._inputs.tables import Columns
from drjax.folds import grouped
from drjax.typing import Key

LEAST_ROWS = 5000  # on shorter tables the trees would take most of the time, and the outcome model usually beats them
MOST_CLASS_COLUMNS = 1000  # classes × columns: each class needs its own trees, so embeddings would take hours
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
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False)
class Stacked:
    """From rows to the mean scores of the folds' `trees`, followed by their own columns.

    There is one score, or one for each of more than two `classes`.
    """

    trees: list[Any]
    classes: int | None = None

    @property
    def names(self) -> list[str]:
        return [NAME] if self.classes is None else [f"{NAME} {label}" for label in range(self.classes)]

    def __call__(self, x: Any) -> np.ndarray:
        x = np.asarray(x)
        return np.c_[np.mean([_scores(trees, x, self.classes) for trees in self.trees], axis=0), x]


def suits(shape: tuple[int, ...], y: np.ndarray, loss: Any, classes: int | None) -> bool:
    """Whether to try trees on a table of this `shape`. `classes` is their number if there are more than two."""
    rows, columns = shape
    return rows >= LEAST_ROWS and y.ndim == 1 and loss in LOSSES and (classes or 0) * columns <= MOST_CLASS_COLUMNS


def _new_trees(loss: str) -> Any:
    if loss == "log":
        return HistGradientBoostingClassifier(**_TREES)
    return HistGradientBoostingRegressor("poisson" if loss == "poisson" else "squared_error", **_TREES)


def _scores(trees: Any, x: np.ndarray, classes: int | None) -> np.ndarray:
    """On the scale of the outcome model's line, which for many classes is the logit of each against the rest."""
    if classes is not None:
        probabilities = np.zeros((len(x), classes))  # a fold may lack a rare class
        probabilities[:, trees.classes_.astype(int)] = trees.predict_proba(x)
        return logit(np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    if hasattr(trees, "decision_function"):
        return trees.decision_function(x)
    return np.log(trees.predict(x)) if trees.loss == "poisson" else trees.predict(x)


def _units(x: np.ndarray, y: np.ndarray, groups: Any) -> np.ndarray:
    """A number for each row that its group, or else its copies, share. It doesn't depend on the rows' order."""
    keys = np.c_[x, y] if groups is None else groups
    return np.unique(pd.util.hash_pandas_object(pd.DataFrame(keys), index=False), return_inverse=True)[1]


def stack(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    groups: Any,
    loss: str,
    classes: int | None,
    key: Key | None,
) -> tuple[Stacked, np.ndarray] | None:
    """The map for new rows, and the source with its held-out scores. None if a fold leaves nothing to learn from.

    The table must be one that it `suits`.
    """
    weights = np.ones(len(x)) if weights is None else weights
    kept = weights > 0
    units = _units(x[kept], y[kept], None if groups is None else np.asarray(groups)[kept])
    if units.max() < FOLDS:
        return None
    dealt = np.zeros(len(x), int)
    dealt[kept] = np.argmax(grouped(units, min(FOLDS * _STOPPING_PARTS, units.max() + 1), key=key), axis=0)
    part, fold = np.divmod(dealt, FOLDS)
    held_out, fitted = np.zeros((len(x), *([classes] if classes else []))), []
    for held in fold == np.arange(FOLDS)[:, None]:
        training, checking = kept & ~held & (part > 0), kept & ~held & (part == 0)
        if loss == "log":
            checking &= np.isin(y, y[training])
        if not checking.any() or len(np.unique(y[training])) < 2:
            return None
        trees = _new_trees(loss)
        validation = {"X_val": x[checking], "y_val": y[checking], "sample_weight_val": weights[checking]}
        fitted.append(trees.fit(x[training], y[training], weights[training], **validation))
        held_out[held] = _scores(trees, x[held], classes)
    return Stacked(fitted, classes), np.c_[held_out, x]


def with_risk_of_the_mean(result: Fit, stacked: Stacked, x: np.ndarray, weights: np.ndarray | None) -> Fit:
    """The held-out losses are those of one fold's trees, and the mean of all five does better.

    It gains the folds' disagreement, mean loss(y, fₖ) − loss(y, mean fₖ) (Krogh and Vedelsby 1995). Under these losses
    that doesn't depend on y, so the target's rows `x` give it.
    """
    rows = np.flatnonzero(np.ones(len(x)) if weights is None else weights)
    rows = rows[:: -(-len(rows) // SUBSAMPLE_ROWS)]
    each = np.array([result.model(replace(stacked, trees=[trees])(x[rows])) for trees in stacked.trees], float)
    mean = each.mean(axis=0)
    loss = losses.of_model(result.model)
    # Any label would do, and one near the prediction loses the fewest digits.
    y = np.exp(mean) if loss.logarithmic else 1.0 * (mean > 0) if loss.of_classes else mean
    y = mean.argmax(axis=1) if stacked.classes else y
    disagreement = np.mean([loss(y, scores) for scores in each], axis=0) - loss(y, mean)
    gain = np.average(disagreement, weights=None if weights is None else weights[rows])
    value, lower, upper = (
        jnp.maximum(limit - gain, 0) for limit in (result.risk.value, result.risk.lower, result.risk.upper)
    )
    risk = replace(result.risk, value=value, lower=lower, upper=upper)
    return replace(result, risk=risk, source_risk=result.source_risk - gain)


def for_plain_rows(result: Fit, stacked: Stacked, columns: Columns) -> Fit:
    """The fit of a stacked table, with models that take rows without the trees' columns, and add them themselves."""

    def adapted(model: Model) -> Model:
        inputs = replace(model.inputs, features=stacked, width=model.inputs.width - len(stacked.names), columns=columns)
        return replace(model, inputs=inputs)

    models: dict[str, Any] = {name: adapted(getattr(result, name)) for name in ("model", "unweighted", "weighted")}
    return replace(result, **models)
