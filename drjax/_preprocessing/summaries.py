"""Functions of a whole row that could separate a source from a target, though no single column does."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import normalized
from drjax._base.pytrees import take
from drjax._base.sampling import Sample
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram

CHANCE_ROWS = 8  # a gap where fewer rows than this were to be expected is as likely to be chance
ROUNDING = 1e-4
_POWER_STEPS = 12
_STRIPES = 8.0  # radians for each deviation
_DISTANCE_COLUMNS = 6


def _directions(source: Sample, target: Sample) -> Float[Array, "3 columns"]:
    """Fisher's discriminant, the direction in which the target is widest beside the source, and its widest.

    They are fitted on half of each sample, so that the other half can test them. The target's half is its even rows.
    The source's lies in stripes, so that rows which are nearly copies fall together.
    """
    position = (source.x - source.x[0]) @ np.sin(np.arange(1, source.x.shape[1] + 1), dtype=source.x.dtype)
    position *= lax.rsqrt(source.weights @ position**2 + 1e-12)
    weights = normalized(source.weights * (jnp.cos(_STRIPES * position) > 0))
    target_weights = normalized(target.weights[::2])
    mean = weights @ source.x
    target_mean = target_weights @ target.x[::2]
    x = source.x - mean
    x_target = target.x[::2] - target_mean
    variances = weights @ x**2 + target_weights @ x_target**2

    roots = None  # with more columns than rows, the ridge would outweigh every correlation
    if x.shape[1] <= len(source.x) + len(target.x):
        columns = (variances > ROUNDING**2).sum(dtype=x.dtype)
        rows = lax.sign(weights).sum()
        target_rows = lax.sign(target_weights).sum()
        scatter = weighted_gram(x, weights)
        scatters = jnp.stack([scatter + weighted_gram(x_target, target_weights), scatter])
        # Only many columns call for a real ridge in the first, where it would hide a gap between correlated ones.
        ridges = jnp.stack([jnp.maximum(columns / (rows + target_rows) - 0.5, 0), columns / (4 * rows)])
        regular = scatters, ridges[:, None] * variances + 1e-6
        roots = lax.map(lambda terms: regular_whitener(add_diagonal(*terms)), regular)

    def over_scatter(which: int, vector: Array) -> Array:
        """That of both samples, or of the source."""
        return vector / (variances + 1e-6) if roots is None else roots[which] @ (vector @ roots[which])

    def power_step(_: int, pair: Array) -> Array:
        relative, widest = (pair @ x_target.T * target_weights) @ x_target
        pair = jnp.stack([over_scatter(1, relative), widest])
        return pair / (abs(pair).max(axis=1, keepdims=True) + 1e-30)

    start = np.sin(np.arange(1, len(x_target) + 1), dtype=x.dtype) * target_weights @ x_target
    spreads = lax.fori_loop(0, _POWER_STEPS, power_step, jnp.stack([start, start]))
    return jnp.concatenate([over_scatter(0, target_mean - mean)[None], spreads])


def fit_summaries(source: Sample, target: Sample, size: Array) -> Callable[[Array], Float[Array, "summaries rows"]]:
    """Three projections, and distances from the target's centre in the one to six columns whose spreads differ most.

    The distances are round and square. They find a target in a hollow of a source that has `size` effective rows.
    """
    dtype, columns = source.x.dtype, source.x.shape[1]
    directions = _directions(source, target)
    centre = target.weights @ target.x
    source_spread, target_spread = (rows.weights @ (rows.x - centre) ** 2 + ROUNDING**2 for rows in (source, target))
    narrowing = jnp.log(target_spread / source_spread) / 2
    chosen = lax.top_k(abs(narrowing), min(_DISTANCE_COLUMNS, columns))[1]
    picks = (chosen[:, None] == np.arange(columns, dtype=np.int32)) * lax.rsqrt(target_spread)

    # A target narrower than the source's spacing lies between its rows, not in a hollow.
    leading = np.tri(len(chosen), dtype=dtype)
    expected_rows = size * jnp.exp(leading @ jnp.minimum(take(narrowing, chosen), 0))
    subsets = leading * (expected_rows >= CHANCE_ROWS / 2)[:, None]

    def summaries(x: Array) -> Array:
        along, cells = jnp.split(jnp.concatenate([directions, picks]) @ (x - centre).T, [len(directions)])
        squares = cells**2
        return jnp.concatenate([along, subsets @ squares, (subsets[..., None] * squares).max(axis=1)])

    return summaries
