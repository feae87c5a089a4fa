"""The regressor and the classifier."""

import dataclasses
import itertools
import warnings
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from drjax import conformal, learners, losses
from drjax._fit.fitting import fit
from drjax._fit.result import Fit, describe
from drjax._inputs.checks import choice
from drjax._inputs.tables import align_columns, column_names
from drjax._inputs.warnings import OverlapWarning
from drjax._networks.adapters import is_module
from drjax.estimators import _foreign, _stacking
from drjax.estimators._base import Samples, ShiftEstimator
from drjax.estimators._frames import Encoded, as_pandas
from drjax.estimators._labels import far_offset, read_classes, two_columns
from drjax.estimators._noise import NoiseScale
from drjax.inference._intervals import label_range
from drjax.typing import Labels, Learner, Network, RandomState, Rows, Scalar, Vector, WeightEstimator

_FAR_CELLS = 0.5  # of the source's range, beyond it


class _Foreign(NamedTuple):
    """A scikit-learn estimator, and the source and the target as it takes them."""

    estimator: Any
    tables: tuple[Any, Any]


class _DoublyRobust(ShiftEstimator):
    _takes_raw = False

    def __init__(
        self,
        learner: str | BaseEstimator | Learner | Network = "ridge",
        *,
        weights: str | WeightEstimator = "auto",
        selection: str = "evidence",
        learner_options: dict[str, Any] | None = None,
        random_state: RandomState | None = None,
    ) -> None:
        self.learner = learner
        self.weights = weights
        self.selection = selection
        self.learner_options = learner_options
        self.random_state = random_state

    def _read_training(self, X: Any, y: Any, X_target: Any, *row_weights: Any) -> tuple[Samples, _Foreign | None]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self._encoders: list[Any] = []
        self._raw_columns = column_names("X", X)
        self._takes_raw = False
        encoded, steps = X, None
        if hasattr(self.learner, "get_params"):
            steps = _foreign.split_steps(self.learner, is_classifier(self))
            self._encoders, encoded, steps = _foreign.fit_encoders(steps, X, y)
        samples = self._read_samples(encoded, None if X_target is None else self._encoded(X_target), *row_weights)
        check_consistent_length(samples.x, y)
        if self._encoders and self._raw_columns and self.encoder_:
            self.feature_names_in_ = np.array(self._raw_columns, object)
            self.n_features_in_ = len(self._raw_columns)
        if steps is None:
            return samples, None
        self._takes_raw = _foreign.takes_the_table(self.learner, X, y)
        if self._takes_raw:
            return samples, _Foreign(self.learner, (self._raw(X), None if X_target is None else self._raw(X_target)))
        estimator = _foreign.on_numbers(steps, column_names("X", samples.x))
        return samples, _Foreign(estimator, (np.asarray(samples.x), samples.x_target))

    def _raw(self, X: Any) -> Any:
        """The caller's table, with the source's columns in their order, in a form that rows can be taken from."""
        if self._raw_columns is None:
            return X if hasattr(X, "shape") else np.asarray(X)
        if column_names("X", X) is None or hasattr(type(X), "column_names"):
            return as_pandas("X", X, self._raw_columns).infer_objects()
        return align_columns("X", X, self._raw_columns)

    def _encoded(self, X: Any) -> Any:
        if not self._encoders:
            return X
        encoded = _foreign.transform(self._encoders, align_columns("X", X, self._raw_columns))
        return _foreign.named(self._encoders, encoded)

    def _read(self, X: Any) -> Encoded:
        check_is_fitted(self, "weights_")
        return super()._read(self._encoded(X))

    def _with_trees(self, plain: Fit, samples: Samples, y: np.ndarray, options: dict[str, Any]) -> Fit:
        """On a long table, `auto` with columns from boosted trees, unless the `plain` fit has less held-out loss."""
        x, x_target, sample_weight, target_weight, _ = samples
        loss: Any = losses.of_model(plain.model).name
        classes = options["classes"] if options.get("classes", 2) > 2 else None
        if "features" in options or not _stacking.suits(x.shape, y, loss, classes):
            return plain
        found = _stacking.stack(np.asarray(x), y, sample_weight, options["groups"], loss, classes, self._key())
        if found is None:
            return plain
        stacked, source = found
        columns = column_names("X", x)
        names = pd.Index([*stacked.names, *(columns or (f"x{column}" for column in range(x.shape[1])))], object)
        target = None if x_target is None else stacked(x_target)
        # The shift is that of the caller's columns, so the plain fit's weights and warnings stand.
        with warnings.catch_warnings(action="ignore", category=OverlapWarning):
            result = fit(pd.DataFrame(source, columns=names), y, target, "auto", plain.weights, self._key(), **options)
        judged = (x, sample_weight) if x_target is None else (x_target, target_weight)
        result = _stacking.with_risk_of_the_mean(result, stacked, np.asarray(judged[0]), judged[1])
        return _stacking.for_plain_rows(result, stacked, columns) if result.source_risk < plain.source_risk else plain

    def _fit(self, samples: Samples, y: np.ndarray, learner: Any, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        """Gives the held-out scores, and the rows that they belong to."""
        x, x_target, sample_weight, target_weight, partly_new = samples
        options |= {"selection": self.selection, "sample_weight": sample_weight, "target_weight": target_weight}
        options |= self.learner_options or {}
        result = fit(x, y, x_target, learner, self.weights, self._key(), **options)
        if isinstance(learner, str) and learner == "auto":
            result = self._with_trees(result, samples, y, options)
        self._keep_weights(samples, result.weights)
        risk = jax.tree.map(float, result.risk)
        self.risk_ = dataclasses.replace(risk, upper=np.inf) if partly_new else risk
        self.result_ = dataclasses.replace(result, samples={}, risk=self.risk_)
        self.choice_ = result.choice
        counted = np.asarray(x) if sample_weight is None else np.asarray(x)[sample_weight > 0]
        margin = _FAR_CELLS * np.ptp(counted, axis=0)
        self._limits = counted.min(axis=0) - margin, counted.max(axis=0) + margin
        held = jax.tree.map(np.asarray, result.held_out)
        self._calibration_weights = held.weights[held.mask]
        return held.scores[held.mask], held.index[held.mask]

    def _new_weights(self, rows: Encoded) -> np.ndarray:
        """The ratio, except that a row unlike any in the source outweighs them all, and so gets no finite limit."""
        far = rows.new | ((rows.x < self._limits[0]) | (rows.x > self._limits[1])).any(axis=1)
        return np.where(far, 1e6 * self._calibration_weights.sum(), self.result_.weights.ratio(rows.x))

    def _scores(self, X: Any, rows: Encoded) -> np.ndarray:
        return np.asarray(self.result_.model(self._raw(X) if self._takes_raw else rows.x), float)

    def _line(self) -> learners.LinearModel:
        check_is_fitted(self, "result_")
        model = self.result_.model
        if not isinstance(model, learners.LinearModel):
            raise AttributeError("This model is not linear, so it has no coefficients. Fit a linear learner.")
        return model

    @property
    def encoded_names_(self) -> np.ndarray:
        """The names of the columns that the model sees, and so of `coef_`'s. Text has one for each category."""
        check_is_fitted(self, "result_")
        names = self.encoder_.names if self.encoder_ else [f"x{column}" for column in range(len(self._limits[0]))]
        return np.array(names, object)

    def summary(self) -> str:
        """What was chosen, the expected error on the target, and the diagnostics, in your column names."""
        check_is_fitted(self, "result_")
        return describe(self.result_, self.choice_, self.diagnostics_)


class DoublyRobustRegressor(RegressorMixin, _DoublyRobust):
    """A regressor corrected for covariate shift by `drjax.fit`.

    Args:
        learner: "auto" for the best predictions, which from 5,000 rows also draws on boosted trees, with
            `learner_options={"loss": "poisson"}` for counts; "ridge", "glm", "kernel_ridge",
            "gaussian_process", "tree" or "mlp"; or any scikit-learn regressor whose `fit` takes `sample_weight`, or a
            `Pipeline` that ends in one, which is used as it is set. Under the Poisson loss, predictions are means, not
            their logarithms.
        weights: A name from `drjax.weights`, or a function of (x_source, x_target) that gives `Weights`.
        selection: "evidence", "reweighting" or "paper", as in `drjax.fit`.
        learner_options: More keywords for `drjax.fit` and its learner.
        random_state: Seeds the folds and centres. None is a fixed seed.

    Attributes:
        weights_: One weight per source row, with mean 1. It includes `sample_weight`.
        effective_sample_size_: Their m_eff.
        risk_: The mean squared error expected on the target, as a `Risk`.
        choice_: What was chosen and why.
        diagnostics_: The `Diagnostics`, or None without a target.
        result_: The `Fit`, on the encoded columns.
        coef_, intercept_, encoded_names_: A linear learner's coefficients, and the encoded columns' names.
    """

    _noise: tuple[NoiseScale, ...] = (NoiseScale(),)
    _range = np.array([-np.inf, np.inf])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Rows,
        y: Labels,
        sample_weight: Scalar | Vector | None = None,
        *,
        X_target: Rows | None = None,
        target_weight: Scalar | Vector | None = None,
        groups: Vector | None = None,
    ) -> Self:
        """Fit on the source, for the target rows `X_target`. Without them it is the tuned unweighted fit.

        The rows' weights and `groups` are as in `drjax.fit`.
        """
        if isinstance(self.learner, str) and self.learner in ("logistic", "svm"):
            raise ValueError(f"learner is {self.learner!r}, a classifier. Use DoublyRobustClassifier.")
        samples, foreign = self._read_training(X, y, X_target, sample_weight, target_weight)
        labels = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        learner = self.learner
        options = {}
        # Predictions are float32, so labels are fitted about an offset, unless a loss needs them whole.
        whole = (
            learner == "glm"
            or "loss" in (self.learner_options or {})
            or getattr(learner, "func", learner) is learners.glm
        )
        self._label_offset = 0 if whole else far_offset(labels, samples.sample_weight)
        labels = labels - self._label_offset
        if foreign is not None:
            learner = _foreign.ForeignLearner(foreign.estimator, self._label_offset)
            options = _foreign.OPTIONS | {"learner_rows": foreign.tables}
        squeezed = labels[:, 0] if labels.shape[1:] == (1,) else labels
        scores, rows = self._fit(samples, squeezed, learner, groups=groups, **options)
        held_out = self._as_labels(scores).reshape(-1, *labels.shape[1:])
        self._residuals = labels[rows] - held_out
        outputs = (table.reshape(len(rows), -1).T for table in (held_out + self._label_offset, self._residuals))
        self._noise = tuple(map(NoiseScale.fit, *outputs, strict=True))
        counted = labels if samples.sample_weight is None else labels[samples.sample_weight > 0]
        self._range = np.apply_along_axis(label_range, 0, counted + self._label_offset)
        if losses.of_model(self.result_.model).logarithmic:
            self._range = np.array([0, np.inf])
        return self

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's slope along each of the `encoded_names_`, with a row for each label if there are several."""
        return np.asarray(self._line().coef, float).T.reshape(*self._residuals.shape[1:], -1)

    @property
    def intercept_(self) -> np.ndarray:
        return np.asarray(self._line().intercept, float).reshape(self._residuals.shape[1:]) + self._label_offset

    def _as_labels(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores) if losses.of_model(self.result_.model).logarithmic else scores

    def _predict(self, X: Any, rows: Encoded) -> np.ndarray:
        return self._as_labels(self._scores(X, rows)).reshape(-1, *self._residuals.shape[1:]) + self._label_offset

    def predict(self, X: Rows) -> np.ndarray:
        return self._predict(X, self._read(X))

    def predict_interval(self, X: Rows, alpha: float = 0.1) -> np.ndarray:
        """Limits, on a last axis of two, that hold a target row's label with chance about 1 − alpha.

        They are weighted conformal intervals from held-out residuals, and are infinite far from the source. They are
        wider at predictions whose errors are larger. They don't go below 0 under the Poisson loss or if that is the
        least label, nor beyond a label's two values if it has only two.
        """
        rows = self._read(X)
        predictions = self._predict(X, rows)
        weights, ratio = self._calibration_weights, self._new_weights(rows)
        outputs = (table.reshape(len(table), -1).T for table in (predictions, self._residuals))
        half_widths = [
            noise(predicted) * np.asarray(conformal.quantile(abs(residuals) / noise.held_out, weights, ratio, alpha))
            for predicted, residuals, noise in zip(*outputs, itertools.cycle(self._noise), strict=False)
        ]
        half_width = np.stack(half_widths, axis=1).reshape(predictions.shape)
        return np.clip(predictions[..., None] + half_width[..., None] * [-1, 1], *self._range[..., None])


