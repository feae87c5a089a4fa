"""Rules of thumb for a bandwidth."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import normalized, safe_sqrt
from drjax._base.ordering import sort_order
from drjax._base.pytrees import take
from drjax._base.sampling import Sample, draw, subsample
from drjax._inputs.arrays import float_type, padded_rows
from drjax._inputs.checks import Checks, check_key, count
from drjax._inputs.tables import find_origin
from drjax.kernels._functions import Kernel
from drjax.typing import Key, Rows, Scalar

BANDWIDTH_ROWS = 48
# Within tight clusters far apart, float32 can't resolve a kernel narrower than this share of the long distances.
_RESOLUTION = 0.01


def _distance_quantiles(rows: Sample, quantiles: Array) -> Array:
    """Of the non-zero distances between all pairs of rows. They are 1 if there are none."""
    first, second = (index.astype(np.int32) for index in np.triu_indices(len(rows.x), 1))
    squares = ((rows.x[:, None] - rows.x) ** 2).sum(axis=2) * (rows.mask[:, None] & rows.mask)
    pairs = take(squares.ravel(), jnp.asarray(first * len(rows.x) + second))
    zeros = (pairs == 0).sum(dtype=pairs.dtype)
    rank = zeros + quantiles * (len(pairs) - 1 - zeros)
    order = sort_order(pairs)
    nearest_ranks = jnp.stack([jnp.floor(rank), jnp.ceil(rank)]).astype(jnp.int32)
    around = take(pairs, take(order, nearest_ranks))
    return jnp.sqrt(around + (around == 0)).mean(axis=0)


def typical_distance(rows: Sample) -> Array:
    """The median distance among a few rows."""
    median, long = _distance_quantiles(rows, jnp.asarray([0.5, 0.9], rows.x.dtype))
    return jnp.maximum(median, _RESOLUTION * long)


def with_bandwidth(kernel: Kernel, rows: Sample) -> Kernel:
    """Fill in a missing bandwidth with the median distance."""
    return kernel if kernel.bandwidth is not None else Kernel(kernel.function, typical_distance(rows))


def _median_bandwidth(x: Array, weights: Array, key: Array, quantile: Array, rows: int) -> Array:
    distinct = jnp.arange(len(x))  # as labels, so that copies of a row all count
    return _distance_quantiles(subsample(x, weights, draw(key), distinct).head(rows), quantile)


def _scott_bandwidth(x: Array, weights: Array) -> Array:
    """h = σ n^(−1 / (d + 4)), for n rows and d columns whose variances average σ² (Scott 1992)."""
    rows = weights.sum()
    weights = normalized(weights)
    variances = weights @ (x - weights @ x) ** 2
    spread = safe_sqrt(variances.mean() * rows / (rows - 1))
    return (spread + (spread == 0)) * rows ** (-1 / (x.shape[1] + 4))


def _centred(checks: Checks, x: Rows) -> tuple[Any, Any]:
    table = checks.table("x", x, at_least=2)
    dtype = float_type(table.x)
    rows = padded_rows(table.x)
    centred = find_origin(table, dtype).subtract(table, rows, table.x.shape[1])
    return centred, table.padded_weight(rows, dtype)


def median_bandwidth(x: Rows, *, quantile: Scalar = 0.5, pairs: int = 16384, key: Key | None = None) -> Array:
    """The median (or another `quantile`) of the non-zero distances between rows.

    It is exact up to √pairs rows, and beyond that uses about as many `pairs`, among a subsample.

    >>> print(median_bandwidth([0.0, 1.0, 4.0]))
    3.0
    """
    checks = Checks()
    centred, weights = _centred(checks, x)
    quantile = checks.number("quantile", quantile, centred.dtype, at_least=0, at_most=1)
    rows = int((2 * count("pairs", pairs, 4)) ** 0.5)
    return checks.run(_median_bandwidth, centred, weights, check_key(key), quantile, rows=rows)


def scott_bandwidth(x: Rows) -> Array:
    """Scott's rule for density estimates: the columns' root mean variance times rows ^ (−1 / (columns + 4))."""
    checks = Checks()
    return checks.run(_scott_bandwidth, *_centred(checks, x))
