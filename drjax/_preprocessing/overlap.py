"""How much of the target lies outside the source's support.

Effective sample size can't tell: weights fitted across a gap are often nearly uniform. Each test here finds target rows
that none of all the source's rows comes near, and the answer is the largest share that any one of them finds.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.blocks import each_block
from drjax._base.pytrees import take
from drjax._base.sampling import Sample, join
from drjax._base.scaling import Scaler
from drjax.kernels._functions import log_gaussian, squared_distances
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram

NO_OVERLAP = 0.8
UNSEEN_SHARE = 0.05  # of the target, from which values unlike any in the source make its risk unknowable
_FITTED_ROWS = 1024
_PROBES = 64
_POWER_STEPS = 12
_STRIPES = 8.0  # radians for each deviation
_HOLLOW_COLUMNS = 6
_BINS, _BIN_WIDTH = 64, 1 / 8
_CHANCE_ROWS = 8  # a gap where fewer rows than this were to be expected is as likely to be chance
_CLOSE_PROBES = 4
_ROUNDING = 1e-4
_FAR = 1e30


class Overlap(NamedTuple):
    """The share of the target `outside` the source, the share that each column puts there, and its `unseen` part.

    Unseen values, such as a new category, are further from the source's range than that range is wide.
    """

    outside: Array
    by_column: Array
    unseen: Array


def _directions(source: Sample, target: Sample) -> Array:
    """As rows: Fisher's discriminant, the direction in which the target is widest beside the source, and its widest.

    They are fitted on half of each sample, so that the other half can test them. The target's half is its even rows.
    The source's lies in stripes, so that rows which are nearly copies fall together.
    """
    x, x_target, target_shares = source.x, target.x[::2], normalized(target.weights[::2])
    across = np.sin(np.arange(1, x.shape[1] + 1), dtype=x.dtype)
    position = (x - x[0]) @ across
    position *= lax.rsqrt(source.weights @ position**2 + 1e-12)
    shares = normalized(source.weights * (jnp.cos(_STRIPES * position) > 0))
    mean, target_mean = shares @ x, target_shares @ x_target
    x, x_target = x - mean, x_target - target_mean
    variances = shares @ x**2 + target_shares @ x_target**2

    roots = None  # with more columns than rows, the ridge would outweigh every correlation
    if x.shape[1] <= len(source.x) + len(target.x):
        columns = (variances > _ROUNDING**2).sum(dtype=x.dtype)
        rows, target_rows, scatter = lax.sign(shares).sum(), lax.sign(target_shares).sum(), weighted_gram(x, shares)
        # Only many columns call for a real ridge in the first, where it would hide a gap between correlated ones.
        ridges = jnp.stack([jnp.maximum(columns / (rows + target_rows) - 0.5, 0), columns / (4 * rows)])
        scatters = jnp.stack([scatter + weighted_gram(x_target, target_shares), scatter])
        roots = lax.map(
            lambda own: regular_whitener(add_diagonal(*own)), (scatters, ridges[:, None] * variances + 1e-6)
        )

    def over_scatter(which: int, vector: Array) -> Array:
        """That of both samples, or of the source."""
        return vector / (variances + 1e-6) if roots is None else roots[which] @ (vector @ roots[which])

    def power_step(_: int, pair: Array) -> Array:
        relative, widest = (pair @ x_target.T * target_shares) @ x_target
        pair = jnp.stack([over_scatter(1, relative), widest])
        return pair / (abs(pair).max(axis=1, keepdims=True) + 1e-30)

    start = np.sin(np.arange(1, len(x_target) + 1), dtype=x.dtype) * target_shares @ x_target
    spreads = lax.fori_loop(0, _POWER_STEPS, power_step, jnp.stack([start, start]))
    return jnp.concatenate([over_scatter(0, target_mean - mean)[None], spreads])


def _views(source: Sample, target: Sample) -> Callable[[Array], Array]:
    """Functions of a row, other than its cells, that could separate the samples. Each gives one row of the result.

    They are three directions, and the round and square distances from the target's centre in the one to six columns
    whose spreads differ most.
    """
    size, source, target = source.size, source.head(_FITTED_ROWS), target.head(_FITTED_ROWS)
    x, directions, centre = source.x, _directions(source, target), target.weights @ target.x
    source_spread, target_spread = (own.weights @ (own.x - centre) ** 2 + _ROUNDING**2 for own in (source, target))
    width = min(_HOLLOW_COLUMNS, x.shape[1])
    narrowing = jnp.log(target_spread / source_spread) / 2
    chosen = lax.top_k(abs(narrowing), width)[1]
    leading = np.tri(width, dtype=x.dtype)
    # A target narrower than the source's spacing lies between its rows, not in a hollow.
    leading = leading * (size * jnp.exp(leading @ jnp.minimum(take(narrowing, chosen), 0)) >= _CHANCE_ROWS / 2)[:, None]
    picks = (chosen[:, None] == np.arange(x.shape[1], dtype=np.int32)) * lax.rsqrt(target_spread)

    def view(x: Array) -> Array:
        along, cells = jnp.split(jnp.concatenate([directions, picks]) @ (x - centre).T, [len(directions)])
        squares = cells**2
        return jnp.concatenate([along, leading @ squares, (leading[..., None] * squares).max(axis=1)])

    return view


def _bins(x: Array) -> Array:
    return jnp.minimum(jnp.maximum(x / _BIN_WIDTH + _BINS / 2, 0), _BINS - 1).astype(jnp.uint32)


def _stranded_share(source: Sample, probes: Sample, nearest: Array) -> Array:
    """Of probes further from the source than its own rows are from each other, and than several other probes are."""
    rows, split = join(source, probes, _PROBES), min(len(source.x), _PROBES)
    apart = squared_distances(rows.x, rows.x) + _FAR * (~rows.mask | np.eye(len(rows.x), dtype=bool)).astype(
        rows.x.dtype
    )
    spacing = (apart[:split, :split].min(axis=1) * rows.mask[:split]).max()
    neighbours = (apart[split:, split:] < nearest[:, None]).sum(axis=1)
    return probes.weights @ ((nearest > spacing / 2 + _ROUNDING) & (neighbours >= _CLOSE_PROBES))


def measure_overlap(everything: Sample, scaler: Scaler, source: Sample, target: Sample) -> Overlap:
    """`everything` is the whole source, which the `scaler` standardises as it has the subsamples."""
    everything, scaler, source, target = lax.stop_gradient((everything, scaler, source, target))
    view, columns = _views(source, target), np.arange(source.x.shape[1], dtype=np.uint32)
    tested, probes = target.head(_FITTED_ROWS), target.head(_PROBES)

    def extremes(x: Array, mask: Array) -> tuple[Array, ...]:
        x = jnp.where(mask[:, None], scaler.clipped(x), source.x[0])
        seen, occupied = view(x), jnp.zeros((_BINS, len(columns)), x.dtype).at[_bins(x), columns].set(1)
        nearness = log_gaussian(probes.x, x).max(axis=1)
        return occupied, x.max(axis=0), (-x).max(axis=0), seen.max(axis=1), (-seen).max(axis=1), nearness

    def beyond(values: Array, high: Array, depth: Array) -> Array:
        return jnp.maximum(values - high, -values - depth) - _ROUNDING * (1 + abs(values))

    occupied, high, depth, *view_range, nearness = (
        own.max(axis=0) for own in each_block(extremes, everything.x, everything.mask)
    )
    adjacent = (abs(np.arange(_BINS) - np.arange(_BINS)[:, None]) <= 1).astype(high.dtype)
    in_gap = (adjacent @ occupied)[_bins(tested.x), columns] == 0

    past_column, past_view = beyond(tested.x, high, depth), beyond(view(tested.x).T, *view_range)
    by_column = tested.weights @ ((past_column > 0) | in_gap)
    by_view = normalized(tested.weights * (np.arange(len(tested.x)) % 2).astype(high.dtype)) @ (past_view > 0)
    unseen = tested.weights @ (past_column > high + depth)
    largest = jnp.maximum(jnp.maximum(by_column.max(), by_view.max()), _stranded_share(source, probes, -2 * nearness))
    enough = jnp.minimum(source.mask.sum(), target.mask.sum()) >= _CHANCE_ROWS
    return Overlap(enough * largest, by_column, unseen * (enough & (unseen * source.size >= _CHANCE_ROWS)))
