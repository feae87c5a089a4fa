"""Augmented inverse probability weighting (Robins, Rotnitzky and Zhao 1994)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from drjax._base.arithmetic import by_row, effective_rows, normalized, safe_divide, safe_norm
from drjax._base.pytrees import pytree
from drjax._base.results import Risk
from drjax._inputs.arrays import Numbers, float_type, pad, padded_rows, trim
from drjax._inputs.checks import Checks, normal_quantile
from drjax.folds import check_codes
from drjax.typing import Labels, Scalar, Scores, Vector, WeightsLike


@pytree
class Estimate(Risk):
    """A `Risk` for one mean or for a vector of them, with what its interval is made from.

    Attributes:
        covariance: Of the means: a number for one, and a matrix for several.
        source_influence, target_influence: Each row's part in the estimate's error. Those of two estimates from the
            same rows can be combined, as the estimates are, to give the error of the combination.
        degrees_of_freedom: Of the interval's Student's t.
    """

    covariance: Array
    source_influence: Array
    target_influence: Array
    degrees_of_freedom: Array


def student_quantile(normal: Array | float, freedom: Array) -> Array:
    """Student's quantile from the normal one, by Fisher's expansion (Abramowitz and Stegun 1964, 26.7.5)."""
    first = (normal**3 + normal) / 4
    second = (5 * normal**5 + 16 * normal**3 + 3 * normal) / 96
    third = (3 * normal**7 + 19 * normal**5 + 17 * normal**3 - 15 * normal) / 384
    return normal + (first + (second + third / freedom) / freedom) / freedom


def _weighted_mean(values: Array, weights: Array) -> tuple[Array, Array]:
    """Hájek's mean, and each row's influence wᵢ (vᵢ − mean)."""
    weights = by_row(weights, values)
    mean = (weights * values).sum(axis=0)  # in float32, a sum drifts less than a product over a million rows
    return mean, weights * (values - mean)


def _errors(influence: Array, weights: Array) -> Float[Array, "units means"]:
    """Terms whose squares sum to an unbiased variance: vᵢ − mean has only 1 − 2wᵢ + Σw² of the variance of vᵢ."""
    remaining = jnp.maximum(1 - 2 * weights + weights @ weights, jnp.finfo(weights.dtype).eps)
    return influence.reshape(len(weights), -1) / jnp.sqrt(remaining)[:, None]


def augmented_mean(
    residuals: Float[Array, " m *means"],
    weights: Float[Array, " m"],
    on_target: Float[Array, " n *means"],
    target_weights: Float[Array, " n"],
    groups: Int[Array, " m"] | None,
    quantile: Array | float,
    model_deviation: Array | float = 0.0,
) -> Estimate:
    """θ = Σ tⱼ g(xⱼ) + Σ wᵢ rᵢ, where rᵢ = vᵢ − g(xᵢ) is a held-out residual and both sets of weights sum to 1.

    Its variance is the sum of the squared influence values of both samples, plus the squared `model_deviation`. The
    influence values of a group are added up first. The degrees of freedom are Satterthwaite's.
    """
    predicted, target_influence = _weighted_mean(on_target, target_weights)
    correction, source_influence = _weighted_mean(residuals, weights)
    value = predicted + correction

    unit_influence = source_influence
    if groups is not None:
        unit_influence = jax.ops.segment_sum(source_influence, groups, len(groups))
        weights = jax.ops.segment_sum(weights, groups, len(groups))
    source_errors = _errors(unit_influence, weights)
    target_errors = _errors(target_influence, target_weights)
    model_errors = jnp.diag(jnp.broadcast_to(model_deviation, value.shape).reshape(-1).astype(value.dtype))
    deviations = jnp.stack([jax.vmap(safe_norm, 1)(errors) for errors in (source_errors, target_errors, model_errors)])
    stderr = jax.vmap(safe_norm, 1)(deviations)
    covariance = sum(errors.T @ errors for errors in (source_errors, target_errors, model_errors))

    sizes = jnp.stack([effective_rows(weights), effective_rows(target_weights)])
    parts = safe_divide(deviations[:2], stderr) ** 2
    freedom = 1 / (1 / jnp.maximum(sizes - 1, 1) @ parts**2 + 1e-9)

    stderr, freedom = stderr.reshape(value.shape), freedom.reshape(value.shape)
    margin = student_quantile(quantile, freedom) * stderr
    covariance = jnp.reshape(covariance, 2 * value.shape)
    return Estimate(
        value, stderr, value - margin, value + margin, covariance, source_influence, target_influence, freedom
    )


def _aipw(
    values: Array,
    on_source: Array,
    weights: Array,
    on_target: Array,
    target_weights: Array,
    groups: Array | None,
    model_deviation: Array,
    quantile: float,
) -> Estimate:
    weights, target_weights = normalized(weights), normalized(target_weights)
    return augmented_mean(values - on_source, weights, on_target, target_weights, groups, quantile, model_deviation)


def _read_values(checks: Checks, name: str, values: Scores, shape: tuple[int | None, ...] | None) -> Numbers:
    """`shape` is what is expected, with None for any number of rows."""
    array = checks.array(name, values)
    fits = shape is None or (array.shape[1:] == shape[1:] and shape[0] in (None, *array.shape[:1]))
    if array.ndim not in (1, 2) or array.size == 0 or not fits:
        wanted = "(rows,) or (rows, means)" if shape is None else str(shape).replace("None", "rows")
        raise ValueError(f"{name} has shape {array.shape}. Pass an array of shape {wanted}.")
    return array


def aipw(
    values: Labels,
    on_source: Scores,
    on_target: Scores,
    weights: WeightsLike | None = None,
    *,
    target_weight: Vector | None = None,
    groups: Vector | None = None,
    model_deviation: Scalar = 0.0,
    mask: Vector | None = None,
    target_mask: Vector | None = None,
    level: float = 0.95,
) -> Estimate:
    """The target's mean of a value: a model's mean there, plus the weighted mean of its held-out residuals.

    It is consistent if either the weights or the model are right. The interval is for the population that the target's
    rows were drawn from, and treats the weights and the model as fixed.

    Args:
        values: On the source rows: a vector, or a column for each of several means.
        on_source: The model's prediction of each value, from a fit that didn't see that row.
        on_target: Its predictions at the target rows.
        weights, target_weight: On any scale. A `Weights` brings the source rows' own weights.
        groups: One label per source row. A group's rows err together.
        model_deviation: A further standard deviation of each mean, for what the model doesn't know.

    >>> found = aipw([1.0, 4.0, 4.0], [1.0, 2.0, 4.0], [3.0, 5.0], [1.0, 2.0, 1.0])
    >>> print(found.value, found.source_influence)
    5.0 [-0.25  0.5  -0.25]
    """
    checks = Checks()
    values = _read_values(checks, "values", values, None)
    on_source = _read_values(checks, "on_source", on_source, values.shape)
    on_target = _read_values(checks, "on_target", on_target, (None, *values.shape[1:]))
    rows, target_rows = len(values), len(on_target)
    dtype = float_type(values, on_source, on_target)
    kept = checks.mask(mask, rows, weights)
    target_kept = checks.mask(target_mask, target_rows, name="target_mask")
    source = (
        checks.finite("values", values, kept),
        checks.finite("on_source", on_source, kept),
        checks.weights(weights, rows, kept, any_scale=True),
    )
    target = (
        checks.finite("on_target", on_target, target_kept),
        checks.weights(target_weight, target_rows, target_kept, "target_weight", any_scale=True),
    )
    size = padded_rows(*source)
    codes = None if groups is None else pad(check_codes("groups", groups, rows, kept), size)
    several = values.ndim == 2 and checks.array("model_deviation", model_deviation).ndim > 0
    found = checks.run(
        _aipw,
        *(pad(array, size, dtype=dtype) for array in source),
        *(pad(array, padded_rows(*target), dtype=dtype) for array in target),
        codes,
        checks.number("model_deviation", model_deviation, dtype, at_least=0, ndim=int(several)),
        quantile=normal_quantile(level),
    )
    source_influence = trim(found.source_influence, rows)
    return replace(found, source_influence=source_influence, target_influence=trim(found.target_influence, target_rows))
