"""`fit`'s second stage: cross-validate the paper's three estimators, each over its own grid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.batching import python_map
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import pytree, static, take
from drjax._base.scaling import Labels
from drjax._fit.trainers import Fitted, Function, Task
from drjax._fit.trial import Rows, Trial
from drjax.losses import Loss

Trainer = Callable[[Task, Array, Callable[[Function], Any]], Fitted]


@pytree
class Recipe:
    """The trainers of steps 1 and 3 with their grids, and the loss that scores them."""

    first: Trainer
    second: Trainer
    first_grid: Array
    second_grid: Array
    loss: Loss
    traceable: bool = static()

    def map(self, function: Callable[[Any], Fitted], inputs: Any) -> Fitted:
        return lax.map(function, inputs) if self.traceable else python_map(function, inputs)

    def losses(self, labels: Labels, y: Array, scores: Array) -> Array:
        """In the caller's units."""
        return self.loss(labels.restore(y), labels.restore(scores))


class Final(NamedTuple):
    """Fits to all the rows: the two baselines, stacked, at their `positions` in the grid, and every correction."""

    baselines: Fitted
    positions: Array
    corrections: Fitted


class Candidates(NamedTuple):
    """The unweighted model, its corrections along the grid, and the weighted model.

    They have held-out `scores` and `losses` on the source, and `probed` scores on the target.
    """

    scores: Array
    losses: Array
    probed: Array


def least(risks: Array, *, weak_on_ties: bool = False) -> Array:
    """The best position on the last axis. Grids run from weak penalties to strong, which take near-ties."""
    risks = jnp.fmin(lax.stop_gradient(risks), jnp.inf)
    best = risks.min(axis=-1, keepdims=True)
    tied = risks <= best + 4 * jnp.finfo(risks.dtype).eps * abs(best)
    return tied.argmax(axis=-1) if weak_on_ties else risks.shape[-1] - 1 - tied[..., ::-1].argmax(axis=-1)


def _best_baselines(loss: Loss, risks: Array, scores: Array, mask: Array) -> Array:
    if not loss.counts_mistakes:
        return least(risks)
    # With a rare class, always naming the common one is hard to beat on the source, and of no use on a target.
    named = scores > 0 if scores.ndim == 3 else scores.argmax(axis=-1)
    constant = ((named == named[..., :1]) | ~mask).all(axis=-1)
    return least(risks + constant, weak_on_ties=True)


def _at(tree: Any, positions: Array) -> Any:
    """From leading axes (2, grid), one position for each of the two."""
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)
    return take(flat, positions + np.array([0, jax.tree.leaves(tree)[0].shape[1]], positions.dtype))


def tune(recipe: Recipe, trial: Trial, folds: int) -> tuple[Candidates, Final]:
    """Every path is fitted once without each fold, and once more on all the rows."""
    rows, training, size = trial.rows, trial.rows.training(folds), len(trial.rows.x)
    everywhere = jnp.concatenate([rows.x, trial.probes.x])

    def task(weights: Array, mask: Array, *prior: Any) -> Task:
        return Task(rows.x, rows.y, weights, mask, trial.pilot, trial.key, *prior)

    def baseline(own: tuple[Array, Array]) -> Fitted:
        return recipe.first(task(*own), recipe.first_grid, lambda function: function(everywhere))

    def correction(own: tuple[Array, Fitted]) -> Fitted:
        mask, (prior, _, offset) = own
        return recipe.second(
            task(rows.weights, mask, prior, offset[:size]),
            recipe.second_grid,
            lambda function: offset + function(everywhere),
        )

    def held_out(scores: Array) -> tuple[Array, Array, Array]:
        """From (folds + 1, settings, rows): each row's score by its own fold, its loss, and the probes' scores."""
        own = scores[:-1, :, :size]
        held = (rows.mask & ~training[:-1]).reshape(folds, 1, size, *[1] * (own.ndim - 3))
        own = jnp.where(held, own, 0).sum(axis=0)
        return (
            own,
            jnp.where(rows.mask, jax.vmap(lambda scores: recipe.losses(trial.labels, rows.y, scores))(own), 0),
            scores[-1, :, size:],
        )

    both = jnp.stack([rows.base, rows.weights])
    paths = recipe.map(baseline, (jnp.repeat(both, folds + 1, axis=0), jnp.tile(training, (2, 1))))
    paths = jax.tree.map(lambda leaf: leaf.reshape(2, folds + 1, *leaf.shape[1:]), paths)
    first = jax.vmap(held_out)(paths.measured)
    positions = _best_baselines(recipe.loss, (first[1] @ normalized(both)[..., None])[..., 0], first[0], rows.mask)

    best = _at(jax.tree.map(lambda leaf: leaf.swapaxes(1, 2), paths), positions)
    corrected = recipe.map(correction, (training, take(best, 0)))
    lined_up = (
        jnp.concatenate([ends[:1], middle, ends[1:]])
        for ends, middle in zip(_at(first, positions), held_out(corrected.measured), strict=True)
    )
    final = Final(
        take(best._replace(measured=None), (slice(None), folds)),
        positions,
        take(corrected._replace(measured=None), folds),
    )
    return Candidates(*lined_up), final


def refit(recipe: Recipe, trial: Trial, rows: Rows, positions: Array, folds: int) -> Final:
    """For more rows than the trial holds. They can afford weaker penalties than it chose, so those are tried again."""
    grid = recipe.first_grid
    # Where each penalty is a fit of its own, one fold of so many rows has to do.
    training = rows.training(folds)[: folds if getattr(recipe.first, "path", None) else 1]

    def task(weights: Array, mask: Array, *prior: Any) -> Task:
        return Task(rows.x, rows.y, weights, mask, trial.pilot, trial.key, *prior)

    def retune(weights: Array, position: Array) -> Array:
        def validate(mask: Array) -> Fitted:
            def total_loss(function: Function) -> Array:
                def block(x: Array, y: Array, shares: Array) -> Array:
                    return shares @ jnp.where(shares > 0, recipe.losses(trial.labels, y, function(x)), 0)

                held = rows.x, rows.y, normalized(weights) * ~mask
                return sum_blocks(block, *held) if recipe.traceable else block(*held)

            return recipe.first(task(weights, mask), grid, total_loss)._replace(function=None)

        risks = recipe.map(validate, training).measured.sum(axis=0)
        allowed = grid <= grid[position]
        return least(jnp.where(allowed, risks, jnp.nan), weak_on_ties=recipe.loss.counts_mistakes)

    def baseline(own: tuple[Array, Array]) -> Fitted:
        position = retune(*own) if len(grid) > 1 else own[1]
        return take(recipe.first(task(own[0], rows.mask), grid[position][None], lambda _: position), 0)

    baselines = recipe.map(baseline, (jnp.stack([rows.base, rows.weights]), positions))
    prior = take(baselines.function, 0)
    corrections = recipe.second(task(rows.weights, rows.mask, prior, prior(rows.x)), recipe.second_grid, lambda _: None)
    return Final(baselines._replace(measured=None), baselines.measured, corrections)
