"""Weighted cross-validation of any learner, and a search over its settings."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax import losses, risk
from drjax.base.arrays import Array, float_type, is_traced, pad, padded_rows, shares, trim
from drjax.base.checks import Checks, as_array, choice
from drjax.base.programs import call
from drjax.base.pytrees import bind, pytree, take
from drjax.base.results import Info, Risk, void_unless, warn_unless_converged
from drjax.base.sampling import seed_of
from drjax.base.scaling import loses_digits
from drjax.procedures.doubly_robust import Learner
from drjax.procedures.folds import check_fold_count, check_folds, deal_folds
from drjax.procedures.held_out import Grid, held_out
from drjax.procedures.loss_model import predict_losses

ESTIMATORS = {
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
    """A weighted mean of one setting's held-out losses, and its variance."""
    masses = shares(folds.any(axis=0), losses.dtype)
    if estimator != "control_variate":
        value, influence = ESTIMATORS[estimator](losses, weights, masses)  # type: ignore[misc]
        return value, risk.variance_of_mean(influence, masses)
    # Normalised weights average exactly 1 over the pooled folds, so the correction only acts fold by fold.
    terms = jax.vmap(lambda fold: risk.controlled_mean(losses, weights, shares(fold, losses.dtype), beta)[1])(folds)
    terms = (shares(folds.T, losses.dtype).T * terms).sum(axis=0)
    return masses @ terms, risk.variance_of_mean(terms, masses, 1 + len(folds) * (beta is None))


def _validate(
    learner: Learner,
    x: Array,
    y: Array,
    weights: Array,
    mask: Array,
    valid: Array,
    *,
    folds: Array | int,
    seed: Array,
    target: tuple[Array, Array] | None,
    estimator: str,
    beta: Array | None,
    level: str,
    **loop: Any,
) -> CrossValidation:
    folds = deal_folds(mask, folds, seed) if isinstance(folds, int) else folds & mask
    found = held_out(learner, x, y, weights, mask, folds, **loop)
    dtype = found.losses.dtype
    weights = jnp.asarray(weights, dtype)

    def estimate(losses: Array) -> Risk:
        if target is None:
            return risk.normal_interval(*estimate_risk(estimator, losses, weights, folds, beta), float(level))
        masses, target_masses = shares(folds.any(axis=0), dtype), shares(target[1], dtype)
        origin = x[mask.argmax()]
        predicted = predict_losses(jnp.asarray(x - origin), losses, weights, masses, target[0] - origin, target_masses)
        return risk.normal_interval(
            *risk.augmented_mean(losses, weights, masses, *predicted, target_masses), float(level)
        )

    estimates = estimate(found.losses) if found.losses.ndim == 1 else jax.vmap(estimate)(found.losses)
    return void_unless(valid, CrossValidation(estimates, found.scores, found.losses, found.info))


def _cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    weights: Any,
    grid: Grid | None,
    *,
    folds: Any = 5,
    estimator: str = "importance_weighted",
    loss: str | losses.Loss | None = None,
    beta: Any = None,
    x_target: Any = None,
    mask: Any = None,
    level: float = 0.95,
    jit: bool = True,
    key: Any = None,
) -> CrossValidation:
    checks = Checks()
    choice("estimator", estimator := getattr(estimator, "__name__", estimator), ESTIMATORS)
    risk.normal_quantile(level)
    if (estimator == "augmented") != (x_target is not None):
        raise ValueError('x_target goes with estimator="augmented". Pass both or neither.')
    target = None if x_target is None else padded_rows(*checks.samples(x, x_target, mask, names=("x", "x_target"))[1])
    x, mask = checks.rows("x", x, mask, at_least=2)
    rows, dtype = len(x), float_type(x)
    y, weights = checks.labels(y, rows, mask), checks.weights(weights, rows, mask)
    folds = check_fold_count(folds, rows) if np.ndim(folds) == 0 else check_folds(checks, folds, rows)
    options = {"seed": seed_of(key), "target": target, "estimator": estimator, "level": str(level), "loss": loss}
    options |= {"beta": checks.number("beta", beta, dtype), "grid": grid}

    def run_eagerly() -> CrossValidation:
        kept = np.ones(rows, bool) if mask is None else mask
        return _validate(learner, x, y, weights, kept, checks.valid, folds=folds, traceable=False, **options)

    # Learners centre concrete columns before the cast to float32, which they can't do under a trace.
    if not jit or (loses_digits(x, mask) and not is_traced(bind(learner), y, weights, folds, options)):
        return run_eagerly()
    padded, kept = padded_rows(x.astype(dtype), mask)
    data = padded, pad(y.astype(dtype), len(kept)), pad(weights.astype(dtype), len(kept)), kept
    padded_folds = folds if isinstance(folds, int) else pad(folds.T, len(kept)).T
    found = call(bind(_validate, folds=padded_folds, **options), bind(learner), *data, checks.valid)
    if not is_traced(found) and np.isnan(np.asarray(found.risk.value)).any():
        # A trace turns bad labels or settings into NaN. Outside one, the learner can name the fault.
        return run_eagerly()
    warn_unless_converged("A fit in cross-validation", found.info)
    axis = 0 if grid is None else 1
    return CrossValidation(found.risk, trim(found.scores, rows, axis), trim(found.losses, rows, axis), found.info)


def cross_validate(
    learner: Learner,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    folds: Any = 5,
    estimator: str | Callable[..., Risk] = "importance_weighted",
    loss: str | losses.Loss | None = None,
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
    best = take(settings if isinstance(values, np.ndarray) else jax.tree.map(jnp.asarray, settings), values.argmin())
    model = learner(x, y, weights=weights, mask=options.get("mask"), **best)
    return Search(best, model, settings, found.risk, found.info)
