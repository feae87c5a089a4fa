"""A scikit-learn regressor or classifier, or a pipeline that ends in one, as a drjax learner."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from drjax._inputs.tables import column_names, take_rows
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


def weight_keyword(estimator: Any) -> str | None:
    """The keyword by which its `fit` takes the rows' weights, if there is one."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return weight_keyword(estimator.estimator)
    parameters = inspect.signature(estimator.fit).parameters.values() if hasattr(estimator, "fit") else ()
    takes = any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters
    )
    return "sample_weight" if takes else None


def split_steps(estimator: Any, classes: bool) -> list[Any]:
    """The transformers, if there are any, and last the estimator itself."""
    *steps, last = _steps(estimator)
    if not (is_classifier if classes else is_regressor)(last) or weight_keyword(last) is None:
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
    """Fit the first steps, as far as the table needs them to become numbers. Gives them, that table, and the rest.

    The weights and the outcome model see that table.
    """
    fitted = []
    rest = list(steps)
    while len(rest) > 1 and not _is_numbers(X):
        fitted.append(clone(rest.pop(0)))
        X = _dense(fitted[-1].fit_transform(X, y))
    return fitted, named(fitted, X), rest


def takes_the_table(estimator: Any, X: Any, y: Any) -> bool:
    """Whether the estimator can be fitted to it alone. If not, it needs the text and the missing cells encoded."""
    with contextlib.suppress(ValueError, TypeError):
        return _is_numbers(X) or clone(estimator).fit(X, y) is not None
    return False


def _as_frame(x: Any, columns: Any, origin: Any = 0) -> Any:
    x = np.asarray(x) + origin
    return x if columns is None else pd.DataFrame(x, columns=columns)


def on_numbers(steps: list[Any], columns: Any) -> Any:
    """The steps as one estimator of an array. Transformers get its `columns`' names."""
    return (
        steps[0] if len(steps) == 1 else make_pipeline(FunctionTransformer(partial(_as_frame, columns=columns)), *steps)
    )


def _tolerant_clone(estimator: Any) -> Any:
    """A fold may lack a rare category that the whole source has, so its encoders must let an unknown one pass."""
    estimator = clone(estimator)
    for part in estimator.get_params().values():
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return estimator


@dataclass(frozen=True, eq=False)
class _Fitted:
    """Fitted steps, as a function that gives predictions or logits."""

    steps: list[Any]
    labels: np.ndarray | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "origin" in state:  # a pickle from when the steps got their table from here
            restore = FunctionTransformer(partial(_as_frame, columns=state.pop("columns"), origin=state.pop("origin")))
            state["steps"] = [restore, *state["steps"]]
        vars(self).update(state)

    def __call__(self, x: Any) -> np.ndarray:
        *first, last = self.steps
        x = transform(first, x) if first else x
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
    """Fits clones of the `estimator`, each problem once, however many penalties ask for it.

    Real labels arrive less `offset`, which the estimator gets back. Classes arrive as their positions in `labels`.
    """

    def __init__(self, estimator: Any, offset: Any = 0, labels: np.ndarray | None = None) -> None:
        self.estimator = estimator
        self.offset = offset
        self.labels = labels
        self.fits: dict[str, _Fitted] = {}

    def _fit(self, x: Any, y: np.ndarray, weights: np.ndarray) -> _Fitted:
        problem = joblib.hash((y, weights, x))
        if problem not in self.fits:
            one_class = self.labels is not None and np.ptp(y) == 0
            estimator = DummyClassifier() if one_class else _tolerant_clone(self.estimator)
            options: dict[Any, Any] = {weight_keyword(estimator): weights} if np.ptp(weights) > _EQUAL else {}
            with config_context(enable_metadata_routing=False):
                estimator.fit(x, y if self.labels is None else self.labels[y.astype(int)], **options)
            self.fits[problem] = _Fitted([estimator], self.labels)
        return self.fits[problem]

    def __call__(
        self, x: Any, y: Any, *, weights: Any, penalty: Any, mask: Any, prior: Any = None, classes: int | None = None
    ) -> _Prediction:
        """prior + (weighted fit − prior) / (1 + penalty). For real labels the difference is fitted to residuals."""
        kept = np.flatnonzero(mask)
        x = take_rows(x, kept)
        y = np.asarray(y)[kept]
        weights = np.asarray(weights)[kept]
        step = 1 / (1 + float(penalty))
        if prior is not None and classes is None:
            # A classifier, or a regressor of counts, refuses residuals. Its correction is the way to its weighted fit.
            with contextlib.suppress(ValueError):
                return _Prediction(self._fit(x, y - prior(x), weights), 0, step, prior, 1)
        return _Prediction(self._fit(x, y + self.offset, weights), self.offset, step, prior, 1 - step)
