"""The doubly robust fit of a linear model, in the sense of Liu, Zhang and Cai, and of Kato, Matsui and Inokuchi.

With f = x·β + b, imputed labels g, and A(f) = f² / 2 for real labels or log(1 + exp f) for classes:

    minimise  mean_target(A(f) − g f)  −  mean_source(w · (y − g) f)  +  penalty/2 · ‖β‖²
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from drjax import losses
from drjax._base.arithmetic import class_indicators, normalized
from drjax._base.blocks import sum_blocks
from drjax._base.results import Info
from drjax._base.sampling import Sample
from drjax._base.scaling import Scaler, fit_labels, fit_scaler
from drjax._fit.imputation import imputed_labels
from drjax._fit.weighting import resolve_weights
from drjax._inputs.arrays import pad
from drjax._inputs.checks import count, limit_columns
from drjax._inputs.model import Inputs
from drjax._inputs.warnings import warn_unless_converged
from drjax._preprocessing.pair import Pair
from drjax.learners._linear import Linear, LinearModel
from drjax.learners._outcome import fit_in_place
from drjax.learners._problem import score_shape
from drjax.solvers._newton import newton
from drjax.typing import Key, Labels, Rows, Scalar, Scores, Vector, WeightEstimator, WeightsLike

_LEAST_PENALTY = 1e-6  # on every standardised coefficient, so that the solution is unique


def _cumulant(scores: Array, classes: int | None) -> Array:
    if classes is None:
        return (scores**2).sum(axis=1) / 2
    return jax.nn.softplus(scores[:, 0]) if classes == 2 else jax.nn.logsumexp(scores, axis=1)


def _impute(source: Sample, x_target: Array, key: Array, classes: int | None) -> tuple[Array, Array]:
    outcome, held_out = fit_in_place(source, key, classes)
    return imputed_labels(held_out, classes), imputed_labels(outcome(x_target), classes)


def _solve(
    source: Sample,
    target: Sample,
    imputed: tuple[Array, Array] | None,
    penalty: Array,
    origin: Array,
    key: Array,
    classes: int | None,
) -> tuple[Linear, Scaler, Info]:
    weights = source.importance_weights
    target_weights = normalized(target.weights)
    scaler = fit_scaler(target.x, target_weights)
    labels = fit_labels(source.y, weights, real=classes is None)
    on_source, on_target = imputed or _impute(source, target.x, key, classes)
    y = labels(class_indicators(source.y, classes))
    on_source, on_target = (labels(values.reshape(len(values), -1)) for values in (on_source, on_target))

    def design(x: Array) -> Array:
        return jnp.concatenate([scaler(x), jnp.ones_like(x[:, :1])], axis=1)

    # The objective's terms that are linear in f.
    linear = (design(target.x).T * target_weights) @ on_target + (design(source.x).T * weights) @ (y - on_source)
    penalties = jnp.append(penalty / scaler.scale**2, 0)[:, None] + _LEAST_PENALTY

    def evaluate(flat: Array) -> tuple[Array, Array, Array]:
        def derivatives(function: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
            def of_flat(flat: Array) -> Array:
                return function(flat.reshape(linear.shape))

            return *jax.value_and_grad(of_flat)(flat), jax.hessian(of_flat)(flat)

        def block(x: Array, weights: Array) -> tuple[Array, Array, Array]:
            return derivatives(lambda coef: weights @ _cumulant(design(x) @ coef, classes))

        rest = derivatives(lambda coef: ((penalties * coef / 2 - linear) * coef).sum())
        return jax.tree.map(jnp.add, sum_blocks(block, target.x, target_weights), rest)

    solution, info = newton(evaluate, jnp.zeros(linear.size, linear.dtype))
    solution = solution.reshape(-1, *score_shape(source.y, classes)[1:])
    coef = labels.spread * solution[:-1]
    level = labels.restore(solution[-1])
    return Linear(coef, level, level - (origin + scaler.centre) / scaler.scale @ coef), scaler, info


def augmented_fit(
    x: Rows,
    y: Labels,
    x_target: Rows,
    weights: str | WeightEstimator | WeightsLike = "auto",
    penalty: Scalar = 1e-3,
    *,
    classes: int | None = None,
    source_predictions: Scores | None = None,
    target_predictions: Scores | None = None,
    sample_weight: Vector | None = None,
    target_weight: Vector | None = None,
    mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> LinearModel:
    """Fit a linear model to the target rows' imputed labels, plus the source's weighted held-out residuals.

    Its coefficients are consistent for the target's best linear model if either the weights or the imputations are
    right. With few effective rows the residuals are noisy, and `fit`, which leaves them out, predicts better.

    Args:
        weights, sample_weight, target_weight, mask, target_mask: As in `fit`.
        penalty: On the coefficients in their own units, as in `learners.ridge`.
        classes: None for the squared loss, or the number of classes for the log loss.
        source_predictions, target_predictions: Your own imputed labels or class probabilities; on the source, from
            fits that didn't see that row. By default they are the outcome model's.

    >>> rng = np.random.default_rng(0)
    >>> x, x_target = rng.normal(0, 1, 500), rng.normal(1, 0.3, 500)
    >>> print(f"{augmented_fit(x, x**2 + rng.normal(0, 0.1, 500), x_target).coef[0]:.0f}")
    2
    """
    if (source_predictions is None) != (target_predictions is None):
        raise ValueError("source_predictions and target_predictions go together. Pass both, or neither.")
    pair = Pair.labelled(x, x_target, mask, target_mask, sample_weight, target_weight, key, weights)
    checks, dtype = pair.checks, pair.dtype
    classes = None if classes is None else count("classes", classes, 2)
    y = checks.labels(y, pair.rows, pair.source.mask, classes, dtype)
    penalty = pair.number("penalty", penalty, at_least=0)
    shape = score_shape(y, classes)[1:]
    limit_columns("x, counted once for each output,", pair.width * (shape or (1,))[0])
    origin, (source, target) = pair.padded()

    imputed = []
    for side, given, table, padded in (
        ("source", source_predictions, pair.source, source),
        ("target", target_predictions, pair.target, target),
    ):
        if given is not None:
            name = f"{side}_predictions"
            given = checks.array(name, given)
            expected = (len(table.x), *shape)
            if given.shape != expected:
                raise ValueError(f"{name} has shape {given.shape}. Pass one for each row, of shape {expected}.")
            imputed.append(pad(checks.finite(name, given, table.mask), len(padded[0]), dtype=dtype))

    ratio = checks.array("weights", resolve_weights(pair, weights, key)[0].values)
    y, ratio = (pad(values, len(source[0]), dtype=dtype) for values in (y, ratio))
    samples = Sample(source[0], source[1], y=y, ratio=ratio), Sample(*target)
    point = origin.point(source[0].shape[1])
    function, scaler, info = checks.run(
        _solve, *samples, tuple(imputed) or None, penalty, point, pair.key, classes=classes
    )
    warn_unless_converged("augmented_fit", info, "Raise the penalty, or flatten the weights.")
    return LinearModel(
        function,
        Inputs(origin, scaler, None, pair.width, pair.columns),
        info,
        None,
        losses.get("log" if classes else "squared"),
    )
