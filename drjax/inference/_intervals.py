"""Intervals for a mean that can't leave a known range, such as a proportion, a count or a loss."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows, normalized, safe_divide, safe_norm, safe_sqrt
from drjax._base.results import Risk
from drjax._base.sampling import Sample
from drjax._inputs.arrays import Numbers, namespace


class Range(NamedTuple):
    """Of a value. `low` may be −∞ if `high` is ∞."""

    low: Array | float
    high: Array | float


def label_range(y: Numbers) -> Range:
    """A label with two values is a yes or a no, as is one that is all 0 or all 1. One whose least is 0 is an amount."""
    where = namespace(y).where
    no_events = (y == 0).all() | (y == 1).all()
    low = where(no_events, 0, y.min())
    high = where(no_events, 1, y.max())
    two_values = ((y == low) | (y == high)).all() & (high > low)
    return Range(where(two_values | (low == 0), low, -jnp.inf), where(two_values, high, jnp.inf))


def one_more_event(values: Array, rows: Sample, limits: Range) -> Array:
    """How far one more event, on a row of ordinary weight, would move the mean; over the number of events plus 1.

    An event is a value away from a limit. With none, this keeps the interval as wide as Wilson's, and it then fades.
    """
    above = jnp.where(rows.mask & (limits.low > -jnp.inf), values - limits.low, 0)
    below = jnp.where(rows.mask & (limits.high < jnp.inf), limits.high - values, 0)
    bounded = limits.high < jnp.inf
    largest = (above + below).max()
    above, below = safe_divide(above, largest), safe_divide(below, largest)
    events = jnp.where(bounded, jnp.minimum(effective_rows(above), effective_rows(below)), effective_rows(above))
    size = largest * jnp.where(bounded, 1, normalized(above) @ above)
    weights = rows.importance_weights
    return size * rows.design_effect * (weights @ weights) / (events + 1)


def score_interval(value: Array, stderr: Array, quantile: Array, limits: Range, one_more: Array) -> Risk:
    """The θ for which (value − θ)² ≤ quantile² ω V(θ): Wilson's interval, for survey data (Kott and Carr 1997).

    With u = θ − low, the variance function V is the binomial's u (1 − u / (high − low)), or Poisson's u if there is no
    upper limit. The dispersion ω is stderr² / V(value), plus `one_more`. With no limits the interval is symmetric.
    """
    limited = limits.low > -jnp.inf
    low = jnp.where(limited, limits.low, 0)
    curvature = 1 / (limits.high - low)
    value = jnp.clip(value, *limits)
    above = jnp.where(limited, value - low, 1)
    variance_function = above * jnp.maximum(1 - curvature * above, 0)
    # Within a standard error of a limit, the value no longer says how large V is.
    floor = stderr / jnp.maximum(4 * curvature * stderr, 1)
    dispersion = stderr * safe_divide(stderr, jnp.maximum(variance_function, floor)) + one_more

    # The two roots of the quadratic in u, in a form that loses no digits.
    spread = quantile**2 * dispersion
    larger = above + spread / 2 + safe_sqrt(spread) * safe_sqrt(spread / 4 + variance_function)
    lower = jnp.where(limited, low + above * safe_divide(above, larger), value - quantile * stderr)
    upper = jnp.where(limited, low + larger / (1 + spread * curvature), value + quantile * stderr)
    return Risk(value, safe_norm(jnp.stack([stderr, one_more])), lower, jnp.minimum(upper, limits.high))
