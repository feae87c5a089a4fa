"""From `fit`'s learner and its options to what the tuning needs."""

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from drjax import learners, losses
from drjax._base.pytrees import bind
from drjax._fit.imputation import Role
from drjax._fit.trainers import CallersTrainer, CoreTrainer
from drjax._fit.tuning import Recipe
from drjax._inputs.checks import choice, count
from drjax._inputs.options import configure, is_built_in, methods_of, own_options, settings_class
from drjax._networks.adapters import is_module
from drjax._validation.callers import OnTables, as_learner, rehearse
from drjax.learners._problem import LINEAR_GRIDS, Method
from drjax.learners._train import Setup

AUTO = "auto"
_SET_BY_FIT = {"penalty": "penalties", "radius": "penalties", "prior": "doubly_robust", "weights": "weights"}


class Plan(NamedTuple):
    """The recipe, the number of classes if there are any, the outcome model's role, and how to prepare the data."""

    recipe: Recipe
    classes: int | None
    role: Role = Role.RISK_ONLY
    own_width: bool = True
    dense: bool = False
    whole_labels: bool = False
    check_labels: Any = None


def split_learner(learner: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The learner's function and all of its keywords, whether they came by `functools.partial` or by `fit`."""
    if hasattr(learner, "get_params"):
        raise ValueError(
            "learner is a scikit-learn estimator. Pass it to DoublyRobustRegressor or DoublyRobustClassifier."
        )
    named = {AUTO: AUTO} | methods_of(learners)
    learner = as_learner(learner) if callable(learner) or is_module(learner) else choice("learner", learner, named)
    function, options = bind(learner, **options).unpack()
    for name in options.keys() & _SET_BY_FIT.keys():
        raise ValueError(f"fit chooses the learner's {name} itself. Use {_SET_BY_FIT[name]} instead.")
    return function, options


def _grids(setup: Setup, given: tuple[Any, Any], defaults: tuple[Any, Any], **limits: Any) -> tuple[Any, Any]:
    named = zip(("penalties", "correction_penalties"), given, defaults, strict=True)
    first, second = (
        setup.number(name, default if own is None else own, ndim=1, **limits) for name, own, default in named
    )
    return first, second


def _plan_built_in(setup: Setup, function: Any, options: dict[str, Any], grids: tuple[Any, Any], loss: Any) -> Plan:
    if loss is not None and "loss" in own_options(function) and "loss" not in options:
        options, loss = options | {"loss": loss}, None
    settings = settings_class(function)
    options = settings.defaults_in_fit | options
    fit_intercept = (
        options.pop("fit_intercept", True) if "fit_intercept" in inspect.signature(function).parameters else True
    )
    method: Method = configure(function, setup, options)
    correction = configure(function, setup, options | settings.in_corrections) if settings.in_corrections else method
    first, second = (
        CoreTrainer(own.solve, own.path, own.grid_unit, own.classes, bool(fit_intercept))
        for own in (method, correction)
    )
    trained = losses.get(method.loss)
    scored = losses.get(loss or trained, of_classes=method.classes is not None)
    if trained.power and scored.is_callers_own:
        # The scores estimate the labels, so the caller's loss is taken to be like the squared one.
        scored = replace(scored, power=2)
    if scored.logarithmic and not trained.logarithmic:
        raise ValueError(f'loss is {scored.name!r}, whose scores are logarithms. Also pass learner="glm".')
    recipe = Recipe(first, second, *_grids(setup, grids, method.grids, **method.penalty_limits), scored, True)
    # Grids, a loss or a missing intercept of the caller's own describe a fit that imputation would not respect.
    imputes = method.imputable and fit_intercept and scored.name == trained.name and all(own is None for own in grids)
    whole, classes = trained.power is None, method.classes or (2 if scored.of_classes else None)
    role = Role.GUARDS if method.kernel and not whole else Role.IMPUTES if imputes else Role.RISK_ONLY
    return Plan(recipe, classes, role, method.own_width, method.dense, whole, method.check_labels)


def make_plan(
    setup: Setup,
    function: Any,
    options: dict[str, Any],
    grids: tuple[Any, Any],
    loss: Any,
    jit: bool,
    labels: tuple[Any, Any],
) -> Plan:
    """`labels` are y and its mask, on which the caller's own learner is rehearsed."""
    if isinstance(function, str):
        options = {name: value for name, value in options.items() if (name, value) != ("classes", None)}
        for name in options.keys() - {"classes"}:
            raise ValueError(f'Neither fit nor learner="auto" has an option {name!r}. Check its spelling.')
        linear = learners.logistic if options or (loss and losses.get(loss).of_classes) else learners.ridge
        return _plan_built_in(setup, linear, options, grids, loss)._replace(role=Role.PREDICTS)
    if is_built_in(function):
        return _plan_built_in(setup, function, options, grids, loss)
    learner, checked = (
        OnTables(bind(function, **options), setup.row_shape),
        _grids(setup, grids, LINEAR_GRIDS, at_least=0),
    )
    # The caller's own learner may wrap one of ours, whose model knows its loss.
    x = jax.ShapeDtypeStruct((setup.rows, setup.columns), setup.dtype)
    own_loss = losses.get(rehearse(learner, x, *labels, penalty=checked[0].min()) if jit else "squared")
    scored = losses.get(loss or own_loss, of_classes=own_loss.of_classes or "classes" in options)
    trainer = CallersTrainer(learner, jit)
    classes = count("classes", options.get("classes") or 2, 2) if scored.of_classes else None
    return Plan(
        Recipe(trainer, trainer, *checked, scored, jit), classes, whole_labels=None in (own_loss.power, scored.power)
    )
