"""The two ways in which `fit` trains along a grid of penalties: a built-in learner's core, or the caller's function."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.batching import map_in_memory, python_map
from drjax._base.pytrees import Bound, pytree, static
from drjax._base.results import Info, closed_form
from drjax._base.sampling import Sample
from drjax._validation.callers import Flat, OnTables, status
from drjax.learners._problem import Problem, score_shape

Function = Callable[[Array], Array]


class Task(NamedTuple):
    """One fit's rows. A correction has the `prior` that it corrects, and that prior's scores as its `offset`."""

    x: Array
    y: Array
    weights: Array
    mask: Array
    pilot: Sample
    key: Array
    prior: Any = None
    offset: Array | None = None


class Fitted(NamedTuple):
    """A fitted function, which leaves out its prior's scores, its status, and what was measured of it."""

    function: Any
    info: Info
    measured: Any


@pytree
class CoreTrainer:
    solve: Bound
    path: Bound | None
    grid_unit: Bound | None
    classes: int | None = static()
    fit_intercept: bool = static()

    def __call__(self, task: Task, penalties: Array, measure: Callable[[Function], Any]) -> Fitted:
        offset = jnp.zeros(score_shape(task.y, self.classes), task.x.dtype) if task.offset is None else task.offset
        rows = task.x, task.y, offset, task.weights * task.mask, task.mask, jnp.zeros_like(task.x[0])
        problem = Problem(*rows, task.pilot, task.key, self.fit_intercept, task.offset is not None)
        penalties = penalties if self.grid_unit is None else penalties * self.grid_unit(problem)
        if self.path is not None:
            functions, info = self.path(problem, penalties)
            return Fitted(functions, info, jax.vmap(measure)(functions))

        def train(penalty: Array) -> Fitted:
            function, info = self.solve(problem, penalty)
            return Fitted(function, info, measure(function))

        return map_in_memory(train, penalties)


class Opaque:
    """A model that JAX can't trace, as one leaf of a pytree."""

    def __init__(self, model: Function) -> None:
        self.model = model

    def __call__(self, x: Array) -> Array:
        return self.model(x)


@pytree
class CallersFit:
    """What the caller's learner returned, less the prior that it was given."""

    model: Flat
    prior: Flat | None

    def __call__(self, x: Array) -> Array:
        scores = jnp.asarray(self.model(x), x.dtype)
        return scores if self.prior is None else scores - jnp.asarray(self.prior(x), x.dtype)


@pytree
class CallersTrainer:
    learner: OnTables
    traceable: bool = static()

    def __call__(self, task: Task, penalties: Array, measure: Callable[[Function], Any]) -> Fitted:
        prior = None if task.prior is None else task.prior.model
        given = {} if prior is None else {"prior": prior.model if self.traceable else prior.model.model}

        def train(penalty: Array) -> Fitted:
            flat = self.learner(task.x, task.y, weights=task.weights, mask=task.mask, penalty=penalty, **given)
            if self.traceable and jax.tree_util.all_leaves([flat.model]):
                raise ValueError(
                    f"The learner returned a {type(flat.model).__name__}, whose numbers JAX can't see. Return a "
                    "module or a pytree, such as jax.tree_util.Partial(apply, params), or pass jit=False."
                )
            function = CallersFit(flat if self.traceable else replace(flat, model=Opaque(flat.model)), prior)
            return Fitted(function, status(flat.model, closed_form(penalty)), measure(function))

        return (map_in_memory if self.traceable else python_map)(train, penalties)
