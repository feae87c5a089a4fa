"""An exponential tilt that closes the gaps left between the columns' means, using all the rows."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import pytree
from drjax._preprocessing.samples import Samples
from drjax.solvers._linalg import add_diagonal, regular_whitener, weighted_gram
from drjax.weights._evidence import fade_in

_COLUMNS = 32
_STEPS = 6
_TOLERATED = 0.08  # the share of a gap that may stay open, as the last part costs the most effective rows
_FEW_ROWS = 20.0  # with this many effective rows left, only half of a gap is closed
_CHANCE = 3.0  # added to 2 log(columns), it is the largest squared z-score that chance usually gives


def _ordinary(x: Array, reach: Array) -> Array:
    return x * (abs(x) < reach)


@pytree
class Tilted:
    """A log ratio plus x·slope, in which wild cells have no part."""

    function: Callable[[Array], Array]
    slope: Array
    reach: Array

    def __call__(self, x: Array) -> Array:
        return self.function(x) + _ordinary(x, self.reach) @ self.slope


def balancing_slope(samples: Samples, log_ratio: Array, columns: Array) -> tuple[Array, Array]:
    """The slope β that minimises log mean(w exp(x·β)) − β·aim + Σ λⱼ βⱼ² / 2, and the tilted log ratio.

    The aim is near the target's mean. λⱼ leaves open the share of a gap that chance could explain, and grows as
    the effective rows run out.
    """
    source, target, reach = samples.source, samples.target, samples.reach
    goal = sum_blocks(lambda x, shares: shares @ _ordinary(x, reach), target.x, target.weights)
    log_ratio = jnp.where(source.mask, log_ratio, -jnp.inf)

    def masses(log_ratio: Array) -> Array:
        return normalized(source.weights * jnp.exp(log_ratio - lax.stop_gradient(log_ratio.max())))

    def moments(x: Array, shares: Array) -> tuple[Array, Array]:
        """The mean less the goal, and the variance."""

        def block(x: Array, shares: Array) -> tuple[Array, Array]:
            x = _ordinary(x, reach) - goal
            return shares @ x, shares @ x**2

        mean, squares = sum_blocks(block, x, shares)
        return mean, squares - mean**2

    (gap, source_variance), (left, tilted_variance) = (
        moments(source.x, own) for own in (source.weights, masses(log_ratio))
    )
    # A rare category has almost no variance in a sample that happens to lack it, so the larger of the two stands in.
    variance = jnp.maximum(moments(target.x, target.weights)[1], tilted_variance) + 1e-6
    noise = source_variance / samples.sizes[0] + variance / samples.sizes[1]
    closed = fade_in(gap**2 / noise - 2 * jnp.log(columns) - _CHANCE)
    aim = jnp.minimum(jnp.maximum(left, -_TOLERATED * abs(gap)), _TOLERATED * abs(gap))
    x, picked = _ordinary(source.x, reach) - goal, jnp.arange(len(goal))
    if x.shape[1] > _COLUMNS:
        picked = lax.top_k(gap**2 / noise, _COLUMNS)[1]
        x, aim, closed, variance = x[:, picked], aim[picked], closed[picked], variance[picked]

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, log_ratio = state
        shares = masses(log_ratio)
        mean = shares @ x
        covariance = sum_blocks(lambda x, shares: weighted_gram(x - mean, shares), x, shares)
        penalty = variance * ((1 - closed) / (closed + 1e-9) + (_FEW_ROWS * shares @ shares) ** 4 + 1e-3)
        root = regular_whitener(add_diagonal(covariance, penalty))
        change = -root @ ((mean - aim + penalty * slope) @ root)
        move = x @ change
        # This length always lowers the objective (Bach 2010).
        reach = ((move - mean @ change) * source.mask).max() + 1e-3
        length = jnp.log1p(reach) / reach
        return slope + length * change, log_ratio + length * move

    slope, log_ratio = lax.fori_loop(0, _STEPS, step, (jnp.zeros_like(closed), log_ratio))
    slope = slope if len(slope) == len(goal) else jnp.zeros_like(goal).at[picked].set(slope)
    return slope, log_ratio + goal @ slope
