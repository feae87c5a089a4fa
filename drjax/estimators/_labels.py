"""Labels as scikit-learn's users pass them, and the scores of classes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

_FAR_LABELS = 1e3  # standard deviations from 0
_LEAST_CHANCE = 1e-4  # a forest's chances of 0 would otherwise decide every mean of logits


def far_offset(y: np.ndarray, sample_weight: np.ndarray | None) -> Any:
    """What to subtract in float64, where the labels' digits would be lost in float32."""
    counted = y if sample_weight is None else y[sample_weight > 0]
    return counted.mean(axis=0) * (abs(counted.mean(axis=0)) > _FAR_LABELS * counted.std(axis=0))


def read_classes(y: Any, known: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, among them those that a model already has, and each row's position in them."""
    y = column_or_1d(np.asarray(y), warn=True)
    if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise ValueError("y has missing (NaN) or infinite labels. Drop those rows.")
    y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
    check_classification_targets(y)
    if known is not None and set(y).isdisjoint(known):
        raise ValueError(
            f"y has none of the model's classes {list(known)}. Code it as the model's training labels were."
        )
    classes = np.unique(y if known is None else np.concatenate([known, y]))
    if len(classes) < 2:
        raise ValueError("y has only one class. Pass rows of at least two.")
    return classes, np.searchsorted(classes, y)


def two_columns(scores: np.ndarray) -> np.ndarray:
    """One column per class, for two classes as well."""
    return np.stack([np.zeros(len(scores)), scores], axis=1) if scores.ndim == 1 else scores.astype(float)


def class_logits(chances: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(chances, _LEAST_CHANCE))
