"""scikit-learn estimators over the functional layer. They take arrays, and pandas or polars frames as they come."""

from drjax.estimators._models import DoublyRobustClassifier, DoublyRobustRegressor
from drjax.estimators._questions import Score, evaluate, target_mean
from drjax.estimators._shift_pipeline import ShiftPipeline
from drjax.estimators._weights import ImportanceWeights, shift_scorer

__all__ = [
    "DoublyRobustClassifier",
    "DoublyRobustRegressor",
    "ImportanceWeights",
    "Score",
    "ShiftPipeline",
    "evaluate",
    "shift_scorer",
    "target_mean",
]
