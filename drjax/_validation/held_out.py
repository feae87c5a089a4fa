"""The loop under cross-validation: fit without a fold and score its rows, for each fold and each setting."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import by_row, safe_divide
from drjax._base.batching import map_in_memory, python_map
from drjax._base.results import Info, closed_form, worst
from drjax._validation.doubly_robust import Learner

Grid = dict[str, Any]


class HeldOut(NamedTuple):
    """Per setting and row, averaged over the folds that hold the row out."""

    scores: Array
    losses: Array
    info: Info


def held_out(
    learner: Learner,
    x: Array,
    y: Array,
    weights: Array,
    mask: Array,
    folds: Array,
    grid: Grid | None,
    loss: str | losses.LossFunction | None,
    traceable: bool = True,
) -> HeldOut:
    """`grid` maps the learner's keywords to one value per setting. Without it, results have no settings axis."""

    def one_setting(held: Array, setting: Grid) -> HeldOut:
        model = learner(x, y, mask=mask & ~held, weights=weights, **setting)
        scores = jnp.asarray(model(x))
        per_row = losses.get(loss or getattr(model, "loss", "squared"))(y, scores)
        info = model.info if isinstance(getattr(model, "info", None), Info) else closed_form(scores)
        return HeldOut(jnp.where(by_row(held, scores), scores, 0), jnp.where(held, per_row, 0), info)

    def fold(held: Array) -> HeldOut:
        if grid is None:
            return one_setting(held, {})
        return (map_in_memory if traceable else python_map)(lambda setting: one_setting(held, setting), grid)

    found = lax.map(fold, folds) if traceable else python_map(fold, folds)
    share = safe_divide(1, jnp.sum(folds, axis=0, dtype=found.losses.dtype))
    row_scores = found.scores[(0,) * (1 if grid is None else 2)]
    return HeldOut(
        found.scores.sum(axis=0) * by_row(share, row_scores), found.losses.sum(axis=0) * share, worst(found.info)
    )
