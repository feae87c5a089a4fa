"""Which columns differ between the samples, and a wide table's rows as a few features in which a shift would show."""

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.pytrees import pytree
from drjax.solvers._linalg import regular_whitener
from drjax.weights._domains import Domains

MAX_COLUMNS = 128
FEATURES = 32  # of each kind that is chosen from more: columns, leading components and kernel centres
_POWER_STEPS = 3


def chance_threshold(tests: Array) -> Array:
    """The squared z-score that the largest of so many seldom passes: 2 log(tests) (Foster and George 1994)."""
    return 2 * jnp.log(tests)


def column_scores(x: Array, domains: Domains) -> Array:
    """For each column, the largest squared z-score among the samples' differences in four functions of it."""
    functions = jnp.stack([x, x**2, jnp.cos(2 * x), jnp.sin(2 * x)])
    deviations = functions - (domains.weights @ functions)[:, None]
    contrast = domains.contrast
    # A rare value may be missing from one sample, so the pooled variance is a floor.
    pooled = contrast @ contrast * (domains.weights @ deviations**2)
    variance = domains.source.design_effect * jnp.maximum(contrast**2 @ deviations**2, pooled)
    return ((contrast @ deviations) ** 2 / (variance + 1e-9)).max(axis=0)


@pytree
class Screen:
    """Projections on some `directions`, and some `columns` as they are."""

    columns: Array
    directions: Array

    def __call__(self, x: Array) -> Array:
        return jnp.concatenate([x @ self.directions, x[:, self.columns]], axis=1)


def screen(x: Array, domains: Domains) -> Screen:
    """The leading components, and the columns that differ most (Fan and Lv 2008)."""
    weights = domains.weights
    columns = lax.top_k(column_scores(x, domains), FEATURES)[1]
    centred = x - weights @ x

    def power_step(_: int, basis: Array) -> Array:
        basis = centred.T @ (weights[:, None] * (centred @ basis))
        return basis @ regular_whitener(basis.T @ basis + 1e-6 * jnp.eye(FEATURES, dtype=x.dtype))

    frequencies = jnp.arange(1, FEATURES + 1, dtype=x.dtype) ** 0.5
    start = jnp.sin(jnp.outer(jnp.arange(1, x.shape[1] + 1, dtype=x.dtype), frequencies))
    directions = lax.fori_loop(0, _POWER_STEPS, power_step, start)
    return Screen(columns, directions * lax.rsqrt(weights @ (centred @ directions) ** 2 + 1e-12))
