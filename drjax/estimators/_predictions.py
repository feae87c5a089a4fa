"""A fitted classifier's predictions for some rows, in whichever forms it has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from drjax._inputs.model import Model
from drjax.estimators._labels import class_logits, two_columns

_ROUNDING = 0.02  # of a sum of probabilities, which a served model may give to two places


@dataclass
class Predictions:
    """With one column for each of `classes`. If `fitted` is a function, it gives logits unless it `gives_chances`."""

    fitted: Any
    X: Any
    classes: np.ndarray
    gives_chances: bool = False

    def _spread(self, table: Any, absent: float) -> np.ndarray:
        known = getattr(self.fitted, "classes_", self.classes)
        return (
            pd.DataFrame(np.asarray(table, float), columns=known)
            .reindex(columns=self.classes, fill_value=absent)
            .to_numpy()
        )

    @cached_property
    def output(self) -> np.ndarray | None:
        """Of an estimator's decision function, or of a function itself."""
        method = getattr(self.fitted, "decision_function", self.fitted)
        return np.asarray(method(self.X), float) if callable(method) else None

    @cached_property
    def margins(self) -> np.ndarray | None:
        margins = None if self.output is None else two_columns(self.output)
        return None if margins is None else self._spread(margins - margins.mean(axis=1, keepdims=True), margins.min())

    @cached_property
    def chances(self) -> np.ndarray | None:
        if hasattr(self.fitted, "predict_proba"):
            return self._spread(self.fitted.predict_proba(self.X), 0.0)
        if self.gives_chances and self.output is not None:
            return self._spread(np.c_[1 - self.output, self.output] if self.output.ndim == 1 else self.output, 0.0)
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


def _could_be_chances(output: Any) -> bool:
    sums_to_one = output.ndim == 1 or np.allclose(output.sum(axis=1), 1, atol=_ROUNDING)
    return bool(sums_to_one and ((output >= 0) & (output <= 1)).all())


def predict_classes(fitted: Any, tables: tuple[Any, Any], classes: np.ndarray) -> list[Predictions]:
    """For the source and the target. A caller's function gives probabilities if it could on every row of both."""
    sides = [Predictions(fitted, table, classes) for table in tables]
    if not hasattr(fitted, "predict") and not isinstance(fitted, Model):
        gives_chances = all(_could_be_chances(side.output) for side in sides)
        for side in sides:
            side.gives_chances = gives_chances
    return sides
