"""Weighted cross-validation of any learner, and a search over its settings."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses, risk
from drjax._base.arithmetic import equal_shares, normalized
from drjax._base.batching import python_map
from drjax._base.cross_fitting import FOLDS
from drjax._base.programs import run
from drjax._base.pytrees import bind, pytree, take
from drjax._base.results import Info, Risk
from drjax._base.sampling import Sample, draw
from drjax._base.scaling import fit_scaler
from drjax._inputs.arrays import as_array, beside, float_type, is_traced, namespace, pad, padded_rows, trim
from drjax._inputs.checks import Checks, check_key, choice, normal_quantile
from drjax._inputs.tables import Table, find_origin, flatten_rows, zero_origin
from drjax._inputs.warnings import warn_unless_converged
from drjax._networks.adapters import as_model
from drjax._preprocessing.labelled import deal_rows
from drjax._validation.callers import CallersLearner, as_learner, rehearse
from drjax._validation.held_out import Grid, HeldOut, held_out
from drjax._validation.target_estimates import augmented_risks, pseudo_label_risks
from drjax.folds import check_fold_count, check_folds
from drjax.typing import Key, Labels, Learner, Network, Rows, Scalar, Vector, WeightsLike

ESTIMATORS: dict[str, Any] = {
    "importance_weighted": risk.weighted_mean,
    "self_normalized": risk.normalized_mean,
    "control_variate": risk.controlled_mean,
}
_WITH_TARGET = ("augmented", "pseudo_label")
_PSEUDO_LABELLED_ROWS = 4096


@pytree
class CrossValidation:
    """The estimated target `risk`, each row's held-out `scores` and `losses`, and the worst solver status."""

    risk: Risk
    scores: Array
    losses: Array
    info: Info


@pytree
class Search:
    """The `best` setting and its `model`, refitted on all rows; and every setting in `grid` with its `risk`.

    `scores` has each setting's held-out scores, of shape (settings, rows).
    """

    best: Grid
    model: Any
    grid: Grid
    risk: Risk
    info: Info
    scores: Array


def estimate_risk(
    estimator: str, losses: Array, weights: Array, folds: Array, beta: Array | None = None, groups: Array | None = None
) -> tuple[Array, Array]:
    """A weighted mean of one setting's held-out losses, and its standard error."""
    shares = equal_shares(folds.any(axis=0), losses.dtype)
    if estimator != "control_variate":
        value, influence = ESTIMATORS[estimator](losses, weights, shares)
        return value, risk.standard_error(influence, shares, groups=groups)
    # Normalised weights average exactly 1 over the pooled folds, so the correction only acts fold by fold.
    terms = jax.vmap(lambda fold: risk.controlled_mean(losses, weights, fold, beta)[1])(
        equal_shares(folds, losses.dtype)
    )
    terms = (equal_shares(folds.T, losses.dtype).T * terms).sum(axis=0)
    return shares @ terms, risk.standard_error(terms, shares, 1 + len(folds) * (beta is None), groups)


def least(risks: Array, *, weak_on_ties: bool = False) -> Array:
    """The best position on the last axis. Grids run from weak penalties to strong, which take near-ties."""
    risks = jnp.fmin(lax.stop_gradient(risks), jnp.inf)
    best = risks.min(axis=-1, keepdims=True)
    tied = risks <= best + 4 * jnp.finfo(risks.dtype).eps * abs(best)
    return tied.argmax(axis=-1) if weak_on_ties else risks.shape[-1] - 1 - tied[..., ::-1].argmax(axis=-1)


def _random_folds(x: Array, y: Array, mask: Array, key: Array, folds: int) -> tuple[Array, Array]:
    """The folds that `fit` would make, and for each row the position of its original."""
    _, original, rank = deal_rows(x, y, mask, draw(key), fit_scaler(x, equal_shares(mask, x.dtype)))
    return mask & (rank % folds == jnp.arange(folds)[:, None]), original


