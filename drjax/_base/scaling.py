"""Standardisation that a few wild cells can't steer."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_sqrt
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
    masses, cells = shares[:, None], lax.stop_gradient(x)

    def trim(_: int, state: Array) -> Array:
        centre, _, _, cutoff = state
        kept = ((masses > 0) & (abs(cells - centre) <= cutoff)).astype(x.dtype)
        # Measured from the largest kept cell, in units of their range, equal cells give 0 and squares can't overflow.
        top = (cells * kept - limits.max * (1 - kept)).max(axis=0)
        span = ((top - cells) * kept).max(axis=0)
        varies = span > limits.tiny + 2 * limits.eps * abs(top)
        own, below = masses * kept, (x - top) * kept / (span + ~varies)
        total = own.sum(axis=0)
        mean = (own * below).sum(axis=0) / total
        spread = jnp.sqrt((own * (below - mean) ** 2).sum(axis=0) / total + limits.eps**2)
        scale, edge = span * spread, jnp.maximum(-mean, 1 + mean) / spread
        found = jnp.stack([top + span * mean, scale, edge, trimmed_beyond * scale])
        # A rare indicator is all outliers, and keeps its plain scale.
        fallback = jnp.concatenate([lax.select(cutoff == jnp.inf, top, centre)[None], state[1:]])
        return jnp.where(varies, found, fallback)

    start = jnp.broadcast_to(np.array([[0], [1], [1], [np.inf]], x.dtype), (4, x.shape[1]))
    centre, scale, edge, _ = lax.fori_loop(0, 1 + _TRIMMINGS, trim, start)
    return Scaler(centre, scale, _REACH * edge)
