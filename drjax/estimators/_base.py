"""What the three estimators share: reading tables, and estimating the weights."""

from typing import Any, ClassVar

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from drjax.base.arrays import mean_one
from drjax.base.checks import Checks
from drjax.base.results import Weights, effective_rows
from drjax.diagnostics import Diagnostics, diagnose, name_columns
from drjax.estimators._frames import FrameEncoder
from drjax.workflow.weighting import resolve_weights, uniform_weights

_FLOATS = [np.float64, np.float32]


def _as_table(X: Any) -> Any:
    return X.to_frame() if hasattr(X, "to_frame") else X


class ShiftEstimator(BaseEstimator):
    # With metadata routing on, the target reaches `fit` without being asked for.
    __metadata_request__fit: ClassVar = {"X_target": True}

    weights: Any
    random_state: Any

    def _key(self) -> Any:
        if self.random_state is None:
            return None
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _read_samples(self, X: Any, X_target: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Both tables as numbers. Only frames may have missing cells."""
        X, X_target = _as_table(X), _as_table(X_target)
        if hasattr(X, "columns"):
            self.encoder_ = FrameEncoder(X=X, **({} if X_target is None else {"X_target": X_target}))
            validate_data(self, X, skip_check_array=True)
            x = check_array(self.encoder_.transform("X", X), ensure_min_samples=2)
        else:
            self.encoder_ = None  # type: ignore[assignment]
            x = validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2)
        if X_target is None:
            return x, None
        x_target = self.encoder_.transform("X_target", X_target) if self.encoder_ else X_target
        return x, Checks().samples(x, x_target, names=("X", "X_target"))[1][0]

    def _read(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "weights_")
        if self.encoder_ is None:
            return validate_data(self, X, dtype=_FLOATS, reset=False)
        return self.encoder_.transform("X", _as_table(X))

    def _estimate_weights(self, x: np.ndarray, x_target: np.ndarray | None, sample_weight: np.ndarray) -> Weights:
        """The ratio of the target to the source as `sample_weight` defines it, so that the two multiply."""
        if not isinstance(self.weights, str) and not callable(self.weights):
            raise ValueError("weights must be a name from drjax.weights or a function. Pass an array as sample_weight.")
        if x_target is None:
            return uniform_weights(Checks(), x, None)
        source = x[sample_weight > 0]
        if np.ptp(sample_weight[sample_weight > 0]) > 0:
            # Systematic resampling turns the weighted source into an unweighted one.
            edges = np.cumsum(sample_weight) / sample_weight.sum()
            source = x[np.searchsorted(edges, (np.arange(len(source)) + 0.5) / len(source))]
        samples = {"x_source": source, "x_target": x_target, "source_mask": None, "target_mask": None}
        found = resolve_weights(Checks(), self.weights, samples, self._key())[0]
        if np.array_equal(source, x):
            return found
        values = np.asarray(found.ratio(x))
        return Weights(values / values.mean(), found.ratio, found.info, found.outside, found.settings)

    def _keep_weights(
        self, x: np.ndarray, x_target: np.ndarray | None, found: Weights, sample_weight: np.ndarray
    ) -> None:
        self.weights_ = mean_one(np.asarray(found.values) * sample_weight)
        self.effective_sample_size_ = float(effective_rows(self.weights_))
        self._samples = None if x_target is None else (x, x_target, self._key())
        self._diagnostics: Diagnostics | None = None

    @property
    def diagnostics_(self) -> Diagnostics | None:
        """Computed on first use, as it can take longer than the fit."""
        if self._samples is not None:
            x, x_target, key = self._samples
            diagnostics = diagnose(x, x_target, self.weights_, key=key)
            self._diagnostics = name_columns(diagnostics, self.encoder_.names if self.encoder_ else None)
            self._samples = None
        return self._diagnostics

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the diagnostics, and not the rows that they come from.
        getattr(self, "diagnostics_", None)
        return super().__getstate__()


def read_sample_weight(sample_weight: Any, rows: int) -> np.ndarray:
    scalar = np.isscalar(sample_weight)
    values = np.full(rows, sample_weight) if scalar else sample_weight
    return mean_one(Checks().weights(values, rows, name="sample_weight"))
