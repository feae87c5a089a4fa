"""The selected model's error on the target, with an interval that allows for how it was arrived at."""

from collections.abc import Callable

import numpy as np

from drjax import losses, risk
from drjax.base.arrays import Array, safe_divide, shares
from drjax.base.engines import ops
from drjax.base.results import Risk, effective_rows
from drjax.base.sampling import Subsample
from drjax.overlap import NO_OVERLAP
from drjax.procedures.loss_model import predict_losses
from drjax.procedures.selection import Candidates, mix
from drjax.procedures.tuning import Data, Paths, least

# A target row outside the source's support is taken to have a loss that is uncertain by this multiple of the mean.
_EXTRAPOLATION = 1.5


def nested_losses(
    select: Callable[[Array], Array], candidates: Candidates, paths: Paths, data: Data, folds: Array, loss: str
) -> tuple[Array, Array, Array]:
    """Each row's score and loss under choices made without its fold, and the cost of step 1's choice being lucky."""
    first = paths.unweighted.losses

    def without(fold: Array) -> tuple[Array, Array]:
        rows = data.mask & ~fold
        return mix(select(rows), candidates.scores), first[least(data.mean_loss(first, rows * data.base))]

    fold_of_row, row = ops.argmax(folds, axis=0), ops.arange(len(data.mask))
    scores, first_losses = (found[fold_of_row, row] for found in ops.vmap(without)(folds))
    optimism = data.mean_loss(first_losses - first[paths.best_unweighted], data.base)
    return scores, ops.where(data.mask, losses.get(loss)(data.y, scores), 0), ops.maximum(optimism, 0)


def _hint(scores: Array, loss: str) -> Array:
    """What a model's own scores say about its loss: a classifier's entropy, or a regression's prediction."""
    scores = scores.reshape(len(scores), -1)
    if loss not in losses.CLASSIFICATION:
        return scores.mean(axis=1, keepdims=True)
    logs = ops.log_softmax(ops.pad(scores, ((0, 0), (0, int(scores.shape[1] == 1)))))
    return -(ops.exp(logs) * logs).sum(axis=1, keepdims=True)


def target_risk(
    data: Data,
    scores: Array,
    row_losses: Array,
    optimism: Array,
    target: Subsample,
    target_scores: Array,
    target_rows: Array,
    outside: Array,
    loss: str,
    level: float,
) -> Risk:
    """The augmented estimate, whose variance also counts the target's own sampling, the weights and extrapolation."""
    masses = shares(data.mask, data.x.dtype)
    x, x_target = (
        ops.concatenate([rows, _hint(row_scores, loss)], axis=1)
        for rows, row_scores in ((data.x, scores), (target.x, target_scores))
    )
    predicted = predict_losses(x, row_losses, data.weights, masses, x_target, target.shares, hints=1)
    augmented, variance = risk.augmented_mean(row_losses, data.weights, masses, *predicted, target.shares)
    weighted = data.mean_loss(row_losses, data.weights)
    value = ops.maximum(augmented, weighted / 2) + optimism

    variance += data.mean_loss((row_losses - weighted) ** 2, data.weights) / target_rows
    # The loss model corrects for what the weights left unbalanced. That correction is itself that uncertain.
    variance += (augmented - weighted) ** 2 + optimism**2 + (_EXTRAPOLATION * outside * value) ** 2
    # A classifier that made no mistake on a few rows may still make some.
    one_row = (loss in losses.CLASSIFICATION) / effective_rows(data.mask * data.weights)
    stderr = ops.sqrt(variance + one_row**2 / 2 + 1e-30)

    # Losses are positive and skewed, so the interval is symmetric in their logarithm.
    factor = ops.exp(risk.normal_quantile(level) * safe_divide(stderr, value + one_row))
    ceiling, known = (1 if loss == "error" else np.inf), outside < NO_OVERLAP
    lower = ops.where(known, ops.maximum((value + one_row) / factor - one_row, 0), 0)
    upper = ops.where(known, (value + one_row) * factor - one_row, np.inf)
    return Risk(ops.minimum(value, ceiling), stderr, ops.minimum(lower, ceiling), ops.minimum(upper, ceiling))
