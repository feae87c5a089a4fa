"""Each learner's grids and loss, for standardised columns and labels."""

import inspect
from typing import Any

import jax
import numpy as np

from drjax import learners, losses
from drjax.base.arrays import Array, on_host
from drjax.base.checks import Checks, choice
from drjax.base.pytrees import bind
from drjax.procedures.tuning import Recipe


def _decades(low: float, high: float, points: int) -> np.ndarray:
    return np.logspace(low, high, points)


_LINEAR = _decades(-5, 2, 15), _decades(-4, 0.5, 10)
_KERNEL = _decades(-7, 0, 11), _decades(-6, 0, 9)
_GRIDS = {
    learners.ridge: _LINEAR,
    learners.logistic: _LINEAR,
    learners.svm: (_decades(-4, 1, 9), _decades(-3, 1, 9)),
    learners.kernel_ridge: _KERNEL,
    learners.gaussian_process: _KERNEL,
    learners.tree: (_decades(-5, -0.5, 10), _decades(-4, 0, 9)),
    learners.mlp: (_decades(-4, -1, 3), _decades(-3, 0, 3)),
}
_NAMED = {learner.__name__: learner for learner in _GRIDS}
_LOSSES = {learners.logistic: "log", learners.svm: "error"}
# A pruned tree, then a shallow one on its residuals.
_TREE_STEPS = {"max_depth": 12, "min_leaf": 5}, {"max_depth": 3}
_SET_BY_FIT = {"penalty": "penalties", "radius": "penalties", "prior": "doubly_robust", "weights": "weights"}


def split_learner(learner: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The learner's function and all of its keywords, whether they came by `functools.partial` or by `fit`."""
    if hasattr(learner, "get_params"):
        raise ValueError("learner is a scikit-learn estimator. Pass it to drjax.estimators.DoublyRobustRegressor.")
    function, options = bind(learner if callable(learner) else choice("learner", learner, _NAMED), **options).unpack()
    for name in options.keys() & _SET_BY_FIT.keys():
        raise ValueError(f"fit chooses the learner's {name} itself. Use {_SET_BY_FIT[name]} instead.")
    if function in _NAMED.values():
        for name in options.keys() - inspect.signature(function).parameters.keys():
            raise ValueError(f"Neither fit nor {function.__name__} has an option {name!r}. Check its spelling.")
    return function, options


def default_loss(function: Any, options: dict[str, Any], x: Array, y: Any) -> str:
    if function in _NAMED.values():
        return _LOSSES.get(function, "squared" if options.get("classes") is None else "log")
    # The caller's own learner may wrap one of ours, whose model knows its loss.
    found: list[str] = []
    jax.eval_shape(lambda x, y: found.append(getattr(function(x, y, penalty=1.0, **options), "loss", "squared")), x, y)
    return found[0]


def make_recipe(
    checks: Checks,
    function: Any,
    options: dict[str, Any],
    grids: tuple[Any, Any],
    loss: str,
    dtype: Any,
    traceable: bool,
) -> Recipe:
    losses.get(loss)
    defaults = _GRIDS[function] if function in _NAMED.values() else _LINEAR
    defaults = _KERNEL if options.get("kernel") is not None and function is learners.logistic else defaults
    first_grid, second_grid = (
        {"penalty": checks.number(name, default if given is None else given, dtype, at_least=0, ndim=1)}
        for name, given, default in zip(("penalties", "correction_penalties"), grids, defaults, strict=True)
    )
    first = second = options
    if function is learners.tree:
        first = _TREE_STEPS[0] | options
        second = first | _TREE_STEPS[1]
    positive = all(on_host(grid["penalty"]) and grid["penalty"].min() > 0 for grid in (first_grid, second_grid))
    path = bind(learners.ridge_path, **options) if function is learners.ridge and positive and traceable else None
    return Recipe(bind(function, **first), bind(function, **second), first_grid, second_grid, loss, traceable, path)
