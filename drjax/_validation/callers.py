"""The caller's learner, in whatever form it came, as a function from a table of rows to a model of such tables."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.pytrees import Bound, bind, pytree, static
from drjax._base.results import Info
from drjax._inputs.tables import shape_rows
from drjax._networks.adapters import as_model, is_module
from drjax.learners import mlp
from drjax.typing import Learner


def as_learner(learner: Any, name: str = "learner") -> Learner:
    """A network stands for `mlp` with that network."""
    if is_module(learner):
        return bind(mlp, network=learner)
    if not callable(learner):
        raise ValueError(f"{name} is {learner!r}. Pass a learner, such as drjax.learners.ridge, or a network.")
    return learner


@dataclass(frozen=True, eq=False)
class CallersModel:
    """What the caller's learner returned, as a function of flat rows. To JAX it is one leaf, so it is never traced."""

    model: Any
    row_shape: tuple[int, ...] = static()

    def __call__(self, x: Array) -> Array:
        return jnp.asarray(self.model(shape_rows(x, self.row_shape)))


@pytree
class _TracedModel(CallersModel):
    """The same as a pytree."""


@pytree
class CallersLearner:
    learner: Bound
    row_shape: tuple[int, ...] = static()
    traceable: bool = static()

    def __call__(self, x: Any, y: Any, **options: Any) -> CallersModel:
        model = as_model(self.learner(shape_rows(x, self.row_shape), y, **options))
        return (_TracedModel if self.traceable else CallersModel)(model, self.row_shape)


def status(model: Any, otherwise: Info) -> Info:
    return model.info if isinstance(getattr(model, "info", None), Info) else otherwise


def rehearse(learner: CallersLearner, x: Any, y: Any, mask: Any, **setting: Any) -> losses.Loss:
    """Let the learner check its labels and settings before a trace hides them, and give the loss that its model names.

    One call is traced, with all but the rows concrete. Nothing is fitted.
    """
    y, mask = jax.device_put((y, np.ones(len(x), bool) if mask is None else mask))
    found = []

    def call(x: Array, weights: Array) -> None:
        found.append(losses.of_model(learner(x, y, weights=weights, mask=mask, **setting).model))

    jax.eval_shape(call, x, jax.ShapeDtypeStruct((len(x),), x.dtype))
    return found[0]
