"""Two questions about the target that need no new model: a label's mean, and an existing model's score."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length

from drjax import losses
from drjax._base.pytrees import pytree
from drjax._base.results import Risk
from drjax._base.scaling import Labels as LabelUnits
from drjax._fit import scores
from drjax._fit import target_mean as means
from drjax._inputs.arrays import pad
from drjax._inputs.checks import choice
from drjax._inputs.model import Model
from drjax._inputs.tables import align_columns, column_names
from drjax._preprocessing.pair import Pair
from drjax.estimators._base import Samples, ShiftEstimator
from drjax.estimators._labels import far_offset, read_classes
from drjax.estimators._predictions import Predictions, predict_classes
from drjax.inference._expectation import Question
from drjax.typing import Labels, RandomState, Rows, Scores, Vector, WeightEstimator


@pytree
class Score(Risk):
    """A `Risk` for a model's score on the target, with its plain score on the `source` rows."""

    source: float


class _Reader(ShiftEstimator):
    def __init__(self, weights: Any, random_state: Any) -> None:
        self.weights, self.random_state = weights, random_state

    def read(self, X: Any, y: Any, X_target: Any, sample_weight: Any, target_weight: Any) -> Samples:
        if X_target is None:
            raise ValueError("X_target is None. Pass the target's rows.")
        samples = self._read_samples(X, X_target, sample_weight, target_weight)
        check_consistent_length(samples.x, y)
        return samples


def _real_labels(y: Any) -> np.ndarray:
    try:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    except ValueError as error:
        if pd.api.types.infer_dtype(np.ravel(y)) != "string":
            raise
        raise ValueError("y is text. For the share of one answer, pass booleans, such as y == 'yes'.") from error


def _limits(found: Risk, samples: Samples, unknown: tuple[float, float]) -> tuple[Any, Any, Any, Any]:
    """A part of the target with values that the source lacks leaves the interval at its `unknown` limits."""
    lower, upper = unknown if samples.partly_new else (float(found.lower), float(found.upper))
    return float(found.value), float(found.stderr), lower, upper


def target_mean(
    X: Rows,
    y: Labels,
    X_target: Rows,
    *,
    sample_weight: Vector | None = None,
    target_weight: Vector | None = None,
    groups: Vector | None = None,
    weights: str | WeightEstimator = "auto",
    level: float = 0.95,
    random_state: RandomState | None = None,
) -> Risk:
    """`drjax.target_mean` for frames as they come, with text, dates and missing cells. Booleans give a proportion."""
    reader = _Reader(weights, random_state)
    samples = reader.read(X, y, X_target, sample_weight, target_weight)
    labels = _real_labels(y)
    offset = float(np.mean(far_offset(labels, samples.sample_weight)))
    found = means.target_mean(
        samples.x,
        labels - offset,
        samples.x_target,
        weights,
        reader._key(),
        level=level,
        sample_weight=samples.sample_weight,
        target_weight=samples.target_weight,
        groups=groups,
    )
    values = np.unique(labels - offset)
    value, stderr, lower, upper = _limits(found, samples, tuple(values) if len(values) == 2 else (-np.inf, np.inf))
    return Risk(value + offset, stderr, lower + offset, upper + offset)


def _log_losses(predicted: Predictions) -> np.ndarray:
    return -np.log(np.maximum(predicted.needed_chances(), np.finfo(float).eps))


def _brier(predicted: Predictions) -> np.ndarray:
    """As in scikit-learn, it is halved for two classes."""
    chances = predicted.needed_chances()
    return ((chances**2).sum(axis=1, keepdims=True) - 2 * chances + 1) / (2 if chances.shape[1] == 2 else 1)


_REGRESSION = {"squared_error": "squared", "absolute_error": "absolute"}
# Each row's value were it of each class, the estimate that takes those, and the largest score.
_CLASSES: dict[str, tuple[Callable[[Predictions], np.ndarray], Callable[..., Risk], float]] = {
    "accuracy": (lambda predicted: 1.0 * predicted.named, scores.class_score, 1.0),
    "log_loss": (_log_losses, scores.class_score, np.inf),
    "brier": (_brier, scores.class_score, 2.0),
    "roc_auc": (lambda predicted: 1.0 * predicted.confidence, scores.area_under_curve, 1.0),
}
_OTHER_NAMES = {"mean_squared_error": "squared_error", "mean_absolute_error": "absolute_error", "brier_score": "brier"}


