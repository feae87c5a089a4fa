"""A scikit-learn regressor as a drjax learner."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import has_fit_parameter

# The correction is shrunk by 1 / (1 + penalty).
OPTIONS: dict[str, Any] = {
    "penalties": [0.0],
    "correction_penalties": [0.0, 1.0, 3.0, 9.0],
    "standardize": False,
    "jit": False,
}


@dataclass(frozen=True, eq=False)
class _Prediction:
    """step · (fitted − offset), plus a share of the prior."""

    fitted: Any
    offset: Any
    step: float
    prior: Callable[[Any], np.ndarray] | None
    prior_share: float

    def __call__(self, x: Any) -> np.ndarray:
        scores = self.step * (self.fitted.predict(np.asarray(x)) - self.offset)
        return scores if self.prior is None else scores + self.prior_share * self.prior(x)


class ForeignLearner:
    """Fits clones of `estimator`, each problem once, however many penalties ask for it.

    Labels arrive less `offset`, which the estimator gets back.
    """

    def __init__(self, estimator: Any, offset: Any) -> None:
        if not is_regressor(estimator) or not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(
                f"learner is {type(estimator).__name__}, which is not a regressor whose fit takes sample_weight. "
                "Choose one that is, and put any transformers in a ShiftPipeline."
            )
        self.estimator, self.offset = estimator, offset
        self.fits: dict[str, Any] = {}

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        problem = joblib.hash((x, y, weights))
        if problem not in self.fits:
            self.fits[problem] = clone(self.estimator).fit(x, y, sample_weight=weights)
        return self.fits[problem]

    def __call__(self, x: Any, y: Any, *, weights: Any, penalty: Any, mask: Any, prior: Any = None) -> _Prediction:
        x, y, weights = (np.asarray(values)[np.asarray(mask)] for values in (x, y, weights))
        step = 1 / (1 + float(penalty))
        if prior is not None:
            # A regressor of counts or amounts refuses residuals. Its correction is the way to its weighted fit.
            with contextlib.suppress(ValueError):
                return _Prediction(self._fit(x, y - prior(x), weights), 0, step, prior, 1)
        return _Prediction(self._fit(x, y + self.offset, weights), self.offset, step, prior, 1 - step)
