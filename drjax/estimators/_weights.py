"""The weights alone, and a scorer that uses them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import get_scorer

from drjax.estimators._base import ShiftEstimator, read_sample_weight


class ImportanceWeights(ShiftEstimator):
    """Estimates target density over source density, for use as another estimator's `sample_weight`.

    Args:
        weights: A name from `drjax.weights`, or a function of (x_source, x_target) that gives `Weights`.
        random_state: Seeds the folds and centres. None is a fixed seed.

    Attributes:
        weights_, effective_sample_size_, diagnostics_: As in `DoublyRobustRegressor`.
    """

    def __init__(self, weights: Any = "auto", *, random_state: Any = None) -> None:
        self.weights = weights
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, X_target: Any = None) -> Self:
        """Estimate the weights from `X` to `X_target`. Without a target they are uniform."""
        x, x_target = self._read_samples(X, X_target)
        sample_weight = read_sample_weight(sample_weight, len(x))
        found = self._estimate_weights(x, x_target, sample_weight)
        self._ratio = found.ratio
        self._keep_weights(x, x_target, found, sample_weight)
        return self

    def ratio(self, X: Any) -> np.ndarray:
        """The density ratio at any rows."""
        x = self._read(X)
        return np.asarray(self._ratio(x), float)


@dataclass(frozen=True)
class _ShiftScorer:
    weights: ImportanceWeights
    scorer: Any

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        # The floor lets a fold far from the target still be scored.
        return self.scorer(estimator, X, y, sample_weight=self.weights.ratio(X) + 1e-12)


def shift_scorer(
    X: Any, X_target: Any, scoring: Any = "neg_mean_squared_error", *, weights: Any = "auto"
) -> _ShiftScorer:
    """A scorer that weights each held-out row towards the target, for `GridSearchCV` or `cross_val_score`.

    Args:
        X: The source rows that will be cross-validated, as the estimator receives them.
        scoring: A scikit-learn scorer or its name. Its metric must take `sample_weight`.
    """
    return _ShiftScorer(ImportanceWeights(weights).fit(X, X_target=X_target), get_scorer(scoring))
