"""One trial of `synthetic_sweep` as a user would write it without drjax: with the peers, and by hand in NumPy."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge

from drjax.simulate._synthetic import FOLDS, PENALTIES
from drjax.weights._kliep import BANDWIDTH_FACTORS
from experiments import peers

ROWS = 300
# From features, labels, weights and whether the intercept is free, to one column of coefficients per penalty.
Path = Callable[[np.ndarray, np.ndarray, np.ndarray, bool, np.ndarray], np.ndarray]


def scikit_learn_path(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, free: bool, penalties: np.ndarray
) -> np.ndarray:
    fits = [
        Ridge(len(x) * penalty, fit_intercept=free).fit(x[:, :-1] if free else x, y, weights) for penalty in penalties
    ]
    return np.transpose([np.append(fit.coef_, fit.intercept_) if free else fit.coef_ for fit in fits])


def numpy_path(x: np.ndarray, y: np.ndarray, weights: np.ndarray, free: bool, penalties: np.ndarray) -> np.ndarray:
    weighted = x.T * weights / len(x)
    matrices = weighted @ x + penalties[:, None, None] * np.diag([1, 1, 1, not free])
    return np.linalg.solve(matrices, (weighted @ y)[:, None])[..., 0].T


def _mixtures(
    on_source: np.ndarray, on_target: np.ndarray, source: np.ndarray, target: np.ndarray, tol: float
) -> np.ndarray:
    """Expectation maximisation for several weightings of the rows at once, with every step squared."""
    costs = source @ on_source + 1e-300
    coef = 1 / (100 * costs)
    for _ in range(200):
        growth = (target / (coef @ on_target.T + 1e-300)) @ on_target / costs
        if growth.max() < 1 + tol:
            break
        coef *= np.minimum(growth, 10) ** 2
        coef /= (coef * costs).sum(axis=1, keepdims=True)
    return coef


def numpy_kliep(x: np.ndarray, x_target: np.ndarray) -> np.ndarray:
    """The folds share their matrix products. The tolerances are far looser than drjax's."""
    held = np.arange(ROWS) % FOLDS == np.arange(FOLDS)[:, None]
    kept, whole = ~held / (ROWS - ROWS / FOLDS), np.full((1, ROWS), 1 / ROWS)
    distances = (x - x_target[:100].T) ** 2, (x_target - x_target[:100].T) ** 2
    median, options = np.median(pdist(np.concatenate([x[:32], x_target[:32]]))), []
    for bandwidth in median * BANDWIDTH_FACTORS:
        on_source, on_target = (np.exp(distance / (-2 * bandwidth**2)) for distance in distances)
        coef = _mixtures(on_source, on_target, kept, kept, 3e-2)
        score = np.log((coef @ on_target.T)[held] + 1e-300).mean() - np.log((coef @ on_source.T)[held].mean())
        options.append((score, on_source, on_target))
    _, on_source, on_target = max(options, key=lambda option: option[0])
    return on_source @ _mixtures(on_source, on_target, whole, whole, 1e-3)[0]


def trial(rng: np.random.Generator, shift: float, kliep: peers.Peer, path: Path) -> list[float]:
    """The target RMSE of the unweighted, weighted and doubly robust fits."""
    x, x_target = rng.normal(size=(ROWS, 1)), rng.normal(shift, 0.3, size=(ROWS, 1))
    y, y_target = ((rows**3 - rows)[:, 0] + 0.3 * rng.normal(size=ROWS) for rows in (x, x_target))
    weights, ones = kliep(x, x_target) + 1e-6, np.ones(ROWS)
    x, x_target = (rows ** [1, 2, 3, 0] for rows in (x, x_target))
    folds = np.arange(ROWS) % FOLDS == np.arange(FOLDS)[:, None]

    def tuned(weights: np.ndarray, priors: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The best coefficients on all rows, and in each fold."""
        offsets, free = np.zeros((FOLDS + 1, 4)) if priors is None else priors, priors is None
        fits, losses = [], np.zeros(len(PENALTIES))
        for held, prior in zip(folds, offsets, strict=False):
            fits.append(prior[:, None] + path(x[~held], y[~held] - x[~held] @ prior, weights[~held], free, PENALTIES))
            losses += weights[held] @ (y[held, None] - x[held] @ fits[-1]) ** 2
        best = losses.argmin()
        whole = offsets[-1] + path(x, y - x @ offsets[-1], weights, free, PENALTIES[[best]])[:, 0]
        return whole, np.array([*(fit[:, best] for fit in fits), whole])

    unweighted, priors = tuned(ones, None)
    return [
        np.sqrt(np.mean((y_target - x_target @ coef) ** 2))
        for coef in (unweighted, tuned(weights, None)[0], tuned(weights, priors)[0])
    ]
