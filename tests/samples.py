"""Seeded data. Tests share a few shapes, because each new one is compiled."""

import numpy as np
from scipy.spatial.distance import cdist


def shifted(rows=60, columns=3, shift=1.5, seed=0, target_rows=None):
    """N(0, I) and N(μ, I) with ‖μ‖ = shift, and the true ratio on the first."""
    rng = np.random.default_rng(seed)
    mean = np.full(columns, shift / np.sqrt(columns))
    source, target = rng.normal(size=(rows, columns)), rng.normal(size=(target_rows or rows, columns)) + mean
    return source, target, np.exp(source @ mean - shift**2 / 2)


def labelled(rows=60, columns=3, seed=0):
    """Rows, real labels that a line can't quite fit, and uneven weights with some zeros."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5
    weights = rng.exponential(size=rows) * (np.arange(rows) % 7 > 0)
    return x, x[:, 0] - x[:, 1] + 0.5 * x[:, 0] ** 2 + 0.7 * rng.normal(size=rows), weights / weights.mean()


def curved(rows=500, seed=0):
    """y = x₀² + x₁ + noise, with a target narrowed to x₀ near 1, where a line needs correcting."""
    rng = np.random.default_rng(seed)
    x, x_target = rng.normal(size=(2, rows, 3))
    x_target[:, 0] = 1 + 0.4 * x_target[:, 0]
    y, y_target = (rows[:, 0] ** 2 + rows[:, 1] + 0.3 * rng.normal(size=len(rows)) for rows in (x, x_target))
    return x, y, x_target, y_target


def gram(x, y, bandwidth):
    return np.exp(-cdist(x, y, "sqeuclidean") / (2 * bandwidth**2))


def share_effective(weights):
    weights = np.asarray(weights, float)
    return weights.sum() ** 2 / (weights**2).sum() / len(weights)


def directional_derivative(function, point, direction, step=1e-5):
    return float(function(point + step * direction) - function(point - step * direction)) / (2 * step)


def narrowed(seed=0):
    """600 rows of each sample, with y = x₀² + x₁ + noise and a target narrowed to x₀ near 0.8."""
    rng = np.random.default_rng(seed)
    x, x_target = rng.normal(size=(2, 600, 4))
    x_target[:, 0] = 0.5 * x_target[:, 0] + 0.8
    y, y_target = (rows[:, 0] ** 2 + rows[:, 1] + 0.3 * rng.normal(size=600) for rows in (x, x_target))
    return x, y, x_target, y_target
