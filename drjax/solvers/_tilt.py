"""The exponential tilt that moves a weighted sample's means to zero."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from drjax._base.blocks import sum_blocks
from drjax._base.results import Info
from drjax.solvers._linalg import Gram, add_diagonal, rough_gram, weighted_gram
from drjax.solvers._newton import newton


def exponential_tilt(
    x: Float[Array, "rows columns"], log_weights: Float[Array, " rows"], penalties: Array | float
) -> tuple[Float[Array, " columns"], Info]:
    """The β that minimises log Σ wᵢ exp(xᵢ·β) + ½ Σ penaltyⱼ βⱼ².

    The first term's gradient is the mean of x under the tilted weights wᵢ exp(xᵢ·β), and its Hessian their covariance.
    """

    def evaluate(slope: Array, gram: Gram = weighted_gram) -> tuple[Array, Array, Array]:
        logs = log_weights + x @ slope
        tilted = jax.nn.softmax(logs)
        mean = sum_blocks(lambda x, weights: (weights[:, None] * x).sum(axis=0), x, tilted)
        covariance = sum_blocks(lambda x, weights: gram(x - mean, weights), x, tilted)
        value = jax.nn.logsumexp(logs) + (penalties * slope) @ slope / 2
        return value, mean + penalties * slope, add_diagonal(covariance, penalties)

    sketch = rough_gram(*x.shape)
    return newton(evaluate, jnp.zeros_like(x[0]), max_steps=200, rough=sketch and partial(evaluate, gram=sketch))
