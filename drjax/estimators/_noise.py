"""How the size of a model's errors changes with its prediction, which prediction intervals then follow."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.linear_model import PoissonRegressor

_PRIOR_ROWS = 5  # of constant noise, so that a few rows can't invent a trend


@dataclass(frozen=True)
class NoiseScale:
    """The relative size of an error at each of some rising `predictions`, and at the `held_out` ones.

    The default is constant.
    """

    predictions: tuple[float, ...] | np.ndarray = (0.0,)
    scales: tuple[float, ...] | np.ndarray = (1.0,)
    held_out: float | np.ndarray = 1.0

    @classmethod
    def fit(cls, predictions: np.ndarray, residuals: np.ndarray) -> Self:
        """log E|residual| = a + b z + c z², where z is the normal score of a held-out prediction's rank.

        Residuals over that scale are the locally weighted conformal scores of Lei et al. (2018).
        """
        sizes = abs(residuals)
        if not sizes.any():
            return cls()
        z = ndtri(rankdata(predictions) / (len(predictions) + 1))
        features = np.c_[z, z**2]
        model = PoissonRegressor(alpha=_PRIOR_ROWS / len(z)).fit(features, sizes / sizes.mean())
        distinct, first = np.unique(predictions, return_index=True)
        scales = model.predict(features)
        return cls(distinct, scales[first], scales)

    def __call__(self, predictions: np.ndarray) -> np.ndarray:
        return np.interp(predictions, self.predictions, self.scales)
