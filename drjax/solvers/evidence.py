"""Logistic regression that sets its own penalties by maximising the evidence (MacKay 1992)."""

from typing import NamedTuple

import numpy as np

from drjax.base.arrays import Array
from drjax.base.engines import ops
from drjax.base.results import Info
from drjax.solvers.linalg import add_diagonal, weighted_gram, whitener

# Newton steps alternate with updates of the penalties, which are then held while the coefficients settle.
_ADAPTING_STEPS = 9
_STEPS = 14
# The Gram matrix is most of a step's work, so it is kept until the rows' curvatures have changed by this share.
_DRIFT = 0.05
_TOLERANCE = 1.0  # the last step's squared length, in posterior standard deviations


class LogisticFit(NamedTuple):
    coef: Array
    held_out: Array
    info: Info


class _State(NamedTuple):
    coef: Array
    logits: Array
    precision: Array
    measured: tuple[Array, Array]  # the curvatures and their Gram matrix
    root: Array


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
    constant, kept, labels = ops.arange(len(groups)) == 0, mask.astype(dtype), labels.astype(dtype)

    def derivatives(logits: Array) -> tuple[Array, Array]:
        chance = ops.sigmoid(logits)
        return kept * (chance - labels), kept * chance * (1 - chance)

    def step(state: _State, plan: tuple[Array, Array, Array]) -> tuple[_State, Array]:
        (coef, logits, precision, measured, _), (adapt, new_precision, last) = state, plan
        slope, curvature = derivatives(logits)
        stale = last | (abs(curvature - measured[0]).sum() > _DRIFT * curvature.sum())
        measured = ops.refresh(stale, lambda: (curvature, weighted_gram(features, curvature)), measured)
        root = ops.refresh(stale | new_precision, lambda: whitener(add_diagonal(measured[1], precision)), state.root)
        whitened = (slope @ features + precision * coef) @ root
        change = root @ whitened
        move = features @ change
        length = 1 / ops.maximum((kept * abs(move) / (2 + abs(logits))).max() / 3, 1)
        coef = coef - length * change
        determined = ops.maximum(1 - precision * (root**2).sum(axis=1), 1e-6)
        wanted = threshold * (together @ determined) / (together @ coef**2 + 1e-16)
        wanted = ops.minimum(ops.maximum(wanted, ops.maximum(precision / 10, 1e-2)), ops.minimum(precision * 10, 1e7))
        precision = ops.where(adapt & ~constant, wanted, precision)
        return _State(coef, logits - length * move, precision, measured, root), whitened @ whitened

    zero, square, steps = ops.zeros(len(groups), dtype), ops.zeros_like(together), np.arange(_STEPS)
    start = _State(zero, ops.full_like(kept, offset), ops.where(constant, 1e-2, zero + 1), (0 * kept, square), square)
    plans = steps < _ADAPTING_STEPS, steps <= _ADAPTING_STEPS, steps == _STEPS - 1
    (coef, logits, _, _, root), decrements = ops.scan(step, start, plans)
    slope, curvature = derivatives(logits)
    leverage = ((root.T @ features.T) ** 2).sum(axis=0)
    held_out = logits + leverage * slope / ops.maximum(1 - leverage * curvature, 1e-2)
    return LogisticFit(coef, held_out, Info(decrements[-1] <= _TOLERANCE, np.int32(_STEPS), decrements[-1]))
