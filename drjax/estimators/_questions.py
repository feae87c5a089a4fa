"""Two questions about the target that need no new model: a label's mean, and an existing model's score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn import metrics
from sklearn.utils import check_array, check_consistent_length

from drjax import losses
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Risk
from drjax._fit import scores
from drjax._fit import target_mean as means
from drjax._inputs.arrays import pad
from drjax._inputs.checks import choice, normal_quantile
from drjax._inputs.tables import align_columns, column_names
from drjax._survey.pair import Pair
from drjax.estimators._base import Samples, ShiftEstimator
from drjax.estimators._labels import class_logits, far_offset, read_classes, two_columns


@pytree
class Score(Risk):
    """A `Risk` for a model's score on the target, with its plain score on the `source` rows."""

    source: Any


class _Reader(ShiftEstimator):
    def __init__(self, weights: Any, random_state: Any) -> None:
        self.weights, self.random_state = weights, random_state

    def read(self, X: Any, y: Any, X_target: Any, sample_weight: Any, target_weight: Any) -> Samples:
        if X_target is None:
            raise ValueError("X_target is None. Pass the target's rows.")
        samples = self._read_samples(X, X_target, sample_weight, target_weight)
        check_consistent_length(samples.x, y)
        return samples


def _limits(found: Risk, samples: Samples, unknown: tuple[float, float]) -> list[float]:
    """A part of the target with values that the source lacks leaves the interval at its `unknown` limits."""
    return [
        float(found.value),
        float(found.stderr),
        *(unknown if samples.partly_new else map(float, (found.lower, found.upper))),
    ]


def target_mean(
    X: Any,
    y: Any,
    X_target: Any,
    *,
    sample_weight: Any = None,
    target_weight: Any = None,
    groups: Any = None,
    weights: Any = "auto",
    level: float = 0.95,
    random_state: Any = None,
) -> Risk:
    """`drjax.target_mean` for frames as they come, with text, dates and missing cells. Booleans give a proportion."""
    reader = _Reader(weights, random_state)
    samples = reader.read(X, y, X_target, sample_weight, target_weight)
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    offset, own = (
        far_offset(y, samples.sample_weight),
        {"sample_weight": samples.sample_weight, "target_weight": samples.target_weight},
    )
    found = means.target_mean(
        samples.x, y - offset, samples.x_target, weights, reader._key(), level=level, groups=groups, **own
    )
    values = np.unique(y - offset)
    value, stderr, lower, upper = _limits(found, samples, tuple(values) if len(values) == 2 else (-np.inf, np.inf))
    return Risk(value + offset, stderr, lower + offset, upper + offset)  # type: ignore[arg-type]


@dataclass
class _Predictions:
    """What a classifier says of some rows, with one column for each of `classes`."""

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
        return next(own for name in ("chances", "margins", "named") if (own := getattr(self, name)) is not None)

    def needed_chances(self) -> np.ndarray:
        if self.chances is None:
            raise ValueError(
                f"{type(self.fitted).__name__} has no predict_proba, which this metric needs. Calibrate it."
            )
        return self.chances

    def columns(self) -> np.ndarray:
        logits = 1.0 * self.confidence if self.chances is None else class_logits(self.chances)
        return logits[:, 1:] - logits[:, :1] if len(self.classes) == 2 else logits


def _brier(chances: np.ndarray) -> np.ndarray:
    """As in scikit-learn, it is halved for two classes."""
    return ((chances**2).sum(axis=1, keepdims=True) - 2 * chances + 1) / (2 if chances.shape[1] == 2 else 1)


_REGRESSION = {"squared_error": "squared", "absolute_error": "absolute"}
# Each row's value were it of each class, and the largest that it can be.
_CLASSES: dict[str, tuple[Callable[[_Predictions], np.ndarray], float]] = {
    "accuracy": (lambda own: 1.0 * ~own.named, 1.0),
    "log_loss": (lambda own: -np.log(np.maximum(own.needed_chances(), np.finfo(float).eps)), np.inf),
    "brier": (lambda own: _brier(own.needed_chances()), 2.0),
    "roc_auc": (lambda own: 1.0 * own.confidence, 1.0),
}
_OTHER_NAMES = {"mean_squared_error": "squared_error", "mean_absolute_error": "absolute_error", "brier_score": "brier"}


def _with_scores(samples: Samples, columns: list[np.ndarray], key: Any) -> Pair:
    """The model's own scores lead the columns: they are the best single guide to the labels."""
    if not all(np.isfinite(own).all() for own in columns):
        raise ValueError("fitted gave NaN or infinite predictions. Drop or impute those rows.")
    names = [f"the model's score {index + 1}" for index in range(columns[0].shape[1])]
    names += column_names("X", samples.x) or range(samples.x.shape[1])  # type: ignore[arg-type]
    x, x_target = (pd.DataFrame(np.hstack(own), columns=names) for own in zip(columns, samples[:2], strict=True))
    return Pair.labelled(x, x_target, None, None, samples.sample_weight, samples.target_weight, key, None)


