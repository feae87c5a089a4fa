"""Cross-fitting the caller's learner at each of some settings."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax import losses
from drjax._base.batching import map_in_memory, python_map
from drjax._base.cross_fitting import cross_fit
from drjax._base.pytrees import pytree, stack, take
from drjax._base.results import Info, closed_form, worst
from drjax._validation.callers import CallersLearner, status
from drjax.losses import Loss

Grid = dict[str, Any]


@pytree
class HeldOut:
    """Per setting and row, averaged over the folds that hold the row out. `on_target` is per fold, setting and row."""

    scores: Array
    losses: Array
    info: Info
    on_target: Array | None
    loss: Loss


def held_out(
    learner: CallersLearner,
    x: Array,
    y: Array,
    weights: Array,
    mask: Array,
    folds: Array,
    x_target: Array | None,
    grid: Grid,
    loss: str | losses.LossFunction | None,
) -> HeldOut:
    """`grid` maps the learner's keywords to one value per setting. An empty one is a single setting."""

    def without(held: Array, _: None) -> tuple[Any, Any]:
        def one_setting(setting: Grid) -> tuple[Any, Any]:
            function = learner(x, y, mask=mask & ~held, weights=weights, **setting)
            trained = losses.of_model(function.model)
            scored = losses.get(loss or trained, of_classes=trained.of_classes)
            scores = function(x)
            on_target = None if x_target is None else function(x_target)
            info = status(function.model, closed_form(scores))
            return (scores, scored(y, scores)), (info, on_target, jax.tree.map(jnp.asarray, scored))

        each = map_in_memory if learner.traceable else python_map
        per_row, per_fold = each(one_setting, grid) if grid else stack([one_setting({})])
        return jax.tree.map(lambda values: values.swapaxes(0, 1), per_row), per_fold

    (scores, row_losses), (info, on_target, scored) = cross_fit(without, folds, traceable=learner.traceable)
    return HeldOut(scores.swapaxes(0, 1), row_losses.T, worst(info), on_target, take(scored, (0, 0)))
