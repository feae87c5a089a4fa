"""Small formulas that keep finite values and gradients at zero."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def by_row(values: Array, like: Array) -> Array:
    """Reshape one value per row so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def safe_divide(numerator: ArrayLike, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    zero = denominator == 0
    return numerator * ~zero / (denominator + zero)


def safe_sqrt(values: Array) -> Array:
    """The square root, and 0 for negative rounding errors."""
    flat = values <= 0
    return jnp.sqrt(jnp.maximum(values, flat)) * ~flat


def safe_norm(values: Array) -> Array:
    """The Euclidean norm of a vector whose squares might overflow."""
    unit = abs(values).max()
    return unit * safe_sqrt((safe_divide(values, unit) ** 2).sum())


def normalized(weights: Array) -> Array:
    """Non-negative weights as shares that sum to 1 along the last axis, or stay 0."""
    return weights / jnp.maximum(weights.sum(axis=-1, keepdims=True), jnp.finfo(weights.dtype).tiny ** 0.25)


def equal_shares(mask: Array, dtype: Any) -> Array:
    return normalized(mask.astype(dtype))


def effective_rows(weights: Array) -> Array:
    """Kish's (Σw)² / Σw², along the last axis, for weights of moderate scale."""
    return safe_divide(weights.sum(axis=-1) ** 2, (weights**2).sum(axis=-1))


def class_indicators(y: Array, classes: int | None) -> Array:
    """Labels as (rows, outputs): real ones as they are, one indicator for two classes, and one for each of more."""
    if classes is None or classes == 2:
        return y.reshape(len(y), -1)
    return (y[:, None] == jnp.arange(classes, dtype=y.dtype)).astype(y.dtype)


def by_precision(dtype: Any, single: float, double: float) -> float:
    return single if dtype == jnp.float32 else double
