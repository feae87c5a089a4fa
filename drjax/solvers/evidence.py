"""Logistic regression that sets its own penalties by maximising the evidence (MacKay 1992)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from drjax.base.arrays import Array
from drjax.base.results import Info
from drjax.solvers.linalg import add_diagonal, weighted_gram, whitener

# Newton steps alternate with updates of the penalties, which are then held while the coefficients settle.
_ADAPTING_STEPS = 9
_STEPS = 14
_TOLERANCE = 1.0  # the last step's squared length, in posterior standard deviations


class LogisticFit(NamedTuple):
    coef: Array
    held_out: Array
    info: Info


def evidence_logistic(
    features: Array, labels: Array, mask: Array, offset: Array, groups: Array, threshold: Array
) -> LogisticFit:
    """Fit logits features·coef + offset to boolean labels. The first feature is the unpenalised constant.

    Args:
        groups: One integer per feature. Features with the same integer share a penalty.
        threshold: One per feature. A group is shrunk to nothing unless its mean squared z-score exceeds this.

    Returns:
        The coefficients, and each row's logit with that row left out, by one Newton step (Rad and Maleki 2020).
    """
    dtype = features.dtype
    together = (groups[:, None] == groups).astype(dtype)
    constant = jnp.arange(len(groups)) == 0

    def derivatives(logits: Array) -> tuple[Array, Array]:
        chance = jax.nn.sigmoid(logits)
        return mask * (chance - labels), mask * chance * (1 - chance)

    def step(state: tuple[Array, Array, Array], adapt: Array) -> tuple[tuple[Array, Array, Array], Array]:
        coef, precision, _ = state
        logits = features @ coef + offset
        slope, curvature = derivatives(logits)
        root = whitener(add_diagonal(weighted_gram(features, curvature), precision))
        whitened = (slope @ features + precision * coef) @ root
        change = -root @ whitened
        boldness = (mask * abs(features @ change) / (2 + abs(logits))).max()
        coef = coef + change / jnp.maximum(boldness / 3, 1)
        determined = jnp.maximum(1 - precision * (root**2).sum(axis=1), 1e-6)
        wanted = threshold * (together @ determined) / (together @ coef**2 + 1e-16)
        wanted = jnp.clip(wanted, jnp.maximum(precision / 10, 1e-2), jnp.minimum(precision * 10, 1e7))
        return (coef, jnp.where(adapt & ~constant, wanted, precision), root), whitened @ whitened

    zero = jnp.zeros(len(groups), dtype)
    start = (zero, jnp.where(constant, 1e-2, zero + 1), jnp.zeros_like(together))
    (coef, _, root), decrements = lax.scan(step, start, jnp.arange(_STEPS) < _ADAPTING_STEPS)
    logits = features @ coef + offset
    slope, curvature = derivatives(logits)
    leverage = ((features @ root) ** 2).sum(axis=1)
    held_out = logits + leverage * slope / jnp.maximum(1 - leverage * curvature, 1e-2)
    return LogisticFit(coef, held_out, Info(decrements[-1] <= _TOLERANCE, jnp.int32(_STEPS), decrements[-1]))
