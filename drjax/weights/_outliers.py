"""Guards for ratios of the form exp(polynomial), which a single outlying row would otherwise take over."""

from collections.abc import Callable

import numpy as np

from drjax.base.arrays import Array, safe_divide, safe_sqrt
from drjax.base.engines import ops
from drjax.base.pytrees import pytree
from drjax.base.sampling import Subsample

_REACH = 5.0


def _mean_and_spread(x: Array, kept: Array) -> tuple[Array, Array]:
    masses = safe_divide(kept.astype(x.dtype), kept.sum(axis=0).astype(x.dtype))
    mean = (masses * x).sum(axis=0)
    return mean, safe_sqrt((masses * (x - mean) ** 2).sum(axis=0))


@pytree
class Tamed:
    """Columns standardised without their outliers, which are then pulled in to five standard deviations."""

    mean: Array
    spread: Array

    def __call__(self, x: Array) -> Array:
        return ops.clip((x - self.mean) / self.spread, -_REACH, _REACH)


def tame(rows: Subsample) -> Tamed:
    mean, spread = _mean_and_spread(rows.x, rows.mask[:, None])
    inner_mean, inner_spread = _mean_and_spread(rows.x, rows.mask[:, None] & (abs(rows.x - mean) <= _REACH * spread))
    # A rare indicator is all outliers and keeps its plain scale.
    varies = inner_spread > 1e-5 * abs(inner_mean)
    return Tamed(ops.where(varies, inner_mean, mean), ops.where(varies, inner_spread, ops.maximum(spread, 1e-3)))


@pytree
class Tapered:
    """A log ratio that fades to at most 0 beyond the target's range, where no target row supports a large one."""

    function: Callable[[Array], Array]
    low: Array
    high: Array
    unit: Array

    def fade(self, log_ratio: Array, x: Array) -> Array:
        excess = ops.maximum(ops.maximum(self.low - x, x - self.high) / self.unit - 1, 0)
        return ops.where(log_ratio > 0, log_ratio * ops.exp(-(excess**2).sum(axis=1) / 2), log_ratio)

    def __call__(self, x: Array) -> Array:
        return self.fade(self.function(x), x)


def taper(function: Callable[[Array], Array], target: Subsample) -> Tapered:
    kept = target.mask[:, None]
    low, high = ops.where(kept, target.x, np.inf).min(axis=0), ops.where(kept, target.x, -np.inf).max(axis=0)
    return Tapered(function, low, high, _mean_and_spread(target.x, kept)[1] + 1e-3)
