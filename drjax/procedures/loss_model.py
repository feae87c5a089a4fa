"""A quick model of the loss as a function of the row, for the augmented risk estimate."""

import numpy as np

from drjax.base.arrays import Array, safe_divide, safe_sqrt
from drjax.base.engines import ops
from drjax.solvers.linalg import add_diagonal, weighted_gram, whitener

_REACH = 4.0


def predict_losses(
    x: Array, losses: Array, weights: Array, masses: Array, x_target: Array, target_masses: Array, hints: int = 0
) -> tuple[Array, Array]:
    """Leave-one-out predictions on the source rows and plain ones on the target rows.

    It is a weighted ridge regression on the columns and their squares, with a penalty that suits the effective rows.
    The last `hints` columns are expected to matter, and are penalised less.
    """
    mean = (masses @ x + target_masses @ x_target) / 2
    spread = safe_sqrt((masses @ (x - mean) ** 2 + target_masses @ (x_target - mean) ** 2) / 2)

    def features(x: Array) -> Array:
        z = ops.clip(safe_divide(x - mean, spread), -_REACH, _REACH)
        return ops.concatenate([ops.ones_like(z[:, :1]), z, (z**2 - 1) / 2], axis=1)

    rows, costs = features(x), masses * weights / (masses @ weights)
    # A prior under which all the plain columns together explain a twentieth of the variance, and each hint a fifth.
    precisions = np.repeat([20 * x.shape[1], 5], [x.shape[1] - hints, hints])
    penalties = np.concatenate([[0], precisions, precisions]).astype(x.dtype) * (costs @ costs)
    root = whitener(add_diagonal(weighted_gram(rows, costs), penalties))
    whitened = rows @ root
    coef = (losses * costs) @ whitened
    leverage = costs * (whitened**2).sum(axis=1)
    left_out = (coef @ whitened.T - leverage * losses) / ops.maximum(1 - leverage, 1e-3)
    return left_out, coef @ (features(x_target) @ root).T
