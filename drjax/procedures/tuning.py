"""Cross-validate the paper's three estimators, each over its own grid, and refit them."""

from typing import Any, NamedTuple

import numpy as np

from drjax.base.arrays import Array
from drjax.base.engines import ops, python_map
from drjax.base.pytrees import Bound, bind, pytree, static, take
from drjax.procedures.doubly_robust import doubly_robust
from drjax.procedures.held_out import Grid, HeldOut, held_out, map_settings


@pytree
class Recipe:
    """The learners of steps 1 and 3 with their grids, and the loss that scores them.

    `path` is a quicker stand-in for both that fits a whole grid at once, as `ridge_path` does.
    """

    first: Bound
    second: Bound
    first_grid: Grid
    second_grid: Grid
    loss: str = static()
    traceable: bool = static(default=True)
    path: Bound | None = None

    @property
    def map(self) -> Any:
        return ops.map if self.traceable else python_map


@pytree
class Data:
    """Source rows with two sets of weights: `base` for step 1, usually all ones, and `weights` for the shift."""

    x: Array
    y: Array
    base: Array
    weights: Array
    mask: Array

    def mean_loss(self, losses: Array, weights: Array) -> Array:
        return losses @ (self.mask * weights) / (self.mask * weights).sum()


class Paths(NamedTuple):
    """Held-out results along each estimator's grid, and the best position on each."""

    unweighted: HeldOut
    weighted: HeldOut
    corrected: HeldOut
    best_unweighted: Array
    best_weighted: Array
    best_corrected: Array


def least(risks: Array) -> Array:
    """The best position. Grids run from weak penalties to strong, so near-ties go to the last."""
    risks = ops.nan_to_num(ops.stop_gradient(risks), nan=np.inf)
    tied = risks <= risks.min() * (1 + 4 * np.finfo(risks.dtype).eps)
    return len(risks) - 1 - ops.argmax(tied[::-1])


def tune(recipe: Recipe, data: Data, folds: Array, probes: Array | None = None) -> Paths:
    def validate(learner: Any, grid: Grid, weights: Array) -> tuple[HeldOut, Array]:
        found = held_out(
            learner,
            data.x,
            data.y,
            weights,
            data.mask,
            folds,
            grid,
            recipe.loss,
            recipe.traceable,
            probes,
            recipe.path is not None,
        )
        return found, least(data.mean_loss(found.losses, weights))

    # One loop over the two weightings compiles the first learner once.
    both, best = recipe.map(
        lambda weights: validate(recipe.path or recipe.first, recipe.first_grid, weights),
        ops.stack([data.base, data.weights]),
    )
    first = bind(recipe.first, weights=data.base, **take(recipe.first_grid, best[0]))
    corrected, best_corrected = validate(
        doubly_robust(first, recipe.path or recipe.second), recipe.second_grid, data.weights
    )
    return Paths(take(both, 0), take(both, 1), corrected, best[0], best[1], best_corrected)


def refit_baselines(recipe: Recipe, data: Data, paths: Paths) -> tuple[Any, Any]:
    """The unweighted and the weighted model, each at its best setting, on all of `data`."""

    def refit(choice: tuple[Array, Array]) -> Any:
        weights, position = choice
        return recipe.first(data.x, data.y, weights=weights, mask=data.mask, **take(recipe.first_grid, position))

    choices = ops.stack([data.base, data.weights]), ops.stack([paths.best_unweighted, paths.best_weighted])
    if not recipe.traceable:
        return refit(take(choices, 0)), refit(take(choices, 1))
    models = ops.map(refit, choices)
    return take(models, 0), take(models, 1)


def correct(recipe: Recipe, data: Data, prior: Any, setting: Grid) -> Any:
    """Step 3 on all of `data`."""
    return recipe.second(data.x, data.y, weights=data.weights, prior=prior, mask=data.mask, **setting)


def corrections(recipe: Recipe, data: Data, prior: Any, grid: Grid) -> Any:
    """`correct` for each setting, stacked."""
    if recipe.path is None:
        return map_settings(lambda setting: correct(recipe, data, prior, setting), grid, traceable=True)
    return recipe.path(data.x, data.y, weights=data.weights, prior=prior, mask=data.mask, penalties=grid["penalty"])