def _estimate(
    found: HeldOut,
    weights: Array,
    folds: Array,
    beta: Array | None,
    groups: Array | None,
    rows: tuple[Array, ...],
    key: Array,
    estimator: str,
    quantile: float,
) -> Risk:
    """For the estimates that look at the target, `rows` are x, y, the target's rows and their weights."""
    if estimator in ESTIMATORS:
        estimates = jax.vmap(lambda losses: estimate_risk(estimator, losses, weights, folds, beta, groups))(
            found.losses
        )
    else:
        x, y, target = rows[0], rows[1], Sample(rows[2], normalized(rows[3]))
        by_labels = estimator == "pseudo_label"
        estimates = (
            pseudo_label_risks(found, x, y, folds, target, key)
            if by_labels
            else augmented_risks(found, x, weights, folds, target, key)
        )
    return risk.normal_interval(*estimates, quantile)


def _callers_estimate(estimator: Callable[..., Any], losses: Array, weights: Any, mask: Any) -> Risk:
    """A bare number has no interval."""

    def estimate(losses: Array) -> Risk:
        found = estimator(losses, weights, **({} if mask is None else {"mask": mask}))
        found = found if isinstance(found, Risk) else Risk(found, *[found * np.nan] * 3)
        if np.ndim(found.value):
            raise ValueError(f"estimator gave shape {np.shape(found.value)}. Return one number, or a Risk.")
        return jax.tree.map(jnp.asarray, found)

    return python_map(estimate, losses)


