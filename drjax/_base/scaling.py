"""Standardisation that a few wild cells can't steer."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_sqrt
from drjax._base.blocks import each_block, sum_blocks
from drjax._base.pytrees import pytree, take

_TRIMMED_BEYOND = 5.0  # standard deviations, which clean normal columns never reach
_TRIMMINGS = 3
_REACH = 4.0  # a cell is wild beyond this multiple of the largest ordinary deviation


@pytree
class Scaler:
    """(x − centre) / scale. In those units, cells beyond ±`reach` are wild."""

    centre: Array
    scale: Array
    reach: Array

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.scale

    def clipped(self, x: Array) -> Array:
        return jnp.minimum(jnp.maximum(self(x), -self.reach), self.reach)

    def in_own_units(self, *, centred: bool) -> "Scaler":
        one = jnp.ones_like(self.scale)
        return Scaler(centred * self.centre, one, one * jnp.inf)


@pytree
class Labels:
    """Real labels are fitted as (y − mean) / spread. For classes these are 0 and 1."""

    mean: Array
    spread: Array

    def restore(self, scores: Array) -> Array:
        return self.mean + self.spread * scores


def fit_labels(y: Array, shares: Array, *, real: bool) -> Labels:
    """Each output is centred. They share one scale, so that the loss stays the caller's."""
    if not real:
        return Labels(jnp.zeros((), y.dtype), jnp.ones((), y.dtype))
    anchor = take(y, jnp.argmax(shares))
    mean = anchor + shares @ (y - anchor)
    spread = safe_sqrt((shares @ (y - mean) ** 2).mean())
    return Labels(mean, spread + (spread == 0))


def fit_scaler(x: Array, shares: Array) -> Scaler:
    """The weighted mean and standard deviation of each column without its outliers. Constant columns get scale 1."""
    limits = jnp.finfo(x.dtype)
    # In a small sample no cell can be many deviations out, so one that holds nine tenths of the variance is trimmed.
    trimmed_beyond = jnp.minimum(_TRIMMED_BEYOND, jnp.sqrt(0.9 / (shares @ shares) + 1))

    def trim(_: int, state: Array) -> Array:
        centre, _, _, cutoff = state

        def kept(x: Array, shares: Array) -> Array:
            return (shares[:, None] > 0) & (abs(x - centre) <= cutoff)

        def extremes(x: Array, shares: Array) -> Array:
            return jnp.where(kept(x, shares), jnp.stack([x, -x]), -limits.max).max(axis=1)

        # Measured from the largest kept cell, in units of their range, equal cells give 0 and squares can't overflow.
        top, depth = each_block(extremes, *lax.stop_gradient((x, shares))).max(axis=0)
        varies = top + depth > limits.tiny + 2 * limits.eps * abs(top)
        span = lax.select(varies, top + depth, jnp.ones_like(top))

        def sums(x: Array, shares: Array, about: Array | float, power: int) -> tuple[Array, Array]:
            counted = kept(x, shares)
            return shares @ counted, shares @ jnp.where(counted, (x - top) / span - about, 0) ** power

        mass, total = sum_blocks(partial(sums, about=0, power=1), x, shares)
        mean = total / mass
        squares = sum_blocks(partial(sums, about=mean, power=2), x, shares)[1]
        spread = jnp.sqrt(squares / mass + limits.eps**2)
        scale, edge = span * spread, jnp.maximum(-mean, 1 + mean) / spread
        found = jnp.stack([top + span * mean, scale, edge, trimmed_beyond * scale])
        # A rare indicator is all outliers, and keeps its plain scale.
        fallback = jnp.concatenate([lax.select(cutoff == jnp.inf, top, centre)[None], state[1:]])
        return jnp.where(varies, found, fallback)

    start = jnp.broadcast_to(np.array([[0], [1], [1], [np.inf]], x.dtype), (4, x.shape[1]))
    centre, scale, edge, _ = lax.fori_loop(0, 1 + _TRIMMINGS, trim, start)
    return Scaler(centre, scale, _REACH * edge)
