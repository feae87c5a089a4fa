"""What a user would do instead: ignore the shift, and pick a model by its held-out loss on the source.

The choice is among a tuned linear model, two random forests, and boosting tuned over its depth and its number of trees.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn import ensemble, linear_model
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Scores = Callable[[np.ndarray], np.ndarray]
Option = tuple[np.ndarray, Callable[[], Scores]]  # held-out scores, and how to fit it to all the rows
_TREES, _ROUNDS, _LEAST_CHANCE = 200, 200, 0.01


def _forests(x: np.ndarray, y: np.ndarray, classes: bool) -> Iterator[Option]:
    def to_logit(chances: np.ndarray) -> np.ndarray:
        return logit(np.clip(chances[:, -1], _LEAST_CHANCE, 1 - _LEAST_CHANCE))

    def option(leaf: int) -> Option:
        kind = ensemble.RandomForestClassifier if classes else ensemble.RandomForestRegressor
        forest = kind(_TREES, min_samples_leaf=leaf, max_features=0.5, oob_score=True, random_state=0).fit(x, y)
        if classes:
            return to_logit(forest.oob_decision_function_), lambda: lambda rows: to_logit(forest.predict_proba(rows))
        return forest.oob_prediction_, lambda: forest.predict

    return map(option, (1, 5))


def _cross_validated(x: np.ndarray, y: np.ndarray, classes: bool) -> Iterator[Option]:
    def line(alpha: float) -> Any:
        model = linear_model.LogisticRegression(C=1 / alpha) if classes else linear_model.Ridge(alpha)
        return make_pipeline(StandardScaler(), model)

    def boosting(depth: int, rounds: int = _ROUNDS) -> Any:
        kind = ensemble.HistGradientBoostingClassifier if classes else ensemble.HistGradientBoostingRegressor
        return kind(learning_rate=0.07, max_iter=rounds, max_depth=depth, min_samples_leaf=10, max_bins=64)

    def fitted(model: Any, rows: Any = slice(None), staged: bool = False) -> Any:
        return getattr(
            model.fit(x[rows], y[rows]), "staged_" * staged + ("decision_function" if classes else "predict")
        )

    alphas, depths, stops = len(x) * np.logspace(-5, 2, 8), (2, 5), np.array([10, 20, 35, 60, 100, _ROUNDS])
    held_out = np.zeros((len(alphas) + len(depths) * len(stops), len(x)))
    for training, held in KFold(5, shuffle=True, random_state=0).split(x):
        if classes and np.ptp(y[training]) == 0:
            continue
        stages = (np.array(list(fitted(boosting(depth), training, True)(x[held])))[stops - 1] for depth in depths)
        held_out[:, held] = np.vstack([*(fitted(line(alpha), training)(x[held]) for alpha in alphas), *stages])
    models = [*map(line, alphas), *(boosting(depth, stop) for depth in depths for stop in stops.tolist())]
    return ((scores, lambda model=model: fitted(model)) for scores, model in zip(held_out, models, strict=True))  # type: ignore[misc]


def own_pick(x: np.ndarray, y: np.ndarray, classes: bool) -> Scores:
    """Predictions, or logits for labels of ±1."""
    if np.ptp(y) == 0:
        return lambda rows: np.full(len(rows), y[0] * (np.log(len(y) + 1) if classes else 1))
    with warnings.catch_warnings(action="ignore"):
        options = [*_forests(x, y, classes), *_cross_validated(x, y, classes)]
        losses = [np.mean(np.logaddexp(0, -y * own) if classes else (y - own) ** 2) for own, _ in options]
        return options[int(np.nanargmin(losses))][1]()
