"""The two kinds of learner that `fit` trains along a grid of penalties: a built-in one's core, or the caller's."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax import learners, losses
from drjax._base.batching import map_in_memory, python_map
from drjax._base.pytrees import Bound, bind, pytree, static
from drjax._base.results import Info, closed_form
from drjax._base.sampling import Sample
from drjax._inputs.checks import choice, count
from drjax._inputs.options import configure, methods_of, own_options, settings_class
from drjax._networks.adapters import is_module
from drjax._validation.callers import CallersLearner, as_learner, rehearse, status
from drjax.learners._linear import LinearModel
from drjax.learners._problem import RIDGE_GRIDS, Method, Problem, score_shape
from drjax.learners._train import Setup
from drjax.losses import Loss

_AUTO = "auto"
_SET_BY_FIT = {"penalty": "penalties", "radius": "penalties", "prior": "doubly_robust", "weights": "weights"}

Function = Callable[[Array], Array]
Measure = Callable[[Function], Any]


class Training(NamedTuple):
    """The `rows` that `mask` keeps, under `weights` of mean 1. The `subsample` supplies centres and bandwidths."""

    rows: Sample
    weights: Array
    mask: Array
    subsample: Sample
    key: Array


class Path(NamedTuple):
    """For each penalty: the fitted function, its status, and what was measured of the whole model."""

    functions: Any
    info: Info
    measured: Any


@pytree
class CorePath:
    """A built-in learner. Its functions leave out their prior."""

    includes_prior: ClassVar[bool] = False
    traceable: ClassVar[bool] = True

    solve: Bound
    path: Bound | None
    grid_unit: Bound | None
    classes: int | None = static()
    fit_intercept: bool = static()

    def __call__(self, training: Training, penalties: Array, prior: Function | None, measure: Measure) -> Path:
        x, y = training.rows.x, training.rows.y
        offset = jnp.zeros(score_shape(y, self.classes), x.dtype) if prior is None else prior(x)
        rows = x, y, offset, training.weights * training.mask, training.mask, jnp.zeros_like(x[0])
        problem = Problem(*rows, training.subsample, training.key, self.fit_intercept, prior is not None)
        penalties = penalties if self.grid_unit is None else penalties * self.grid_unit(problem)

        def measured(function: Function) -> Any:
            return measure(function if prior is None else lambda x: prior(x) + function(x))

        if self.path is not None:
            functions, info = self.path(problem, penalties)
            return Path(functions, info, jax.vmap(measured)(functions))

        def train(penalty: Array) -> Path:
            function, info = self.solve(problem, penalty)
            return Path(function, info, measured(function))

        return map_in_memory(train, penalties)


@pytree
class CallersPath:
    """The caller's learner. Its models include their prior."""

    includes_prior: ClassVar[bool] = True
    path: ClassVar[None] = None

    learner: CallersLearner

    @property
    def traceable(self) -> bool:
        return self.learner.traceable

    def __call__(self, training: Training, penalties: Array, prior: Any, measure: Measure) -> Path:
        rows = training.rows
        options = {"weights": training.weights, "mask": training.mask} | (
            {} if prior is None else {"prior": prior.model}
        )

        def train(penalty: Array) -> Path:
            function = self.learner(rows.x, rows.y, penalty=penalty, **options)
            if self.traceable and jax.tree_util.all_leaves([function.model]):
                raise ValueError(
                    f"The learner returned a {type(function.model).__name__}, whose numbers JAX can't see. Return a "
                    "module or a pytree, such as jax.tree_util.Partial(apply, params), or pass jit=False."
                )
            return Path(function, status(function.model, closed_form(penalty)), measure(function))

        return (map_in_memory if self.traceable else python_map)(train, penalties)


@pytree
class Learner:
    """How to train the `baselines` and their `corrections`, each along its grid, and the `loss` that scores them.

    Attributes:
        linear: Whether it is linear in the columns under a ridge penalty, so that a rotation of them changes nothing.
        imputable: Whether it is such a model of the mean, and so can fit imputed labels.
        kernel: Whether it is a kernel's, which says nothing of use far from its rows.
    """

    baselines: CorePath | CallersPath
    corrections: CorePath | CallersPath
    penalties: Array
    correction_penalties: Array
    loss: Loss
    classes: int | None = static()
    linear: bool = static(default=False)
    imputable: bool = static(default=False)
    kernel: bool = static(default=False)

    @property
    def traceable(self) -> bool:
        return self.baselines.traceable


class Configured(NamedTuple):
    """A `learner`, whether it needs its labels unstandardised, and the built-in `method` behind it, if there is one."""

    learner: Learner
    whole_labels: bool
    method: Method | None


