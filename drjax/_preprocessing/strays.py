"""Source rows with a mistyped cell, which the labels tell from rows that really are far out."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from drjax._base.arithmetic import normalized, safe_divide

_ISOLATED = 2.0  # times as far out as every other cell. A cell with others near it is part of a subgroup
_BAYES_FACTOR = 10.0  # strong evidence, on Jeffreys' scale
_LARGEST = 1e12  # standard deviations, so that squares can't overflow


def _contradicted(x: Array, y: Array, weights: Array, farthest: Array, classes: bool) -> Bool[Array, " columns"]:
    """Whether the label of each column's `farthest` row is far likelier if that cell is a mistake than if it is right.

    If it is right, the label follows the other rows' regression on that column, and is
    N(ȳ + b (x − x̄), s² (1 + (x − x̄)² / Sₓₓ)). If it is a mistake, the label is like any other: N(ȳ, var y).
    """
    others = normalized(weights * (jnp.arange(len(x)) != farthest[:, None]))  # (columns, rows)
    size = safe_divide(1, (others**2).sum(axis=1, keepdims=True))
    x = x.T - (others * x.T).sum(axis=1, keepdims=True)
    x_variance = (others * x**2).sum(axis=1, keepdims=True) + 1e-12
    y_mean = others @ y
    y_variance = jnp.maximum(others @ y**2 - y_mean**2, 0) + 1e-12
    slope = (others * x) @ y / x_variance
    noise = jnp.maximum(y_variance - slope**2 * x_variance, 1e-6 * y_variance)

    cell = jnp.take_along_axis(x, farthest[:, None], axis=1)
    label = y[farthest] - y_mean

    def log_density(residual: Array, variance: Array) -> Array:
        return -(residual**2 / variance + jnp.log(variance)).sum(axis=1) / 2

    residual = label - slope * cell
    if classes:
        residual *= residual * label > 0  # a line that overshoots an indicator agrees with it
    if_right = log_density(residual, noise * (1 + cell**2 / (size * x_variance)))
    return log_density(label, y_variance) - if_right > jnp.log(_BAYES_FACTOR)


def find_strays(
    x: Float[Array, "rows columns"], y: Float[Array, "rows outputs"], weights: Array, limit: Array, classes: bool
) -> Bool[Array, " rows"]:
    """The rows with an isolated cell beyond the `limit` that their label contradicts. `x` is standardised.

    Once one is found, the next farthest in its column is judged in its turn.
    """
    x, y, weights, limit = lax.stop_gradient((jnp.clip(x, -_LARGEST, _LARGEST), y, weights, limit))

    def candidates(strays: Array) -> tuple[Array, Array]:
        distances = abs(x) * ((weights > 0) & ~strays)[:, None]
        largest = distances.max(axis=0)
        alone = (distances > largest / _ISOLATED).sum(axis=0) == 1
        return distances.argmax(axis=0), alone & (largest > limit)

    def judge(state: tuple[Array, Array]) -> tuple[Array, Array]:
        strays, _ = state
        farthest, isolated = candidates(strays)
        kept = normalized(weights * ~strays)
        # About a label of one of the rows, the variance of the others keeps its digits beside a far one.
        centred = y - y[jnp.argmin(abs(x).max(axis=1) + _LARGEST * (kept == 0))]
        found = lax.cond(
            isolated.any(), lambda: isolated & _contradicted(x, centred, kept, farthest, classes), lambda: isolated
        )
        return strays.at[farthest].max(found), found.any()

    return lax.while_loop(lambda state: state[1], judge, (jnp.zeros(len(x), bool), jnp.asarray(True)))[0]
