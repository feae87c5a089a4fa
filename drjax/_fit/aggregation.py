"""Exponentially weighted aggregation of models (Leung and Barron 2006), under a prior that favours the first."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax import losses
from drjax._base.arithmetic import by_row, effective_rows, normalized, safe_divide
from drjax._inputs.arrays import float_type, pad, padded_rows
from drjax._inputs.checks import Checks
from drjax.losses import Loss, LossFunction
from drjax.typing import Labels, Scalar, Scores, Vector, WeightsLike

TEMPERATURE = 1.5
PRIOR_PRECISION = 10.0
_LOGISTIC_CURVATURE = 0.25  # the largest p (1 − p)


def mix(shares: Array, scores: Array) -> Array:
    """Σ shareₖ scoresₖ. A candidate with no share adds nothing, even if it failed."""
    return jnp.where(by_row(shares, scores) == 0, 0, by_row(shares, scores) * scores).sum(axis=0)


def row_losses(loss: Loss, y: Array, scores: Array, kept: Array) -> Float[Array, "candidates rows"]:
    return jnp.where(kept, jax.vmap(loss, (None, 0))(y, scores), 0)


def squared_distances(scores: Float[Array, "candidates rows *outputs"], weights: Array) -> Float[Array, " candidates"]:
    """Each candidate's mean squared distance from the first."""
    return ((scores - scores[0]) ** 2).reshape(*scores.shape[:2], -1).mean(axis=2) @ weights


def _quasi_likelihood(loss: Loss, y: Array, scores: Array, weights: Array, step: Array) -> tuple[Array, Array]:
    """The mean loss's curvature c in the score, and Wedderburn's dispersion φ = mean(slope²) / c.

    The loss over φ acts as minus a log likelihood. Central differences need no derivative, so a loss may have kinks.
    """
    low, middle, high = row_losses(loss, y, jnp.stack([scores - step, scores, scores + step]), weights > 0)
    second_difference = abs(weights @ (low + high - 2 * middle)) + 1e-3 * weights @ abs(high - low)
    dispersion = weights @ ((high - low) * safe_divide(high - low, second_difference)) / 4
    # A perfect fit has no dispersion, and then the best candidate takes all.
    return second_difference / step**2, jnp.where(dispersion > 0, dispersion, jnp.finfo(weights.dtype).tiny ** 0.5)


def aggregation_shares(
    loss: Loss,
    y: Array,
    held_out: Float[Array, "candidates rows *outputs"],
    weights: Float[Array, "*sets rows"],
    distances: Float[Array, " candidates"],
    temperature: Array | float,
    prior_precision: Array | float,
) -> Float[Array, "*sets candidates"]:
    """shareₖ ∝ exp(−(m_eff Rₖ / temperature + prior_precision · c Dₖ / 2) / φ), for each set of weights.

    Rₖ is candidate k's weighted held-out loss, and Dₖ its squared distance from the first candidate on the target. So a
    large move needs many effective rows behind it. c and φ are the best candidate's under the last set.
    """
    weights = normalized(weights)
    all_rows = weights.reshape(-1, len(y))[-1]
    risks = jnp.fmin(weights @ row_losses(loss, y, held_out, all_rows > 0).T, jnp.inf)
    curvature, dispersion = jnp.asarray([_LOGISTIC_CURVATURE, 1], weights.dtype)
    if not loss.of_classes:
        best = held_out[risks.reshape(-1, len(held_out))[-1].argmin()]
        apart = jnp.nanmean(squared_distances(held_out, all_rows)) + 1e-6 * (all_rows @ best**2).mean()
        step = lax.stop_gradient(jnp.sqrt(apart + (apart == 0)))
        curvature, dispersion = _quasi_likelihood(loss, y, best, all_rows, step)
    misfit = effective_rows(weights)[..., None] * (risks - risks.min(axis=-1, keepdims=True)) / temperature
    cost = jnp.fmin(misfit + prior_precision * curvature * distances / 2, jnp.inf)
    return jax.nn.softmax((cost.min(axis=-1, keepdims=True) - cost) / dispersion)


def _aggregate(
    loss: Loss, y: Array, held_out: Array, weights: Array, target: tuple[Array, Array] | None, **settings: Array
) -> Array:
    held_out = held_out.swapaxes(0, 1)
    distances = jnp.zeros(len(held_out), held_out.dtype)
    if target is not None:
        distances = squared_distances(target[0].swapaxes(0, 1), normalized(target[1]))
    return aggregation_shares(loss, y, held_out, weights, distances, **settings)


def aggregate(
    y: Labels,
    held_out: Scores,
    on_target: Scores | None = None,
    weights: WeightsLike | None = None,
    *,
    loss: str | LossFunction = "squared",
    target_weight: Vector | None = None,
    temperature: Scalar = TEMPERATURE,
    prior_precision: Scalar = PRIOR_PRECISION,
    mask: Vector | None = None,
) -> Array:
    """Each candidate model's share in their blend: a posterior that counts the weighted held-out loss as m_eff rows.

    Its prior falls with how far a candidate's scores on the target lie from the first candidate's. For the squared
    loss, a share is proportional to exp(−(m_eff · R / temperature + prior_precision · D) / 2σ²), where R is the
    candidate's weighted held-out loss, D its mean squared distance from the first, and σ² the least R.

    Args:
        held_out: The candidates' held-out scores on the source, as (candidates, rows), or with an axis of outputs.
        on_target: Their scores on the target's rows, likewise. None gives every candidate the same prior.
        temperature: Above 1 it discounts the held-out losses, so that near-ties are averaged.
        prior_precision: As how many rows the prior's pull towards the first candidate counts.

    >>> y = np.arange(20.0)
    >>> print(aggregate(y, [y + 3, y + np.cos(y)]).round(2))
    [0. 1.]
    """
    checks = Checks()
    scores = checks.array("held_out", held_out)
    if scores.ndim not in (2, 3) or scores.size == 0:
        raise ValueError(f"held_out has shape {scores.shape}. Pass the scores as (candidates, rows).")
    rows, dtype = scores.shape[1], float_type(scores)
    kept = checks.mask(mask, rows, weights)
    source = (
        checks.real_labels(y, rows, kept, dtype),
        checks.finite("held_out", scores.swapaxes(0, 1), kept),
        checks.weights(weights, rows, kept, any_scale=True),
    )
    target = None
    if on_target is not None:
        on_target = checks.array("on_target", on_target)
        if on_target.ndim != scores.ndim or on_target.shape[::2] != scores.shape[::2]:
            raise ValueError(
                f"on_target has shape {on_target.shape}, but held_out {scores.shape}. Pass the same candidates."
            )
        on_target = checks.finite("on_target", on_target.swapaxes(0, 1))
        target_weight = checks.weights(target_weight, len(on_target), None, "target_weight", any_scale=True)
        target = tuple(pad(array, padded_rows(on_target), dtype=dtype) for array in (on_target, target_weight))
    return checks.run(
        _aggregate,
        losses.get(loss),
        *(pad(array, padded_rows(*source), dtype=dtype) for array in source),
        target,
        temperature=checks.number("temperature", temperature, dtype, above=0),
        prior_precision=checks.number("prior_precision", prior_precision, dtype, at_least=0),
    )
