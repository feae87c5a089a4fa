"""Standardisation that a few outlying cells can't steer."""

from functools import partial
from statistics import NormalDist

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import safe_divide, safe_sqrt
from drjax._base.blocks import sum_blocks
from drjax._base.ordering import column_quantiles
from drjax._base.pytrees import pytree, take

# A column's limit is this multiple of this quantile of its deviations. For a normal column that is 6.6 standard
# deviations, which no clean cell reaches, and up to a tenth of the cells can't move it.
_LIMIT_MULTIPLE = 4.0
_LIMIT_QUANTILE = 0.9
NORMAL_LIMIT = _LIMIT_MULTIPLE * NormalDist().inv_cdf((1 + _LIMIT_QUANTILE) / 2)
_QUANTILE_ROWS = 32768


def _ordered[T](keep: Array, first: T, second: T) -> tuple[T, T]:
    return jax.tree.map(partial(jnp.where, keep), (first, second), (second, first))


@pytree
class Scaler:
    """(x − centre) / scale. In those units, cells beyond ±`limit` are outliers."""

    centre: Array
    scale: Array
    limit: Array

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.scale

    def winsorized(self, x: Array) -> Array:
        return jnp.minimum(jnp.maximum(self(x), -self.limit), self.limit)

    def in_own_units(self, *, centred: bool) -> Scaler:
        one = jnp.ones_like(self.scale)
        return Scaler(centred * self.centre, one, one * jnp.inf)

    def split(self, now: Array) -> tuple[Scaler, Scaler]:
        """What to apply at once, and what is left to apply later: all of it `now`, or none."""
        identity = Scaler(jnp.zeros_like(self.centre), jnp.ones_like(self.scale), self.limit)
        return _ordered(now, self, identity)


@pytree
class Labels:
    """Real labels are fitted as (y − mean) / spread. For classes these are 0 and 1."""

    mean: Array
    spread: Array

    def __call__(self, y: Array) -> Array:
        return (y - self.mean) / self.spread

    def restore(self, scores: Array) -> Array:
        return self.mean + self.spread * scores

    def split(self, now: Array) -> tuple[Labels, Labels]:
        """As `Scaler.split`."""
        return _ordered(now, self, Labels(jnp.zeros_like(self.mean), jnp.ones_like(self.spread)))


def fit_labels(y: Array, weights: Array, *, real: bool) -> Labels:
    """Each output is centred. They share one scale, so that the loss stays the caller's."""
    if not real:
        return Labels(jnp.zeros((), y.dtype), jnp.ones((), y.dtype))
    anchor = take(y, jnp.argmax(weights))  # so that equal labels have no spread at all
    mean = anchor + weights @ (y - anchor)
    spread = safe_sqrt((weights @ (y - mean) ** 2).mean())
    return Labels(mean, spread + (spread == 0))


def fit_scaler(x: Array, weights: Array) -> Scaler:
    """The weighted mean and standard deviation of each winsorised column. Constant columns get scale 1.

    Cells that equal the median have no part in the limit, so a sparse column is judged by its other cells.
    """
    stride = -(-len(x) // _QUANTILE_ROWS)
    some_x = x[::stride]
    some_weights = weights[::stride, None]
    median = jnp.nan_to_num(column_quantiles(some_x, some_weights, 0.5), neginf=0)
    deviations = abs(some_x - median)
    differs = deviations > 2 * jnp.finfo(x.dtype).eps * abs(median)
    typical = column_quantiles(deviations, some_weights * differs, _LIMIT_QUANTILE)
    varies = typical > 0

    # In units of the typical deviation, squares can't overflow.
    unit = jnp.where(varies, typical, abs(median) + 1)
    limit = jnp.where(varies, _LIMIT_MULTIPLE, jnp.inf).astype(x.dtype)

    def moments(x: Array, weights: Array) -> tuple[Array, Array]:
        cells = jnp.minimum(jnp.maximum((x - median) / unit, -limit), limit) * (weights > 0)[:, None]
        return weights @ cells, weights @ cells**2

    mean, square = sum_blocks(moments, x, weights)
    variance = square - mean**2
    spread = safe_sqrt(variance * (varies | (variance > jnp.finfo(x.dtype).eps)))
    scale = jnp.where(spread > 0, unit * spread, 1)
    return Scaler(
        median + unit * mean, scale, jnp.where(varies, safe_divide(_LIMIT_MULTIPLE + abs(mean), spread), jnp.inf)
    )
