"""What the three estimators share: reading tables, and keeping the weights and their diagnostics."""

import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from drjax._base.results import Weights
from drjax._inputs.checks import Checks
from drjax._inputs.tables import column_names
from drjax._inputs.warnings import OverlapWarning, warn
from drjax._preprocessing.overlap import UNSEEN_SHARE
from drjax.diagnostics import Diagnostics, diagnose
from drjax.estimators._frames import Encoded, FrameEncoder, as_pandas
from drjax.estimators._shift_pipeline import ShiftPipeline
from drjax.typing import Key, RandomState, WeightEstimator

_FLOATS = [np.float64, np.float32]


class Samples(NamedTuple):
    """Both tables as numbers, their rows' weights, and whether a part of the target has values that are new."""

    x: Any
    x_target: Any
    sample_weight: np.ndarray | None
    target_weight: np.ndarray | None
    partly_new: bool


def _as_table(X: Any) -> Any:
    return X.to_frame() if hasattr(type(X), "to_frame") else X


def _read_weight(name: str, weight: Any, rows: int) -> np.ndarray | None:
    """None if the rows count equally."""
    if weight is None:
        return None
    if np.isscalar(weight):
        weight = np.full(rows, weight)
    values = np.asarray(Checks().weights(weight, rows, None, name), float)
    return values if np.ptp(values) > 0 else None


def _counted(table: pd.DataFrame, weight: np.ndarray | None) -> pd.DataFrame:
    return table if weight is None else table[weight > 0]


def _skips_transformers(pipeline: Pipeline, params: dict[str, Any], X_target: Any) -> bool:
    """Whether the `params` of the pipeline's `fit` hand a raw target to a step that comes after a transformer."""
    transformers = [name for name, step in pipeline.steps[:-1] if step not in (None, "passthrough")]
    if not transformers or isinstance(pipeline, ShiftPipeline):
        return False
    return any(
        (value is X_target or name.rpartition("__")[2] == "X_target")
        and name not in (pipeline.transform_input or ())
        and not name.startswith(f"{transformers[0]}__")
        for name, value in params.items()
    )


def _refuse_a_target_that_skipped_the_transformers(estimator: BaseEstimator, X_target: Any) -> None:
    """Nothing in the rows shows it, so this looks among the callers for a `Pipeline` that was given the target."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals if frame.f_code.co_name in ("fit", "fit_transform", "fit_predict") else {}
        if isinstance(names.get("self"), Pipeline) and _skips_transformers(
            names["self"], names.get("params", {}), X_target
        ):
            raise ValueError(
                f"X_target reached {type(estimator).__name__} without going through its Pipeline's transformers. "
                'Use drjax.estimators.ShiftPipeline, or metadata routing with transform_input=["X_target"].'
            )


class ShiftEstimator(BaseEstimator):
    weights: str | WeightEstimator
    random_state: RandomState | None
    encoder_: FrameEncoder | None

    def _key(self) -> Key | None:
        if self.random_state is None:
            return None
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _read_samples(self, X: Any, X_target: Any, sample_weight: Any, target_weight: Any) -> Samples:
        """Only frames may have missing cells."""
        if not isinstance(self.weights, str) and not callable(self.weights):
            raise ValueError("weights must be a name from drjax.weights or a function. Pass an array as sample_weight.")
        if X_target is not None:
            _refuse_a_target_that_skipped_the_transformers(self, X_target)
        elif target_weight is not None:
            raise ValueError("target_weight has no rows to weigh. Also pass X_target.")
        X = _as_table(X)
        X_target = _as_table(X_target)
        if (columns := column_names("X", X)) is not None:
            return self._read_frames(as_pandas("X", X, columns), X_target, sample_weight, target_weight)
        self.encoder_ = None
        x = validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2)
        if X_target is not None:
            X_target = Checks().like("X_target", X_target, "X", x, at_least=2).x
            target_weight = _read_weight("target_weight", target_weight, len(X_target))
        return Samples(x, X_target, _read_weight("sample_weight", sample_weight, len(x)), target_weight, False)

    def _read_frames(self, X: pd.DataFrame, X_target: Any, sample_weight: Any, target_weight: Any) -> Samples:
        sample_weight = _read_weight("sample_weight", sample_weight, len(X))
        counted = {"X": _counted(X, sample_weight)}
        if X_target is not None:
            X_target = as_pandas("X_target", X_target, tuple(X.columns))
            target_weight = _read_weight("target_weight", target_weight, len(X_target))
            counted["X_target"] = _counted(X_target, target_weight)
        self.encoder_ = encoder = FrameEncoder(**counted)
        validate_data(self, X, skip_check_array=True)
        # With names, so that warnings and diagnostics can speak in them.
        x = pd.DataFrame(
            check_array(encoder.transform("X", X), ensure_min_samples=2),
            columns=pd.Index(encoder.names, object),
            copy=False,
        )
        if X_target is None:
            return Samples(x, None, sample_weight, None, False)
        target = encoder.encode("X_target", X_target)
        share = np.average(target.new, weights=target_weight)
        partly_new = share >= UNSEEN_SHARE
        if partly_new:
            example = encoder.encode("X_target", counted["X_target"]).example
            warn(
                f"{share:.0%} of X_target has no overlap with the source, which lacks values such as {example}.",
                OverlapWarning,
            )
        x_target = Checks().table("X_target", target.x, at_least=2).x
        return Samples(x, x_target, sample_weight, target_weight, partly_new)

    def _read(self, X: Any) -> Encoded:
        check_is_fitted(self, "weights_")
        if self.encoder_ is None:
            x = validate_data(self, X, dtype=_FLOATS, reset=False)
            return Encoded(x, np.zeros(len(x), bool), "")
        rows = self.encoder_.encode("X", _as_table(X))
        if rows.new.any():
            warn(
                f"{rows.new.sum():,} row(s) are guesses, as the source lacks values such as {rows.example}.",
                OverlapWarning,
            )
        return rows

    def _keep_weights(self, samples: Samples, found: Weights) -> None:
        values = np.asarray(found.values, float) * (1 if samples.sample_weight is None else samples.sample_weight)
        self.weights_ = values / values.mean()
        # m_eff = (Σ w)² / Σ w², which is m / mean(w²) for weights of mean 1.
        self.effective_sample_size_ = float(len(values) / np.mean(self.weights_**2))
        self._undiagnosed = None if samples.x_target is None else (samples, found, self._key())
        self._diagnostics: Diagnostics | None = None

    @property
    def diagnostics_(self) -> Diagnostics | None:
        """Computed on first use, as it can take longer than the fit."""
        if self._undiagnosed is not None:
            samples, found, key = self._undiagnosed
            self._diagnostics = diagnose(
                samples.x, samples.x_target, found, target_weight=samples.target_weight, key=key
            )
            self._undiagnosed = None
        return self._diagnostics

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the diagnostics, and not the rows that they come from.
        getattr(self, "diagnostics_", None)
        return super().__getstate__()
