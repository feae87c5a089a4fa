"""The regressor and the classifier."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from drjax import conformal
from drjax.base.checks import choice
from drjax.estimators import _foreign
from drjax.estimators._base import ShiftEstimator, read_sample_weight
from drjax.workflow.fitting import fit
from drjax.workflow.result import describe


class _DoublyRobust(ShiftEstimator):
    def __init__(
        self,
        learner: Any = "ridge",
        *,
        weights: Any = "auto",
        selection: str = "evidence",
        learner_options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.learner = learner
        self.weights = weights
        self.selection = selection
        self.learner_options = learner_options
        self.random_state = random_state

    def _require_labels(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _fit(
        self,
        x: np.ndarray,
        y: np.ndarray,
        x_target: np.ndarray | None,
        sample_weight: Any,
        learner: Any,
        **options: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives the held-out scores, and the rows that they belong to."""
        check_consistent_length(x, y)
        sample_weight = read_sample_weight(sample_weight, len(x))
        found = self._estimate_weights(x, x_target, sample_weight)
        options |= {"selection": self.selection, "sample_weight": sample_weight, "mask": sample_weight > 0}
        result = fit(x, y, x_target, learner, found, self._key(), **(options | (self.learner_options or {})))
        self._keep_weights(x, x_target, found, sample_weight)
        self.result_ = dataclasses.replace(result, samples={})
        self.risk_ = jax.tree.map(float, result.risk)
        self.choice_ = result.choice if x_target is not None else "Kept the unweighted model: no target was given."
        held = jax.tree.map(np.asarray, result.held_out)
        self._calibration_weights = self.weights_[held.index[held.mask]] + 1e-12
        return held.scores[held.mask], held.index[held.mask]

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.result_.model(x), float)

    def summary(self) -> str:
        """What was chosen, the expected error on the target, and the diagnostics, in your column names."""
        check_is_fitted(self, "result_")
        return describe(self.result_, self.choice_, self.diagnostics_)


class DoublyRobustRegressor(RegressorMixin, _DoublyRobust):
    """A regressor corrected for covariate shift by `drjax.fit`.

    Args:
        learner: "ridge", "kernel_ridge", "gaussian_process", "tree" or "mlp"; or any scikit-learn regressor whose `fit`
            takes `sample_weight`, which is used with the settings it has.
        weights: A name from `drjax.weights`, or a function of (x_source, x_target) that gives `Weights`.
        selection: "evidence" or "paper", as in `drjax.fit`.
        learner_options: More keywords for `drjax.fit` and its learner.
        random_state: Seeds the folds and centres. None is a fixed seed.

    Attributes:
        weights_: One weight per source row, with mean 1. It includes `sample_weight`.
        effective_sample_size_: Their m_eff.
        risk_: The mean squared error expected on the target, as a `Risk`.
        choice_: What was chosen and why.
        diagnostics_: The `Diagnostics`, or None without a target.
        result_: The `Fit`, on the encoded columns.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_target: Any = None) -> Self:
        """Fit on the source, for the target rows `X_target`. Without them it is the tuned unweighted fit."""
        if isinstance(self.learner, str) and self.learner in ("logistic", "svm"):
            raise ValueError(f"learner is {self.learner!r}, a classifier. Use DoublyRobustClassifier.")
        self._require_labels(y)
        x, x_target = self._read_samples(X, X_target)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        # Predictions are float32, so labels are fitted about an offset that is kept here in float64.
        far = np.abs(y.mean(axis=0)) > 1e3 * y.std(axis=0)
        self._label_offset = far * y.mean(axis=0)
        y = y - self._label_offset
        foreign = hasattr(self.learner, "get_params")
        learner, options = (_foreign.ForeignLearner(self.learner), _foreign.OPTIONS) if foreign else (self.learner, {})
        flat = y[:, 0] if y.shape[1:] == (1,) else y
        scores, rows = self._fit(x, flat, x_target, sample_weight, learner, **options)
        self._residuals = y[rows] - scores.reshape(-1, *y.shape[1:])
        return self

    def _predict(self, x: np.ndarray) -> np.ndarray:
        return self._scores(x).reshape(len(x), *self._residuals.shape[1:]) + self._label_offset

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(self._read(X))

    def predict_interval(self, X: Any, alpha: float = 0.1) -> np.ndarray:
        """Limits, on a last axis of two, that hold a target row's label with chance about 1 − alpha.

        They are weighted conformal intervals from held-out residuals, and are infinite far from the source.
        """
        x = self._read(X)
        predictions, ratio = self._predict(x), self.result_.weights.ratio(x)
        outputs = np.abs(self._residuals).reshape(len(self._residuals), -1).T
        reach = np.stack(
            [conformal.quantile(output, self._calibration_weights, ratio, alpha) for output in outputs], axis=1
        )
        return predictions[..., None] + reach.reshape(predictions.shape)[..., None] * [-1, 1]


class DoublyRobustClassifier(ClassifierMixin, _DoublyRobust):
    """A classifier corrected for covariate shift by `drjax.fit`, for any labels and any number of classes.

    Its arguments and attributes are `DoublyRobustRegressor`'s, but `learner` is "logistic", "svm" or "mlp", and `risk_`
    is the log loss, or the error rate for the SVM.
    """

    def __init__(
        self,
        learner: Any = "logistic",
        *,
        weights: Any = "auto",
        selection: str = "evidence",
        learner_options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            learner, weights=weights, selection=selection, learner_options=learner_options, random_state=random_state
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_target: Any = None) -> Self:
        """Fit on the source, for the target rows `X_target`. Without them it is the tuned unweighted fit."""
        choice("learner", self.learner, dict.fromkeys(("logistic", "svm", "mlp")))
        self._require_labels(y)
        x, x_target = self._read_samples(X, X_target)
        y = column_or_1d(np.asarray(y), warn=True)
        if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
            raise ValueError("y has missing (NaN) or infinite labels. Drop those rows.")
        y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class. Pass rows of at least two.")
        scores, rows = self._fit(x, codes, x_target, sample_weight, self.learner, classes=len(self.classes_))
        # Margins aren't logits, so the SVM's are scaled to fit the held-out labels.
        scales = np.geomspace(0.1, 10, 41) if self.learner == "svm" else np.ones(1)
        fits = [log_softmax(scale * _logits(scores), axis=1)[np.arange(len(rows)), codes[rows]] for scale in scales]
        self._logit_scale = scales[np.argmax(np.array(fits) @ self._calibration_weights)]
        self._calibration = self._probabilities(scores), codes[rows]
        return self

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self._logit_scale * _logits(scores), axis=1)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._scores(self._read(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self.decision_function(X))

    def predict(self, X: Any) -> np.ndarray:
        winners = _logits(self.decision_function(X)).argmax(axis=1)
        return self.classes_[winners]

    def predict_set(self, X: Any, alpha: float = 0.1) -> np.ndarray:
        """Booleans of shape (rows, classes): sets that hold a target row's class with chance about 1 − alpha."""
        x = self._read(X)
        new = self._probabilities(self._scores(x)), self.result_.weights.ratio(x)
        return np.asarray(conformal.sets(*self._calibration, self._calibration_weights, *new, alpha))


def _logits(scores: np.ndarray) -> np.ndarray:
    """One column per class, for two classes as well."""
    return np.stack([np.zeros(len(scores)), scores], axis=1) if scores.ndim == 1 else scores.astype(float)
