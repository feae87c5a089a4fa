"""A generalised Pareto tail fitted to the largest weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import jax
import numpy as np

from drjax.base.arrays import Array, namespace

MIN_TAIL = 5


def tail_size(rows: int) -> int:
    return int(np.ceil(min(0.2 * rows, 3 * rows**0.5)))


def fit_tail(ordered: Array) -> tuple[Array, Array, Array]:
    """Zhang and Stephens' (2009) generalised Pareto fit to sorted values above the first: shape, scale and start."""
    xp, size = namespace(ordered), len(ordered) - 1
    cutoff = ordered[0]
    excess = ordered[1:] - cutoff
    flat = excess[-1] <= 1e-6 * ordered[-1]
    excess = xp.where(flat, xp.arange(1, size + 1, dtype=ordered.dtype), excess)
    points = 30 + int(size**0.5)
    offsets = (1 - np.sqrt(points / (np.arange(points) + 0.5))).astype(ordered.dtype)
    quartile = xp.maximum(excess[int(size / 4 + 0.5) - 1], 1e-6 * excess[-1])
    rates = 1 / excess[-1] + offsets / (3 * quartile)
    rates = xp.where(rates == 0, 1e-9, rates)
    shapes = xp.log1p(-rates[:, None] * excess).mean(axis=1)
    likelihood = size * (xp.log(-rates / shapes) - shapes - 1)
    posterior = xp.exp(likelihood - likelihood.max())
    rate = posterior @ rates / posterior.sum()
    shape = xp.log1p(-rate * excess).mean()
    # Vehtari et al. pull the shape towards ½ as if by ten more rows.
    return xp.where(flat, -np.inf, (size * shape + 5) / (size + 10)), -shape / rate, cutoff


def tail_index(values: Array, mask: Array | None = None) -> Array:
    """The fitted shape k. Under a trace the tail's length follows the array's, as it can't follow a mask."""
    xp = namespace(values, mask)
    values = values[mask] if xp is np and mask is not None else values
    size = tail_size(len(values))
    if size < MIN_TAIL:
        return np.nan
    if xp is np:
        return fit_tail(np.sort(np.partition(values, -size - 1)[-size - 1 :]))[0]
    return fit_tail(jax.lax.top_k(values, size + 1)[0][::-1])[0]


def reliable_tail_index(rows: Array) -> Array:
    """The k above which weighted means over this many rows can't be trusted."""
    xp = namespace(rows)
    return xp.minimum(1 - 1 / xp.log10(rows), 0.7)