def _source_area(table: np.ndarray, codes: np.ndarray, weights: Any) -> float:
    present = np.unique(codes)
    return np.mean([metrics.roc_auc_score(codes == own, table[:, own], sample_weight=weights) for own in present])


def evaluate(
    fitted: Any,
    X: Any,
    y: Any,
    X_target: Any,
    metric: str | None = None,
    *,
    sample_weight: Any = None,
    target_weight: Any = None,
    groups: Any = None,
    weights: Any = "auto",
    level: float = 0.95,
    random_state: Any = None,
) -> Score:
    """How a fitted model will score on the target's rows, from labelled source rows that it wasn't trained on.

    The outcome model learns the labels from the columns and the model's own scores. The estimate is the score that it
    expects on the target, plus the weighted mean of how the source's scores differ from what it expects. Where the
    source doesn't cover the target, the interval spans every possible score.

    Args:
        fitted: A scikit-learn estimator or pipeline, which gets the tables as they are; or a function of them that
            gives predictions or logits, such as a `drjax.Model`.
        metric: "squared_error", "absolute_error", "accuracy", "log_loss", "brier" or "roc_auc". The default is accuracy
            for a classifier and otherwise squared error. For many classes, the area is each one's against the rest,
            averaged.
        sample_weight, target_weight, groups, weights, level: As in `drjax.fit`.
    """
    if not hasattr(fitted, "predict") and not callable(fitted):
        raise ValueError(f"fitted is a {type(fitted).__name__}. Pass a fitted estimator, or a function of the rows.")
    classifies = (
        hasattr(fitted, "classes_") or losses.of_model(None if hasattr(fitted, "predict") else fitted).of_classes
    )
    metric = metric or ("accuracy" if classifies else "squared_error")
    metric = choice("metric", metric, {name: name for name in (*_REGRESSION, *_CLASSES)} | _OTHER_NAMES)
    if (classifies or hasattr(fitted, "predict")) and classifies != (metric in _CLASSES):
        kind = "a classifier" if classifies else "no fitted classifier"
        raise ValueError(
            f"metric is {metric!r}, but fitted is {kind}. Choose one of {[*(_CLASSES if classifies else _REGRESSION)]}."
        )
    reader, quantile = _Reader(weights, random_state), normal_quantile(level)
    samples, key = reader.read(X, y, X_target, sample_weight, target_weight), reader._key()
    tables = X, align_columns("X_target", X_target, column_names("X", X))

    if metric in _REGRESSION:
        y, loss = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), losses.get(_REGRESSION[metric])
        predicted = [np.asarray(getattr(fitted, "predict", fitted)(own), float).reshape(len(own), -1) for own in tables]
        residuals, pair = y.reshape(predicted[0].shape) - predicted[0], _with_scores(samples, predicted, key)
        residuals = pair.checks.real_labels(residuals, pair.rows, None, pair.dtype)
        modelled = means.model_population(pair, residuals, weights, key, groups, None)
        found = pair.checks.run(scores.regression_score, *modelled, loss, quantile=quantile)
        source = np.average((np.abs(residuals) ** (loss.power or 1)).mean(axis=1), weights=samples.sample_weight)
        return Score(*_limits(found, samples, (0.0, np.inf)), float(source))  # type: ignore[arg-type,call-arg]

    classes, codes = read_classes(y, getattr(fitted, "classes_", None))
    if metric == "roc_auc" and len(np.unique(codes)) < len(classes):
        raise ValueError("y lacks some of the model's classes, so their areas are undefined. Pass rows of every class.")
    said, (values_of, ceiling) = [_Predictions(fitted, own, classes) for own in tables], _CLASSES[metric]
    values, columns = [values_of(own) for own in said], [own.columns() for own in said]
    pair = _with_scores(samples, columns, key)
    modelled = means.model_population(pair, codes, weights, key, groups, len(classes), columns[0].shape[1])
    if metric == "roc_auc":
        source = _source_area(values[0], codes, samples.sample_weight)
        # Ranks keep apart the probabilities that float32 would round to 1.
        values = np.split(rankdata(np.concatenate(values), "dense", axis=0), [len(codes)])
    else:
        source = np.average(values[0][np.arange(len(codes)), codes], weights=samples.sample_weight)
    padded = tuple(
        pad(own, len(table[0]), dtype=pair.dtype) for own, table in zip(values, pair.padded()[1], strict=True)
    )
    core = scores.area_under_curve if metric == "roc_auc" else bind(scores.class_loss, ceiling=ceiling)
    value, stderr, lower, upper = _limits(
        pair.checks.run(core, *modelled, padded, quantile=quantile), samples, (0, ceiling)
    )
    if metric == "accuracy":
        value, lower, upper, source = 1 - value, 1 - upper, 1 - lower, 1 - source
    return Score(value, stderr, lower, upper, float(source))  # type: ignore[arg-type]
