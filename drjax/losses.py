"""Losses per row, as functions of labels and raw scores. Binary labels are −1/+1 or 0/1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax._inputs.arrays import float_type
from drjax._inputs.checks import choice

__all__ = ["absolute", "error", "hinge", "log", "squared"]

LossFunction = Callable[[Any, Any], Array]


@dataclass(frozen=True)
class Loss:
    """A loss, and what `fit` has to know about it.

    Attributes:
        title: Its mean, in words.
        power: Its unit, as a power of the labels' unit. It is 0 for the losses of classes.
        counts_mistakes: Whether it is 0 or 1, so that its mean is at most 1 and many models tie.
    """

    function: LossFunction
    title: str
    power: int
    counts_mistakes: bool = False

    @property
    def of_classes(self) -> bool:
        return self.power == 0

    @property
    def name(self) -> Any:
        """What a `Model` keeps: a name from this module, or the caller's own function."""
        return self.function.__name__ if self in _NAMED.values() else self.function

    def __call__(self, y: Any, scores: Any) -> Array:
        per_row = self.function(y, scores)
        if per_row.shape != (len(scores),):
            raise ValueError(f"loss gave shape {per_row.shape}. Return one loss for each row.")
        return per_row


_NAMED: dict[str, Loss] = {}


def _loss(title: str, power: int, counts_mistakes: bool = False) -> Callable[[LossFunction], LossFunction]:
    def register(function: LossFunction) -> LossFunction:
        _NAMED[function.__name__] = Loss(function, title, power, counts_mistakes)
        return function

    return register


def _floats(values: Any) -> Array:
    values = jnp.asarray(values)
    return values.astype(float_type(values))


def _residuals(y: Any, scores: Any) -> Array:
    scores = _floats(scores)
    return (jnp.asarray(y).reshape(scores.shape) - scores).reshape(len(scores), -1)


def _margins(y: Any, scores: Any) -> Array:
    """The true class's score less the best other's."""
    y, scores = jnp.asarray(y).reshape(len(scores)), _floats(scores)
    if scores.ndim == 1:
        return jnp.where(y > 0, scores, -scores)
    true = y[:, None] == jnp.arange(scores.shape[1])
    return jnp.where(true, scores, 0).sum(axis=1) - jnp.where(true, -jnp.inf, scores).max(axis=1)


@_loss("mean squared error", power=2)
def squared(y: Any, scores: Any) -> Array:
    """(y − f)², averaged over outputs."""
    return (_residuals(y, scores) ** 2).mean(axis=1)


@_loss("mean absolute error", power=1)
def absolute(y: Any, scores: Any) -> Array:
    """|y − f|, averaged over outputs."""
    return abs(_residuals(y, scores)).mean(axis=1)


@_loss("log loss", power=0)
def log(y: Any, scores: Any) -> Array:
    """−log p(y), from logits of shape (rows,) or (rows, classes)."""
    scores = _floats(scores)
    if scores.ndim == 1:
        return jax.nn.softplus(-_margins(y, scores))
    true = jnp.asarray(y).reshape(-1, 1) == jnp.arange(scores.shape[1])
    return -jnp.where(true, jax.nn.log_softmax(scores), 0).sum(axis=1)


@_loss("hinge loss", power=0)
def hinge(y: Any, scores: Any) -> Array:
    """max(0, 1 − margin)."""
    return jnp.maximum(1 - _margins(y, scores), 0)


@_loss("error rate", power=0, counts_mistakes=True)
def error(y: Any, scores: Any) -> Array:
    """1 for a wrong class, 0 for the right one, and ½ for a tie."""
    return (1 - jnp.sign(_margins(y, scores))) / 2


def get(loss: str | LossFunction, *, of_classes: bool = False) -> Loss:
    """The record for a name or function from this module, or for the caller's own function of (y, scores)."""
    if isinstance(loss, Loss):
        return loss
    if not callable(loss):
        return choice("loss", loss, _NAMED)
    own = Loss(loss, "loss", power=0 if of_classes else 2)
    return next((known for known in _NAMED.values() if known.function is loss), own)
