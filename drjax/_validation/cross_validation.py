"""Weighted cross-validation of any learner, and a search over its settings."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses, risk
from drjax._base.arithmetic import equal_shares, normalized
from drjax._base.programs import run
from drjax._base.pytrees import bind, pytree, take
from drjax._base.results import Info, Risk
from drjax._base.sampling import Sample
from drjax._inputs.arrays import as_array, float_type, is_traced, namespace, pad, padded_rows, trim
from drjax._inputs.checks import Checks, check_key, choice, normal_quantile
from drjax._inputs.tables import find_origin, zero_origin
from drjax._inputs.warnings import warn_unless_converged
from drjax._validation.doubly_robust import Learner
from drjax._validation.held_out import Grid, HeldOut, held_out
from drjax._validation.loss_model import predict_losses
from drjax._validation.rehearsal import rehearse
from drjax.folds import check_fold_count, check_folds, deal_folds

ESTIMATORS: dict[str, Any] = {
    "importance_weighted": risk.weighted_mean,
    "self_normalized": risk.normalized_mean,
    "control_variate": risk.controlled_mean,
    "augmented": None,
}


@pytree
class CrossValidation:
    """The estimated target `risk`, each row's held-out `scores` and `losses`, and the worst solver status."""

    risk: Risk
    scores: Array
    losses: Array
    info: Info


@pytree
class Search:
    """The `best` setting and its `model`, refitted on all rows; and every setting in `grid` with its `risk`."""

    best: Grid
    model: Any
    grid: Grid
    risk: Risk
    info: Info


def estimate_risk(
    estimator: str, losses: Array, weights: Array, folds: Array, beta: Array | None = None
) -> tuple[Array, Array]:
    """A weighted mean of one setting's held-out losses, and its standard error."""
    shares = equal_shares(folds.any(axis=0), losses.dtype)
    if estimator != "control_variate":
        value, influence = ESTIMATORS[estimator](losses, weights, shares)
        return value, risk.standard_error(influence, shares)
    # Normalised weights average exactly 1 over the pooled folds, so the correction only acts fold by fold.
    terms = jax.vmap(lambda own: risk.controlled_mean(losses, weights, own, beta)[1])(equal_shares(folds, losses.dtype))
    terms = (equal_shares(folds.T, losses.dtype).T * terms).sum(axis=0)
    return shares @ terms, risk.standard_error(terms, shares, 1 + len(folds) * (beta is None))


def _summarize(
    found: HeldOut,
    weights: Array,
    folds: Array,
    rows: tuple[Array, Array, Array] | None,
    beta: Array | None,
    estimator: str,
    quantile: float,
) -> CrossValidation:
    """For the augmented estimate, `rows` are the source's, the target's and the target's weights."""

    def estimate(losses: Array) -> Risk:
        if rows is None:
            return risk.normal_interval(*estimate_risk(estimator, losses, weights, folds, beta), quantile)
        shares, target = equal_shares(folds.any(axis=0), losses.dtype), Sample(rows[1], normalized(rows[2]))
        on_source, on_target = predict_losses(Sample(rows[0], normalized(shares * weights)), losses, target)
        return risk.normal_interval(
            *risk.augmented_mean(losses - on_source, weights, shares, on_target, target.shares), quantile
        )

    estimates = estimate(found.losses) if found.losses.ndim == 1 else jax.vmap(estimate)(found.losses)
    return CrossValidation(estimates, found.scores, found.losses, found.info)


