"""The paper's way to induce a shift in a real table: biased sampling along the first principal component."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import effective_rows, safe_divide
from drjax._base.programs import run
from drjax._inputs.arrays import float_type, namespace
from drjax._inputs.checks import Checks
from drjax._inputs.tables import find_origin
from drjax.solvers._linalg import eigh
from drjax.typing import Key, Rows, Scalar

_DRAWS = 31


def _first_component(x: Array) -> Array:
    """Z v, where Z is the standardised table and v is the leading eigenvector of ZᵀZ."""
    x -= x[0]
    x = safe_divide(x, abs(x).max(axis=0))
    z = safe_divide(x - x.mean(axis=0), x.std(axis=0))
    direction = eigh(z.T @ z)[1][:, -1]
    return z @ direction * jnp.sign(direction[abs(direction).argmax()])


def first_component(x: Rows) -> Array:
    """Each row's projection on the first principal component of the standardised columns.

    Its sign makes the largest loading positive.
    """
    checks = Checks()
    table = checks.table("x", x, at_least=2)
    return checks.run(_first_component, find_origin(table, float_type(table.x)).subtract(table, *table.x.shape))


class BiasedSample(NamedTuple):
    """The rows that were kept, and their true weights back to the whole table: mean 1, and 0 on the other rows."""

    mask: Array
    weights: Array


def _accept(key: Array, projection: Array, alpha: Array, width: Array, rows: Array) -> BiasedSample:
    """Keep row i with chance πᵢ = exp(−(tᵢ − c)² / 2s²), then thin at random to about `rows` rows.

    A kept row's true weight is proportional to 1 / πᵢ.
    """
    accept_key, thin_key = jax.random.split(key)
    centre = projection.min() + alpha * jnp.ptp(projection)
    log_chance = -(((projection - centre) / (width * projection.std())) ** 2) / 2
    mask = jnp.log(jax.random.uniform(accept_key, projection.shape)) < log_chance
    mask &= jax.random.uniform(thin_key, projection.shape) * mask.sum() < rows
    weights = jnp.where(mask, jnp.exp(-log_chance), 0)
    return BiasedSample(mask, safe_divide(weights * mask.sum(), weights.sum()))


def biased_sample(key: Key, x: Rows, alpha: Scalar, width: Scalar = 0.5) -> BiasedSample:
    """Keep each row with chance exp(−(t − c)² / 2s²), where t is its `first_component`.

    The centre c is t_min + alpha · (t_max − t_min), and s is `width` standard deviations of t.
    """
    checks = Checks()
    projection = first_component(x)
    alpha = checks.number("alpha", alpha, projection.dtype, at_least=0, at_most=1)
    width = checks.number("width", width, projection.dtype, above=0)
    return checks.run(_accept, key, projection, alpha, width, np.inf)


def _alpha_at(projection: Any, quantile: Any) -> Any:
    xp = namespace(projection, quantile)
    projection = xp.asarray(projection)
    return (xp.quantile(projection, quantile) - projection.min()) / xp.ptp(projection)


def alpha_at_quantile(x: Rows, quantile: Scalar) -> Array:
    """The `alpha` that centres `biased_sample` on that quantile of the first component."""
    return _alpha_at(first_component(x), quantile)


def _median_share(key: Array, projection: Array, alpha: Array, width: Array, rows: Array) -> Array:
    """The median of m_eff / m over several draws."""

    def share(key: Array) -> Array:
        sample = _accept(key, projection, alpha, width, rows)
        return effective_rows(sample.weights) / sample.mask.sum()

    return jnp.median(jax.lax.map(share, jax.random.split(key, _DRAWS)))


def find_alpha(key: Key, x: Rows, *, share: float = 1 / 3, width: float = 0.5, rows: int | None = None) -> float:
    """An `alpha` at which the true weights of a `biased_sample` have m_eff < share · m, in the median of 31 draws.

    It is the first that does among the quantiles 0.25, 0.75, 0.225, 0.775, … of the first component. It runs eagerly.

    Args:
        rows: The size to which you will thin the sample, if you will. m_eff / m grows as m shrinks.
    """
    projection = first_component(x)
    for quantile in (side for tail in np.linspace(0.25, 0.025, 10) for side in (tail, 1 - tail)):
        alpha = float(_alpha_at(projection, quantile))
        if run(_median_share, key, projection, alpha, width, np.inf if rows is None else float(rows)) < share:
            return alpha
    raise ValueError(f"No alpha brings m_eff below {share:.2g} m. Lower width, or raise share.")
