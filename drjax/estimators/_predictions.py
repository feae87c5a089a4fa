"""A fitted classifier's predictions for some rows, in whichever forms it has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from drjax.estimators._labels import class_logits, two_columns


@dataclass
class Predictions:
    """With one column for each of `classes`."""

    fitted: Any
    X: Any
    classes: np.ndarray

    def _spread(self, table: Any, absent: float) -> np.ndarray:
        known = getattr(self.fitted, "classes_", self.classes)
        return (
            pd.DataFrame(np.asarray(table, float), columns=known)
            .reindex(columns=self.classes, fill_value=absent)
            .to_numpy()
        )

    @cached_property
    def margins(self) -> np.ndarray | None:
        method = getattr(self.fitted, "decision_function", self.fitted)
        margins = two_columns(np.asarray(method(self.X), float)) if callable(method) else None
        return None if margins is None else self._spread(margins - margins.mean(axis=1, keepdims=True), margins.min())

    @cached_property
    def chances(self) -> np.ndarray | None:
        if hasattr(self.fitted, "predict_proba"):
            return self._spread(self.fitted.predict_proba(self.X), 0.0)
        return None if hasattr(self.fitted, "predict") else softmax(self.margins, axis=1)

    @cached_property
    def named(self) -> np.ndarray:
        if hasattr(self.fitted, "predict"):
            return np.asarray(self.fitted.predict(self.X)).reshape(-1, 1) == self.classes
        return self.confidence.argmax(axis=1)[:, None] == np.arange(len(self.classes))

    @property
    def confidence(self) -> np.ndarray:
        """The best that there is to rank the rows by."""
        if self.chances is not None:
            return self.chances
        return self.named if self.margins is None else self.margins

    def needed_chances(self) -> np.ndarray:
        if self.chances is None:
            raise ValueError(
                f"{type(self.fitted).__name__} has no predict_proba, which this metric needs. Calibrate it."
            )
        return self.chances

    def columns(self) -> np.ndarray:
        logits = 1.0 * self.confidence if self.chances is None else class_logits(self.chances)
        return logits[:, 1:] - logits[:, :1] if len(self.classes) == 2 else logits
