"""The loop under cross-validation: fit without a fold and score its rows, for each fold and each setting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import by_row, safe_divide
from drjax._base.batching import map_in_memory, python_map
from drjax._base.pytrees import pytree, stack, take
from drjax._base.results import Info, closed_form, worst
from drjax._validation.callers import OnTables, status
from drjax.losses import Loss

Grid = dict[str, Any]


@pytree
class HeldOut:
    """Per setting and row, averaged over the folds that hold the row out. `probed` is per fold, setting and probe."""

    scores: Array
    losses: Array
    info: Info
    probed: Array | None
    loss: Loss


def held_out(
    learner: OnTables,
    x: Array,
    y: Array,
    weights: Array,
    mask: Array,
    folds: Array,
    probes: Array | None,
    grid: Grid,
    loss: str | losses.LossFunction | None,
    traceable: bool = True,
) -> HeldOut:
    """`grid` maps the learner's keywords to one value per setting. An empty one is a single setting."""

    def one_setting(held: Array, setting: Grid) -> HeldOut:
        model = learner(x, y, mask=mask & ~held, weights=weights, **setting)
        own = losses.of_model(model.model)
        scored, scores = losses.get(loss or own, of_classes=own.of_classes), jnp.asarray(model(x))
        info = status(model.model, closed_form(scores))
        probed = None if probes is None else jnp.asarray(model(probes))
        return HeldOut(
            jnp.where(by_row(held, scores), scores, 0),
            jnp.where(held, scored(y, scores), 0),
            info,
            probed,
            jax.tree.map(jnp.asarray, scored),
        )

    def fold(held: Array) -> HeldOut:
        if not grid:
            return stack([one_setting(held, {})])
        return (map_in_memory if traceable else python_map)(lambda setting: one_setting(held, setting), grid)

    found = lax.map(fold, folds) if traceable else python_map(fold, folds)
    share = safe_divide(1, jnp.sum(folds, axis=0, dtype=found.losses.dtype))
    scores = found.scores.sum(axis=0) * by_row(share, found.scores[0, 0])
    return HeldOut(scores, found.losses.sum(axis=0) * share, worst(found.info), found.probed, take(found.loss, (0, 0)))
