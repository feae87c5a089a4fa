"""The paper's way to induce a shift in a real table: biased sampling along the first principal component."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, float_type, is_traced, namespace, safe_divide
from drjax.base.checks import Checks
from drjax.base.results import effective_rows, void_unless
from drjax.base.scaling import fit_scaler
from drjax.solvers.linalg import eigh

_DRAWS = 31


def first_component(x: Any) -> jax.Array:
    """Each row's projection on the first principal component of the standardised columns.

    Its sign makes the largest loading positive.
    """
    checks = Checks()
    x, _ = checks.rows("x", x, at_least=2)
    z = fit_scaler([(x, None)], float_type(x))(x)
    xp = namespace(z)
    direction = (np.linalg.eigh if xp is np else eigh)(z.T @ z)[1][:, -1]
    return checks.result(z @ direction * xp.sign(direction[abs(direction).argmax()]), x)


class BiasedSample(NamedTuple):
    """The rows that were kept, and their true weights back to the whole table: mean 1, and 0 on the other rows."""

    mask: jax.Array
    weights: jax.Array


@jax.jit
def _accept(key: jax.Array, projection: jax.Array, alpha: Array, width: Array, rows: Array) -> BiasedSample:
    accept_key, thin_key = jax.random.split(key)
    centre = projection.min() + alpha * jnp.ptp(projection)
    log_chance = -(((projection - centre) / (width * projection.std())) ** 2) / 2
    mask = jnp.log(jax.random.uniform(accept_key, projection.shape)) < log_chance
    mask &= jax.random.uniform(thin_key, projection.shape) * mask.sum() < rows
    weights = jnp.where(mask, jnp.exp(-log_chance), 0)
    return BiasedSample(mask, safe_divide(weights * mask.sum(), weights.sum()))


def biased_sample(key: jax.Array, x: Any, alpha: Any, width: Any = 0.5) -> BiasedSample:
    """Keep each row with chance exp(−(t − c)² / 2s²), where t is its `first_component`.

    The centre c is t_min + alpha · (t_max − t_min), and s is `width` standard deviations of t.
    """
    checks, projection = Checks(), first_component(x)
    alpha = checks.number("alpha", alpha, projection.dtype, at_least=0, at_most=1)
    width = checks.number("width", width, projection.dtype, above=0)
    sample = _accept(key, projection, alpha, width, np.inf)
    return void_unless(checks.valid, sample) if is_traced(checks.valid) else sample


def _alpha_at(projection: Array, quantile: Any) -> Array:
    xp = namespace(projection, quantile)
    projection = xp.asarray(projection)
    return (xp.quantile(projection, quantile) - projection.min()) / xp.ptp(projection)


def alpha_at_quantile(x: Any, quantile: Any) -> Array:
    """The `alpha` that centres `biased_sample` on that quantile of the first component."""
    return _alpha_at(first_component(x), quantile)


@jax.jit
def _median_share(key: jax.Array, projection: jax.Array, alpha: Array, width: Array, rows: Array) -> jax.Array:
    def share(key: jax.Array) -> jax.Array:
        sample = _accept(key, projection, alpha, width, rows)
        return effective_rows(sample.weights) / sample.mask.sum()

    return jnp.median(jax.lax.map(share, jax.random.split(key, _DRAWS)))


def find_alpha(key: jax.Array, x: Any, *, share: float = 1 / 3, width: float = 0.5, rows: int | None = None) -> float:
    """An `alpha` at which the true weights of a `biased_sample` have m_eff < share · m, in the median of 31 draws.

    It is the first that does among the quantiles 0.25, 0.75, 0.225, 0.775, … of the first component. It runs eagerly.

    Args:
        rows: The size to which you will thin the sample, if you will. m_eff / m grows as m shrinks.
    """
    projection = first_component(x)
    for quantile in (side for tail in np.linspace(0.25, 0.025, 10) for side in (tail, 1 - tail)):
        alpha = float(_alpha_at(projection, quantile))
        if _median_share(key, projection, alpha, width, np.inf if rows is None else float(rows)) < share:
            return alpha
    raise ValueError(f"No alpha brings m_eff below {share:.2g} m. Lower width, or raise share.")
