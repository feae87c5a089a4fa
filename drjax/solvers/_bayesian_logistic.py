"""Logistic regression that sets its own penalties by maximising the evidence (MacKay 1992)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.pytrees import take
from drjax._base.results import Info
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram

# Newton steps alternate with updates of the penalties, which are then held while the coefficients settle.
_ADAPTING_STEPS = 8
_STEPS = 12
_TOLERANCE = 1.0  # the last step's squared length, in posterior standard deviations
_PRECISIONS = 1e-2, 1e7
_LEAST_REMAINDER = 1e-2  # of the curvature along a row, once that row is left out


_State = tuple[Array, Array, Array, Array]


class LogisticRows(NamedTuple):
    """Labels of ±1, each row's count in the likelihood, a known part of the logit, and the rows that leave together."""

    signs: Array
    counts: Array
    offset: Array
    design_effect: Array

    def log_loss(self, logits: Array) -> Array:
        against = -self.signs * (logits + self.offset)
        return (jnp.maximum(against, 0) + jnp.log1p(jnp.exp(-abs(against)))) @ self.counts


class LogisticFit(NamedTuple):
    coef: Array
    held_out: Array
    info: Info


def evidence_logistic(features: Array, rows: LogisticRows, groups: Array, threshold: Array | float) -> LogisticFit:
    """Fit the logits features·coef + offset. The first feature is the unpenalised constant.

    Args:
        groups: One integer per feature. Features with the same integer share a penalty.
        threshold: One per feature. A group is shrunk to nothing unless its mean squared z-score exceeds this.

    Returns:
        The coefficients, and each row's features·coef with that row left out, by a Newton step (Rad and Maleki 2020).
    """
    dtype = features.dtype
    together, constant = (groups[:, None] == groups).astype(dtype), np.arange(len(groups)) == 0

    def derivatives(logits: Array) -> tuple[Array, Array]:
        wrong = lax.logistic(-rows.signs * (logits + rows.offset))
        return -rows.counts * rows.signs * wrong, rows.counts * wrong * (1 - wrong)

    def step(state: _State, adapt: Array) -> tuple[_State, Array]:
        coef, logits, precision, _ = state
        slope, curvature = derivatives(logits)
        root = regular_whitener(add_diagonal(weighted_gram(features, curvature), precision))
        whitened = (slope @ features + precision * coef) @ root
        change = root @ whitened
        move = features @ change
        # The shortest length always lowers the objective (Bach 2010), so no start can make the steps diverge.
        reach = abs(move * (rows.counts > 0)).max() + 1e-3
        lengths = (jnp.log1p(reach) / reach) ** np.array([[0], [0.5], [1]], dtype)
        values = rows.log_loss(logits - lengths * move) + (coef - lengths * change) ** 2 @ precision / 2
        length = take(lengths, jnp.argmin(values * (1 + np.array([0, 1e-5, 2e-5], dtype))))
        coef = coef - length * change

        determined = jnp.maximum(1 - precision * (root**2).sum(axis=1), 1e-6)
        wanted = threshold * (together @ determined) / (together @ coef**2 + 1e-16)
        wanted = jnp.maximum(wanted, jnp.maximum(precision / 10, _PRECISIONS[0]))
        wanted = jnp.minimum(wanted, jnp.minimum(precision * 10, _PRECISIONS[1]))
        precision = lax.select(adapt & ~constant, wanted, precision)
        return (coef, logits - length * move, precision, root), whitened @ whitened

    precision = jnp.asarray(np.where(constant, _PRECISIONS[0], 1), dtype)
    start = jnp.zeros_like(precision), jnp.zeros_like(rows.counts), precision, jnp.zeros_like(together)
    (coef, logits, _, root), decrements = lax.scan(step, start, jnp.arange(_STEPS) < _ADAPTING_STEPS)
    slope, curvature = derivatives(logits)
    leverage = rows.design_effect * ((features @ root) ** 2).sum(axis=1)
    held_out = logits + leverage * slope / jnp.maximum(1 - leverage * curvature, _LEAST_REMAINDER)
    return LogisticFit(coef, held_out, Info(decrements[-1] <= _TOLERANCE, jnp.int32(_STEPS), decrements[-1]))
