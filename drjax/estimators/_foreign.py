"""A scikit-learn regressor as a drjax learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import has_fit_parameter

# The correction is the regressor's own fit to the residuals, shrunk by 1 / (1 + penalty).
OPTIONS = {"penalties": [0.0], "correction_penalties": [0.0, 1.0, 3.0, 9.0], "standardize": False, "jit": False}


@dataclass(frozen=True, eq=False)
class _Prediction:
    fitted: Any
    step: float
    prior: Callable[[Any], np.ndarray] | None

    def __call__(self, x: Any) -> np.ndarray:
        scores = self.step * self.fitted.predict(np.asarray(x))
        return scores if self.prior is None else scores + self.prior(x)


class ForeignLearner:
    """Fits clones of `estimator`, each problem once, however many penalties ask for it."""

    def __init__(self, estimator: Any) -> None:
        if not is_regressor(estimator) or not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(
                f"learner is {type(estimator).__name__}, which is not a regressor whose fit takes sample_weight. "
                "Choose one that is, and put any transformers in a ShiftPipeline."
            )
        self.estimator = estimator
        self.fits: dict[str, Any] = {}

    def __call__(self, x: Any, y: Any, *, weights: Any, penalty: Any, mask: Any, prior: Any = None) -> _Prediction:
        x, y, weights = (np.asarray(values)[np.asarray(mask)] for values in (x, y, weights))
        y = y if prior is None else y - prior(x)
        problem = joblib.hash((x, y, weights))
        if problem not in self.fits:
            self.fits[problem] = clone(self.estimator).fit(x, y, sample_weight=weights)
        return _Prediction(self.fits[problem], 1 / (1 + float(penalty)), prior)
