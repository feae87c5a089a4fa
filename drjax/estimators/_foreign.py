"""A scikit-learn regressor or classifier, or a pipeline that ends in one, as a drjax learner."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from drjax._inputs.arrays import float_type
from drjax._inputs.tables import Table, column_names, find_origin
from drjax.estimators._base import Samples
from drjax.estimators._frames import as_pandas
from drjax.estimators._labels import class_logits, two_columns

_EQUAL = 1e-5  # weights this close are passed as none, which some estimators fit much faster
# The correction is shrunk by 1 / (1 + penalty).
OPTIONS: dict[str, Any] = {
    "penalties": [0.0],
    "correction_penalties": [0.0, 1.0, 3.0, 9.0],
    "standardize": False,
    "jit": False,
}


def split_steps(estimator: Any, classes: bool) -> list[Any]:
    """The transformers, if there are any, and last the estimator itself."""
    *steps, last = _steps(estimator)
    if not (is_classifier if classes else is_regressor)(last) or not has_fit_parameter(last, "sample_weight"):
        kind = "classifier" if classes else "regressor"
        raise ValueError(
            f"learner is {type(last).__name__}, which is not a {kind} whose fit takes sample_weight. Choose another."
        )
    return [*steps, last]


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [] if estimator in (None, "passthrough") else [estimator]
    return [inner for _, step in estimator.steps for inner in _steps(step)]


def _dense(table: Any) -> Any:
    return table.toarray() if hasattr(type(table), "toarray") else table


def transform(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return _dense(X)


def named(steps: list[Any], X: Any) -> Any:
    """The output of these steps with its columns' names, if the last knows them, for the diagnostics to speak in."""
    with contextlib.suppress(AttributeError):
        if steps and column_names("X", X) is None:
            return pd.DataFrame(X, columns=steps[-1].get_feature_names_out())
    return X


def _is_numbers(X: Any) -> bool:
    columns = column_names("X", X)
    table = pd.DataFrame(X) if columns is None else as_pandas("X", X, columns)
    return all(kind.kind in "biuf" for kind in table.dtypes) and not table.isna().any(axis=None)


def fit_encoders(steps: list[Any], X: Any, y: Any) -> tuple[list[Any], Any, list[Any]]:
    """Fit the first steps, as far as the table needs them to become numbers. Gives them, that table, and the rest."""
    fitted = []
    rest = list(steps)
    while len(rest) > 1 and not _is_numbers(X):
        fitted.append(clone(rest.pop(0)))
        X = _dense(fitted[-1].fit_transform(X, y))
    return fitted, named(fitted, X), rest


@dataclass(frozen=True, eq=False)
class _Fitted:
    """Fitted steps, as a function that gives predictions or logits. Transformers get the `columns`' names."""

    steps: list[Any]
    columns: Any
    origin: np.ndarray
    labels: np.ndarray | None

    def table(self, x: Any) -> Any:
        x = np.asarray(x) + self.origin
        return x if self.columns is None else pd.DataFrame(x, columns=self.columns)

    def __call__(self, x: Any) -> np.ndarray:
        last = self.steps[-1]
        x = transform(self.steps[:-1], self.table(x))
        if self.labels is None:
            return last.predict(x)
        if hasattr(last, "predict_proba"):
            logits = class_logits(last.predict_proba(x))
        else:
            logits = two_columns(last.decision_function(x))
        # A fold may lack a class.
        scores = np.repeat(logits.max(axis=1, keepdims=True) + class_logits(np.zeros(1)), len(self.labels), axis=1)
        scores[:, np.searchsorted(self.labels, last.classes_)] = logits
        return scores[:, 1] - scores[:, 0] if len(self.labels) == 2 else scores - scores.mean(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Prediction:
    """step · (fitted − offset), plus a share of the prior."""

    fitted: _Fitted
    offset: Any
    step: float
    prior: Callable[[Any], np.ndarray] | None
    prior_share: float

    def __call__(self, x: Any) -> np.ndarray:
        scores = self.step * (self.fitted(x) - self.offset)
        return scores if self.prior is None else scores + self.prior_share * self.prior(x)


class ForeignLearner:
    """Fits clones of `steps`, each problem once, however many penalties ask for it.

    Real labels arrive less `offset`, and far columns less their origin. The estimator gets both back. Classes arrive as
    their positions in `labels`.
    """

    def __init__(self, steps: list[Any], samples: Samples, offset: Any = 0, labels: np.ndarray | None = None) -> None:
        self.steps = steps
        self.offset = offset
        self.labels = labels
        self.columns = column_names("X", samples.x) if len(steps) > 1 else None
        x = np.asarray(samples.x)
        dtype = float_type(x, x if samples.x_target is None else samples.x_target)
        origin = find_origin(Table(x, samples.sample_weight), dtype, only_far=True)
        self.origin = np.asarray(origin.coarse, float) + np.asarray(origin.fine)
        self.fits: dict[str, _Fitted] = {}

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> _Fitted:
        problem = joblib.hash((x, y, weights))
        if problem not in self.fits:
            steps = [DummyClassifier()] if self.labels is not None and np.ptp(y) == 0 else clone(self.steps)
            fitted = _Fitted(steps, self.columns, self.origin, self.labels)
            x = fitted.table(x)
            y = y if self.labels is None else self.labels[y.astype(int)]
            for step in steps[:-1]:
                x = step.fit_transform(x, y)
            steps[-1].fit(_dense(x), y, sample_weight=weights if np.ptp(weights) > _EQUAL else None)
            self.fits[problem] = fitted
        return self.fits[problem]

    def __call__(
        self, x: Any, y: Any, *, weights: Any, penalty: Any, mask: Any, prior: Any = None, classes: int | None = None
    ) -> _Prediction:
        """prior + (weighted fit − prior) / (1 + penalty). For real labels the difference is fitted to residuals."""
        kept = np.asarray(mask)
        x = np.asarray(x)[kept]
        y = np.asarray(y)[kept]
        weights = np.asarray(weights)[kept]
        step = 1 / (1 + float(penalty))
        if prior is not None and classes is None:
            # A classifier, or a regressor of counts, refuses residuals. Its correction is the way to its weighted fit.
            with contextlib.suppress(ValueError):
                return _Prediction(self._fit(x, y - prior(x), weights), 0, step, prior, 1)
        return _Prediction(self._fit(x, y + self.offset, weights), self.offset, step, prior, 1 - step)
