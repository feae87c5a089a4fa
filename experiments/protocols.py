"""Ways to split a table into a source and a shifted target. None of them looks at a label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

import drjax
from drjax import simulate

ROWS = 500
SIDES = (0.15, 0.85)

_WIDTH = 0.5  # of the bias, in standard deviations of the first component


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_target: np.ndarray
    y_target: np.ndarray


def _split(
    x: np.ndarray, y: np.ndarray, trial: int, source: np.ndarray, target: np.ndarray, source_share: float
) -> Split:
    """Divide the rows at random into two pools, and take up to `ROWS` eligible rows from each."""
    source_pool, target_pool = np.split(np.random.default_rng(trial).permutation(len(x)), [int(source_share * len(x))])
    source_rows, target_rows = source_pool[source[source_pool]][:ROWS], target_pool[target[target_pool]][:ROWS]
    return Split(x[source_rows], y[source_rows], x[target_rows], y[target_rows])


def _biased(x: np.ndarray, alpha: float, trial: int) -> np.ndarray:
    return np.asarray(simulate.biased_sample(jax.random.key(trial), x, alpha, _WIDTH).mask)


def paper_alpha(x: np.ndarray) -> float:
    return simulate.find_alpha(jax.random.key(0), x, rows=ROWS)


def narrow_source(x: np.ndarray, y: np.ndarray, alpha: float, trial: int) -> Split:
    """The paper's protocol: a biased sample of two thirds of the rows, and an unbiased one of the rest."""
    return _split(x, y, trial, _biased(x, alpha, trial), np.ones(len(x), bool), 2 / 3)


def narrow_target(x: np.ndarray, y: np.ndarray, trial: int) -> Split:
    """An unbiased source from half of the rows, and a target biased to the low or high side in alternate trials."""
    alpha = float(simulate.alpha_at_quantile(x, SIDES[trial % 2]))
    return _split(x, y, trial, np.ones(len(x), bool), _biased(x, alpha, trial), 1 / 2)


def narrow_target_means(x: np.ndarray, y: np.ndarray) -> list[float]:
    """The label's mean on each of the `SIDES`, with every row of the table weighted by its chance of being drawn."""
    component = np.asarray(simulate.first_component(x), float)
    distances = (component - np.quantile(component, SIDES)[:, None]) / (_WIDTH * component.std())
    return [np.average(y, weights=chances) for chances in np.exp(-(distances**2) / 2)]


@dataclass(frozen=True)
class Trial:
    """A split, fitted at a fixed size under masks, so that many trials and data sets share one compilation."""

    split: Split
    rows: int = ROWS
    population_mean: float = np.nan  # of the label, in the population that the target is drawn from

    def _padded(self, array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, self.rows - len(array))] + [(0, 0)] * (array.ndim - 1))

    def _masks(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.rows) < len(self.split.x), np.arange(self.rows) < len(self.split.x_target)

    def with_target(self, rows: slice) -> Trial:
        return Trial(
            self.split._replace(x_target=self.split.x_target[rows], y_target=self.split.y_target[rows]), self.rows
        )

    def weights(self, estimator: Callable[..., drjax.Weights]) -> drjax.Weights:
        source_mask, target_mask = self._masks()
        samples = self._padded(self.split.x), self._padded(self.split.x_target)
        return estimator(*samples, source_mask=source_mask, target_mask=target_mask)

    def fit(self, learner: str, weights: Any, **options: Any) -> drjax.Fit:
        """With None for `weights`, the fit is given no target."""
        x, y, x_target = map(self._padded, self.split[:3])
        mask, target_mask = self._masks()
        if weights is None:
            return drjax.fit(x, y, None, learner, mask=mask, **options)
        weights = weights if isinstance(weights, drjax.Weights) else self._padded(weights)
        return drjax.fit(x, y, x_target, learner, weights, mask=mask, target_mask=target_mask, **options)

    def score(self, model: Any, loss: str | None = None) -> tuple[float, float]:
        """On the target: the model's own loss, and the paper's measure, which is the error rate or the RMSE."""
        y, loss = self.split.y_target, loss or model.loss
        scores = np.asarray(model(self._padded(self.split.x_target)), float)[: len(y)]
        if loss == "squared":
            return np.mean((y - scores) ** 2), np.sqrt(np.mean((y - scores) ** 2))
        error = np.mean(y * scores <= 0)
        return error if loss == "error" else np.mean(np.logaddexp(0, -y * scores)), error