class DoublyRobustClassifier(ClassifierMixin, _DoublyRobust):
    """A classifier corrected for covariate shift by `drjax.fit`, for any labels and any number of classes.

    Its arguments and attributes are `DoublyRobustRegressor`'s, but `learner` is "auto", "logistic", "svm" or "mlp"; a
    Flax NNX or Equinox module; or any scikit-learn classifier whose `fit` takes `sample_weight`, or a `Pipeline` that
    ends in one. `risk_` is the log loss, or the error rate for a learner that gives margins in place of probabilities.
    """

    def __init__(
        self,
        learner: str | BaseEstimator | Network = "logistic",
        *,
        weights: str | WeightEstimator = "auto",
        selection: str = "evidence",
        learner_options: dict[str, Any] | None = None,
        random_state: RandomState | None = None,
    ) -> None:
        super().__init__(
            learner, weights=weights, selection=selection, learner_options=learner_options, random_state=random_state
        )

    def fit(
        self,
        X: Rows,
        y: Labels,
        sample_weight: Scalar | Vector | None = None,
        *,
        X_target: Rows | None = None,
        target_weight: Scalar | Vector | None = None,
        groups: Vector | None = None,
    ) -> Self:
        """Fit on the source, for the target rows `X_target`. Without them it is the tuned unweighted fit.

        The rows' weights and `groups` are as in `drjax.fit`.
        """
        if not hasattr(self.learner, "get_params") and not is_module(self.learner):
            choice("learner", self.learner, dict.fromkeys(("auto", "logistic", "svm", "mlp")))
        samples, foreign = self._read_training(X, y, X_target, sample_weight, target_weight)
        self.classes_, codes = read_classes(y)
        learner = self.learner
        options = {}
        margins = learner == "svm" if foreign is None else not hasattr(foreign.estimator, "predict_proba")
        if foreign is not None:
            learner = _foreign.ForeignLearner(foreign.estimator, labels=self.classes_)
            options = _foreign.OPTIONS | {"loss": "error" if margins else "log", "learner_rows": foreign.tables}
        scores, rows = self._fit(samples, codes, learner, groups=groups, classes=len(self.classes_), **options)
        # Margins aren't logits, so they get the scale s that maximises Σ wᵢ log softmax(s fᵢ)[yᵢ] on held-out rows.
        scales = np.geomspace(0.1, 10, 41) if margins else np.ones(1)
        true_class = np.arange(len(rows)), codes[rows]
        log_likelihoods = [log_softmax(scale * two_columns(scores), axis=1)[true_class] for scale in scales]
        self._logit_scale = scales[np.argmax(np.array(log_likelihoods) @ self._calibration_weights)]
        self._calibration = self._probabilities(scores), codes[rows]
        return self

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's slopes along the `encoded_names_`: one row for two classes, and otherwise one for each."""
        return np.atleast_2d(np.asarray(self._line().coef, float).T)

    @property
    def intercept_(self) -> np.ndarray:
        return np.atleast_1d(np.asarray(self._line().intercept, float))

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self._logit_scale * two_columns(scores), axis=1)

    def decision_function(self, X: Rows) -> np.ndarray:
        return self._scores(X, self._read(X))

    def predict_proba(self, X: Rows) -> np.ndarray:
        return self._probabilities(self.decision_function(X))

    def predict(self, X: Rows) -> np.ndarray:
        winners = two_columns(self.decision_function(X)).argmax(axis=1)
        return self.classes_[winners]

    def predict_set(self, X: Rows, alpha: float = 0.1, *, per_class: bool = True) -> np.ndarray:
        """Booleans of shape (rows, classes): sets that hold a target row's class with chance about 1 − alpha.

        That is so for the rows of each class, however rare. With `per_class=False` it is so only on average.
        """
        rows = self._read(X)
        new_probabilities = self._probabilities(self._scores(X, rows))
        new_weights = self._new_weights(rows)
        probabilities, codes = self._calibration
        kept = conformal.sets(
            probabilities, codes, self._calibration_weights, new_probabilities, new_weights, alpha, per_class=per_class
        )
        return np.asarray(kept)