class _Request(NamedTuple):
    samples: Samples
    weights: Any
    key: Any
    groups: Any
    level: float

    def pair(self, scores: list[np.ndarray]) -> Pair:
        """The model's own scores lead the columns: they are the best single guide to the labels."""
        if not all(np.isfinite(table).all() for table in scores):
            raise ValueError("fitted gave NaN or infinite predictions. Drop or impute those rows.")
        x, x_target, sample_weight, target_weight, _ = self.samples
        names = [f"the model's score {index + 1}" for index in range(scores[0].shape[1])]
        columns = pd.Index([*names, *(column_names("X", x) or range(x.shape[1]))], object)
        x, x_target = (
            pd.DataFrame(np.hstack(side), columns=columns) for side in zip(scores, (x, x_target), strict=True)
        )
        return Pair.labelled(x, x_target, None, None, sample_weight, target_weight, self.key, None)

    def pose(self, pair: Pair, y: np.ndarray, classes: int | None, leading: int) -> tuple[Question, LabelUnits]:
        return means.pose_question(pair, y, self.weights, self.key, self.groups, self.level, classes, leading)


def _padded(pair: Pair, tables: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """One table for the source and one for the target, to as many rows as those are padded to."""
    return tuple(pad(table, len(x), dtype=pair.dtype) for table, (x, _) in zip(tables, pair.padded()[1], strict=True))


def _regressors_score(request: _Request, fitted: Any, tables: tuple[Any, Any], y: Any, metric: str) -> Score:
    y = _real_labels(y)
    loss = losses.get(_REGRESSION[metric])
    predict = getattr(fitted, "predict", fitted)
    predicted = [np.asarray(predict(table), float).reshape(len(table), -1) for table in tables]
    if isinstance(fitted, Model) and losses.of_model(fitted).logarithmic:
        predicted = [np.exp(table) for table in predicted]
    if y.size != predicted[0].size:
        raise ValueError(f"y has shape {y.shape}, but fitted predicts {predicted[0].shape}. Pass one label for each.")
    residuals = y.reshape(predicted[0].shape) - predicted[0]
    source = np.average((np.abs(residuals) ** (loss.power or 1)).mean(axis=1), weights=request.samples.sample_weight)
    pair = request.pair(predicted)
    shape = residuals.shape[1:] if residuals.shape[1] > 1 else ()
    # Neither loss depends on the labels' offset, whose digits float32 might lack.
    offset = np.average(predicted[0], axis=0, weights=request.samples.sample_weight)
    y, *predicted = ((table - offset).reshape(len(table), *shape) for table in (y.reshape(residuals.shape), *predicted))
    question, units = request.pose(pair, y, None, residuals.shape[1])
    found = pair.checks.run(scores.regression_score, question, _padded(pair, predicted), loss, units)
    return Score(*_limits(found, request.samples, (0.0, np.inf)), float(source))


def _classifiers_score(request: _Request, fitted: Any, tables: tuple[Any, Any], y: Any, metric: str) -> Score:
    classes, codes = read_classes(y, getattr(fitted, "classes_", None))
    values_of, core, largest = _CLASSES[metric]
    predicted = predict_classes(fitted, tables, classes)
    values = [values_of(side) for side in predicted]
    columns = [side.columns() for side in predicted]
    pair = request.pair(columns)
    members = codes[:, None] == np.arange(len(classes))
    if metric != "roc_auc":
        source = np.average(values[0][members], weights=request.samples.sample_weight)
    elif members.any(axis=0).all():
        source = metrics.roc_auc_score(members, values[0], sample_weight=request.samples.sample_weight)
        # Ranks keep apart the probabilities that float32 would round to 1.
        values = np.split(rankdata(np.concatenate(values), "dense", axis=0), [len(codes)])
    else:
        raise ValueError("y lacks some of the model's classes, so their areas are undefined. Pass rows of every class.")
    question, _ = request.pose(pair, codes, len(classes), columns[0].shape[1])
    found = pair.checks.run(core, question, _padded(pair, values), largest=largest)
    return Score(*_limits(found, request.samples, (0.0, largest)), float(source))


def evaluate(
    fitted: BaseEstimator | Callable[..., Scores],
    X: Rows,
    y: Labels,
    X_target: Rows,
    metric: str | None = None,
    *,
    sample_weight: Vector | None = None,
    target_weight: Vector | None = None,
    groups: Vector | None = None,
    weights: str | WeightEstimator = "auto",
    level: float = 0.95,
    random_state: RandomState | None = None,
) -> Score:
    """How a fitted model will score on the target's rows, from labelled source rows that it wasn't trained on.

    The outcome model learns the labels from the columns and the model's own scores. The estimate is the score that it
    expects on the target, plus the weighted mean of how the source's scores differ from what it expects. Where the
    source doesn't cover the target, the interval spans every possible score.

    Args:
        fitted: A scikit-learn estimator or pipeline, which gets the tables as they are; or a function of them that
            gives predictions, probabilities or logits, such as a `drjax.Model`. A function's scores for classes are
            read as probabilities if they could be on every row. A Poisson model is scored on its means.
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
    reader = _Reader(weights, random_state)
    samples = reader.read(X, y, X_target, sample_weight, target_weight)
    request = _Request(samples, weights, reader._key(), groups, level)
    tables = X, align_columns("X_target", X_target, column_names("X", X))
    return (_regressors_score if metric in _REGRESSION else _classifiers_score)(request, fitted, tables, y, metric)
