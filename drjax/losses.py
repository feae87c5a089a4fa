"""Losses per row, as functions of labels and raw scores. Binary labels are −1/+1 or 0/1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.pytrees import Bound, bind, pytree, static
from drjax._inputs.arrays import float_type
from drjax._inputs.checks import choice
from drjax.typing import Labels, Scalar, Scores

__all__ = ["absolute", "error", "hinge", "huber", "log", "poisson", "quantile", "squared"]

LossFunction = Callable[..., Array]


@pytree
class Loss:
    """A loss with its settings, and what `fit` has to know about it.

    Attributes:
        title: Its mean, in words.
        power: Its unit, as a power of the labels' unit. It is 0 for the losses of classes, and None for a loss that
            needs its labels whole, or whose scores aren't estimates of their mean.
        counts_mistakes: Whether it is 0 or 1, so that its mean is at most 1 and many models tie.
        logarithmic: Whether a score is the logarithm of a label's mean.
    """

    function: Bound
    title: str = static(default="loss")
    power: int | None = static(default=None)
    counts_mistakes: bool = static(default=False)
    logarithmic: bool = static(default=False)

    @property
    def of_classes(self) -> bool:
        return self.power == 0

    @property
    def is_callers_own(self) -> bool:
        return not isinstance(self.name, str)

    @property
    def name(self) -> str | LossFunction:
        """A name from this module, or the caller's own function."""
        function, options = self.function.unpack()
        return _name_of(function) or (self.function if options else function)

    def using(self, **options: Any) -> Loss:
        return replace(self, function=bind(self.function, **options))

    def __call__(self, y: Any, scores: Any) -> Array:
        try:
            per_row = jnp.asarray(self.function(y, scores))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ValueError("loss can't be traced. Write it in jax.numpy, with jnp.where for each `if`.") from error
        if per_row.shape != (len(scores),):
            raise ValueError(f"loss gave shape {per_row.shape}. Return one loss for each row.")
        return per_row


_NAMED: dict[str, Loss] = {}


def _name_of(function: Any) -> str | None:
    return next((name for name, known in _NAMED.items() if known.function.unpack()[0] is function), None)


def _loss(title: str, **traits: Any) -> Callable[[LossFunction], LossFunction]:
    def register(function: LossFunction) -> LossFunction:
        _NAMED[function.__name__] = Loss(bind(function), title, **traits)
        return function

    return register


def _floats(values: Any) -> Array:
    values = jnp.asarray(values)
    return values.astype(float_type(values))


def _residuals(y: Labels, scores: Scores) -> Array:
    scores = _floats(scores)
    return (jnp.asarray(y).reshape(scores.shape) - scores).reshape(len(scores), -1)


def _margins(y: Labels, scores: Scores) -> Array:
    """The true class's score less the best other's."""
    scores = _floats(scores)
    y = jnp.asarray(y).reshape(len(scores))
    if scores.ndim == 1:
        return jnp.where(y > 0, scores, -scores)
    is_true_class = y[:, None] == jnp.arange(scores.shape[1])
    true_score = jnp.where(is_true_class, scores, 0).sum(axis=1)
    best_other = jnp.where(is_true_class, -jnp.inf, scores).max(axis=1)
    return true_score - best_other


@_loss("mean squared error", power=2)
def squared(y: Labels, scores: Scores) -> Array:
    """(y − f)², averaged over outputs."""
    return (_residuals(y, scores) ** 2).mean(axis=1)


@_loss("mean absolute error", power=1)
def absolute(y: Labels, scores: Scores) -> Array:
    """|y − f|, averaged over outputs."""
    return abs(_residuals(y, scores)).mean(axis=1)


@_loss("Huber loss")
def huber(y: Labels, scores: Scores, delta: Scalar = 1.0) -> Array:
    """½ (y − f)² up to `delta`, which is in the labels' units, and linear beyond."""
    sizes = abs(_residuals(y, scores))
    inside = jnp.minimum(sizes, jnp.asarray(delta, sizes.dtype))
    return (inside * (sizes - inside / 2)).mean(axis=1)


@_loss("pinball loss")
def quantile(y: Labels, scores: Scores, quantile: Scalar = 0.5) -> Array:
    """The pinball loss (y − f) (q − 1[y < f]), which is least where f is the `quantile` q of y."""
    residuals = _residuals(y, scores)
    return (residuals * (jnp.asarray(quantile, residuals.dtype) - (residuals < 0))).mean(axis=1)


@_loss("half Poisson deviance", logarithmic=True)
def poisson(y: Labels, scores: Scores) -> Array:
    """exp(f) − y f + y log y − y, for counts or amounts y ≥ 0. The score f is the logarithm of their mean."""
    scores = _floats(scores)
    y = jnp.asarray(y, scores.dtype).reshape(scores.shape)
    # In terms of the log ratio, large counts lose no digits.
    log_ratio = scores - jnp.log(y + (y == 0))
    half_deviance = y * (jnp.expm1(log_ratio) - log_ratio) + (y == 0) * jnp.exp(log_ratio)
    return half_deviance.reshape(len(scores), -1).mean(axis=1)


@_loss("log loss", power=0)
def log(y: Labels, scores: Scores) -> Array:
    """−log p(y), from logits of shape (rows,) or (rows, classes)."""
    scores = _floats(scores)
    if scores.ndim == 1:
        return jax.nn.softplus(-_margins(y, scores))
    is_true_class = jnp.asarray(y).reshape(-1, 1) == jnp.arange(scores.shape[1])
    return -jnp.where(is_true_class, jax.nn.log_softmax(scores), 0).sum(axis=1)


@_loss("hinge loss", power=0)
def hinge(y: Labels, scores: Scores) -> Array:
    """max(0, 1 − margin)."""
    return jnp.maximum(1 - _margins(y, scores), 0)


@_loss("error rate", power=0, counts_mistakes=True)
def error(y: Labels, scores: Scores) -> Array:
    """1 for a wrong class, 0 for the right one, and ½ for a tie."""
    return (1 - jnp.sign(_margins(y, scores))) / 2


def get(loss: str | LossFunction, *, of_classes: bool = False) -> Loss:
    """The record for a name or function from this module, or for the caller's own function of (y, scores)."""
    if isinstance(loss, Loss):
        return loss
    if not callable(loss):
        return choice("loss", loss, _NAMED)
    name = _name_of(bind(loss).unpack()[0])
    if name:
        return replace(_NAMED[name], function=bind(loss))
    return Loss(bind(loss), power=0 if of_classes else None)


def of_model(model: Any) -> Loss:
    """The loss that a model names, which is the squared loss if it names none."""
    return get(getattr(model, "criterion", None) or getattr(model, "loss", "squared"))