def _linear_part_of_auto(options: dict[str, Any], loss: Any, selection: str) -> tuple[Any, dict[str, Any]]:
    if selection != "evidence":
        raise ValueError(f'selection is {selection!r}, which has no meaning for learner="auto". Drop one of the two.')
    options = {name: value for name, value in options.items() if name != "classes" or value is not None}
    for name in options.keys() - {"classes", "features", "centres"}:
        raise ValueError(f'Neither fit nor learner="auto" has an option {name!r}. Check its spelling.')
    classifies = "classes" in options or (loss and losses.get(loss).of_classes)
    counts = loss is not None and losses.get(loss).logarithmic
    return learners.logistic if classifies else learners.glm if counts else learners.ridge, options


def split_learner(learner: Any, options: dict[str, Any], loss: Any, selection: str) -> tuple[Any, dict[str, Any], bool]:
    """The learner's function and all of its keywords, however they came; and whether it is the line inside "auto"."""
    if hasattr(learner, "get_params"):
        raise ValueError(
            "learner is a scikit-learn estimator. Pass it to DoublyRobustRegressor or DoublyRobustClassifier."
        )
    named = {_AUTO: _AUTO} | methods_of(learners)
    learner = as_learner(learner) if callable(learner) or is_module(learner) else choice("learner", learner, named)
    function, options = bind(learner, **options).unpack()
    for name in options.keys() & _SET_BY_FIT.keys():
        raise ValueError(f"fit chooses the learner's {name} itself. Use {_SET_BY_FIT[name]} instead.")
    if function is _AUTO:
        return *_linear_part_of_auto(options, loss, selection), True
    return function, options, False


def _grids(setup: Setup, given: tuple[Any, Any], defaults: tuple[Any, Any], **limits: Any) -> tuple[Any, Any]:
    named = zip(("penalties", "correction_penalties"), given, defaults, strict=True)
    first, second = (
        setup.number(name, default if grid is None else grid, ndim=1, **limits) for name, grid, default in named
    )
    return first, second


def configure_built_in(
    setup: Setup, function: Any, options: dict[str, Any], grids: tuple[Any, Any], loss: Any
) -> Configured:
    if loss is not None and "loss" in own_options(function) and "loss" not in options:
        options, loss = options | {"loss": loss}, None
    settings = settings_class(function)
    options = settings.defaults_in_fit | options
    has_intercept = "fit_intercept" in inspect.signature(function).parameters
    fit_intercept = bool(options.pop("fit_intercept", True)) if has_intercept else True
    method: Method = configure(function, setup, options)
    correction = configure(function, setup, options | settings.in_corrections) if settings.in_corrections else method
    paths = (
        CorePath(step.solve, step.path, step.grid_unit, step.classes, fit_intercept) for step in (method, correction)
    )

    trained = losses.get(method.loss)
    scored = losses.get(loss or trained, of_classes=method.classes is not None)
    if trained.power and scored.is_callers_own:
        # The scores estimate the labels, so the caller's loss is taken to be like the squared one.
        scored = replace(scored, power=2)
    if scored.logarithmic and not trained.logarithmic:
        raise ValueError(f'loss is {scored.name!r}, whose scores are logarithms. Also pass learner="glm".')
    whole_labels = trained.power is None
    learner = Learner(
        next(paths),
        next(paths),
        *_grids(setup, grids, method.grids, **method.penalty_limits),
        scored,
        method.classes or (2 if scored.of_classes else None),
        linear=method.model is LinearModel,
        imputable=method.imputable,
        kernel=method.kernel and not whole_labels,
    )
    return Configured(learner, whole_labels, method)


def configure_callers(
    setup: Setup, learner: CallersLearner, classes: Any, grids: tuple[Any, Any], loss: Any, labels: tuple[Any, Any]
) -> Configured:
    """`labels` are y and its mask, on which the learner is rehearsed. `classes` is its option of that name, if any."""
    checked = _grids(setup, grids, RIDGE_GRIDS, at_least=0)
    # The caller's own learner may wrap one of ours, whose model knows its loss.
    x = jax.ShapeDtypeStruct((setup.rows, setup.columns), setup.dtype)
    trained = losses.get(rehearse(learner, x, *labels, penalty=checked[0].min()) if learner.traceable else "squared")
    scored = losses.get(loss or trained, of_classes=trained.of_classes or classes is not None)
    classes = count("classes", classes or 2, 2) if scored.of_classes else None
    path = CallersPath(learner)
    return Configured(Learner(path, path, *checked, scored, classes), None in (trained.power, scored.power), None)
