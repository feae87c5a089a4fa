"""A generalised Pareto tail fitted to the largest weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import equal_shares

_MIN_TAIL = 5
_GRID = 1 - np.sqrt(64 / (np.arange(64) + 0.5))
_HILL_ROWS, _HILL_MARGIN = 10, 3.0  # a true Pareto tail is cut short by this in under 1% of samples
_TIE = 1e-6  # relative differences below this are rounding


class Tail(NamedTuple):
    """The fit to the `size` weights above `cutoff`, which are the first at the positions `largest`."""

    shape: Array
    scale: Array
    cutoff: Array
    size: Array
    largest: Array


def fit_tail(weights: Array) -> Tail:
    """Zhang and Stephens' (2009) estimate. Rows of no weight count as deleted."""
    rows = (weights > 0).sum(dtype=weights.dtype)
    size = jnp.ceil(jnp.minimum(rows / 5, 3 * jnp.sqrt(rows)) - 1e-3).astype(jnp.int32)
    top, largest = lax.top_k(weights, min(len(weights), 2 + int(min(len(weights) / 5, 3 * len(weights) ** 0.5))))
    cutoff = top[size]
    above = top > cutoff * (1 + _TIE)
    count = above.sum(dtype=jnp.int32)
    excess, shares = jnp.where(above, top - cutoff, 1), equal_shares(above, top.dtype)
    quartile = excess[jnp.maximum(count - (count + 2) // 4, 0)]
    rates = 1 / excess[0] + _GRID.astype(top.dtype) / (3 * quartile)
    rates = jnp.where(rates == 0, 1e-9, rates)
    shapes = jnp.log1p(-rates[:, None] * excess * above) @ shares
    likelihood = count * (jnp.log(-rates / shapes) - shapes - 1)
    posterior = jnp.exp(likelihood - likelihood.max())
    rate = posterior @ rates / posterior.sum()
    shape = jnp.log1p(-rate * excess * above) @ shares
    # Vehtari et al. pull the shape towards ½ as if by ten more rows.
    pulled = jnp.where(count < _MIN_TAIL, -jnp.inf, (count * shape + 5) / (count + 10))
    # A subgroup's weights tower over the rest, but are much alike. Hill's estimate on the very largest shows that.
    highest = top[:_HILL_ROWS] + (top[:_HILL_ROWS] == 0)
    bound = _HILL_MARGIN * jnp.log(highest / highest[-1]).mean()
    bounded = (count > _HILL_ROWS) & (bound < pulled)
    pulled, count = jnp.where(bounded, bound, pulled), count * ~bounded
    return Tail(jnp.where(size < _MIN_TAIL, jnp.nan, pulled), -shape / rate, cutoff, count, largest)