def _cross_validate(
    learner: Any,
    x: Any,
    y: Any,
    weights: Any,
    grid: Grid,
    *,
    folds: Any = FOLDS,
    estimator: Any = "importance_weighted",
    loss: str | losses.LossFunction | None = None,
    beta: Any = None,
    x_target: Any = None,
    mask: Any = None,
    level: float = 0.95,
    jit: bool = True,
    key: Any = None,
) -> CrossValidation:
    """Every result has a leading axis of settings."""
    checks = Checks()
    quantile = normal_quantile(level)
    key = check_key(key)
    if getattr(estimator, "__module__", None) == risk.__name__ or not callable(estimator):
        estimator = getattr(estimator, "__name__", estimator)
        choice("estimator", estimator, ESTIMATORS | dict.fromkeys(_WITH_TARGET))
    if (estimator in _WITH_TARGET) != (x_target is not None):
        raise ValueError('x_target goes with estimator="augmented" or "pseudo_label". Pass both or neither.')
    x, row_shape = flatten_rows(x)
    x_target = None if x_target is None else flatten_rows(x_target, row_shape)[0]
    learner = bind(as_learner(learner))
    table = checks.table("x", x, checks.mask(mask, len(x), weights), at_least=2)
    target = None if x_target is None else checks.like("x_target", x_target, "x", x, at_least=2)
    rows, width = table.x.shape
    dtype = float_type(table.x)
    mask = table.mask
    y = checks.real_labels(y, rows, mask, dtype)
    weights = checks.weights(weights, rows, mask)
    beta = checks.number("beta", beta, dtype)
    scored_target = None
    if target is not None and estimator == "pseudo_label":
        scored_target = target = Table(target.x[:: -(-len(target.x) // _PSEUDO_LABELLED_ROWS)])

    # Learners centre concrete columns before the cast to float32, which they can't do under a trace.
    far = table.x.dtype != dtype and (find_origin(table, dtype, only_far=True).coarse != 0).any()
    jit = jit and not (far and not is_traced(learner, y, weights, folds, grid, key))
    learner = CallersLearner(learner, row_shape, jit)
    size, target_size = (0 if side is None else padded_rows(side.x) if jit else len(side.x) for side in (table, target))
    kept = table.padded_weight(size, dtype) > 0
    padded_y = pad(y, size, dtype=dtype)
    padded_weights = pad(weights, size, dtype=dtype)
    origin = find_origin(table, dtype)
    centred = origin.subtract(table, size, width)

    groups = None
    if np.ndim(folds) == 0:
        folds, groups = run(_random_folds, centred, padded_y, kept, key, folds=check_fold_count(folds, rows))
    else:
        folds = check_folds(checks, folds, rows)
        if callable(estimator) and (is_traced(folds) or not folds.any(axis=0).all()):
            mask = folds.any(axis=0) & (True if mask is None else mask)
        folds = pad(folds.T, size).T & kept

    if jit:
        zero = zero_origin(width, dtype)
        padded_x = zero.subtract(table, size, width)
        padded_target = scored_target and zero.subtract(scored_target, target_size, width)
        for extreme in ("min", "max") if grid else ("min",):
            setting = {name: getattr(values, extreme)() for name, values in grid.items()}
            rehearse(learner, padded_x, padded_y, kept, **setting)
        data = checks.place((padded_x, padded_y, padded_weights, kept, folds, padded_target))
        found = run(held_out, learner, *data, grid, loss=loss)
    else:
        concrete: Any = table.x, y, weights, kept, checks.array("folds", folds), scored_target and scored_target.x
        found = partial(held_out, grid=grid, loss=loss)(learner, *concrete)

    scores = trim(found.scores, rows, axis=1)
    row_losses = trim(found.losses, rows, axis=1)
    if callable(estimator):
        estimates = _callers_estimate(estimator, row_losses, weights, mask)
    else:
        both: tuple[Any, ...] = ()
        if target is not None:
            centred_target = origin.subtract(target, target_size, width)
            both = centred, padded_y, centred_target, target.padded_weight(target_size, dtype)
        arguments = found, padded_weights, folds, beta, groups, both, key
        estimates = run(_estimate, *arguments, estimator=estimator, quantile=quantile)
    result = checks.void(CrossValidation(estimates, scores, row_losses, found.info))
    warn_unless_converged("A fit in cross-validation", result.info, "Call the learner on its own to see why.")
    return result


def cross_validate(
    learner: Learner | Network,
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    *,
    folds: int | Vector = FOLDS,
    estimator: str | Callable[..., Risk] = "importance_weighted",
    loss: str | losses.LossFunction | None = None,
    beta: Scalar | None = None,
    x_target: Rows | None = None,
    mask: Vector | None = None,
    level: float = 0.95,
    jit: bool = True,
    key: Key | None = None,
) -> CrossValidation:
    """Estimate a learner's risk on the target. The weights enter both the fits and the score.

    Args:
        learner: Called as `learner(x, y, weights=..., mask=...)`. Fix its settings with `functools.partial`.
            A Flax NNX or Equinox module stands for `learners.mlp` with that network.
        folds: A number of random folds, which keep copies of a row together; masks from `drjax.folds`, or your own; or
            one fold number per row.
        estimator: A function of `drjax.risk` or its name; "pseudo_label"; or your own function of (losses, weights),
            which gets `mask=` if rows are left out, and returns a number or a `Risk`. The control variate is applied
            within each fold, with a given `beta` or its own. "augmented" applies the outcome model to the losses.
            "pseudo_label" scores each fit on up to 4,096 target rows, against labels that the outcome model imputes
            from the held-out fold (Wang 2023); it needs no weights, and does best with two folds. Both need `x_target`.
        loss: A name from `drjax.losses`, or a function of (y, scores). The default is the model's own `loss`.
        jit: False loops in Python, for a learner that JAX can't trace.

    >>> from functools import partial
    >>> from drjax.learners import ridge
    >>> x = np.arange(20.0)
    >>> print(cross_validate(partial(ridge, penalty=0.0), x, 2 * x).risk.value.round(4))
    0.0
    """
    options: dict[str, Any] = {
        "folds": folds,
        "estimator": estimator,
        "loss": loss,
        "beta": beta,
        "x_target": x_target,
        "mask": mask,
    }
    found = _cross_validate(learner, x, y, weights, {}, level=level, jit=jit, key=key, **options)
    estimate, scores, row_losses = jax.tree.map(
        lambda leaf: beside(as_array("result", leaf)[0], leaf), (found.risk, found.scores, found.losses)
    )
    return CrossValidation(estimate, scores, row_losses, found.info)


def _product(grid: Mapping[str, Vector]) -> Grid:
    axes = {name: as_array(f"grid[{name!r}]", values) for name, values in grid.items()}
    if not axes or any(values.ndim != 1 or values.size == 0 for values in axes.values()):
        raise ValueError('grid must map keywords to non-empty vectors, as in {"penalty": [0.1, 1.0]}.')
    index = np.indices([len(values) for values in axes.values()]).reshape(len(axes), -1)
    return {name: values[picks] for (name, values), picks in zip(axes.items(), index, strict=True)}


def search(
    learner: Learner | Network,
    x: Rows,
    y: Labels,
    weights: WeightsLike | None,
    grid: Mapping[str, Vector],
    **options: Any,
) -> Search:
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
    model = as_model(as_learner(learner)(x, y, weights=weights, mask=options.get("mask"), **best))
    return Search(best, model, settings, found.risk, found.info, found.scores)