def _cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    weights: Any,
    grid: Grid | None,
    *,
    folds: Any = 5,
    estimator: Any = "importance_weighted",
    loss: str | losses.LossFunction | None = None,
    beta: Any = None,
    x_target: Any = None,
    mask: Any = None,
    level: float = 0.95,
    jit: bool = True,
    key: Any = None,
) -> CrossValidation:
    checks, quantile = Checks(), normal_quantile(level)
    choice("estimator", estimator := getattr(estimator, "__name__", estimator), ESTIMATORS)
    if (estimator == "augmented") != (x_target is not None):
        raise ValueError('x_target goes with estimator="augmented". Pass both or neither.')
    table = checks.table("x", x, checks.mask(mask, len(x), weights), at_least=2)
    target = None if x_target is None else checks.like("x_target", x_target, "x", x, at_least=2)
    (rows, width), dtype, mask = table.x.shape, float_type(table.x), table.mask
    y, weights = checks.real_labels(y, rows, mask, dtype), checks.weights(weights, rows, mask)
    beta, origin = checks.number("beta", beta, dtype), find_origin(table, dtype)

    # Learners centre concrete columns before the cast to float32, which they can't do under a trace.
    far = table.x.dtype != dtype and (find_origin(table, dtype, only_far=True).coarse != 0).any()
    jit = jit and not (far and not is_traced(bind(learner), y, weights, folds, grid, key))
    size = padded_rows(table.x) if jit else rows
    kept, weights = table.padded_weight(size, dtype) > 0, pad(weights, size, dtype=dtype)
    if np.ndim(folds) == 0:
        folds = run(deal_folds, kept, check_key(key), folds=check_fold_count(folds, rows))
    else:
        folds = pad(check_folds(checks, folds, rows).T, size).T & kept
    if jit:
        data = zero_origin(width, dtype).subtract(table, size, width), pad(y, size, dtype=dtype), weights, kept, folds
        for extreme in ("min", "max") if grid else ("min",):
            rehearse(learner, *data[:2], kept, **{name: getattr(own, extreme)() for name, own in (grid or {}).items()})
        found = run(held_out, bind(learner), *checks.place(data), grid, loss=loss)
    else:
        concrete: Any = table.x, y, weights, kept, checks.array("folds", folds)
        found = held_out(learner, *concrete, grid=grid, loss=loss, traceable=False)

    both = None
    if target is not None:
        target_size = padded_rows(target.x)
        both = (
            origin.subtract(table, size, width),
            origin.subtract(target, target_size, width),
            target.padded_weight(target_size, dtype),
        )
    result = checks.run(_summarize, found, weights, folds, both, beta, estimator=estimator, quantile=quantile)
    warn_unless_converged("A fit in cross-validation", result.info, "Call the learner on its own to see why.")
    axis = 0 if grid is None else 1
    return CrossValidation(result.risk, trim(result.scores, rows, axis), trim(result.losses, rows, axis), result.info)


def cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    folds: Any = 5,
    estimator: str | Callable[..., Risk] = "importance_weighted",
    loss: str | losses.LossFunction | None = None,
    beta: Any = None,
    x_target: Any = None,
    mask: Any = None,
    level: float = 0.95,
    jit: bool = True,
    key: Any = None,
) -> CrossValidation:
    """Estimate a learner's risk on the target. The weights enter both the fits and the score.

    Args:
        learner: Called as `learner(x, y, weights=..., mask=...)`. Fix its settings with `functools.partial`.
        folds: A number of random folds; masks from `drjax.folds`, or your own; or one fold number per row.
        estimator: A function of `drjax.risk`, or its name. The control variate is applied within each fold, with a
            given `beta` or its own. "augmented" needs `x_target`, and models the loss by ridge regression.
        loss: A name from `drjax.losses`, or a function of (y, scores). The default is the model's own `loss`.
        jit: False loops in Python, for a learner that JAX can't trace.

    >>> from functools import partial
    >>> from drjax.learners import ridge
    >>> x = np.arange(20.0)
    >>> print(cross_validate(partial(ridge, penalty=0.0), x, 2 * x).risk.value.round(4))
    0.0
    """
    options = {"folds": folds, "estimator": estimator, "loss": loss, "beta": beta, "x_target": x_target, "mask": mask}
    return _cross_validate(learner, x, y, weights, None, level=level, jit=jit, key=key, **options)


def _product(grid: Mapping[str, Any]) -> Grid:
    axes = {name: as_array(f"grid[{name!r}]", values) for name, values in grid.items()}
    if not axes or any(values.ndim != 1 or values.size == 0 for values in axes.values()):
        raise ValueError('grid must map keywords to non-empty vectors, as in {"penalty": [0.1, 1.0]}.')
    index = np.indices([len(values) for values in axes.values()]).reshape(len(axes), -1)
    return {name: values[picks] for (name, values), picks in zip(axes.items(), index, strict=True)}


def search(learner: Learner, x: Any, y: Any, weights: Any, grid: Mapping[str, Any], **options: Any) -> Search:
    """Cross-validate every combination in `grid`, and refit the one with the least estimated risk.

    Args:
        grid: Maps the learner's traced keywords, such as `penalty` and `bandwidth`, to the values to try. For a static
            keyword, such as `max_depth`, also pass `jit=False`.
        options: Those of `cross_validate`.
    """
    settings = _product(grid)
    found = _cross_validate(learner, x, y, weights, settings, **options)
    values = as_array("risk", found.risk.value)
    best = take(
        settings if isinstance(values, np.ndarray) else jax.tree.map(jnp.asarray, settings),
        namespace(values).nanargmin(values),
    )
    model = learner(x, y, weights=weights, mask=options.get("mask"), **best)
    return Search(best, model, settings, found.risk, found.info)
