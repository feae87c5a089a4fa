"""The weights alone, and a scorer that uses them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from drjax._fit.weighting import resolve_weights, uniform_weights
from drjax._preprocessing.pair import Pair
from drjax.estimators._base import ShiftEstimator
from drjax.folds import check_codes
from drjax.typing import Labels, RandomState, Rows, Scalar, Vector, WeightEstimator


class ImportanceWeights(ShiftEstimator):
    """Estimates target density over source density, for use as another estimator's `sample_weight`.

    Args:
        weights: A name from `drjax.weights`, or a function of (x_source, x_target) that gives `Weights`.
        random_state: Seeds the folds and centres. None is a fixed seed.

    Attributes:
        weights_, effective_sample_size_, diagnostics_: As in `DoublyRobustRegressor`.
    """

    def __init__(self, weights: str | WeightEstimator = "auto", *, random_state: RandomState | None = None) -> None:
        self.weights = weights
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Labels | None = None,
        sample_weight: Scalar | Vector | None = None,
        *,
        X_target: Rows | None = None,
        target_weight: Scalar | Vector | None = None,
        groups: Vector | None = None,
    ) -> Self:
        """Estimate the weights from `X` to `X_target`. Without a target they are uniform.

        The rows' weights and `groups` are as in `drjax.fit`.
        """
        samples = self._read_samples(X, X_target, sample_weight, target_weight)
        key = self._key()
        target = samples.x if X_target is None else samples.x_target
        pair = Pair(
            samples.x,
            target,
            source_weight=samples.sample_weight,
            target_weight=samples.target_weight,
            key=key,
            names=("X", "X_target", "mask sample_weight"),
        )
        pair.groups = None if groups is None else check_codes("groups", groups, pair.rows, pair.source.mask)
        found = (uniform_weights(pair) if X_target is None else resolve_weights(pair, self.weights, key))[0]
        self._ratio = found.ratio
        self._keep_weights(samples, found)
        return self

    def ratio(self, X: Rows) -> np.ndarray:
        """The density ratio at any rows."""
        x = self._read(X).x
        return np.asarray(self._ratio(x), float)


@dataclass(frozen=True)
class _ShiftScorer:
    weights: ImportanceWeights
    knows_sample_weight: bool
    scorer: Callable[..., float]

    def __call__(self, estimator: BaseEstimator, X: Rows, y: Labels, sample_weight: Vector | None = None) -> float:
        if sample_weight is None and self.knows_sample_weight:
            raise ValueError("This scorer was made with sample_weight. Pass that to the search's fit as well.")
        # The floor lets a fold far from the target still be scored.
        weights = self.weights.ratio(X) + 1e-12
        if sample_weight is not None and self.knows_sample_weight:
            weights *= np.asarray(sample_weight)
        elif sample_weight is not None:
            # The ratio starts from the unweighted source, so whatever shift these weights make is first undone.
            weights *= ImportanceWeights().fit(X, sample_weight=sample_weight, X_target=X).weights_
        return self.scorer(estimator, X, y, sample_weight=weights)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this of every scorer in a dict."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def shift_scorer(
    X: Rows,
    X_target: Rows,
    scoring: str | Callable[..., float] = "neg_mean_squared_error",
    *,
    weights: str | WeightEstimator = "auto",
    sample_weight: Scalar | Vector | None = None,
    target_weight: Scalar | Vector | None = None,
) -> _ShiftScorer:
    """A scorer that weights each held-out row towards the target, for `GridSearchCV` or `cross_val_score`.

    Args:
        X: The source rows that will be cross-validated, as the estimator receives them.
        scoring: A scikit-learn scorer or its name. Its metric must take `sample_weight`.
        sample_weight, target_weight: The rows' own weights. The search's `sample_weight` counts once either way, but
            is allowed for more exactly if it is given here too.
    """
    fitted = ImportanceWeights(weights).fit(
        X, sample_weight=sample_weight, X_target=X_target, target_weight=target_weight
    )
    return _ShiftScorer(fitted, sample_weight is not None, get_scorer(scoring))
