"""Losses per row, as functions of labels and raw scores. Binary labels are −1/+1 or 0/1."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drjax.base.arrays import Array
from drjax.base.checks import choice
from drjax.base.engines import ops

__all__ = ["absolute", "error", "hinge", "log", "squared"]

Loss = Callable[[Array, Array], Array]
CLASSIFICATION = ("log", "hinge", "error")


def _residuals(y: Any, scores: Any) -> Array:
    scores = ops.asarray(scores)
    return (ops.asarray(y).reshape(scores.shape) - scores).reshape(len(scores), -1)


def _margins(y: Any, scores: Array) -> Array:
    """The true class's score less the best other's."""
    y = ops.asarray(y).reshape(len(scores))
    if scores.ndim == 1:
        return ops.where(y > 0, scores, -scores)
    true = y[:, None] == ops.arange(scores.shape[1])
    return ops.where(true, scores, 0).sum(axis=1) - ops.where(true, -np.inf, scores).max(axis=1)


def squared(y: Any, scores: Any) -> jax.Array:
    """(y − f)², averaged over outputs."""
    return (_residuals(y, scores) ** 2).mean(axis=1)


def absolute(y: Any, scores: Any) -> jax.Array:
    """|y − f|, averaged over outputs."""
    return abs(_residuals(y, scores)).mean(axis=1)


def log(y: Any, scores: Any) -> jax.Array:
    """−log p(y), from logits of shape (rows,) or (rows, classes)."""
    scores = ops.asarray(scores)
    if scores.ndim == 1:
        return ops.softplus(-_margins(y, scores))
    true = ops.asarray(y).reshape(-1, 1) == ops.arange(scores.shape[1])
    return -ops.where(true, ops.log_softmax(scores), 0).sum(axis=1)


def hinge(y: Any, scores: Any) -> jax.Array:
    """max(0, 1 − margin)."""
    return ops.maximum(1 - _margins(y, ops.asarray(scores)), 0)


def error(y: Any, scores: Any) -> jax.Array:
    """1 for a wrong class, 0 for the right one, and ½ for a tie."""
    return (1 - ops.sign(_margins(y, ops.asarray(scores)))) / 2


def get(loss: str | Loss) -> Loss:
    """The loss of that name, or the caller's own function of (y, scores)."""
    if callable(loss):
        return loss
    return choice("loss", loss, {function.__name__: function for function in (squared, absolute, log, hinge, error)})
