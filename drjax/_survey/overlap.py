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
from drjax._base.sampling import Sample, Subsample, join
from drjax.kernels._functions import squared_distances
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram

NO_OVERLAP = 0.8
UNSEEN_SHARE = 0.05  # of the target, from which values unlike any in the source make its risk unknowable
_FITTED_ROWS = 1024
_PROBES = 64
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


def _views(source: Subsample, target: Subsample, rows: Sample) -> Callable[[Array], Array]:
    """Functions of a row that could separate the samples, whose heads `rows` joins.

    They are the columns; Fisher's discriminant, fitted on the even rows so that the odd ones can test it; and the round
    and square distances from the target's centre, in the one to six columns whose spreads differ most.
    """
    x, position, split = rows.x, np.arange(len(rows.x)), min(len(source.x), _FITTED_ROWS)
    sides = np.stack([position < split, position >= split]).astype(x.dtype)
    even = sides * ((position - split * sides[1]) % 2 == 0)
    masses = normalized(rows.shares * np.concatenate([even, sides]))
    source_mean, target_mean, _, centre = means = masses @ x
    source_spread, target_spread = masses[2:] @ (x - centre) ** 2 + _ROUNDING**2
    deviations, gap = x - np.concatenate([even, 0 * even]).T @ means, (target_mean - source_mean)[None]
    if x.shape[1] > len(x):
        # The ridge would outweigh every correlation.
        direction = (gap / (masses[:2].sum(axis=0) @ deviations**2 + 1e-6)).T
    else:
        scatter = weighted_gram(deviations, masses[:2].sum(axis=0))
        # Only many columns call for a real ridge, which would hide a narrow gap between correlated ones.
        crowding = jnp.maximum(2 * lax.sign(source_spread - _ROUNDING**2).sum() / lax.sign(rows.shares).sum() - 0.5, 0)
        root = regular_whitener(add_diagonal(scatter, crowding * scatter + 1e-6))
        direction = root @ (gap @ root).T

    width = min(_HOLLOW_COLUMNS, x.shape[1])
    narrowing = jnp.log(target_spread / source_spread) / 2
    chosen = (lax.top_k(abs(narrowing), width)[1] == np.arange(x.shape[1], dtype=np.int32)[:, None]).astype(x.dtype)
    leading = np.triu(np.ones((width, width), x.dtype))
    # A target narrower than the source's spacing lies between its rows, not in a hollow.
    leading = leading * (source.size * jnp.exp(jnp.minimum(narrowing, 0) @ chosen @ leading) >= _CHANCE_ROWS / 2)

    def view(x: Array) -> Array:
        squares = ((x - centre) ** 2 / target_spread) @ chosen
        return jnp.concatenate([x, x @ direction, squares @ leading, (squares[..., None] * leading).max(1)], 1)

    return view


def _bins(x: Array) -> Array:
    return jnp.minimum(jnp.maximum(x / _BIN_WIDTH + _BINS / 2, 0), _BINS - 1).astype(jnp.uint32)


def _stranded_share(source: Subsample, probes: Subsample, nearest: Array) -> Array:
    """Of probes further from the source than its own rows are from each other, and than several other probes are."""
    rows, split = join(source, probes, _PROBES), min(len(source.x), _PROBES)
    apart = squared_distances(rows.x, rows.x) + _FAR * (~rows.mask | np.eye(len(rows.x), dtype=bool)).astype(
        rows.x.dtype
    )
    spacing = (apart[:split, :split].min(axis=1) * rows.mask[:split]).max()
    neighbours = (apart[split:, split:] < nearest[:, None]).sum(axis=1)
    return probes.shares @ ((nearest > spacing / 2 + _ROUNDING) & (neighbours >= _CLOSE_PROBES))


def measure_overlap(everything: Sample, source: Subsample, target: Subsample) -> Overlap:
    """For standardised rows. `everything` is the whole source."""
    everything, source, target = lax.stop_gradient((everything, source, target))
    view, columns = (
        _views(source, target, join(source, target, _FITTED_ROWS)),
        np.arange(source.x.shape[1], dtype=np.uint32),
    )
    tested, probes = target.head(_FITTED_ROWS), target.head(_PROBES)

    def extremes(x: Array, mask: Array) -> Array:
        seen = view(x)
        largest = jnp.concatenate([seen, -seen, -squared_distances(x, probes.x)], axis=1)
        occupied = jnp.zeros((_BINS, len(columns)), x.dtype).at[_bins(x), columns].max(mask[:, None].astype(x.dtype))
        return jnp.concatenate([occupied.ravel(), jnp.where(mask[:, None], largest, -_FAR).max(axis=0)])

    seen = view(tested.x)
    found = each_block(extremes, everything.x, everything.mask).max(axis=0)
    occupied, high, low, nearest = jnp.split(found, np.cumsum([_BINS * len(columns), seen.shape[1], seen.shape[1]]))
    beyond = jnp.maximum(seen - high, -seen - low) - _ROUNDING * (1 + abs(seen))
    adjacent = (abs(np.arange(_BINS) - np.arange(_BINS)[:, None]) <= 1).astype(seen.dtype)
    in_gap = (adjacent @ occupied.reshape(_BINS, -1))[_bins(tested.x), columns] == 0

    past_column, past_view = beyond[:, : len(columns)], beyond[:, len(columns) :]
    by_column = tested.shares @ ((past_column > 0) | in_gap)
    by_view = normalized(tested.shares * (np.arange(len(seen)) % 2).astype(seen.dtype)) @ (past_view > 0)
    unseen = tested.shares @ (past_column > (high + low)[: len(columns)])
    largest = jnp.maximum(jnp.maximum(by_column.max(), by_view.max()), _stranded_share(source, probes, -nearest))
    enough = jnp.minimum(source.mask.sum(), target.mask.sum()) >= _CHANCE_ROWS
    return Overlap(enough * largest, by_column, unseen * (enough & (unseen * source.size >= _CHANCE_ROWS)))
