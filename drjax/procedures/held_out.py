"""The loop under all cross-validation: fit without a fold, score every row, for each fold and each setting."""

from collections.abc import Callable
from typing import Any, NamedTuple

from drjax import losses
from drjax.base.arrays import Array, blank, by_row, safe_divide
from drjax.base.batching import batch_size_within, batched_map
from drjax.base.engines import ops, python_map, running_on_numpy
from drjax.base.model import Model
from drjax.base.pytrees import take
from drjax.base.results import Info, closed_form, worst
from drjax.procedures.doubly_robust import Learner

Grid = dict[str, Array]
_MEMORY = 1 << 29


class HeldOut(NamedTuple):
    """Per setting and row, averaged over the folds that hold the row out. `probed` averages over all folds."""

    scores: Array
    losses: Array
    info: Info
    probed: Array | None


def map_settings(function: Callable[[Grid], Any], grid: Grid, traceable: bool) -> Any:
    """`function` of each setting, stacked. Work that doesn't depend on the setting is done once per batch."""
    if running_on_numpy() or not traceable:
        return python_map(function, grid)
    return batched_map(function, grid, batch_size_within(_MEMORY, function, take(grid, 0)))


def held_out(
    learner: Learner,
    x: Array,
    y: Array,
    weights: Array,
    mask: Array,
    folds: Array,
    grid: Grid | None,
    loss: str | losses.Loss | None,
    traceable: bool = True,
    probes: Array | None = None,
    path: bool = False,
) -> HeldOut:
    """`grid` maps the learner's keywords to one value per setting. Without it, results have no settings axis.

    `probes` are unlabelled rows on which every fit is also scored. With `path`, the learner takes all the grid's
    `penalties` at once and gives a batch of linear models.
    """

    def score(held: Array, y: Array, scores: Array, loss: str | losses.Loss) -> tuple[Array, Array]:
        per_row = losses.get(loss)(y, scores)
        if per_row.shape != held.shape:
            raise ValueError(f"loss gave shape {per_row.shape}. Return one loss for each row.")
        return blank(scores, held), blank(per_row, held)

    def one_setting(held: Array, setting: Grid) -> HeldOut:
        model = learner(x, y, mask=mask & ~held, weights=weights, **setting)
        scores, per_row = score(held, y, ops.asarray(model(x)), loss or getattr(model, "loss", "squared"))
        info = model.info if isinstance(model, Model) else closed_form(scores)
        return HeldOut(scores, per_row, info, None if probes is None else model(probes))

    def whole_grid(held: Array, grid: Grid) -> HeldOut:
        models = learner(x, y, mask=mask & ~held, weights=weights, penalties=grid["penalty"])
        coef, intercept = ops.moveaxis(models.coef, 1, -1), models.intercept[..., None]

        def predict(x: Array) -> Array:
            return ops.moveaxis(coef @ x.T + intercept, -1, 1)

        scores = predict(x)
        every_held, every_y = (ops.tile(values.T, len(scores)).T for values in (held, y))
        kept, per_row = score(every_held, every_y, scores.reshape(-1, *y.shape[1:]), loss or models.loss)
        return HeldOut(
            kept.reshape(scores.shape),
            per_row.reshape(len(scores), -1),
            models.info,
            None if probes is None else predict(probes),
        )

    def fold(held: Array) -> HeldOut:
        if grid is None:
            return one_setting(held, {})
        if path:
            return whole_grid(held, grid)
        return map_settings(lambda setting: one_setting(held, setting), grid, traceable)

    folds = folds & mask
    found = (ops.map if traceable else python_map)(fold, folds)
    share = safe_divide(1, folds.sum(axis=0).astype(found.losses.dtype))
    row_scores = found.scores[(0,) * (1 if grid is None else 2)]
    scores, probed = found.scores.sum(axis=0), None if found.probed is None else found.probed.mean(axis=0)
    return HeldOut(scores * by_row(share, row_scores), found.losses.sum(axis=0) * share, worst(found.info), probed)
