"""Rules of thumb for a bandwidth."""

from typing import Any

import jax
import numpy as np

from drjax.base.arrays import Array, float_type, padded_rows, safe_sqrt, widen
from drjax.base.checks import Checks, count
from drjax.base.engines import ops
from drjax.base.programs import call
from drjax.base.pytrees import bind
from drjax.base.sampling import Subsample, draw_below, pilot, seed_of
from drjax.kernels.functions import Kernel


def typical_distance(
    rows: Subsample, seed: Array, quantile: Array = 0.5, pairs: int = 512, floor: float = 0.02
) -> Array:
    """A quantile of the non-zero distances between rows, over all pairs or else `pairs` random ones.

    It is at least `floor` times their mean: within tight clusters far apart, float32 can't resolve a narrower kernel.
    """
    slots = ops.arange(pairs)
    exhaustive = rows.count <= int(pairs**0.5)
    first = ops.where(exhaustive, slots // rows.count, draw_below(seed, 2 * slots, rows.count))
    second = ops.where(exhaustive, slots % rows.count, draw_below(seed, 2 * slots + 1, rows.count))
    distances = safe_sqrt(((rows.x[first] - rows.x[second]) ** 2).sum(axis=1))
    counted = (first < rows.count) & (distances > 0)
    ordered = ops.sort(ops.where(counted, distances, np.inf))
    # Each pair appears twice when all are listed, so an even count has its median between two ranks.
    rank = quantile * (counted.sum() - 1)
    around = ordered[ops.stack([ops.floor(rank), ops.ceil(rank)]).astype(np.int32)]
    return ops.where(counted.any(), ops.maximum(around.mean(), floor * distances.mean(where=first < rows.count)), 1)


def with_bandwidth(kernel: Kernel, rows: Subsample, seed: Array) -> Kernel:
    """Fill in a missing bandwidth with the median distance."""
    return kernel if kernel.bandwidth is not None else Kernel(kernel.function, typical_distance(rows, seed))


def _distance_quantile(x: Array, mask: Array, seed: Array, quantile: Array, pairs: int) -> Array:
    return typical_distance(pilot(x, mask, seed), seed, quantile, pairs, floor=0)


def median_bandwidth(x: Any, *, quantile: Any = 0.5, pairs: int = 16384, key: Any = None) -> jax.Array:
    """The median (or another `quantile`) of the non-zero distances between rows.

    It is exact up to √pairs rows, and uses that many random pairs beyond.

    >>> print(median_bandwidth([0.0, 1.0, 4.0]))
    3.0
    """
    checks = Checks()
    x, _ = checks.rows("x", x, at_least=2)
    dtype = float_type(x)
    quantile = checks.number("quantile", quantile, dtype, at_least=0, at_most=1)
    rows = padded_rows((widen(x) - widen(x[0])).astype(dtype), None)
    rule = bind(_distance_quantile, quantile=quantile, pairs=count("pairs", pairs, 4))
    return checks.result(call(rule, *rows, seed_of(key)), x)


def scott_bandwidth(x: Any) -> jax.Array:
    """Scott's rule for density estimates: the columns' root mean variance times rows ^ (−1 / (columns + 4))."""
    checks = Checks()
    x, _ = checks.rows("x", x, at_least=2)
    spread = safe_sqrt(widen(x).var(axis=0, ddof=1).mean())
    return checks.result((spread + (spread == 0)) * len(x) ** (-1 / (x.shape[1] + 4)), x)
