"""The one estimator of a mean over the target: of a label, of a model's loss, or of any other value per row.

It is a model's mean on the target plus the weighted mean of that model's held-out residuals on the source, with an
interval that allows for how both were arrived at.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from drjax import risk
from drjax._base.arithmetic import normalized
from drjax._base.results import Risk
from drjax._fit.imputation import flattened_shares
from drjax._fit.trial import Trial
from drjax._preprocessing.overlap import NO_OVERLAP, UNSEEN_SHARE, Overlap

# A target row outside the source's support is taken to have a value that is uncertain by this many typical ones.
_EXTRAPOLATION = 1.5
_SIGNIFICANT = 2.0  # standard errors
_MAX_LOG_FACTOR = 20.0
_TINY = 1e-12  # beside values of about 1


class Population(NamedTuple):
    """The rows that stand for the target, how many effective rows it has, and where the source doesn't reach."""

    trial: Trial
    target_rows: Array
    overlap: Overlap

    @property
    def bounded(self) -> tuple[Array, Array]:
        """Whether the source says anything of the target, and whether it does of every part."""
        known = self.overlap.outside < NO_OVERLAP
        return known, known & (self.overlap.unseen.max() < UNSEEN_SHARE)


class Modelled(NamedTuple):
    """The source's `values`, of about unit size, and a model of them on those rows, held out, and then on the probes.

    `doubt` is the model's deviation from what the source leaves unknown.
    """

    values: Array
    expected: Array
    doubt: Array


class Mean(NamedTuple):
    """`per_row` is the share of one of the rows behind the estimate."""

    value: Array
    variance: Array
    per_row: Array


def estimate_mean(population: Population, modelled: Modelled, positive: Array | bool) -> Mean:
    """Values that are `positive`, as losses are, spread in proportion to their mean."""
    (trial, target_rows, overlap), values = population, modelled.values
    rows, masses = trial.rows, trial.probes.weights
    flat, full, plain = flattened_shares(rows), normalized(rows.weights), trial.pilot.weights
    (expected, on_target), (doubt, target_doubt) = (jnp.split(own, [len(values)]) for own in modelled[1:])
    surprises, predicted = (values - expected) * rows.mask, masses @ on_target

    # Flattened weights are less noisy. The full ones take over once their answer is significantly different.
    step = full - flat
    chance = _SIGNIFICANT**2 * step**2 @ (surprises - flat @ surprises) ** 2
    shares = flat + step * jnp.maximum(1 - chance / ((step @ surprises) ** 2 + _TINY), 0)
    correction, per_row = shares @ surprises, trial.pilot.design_effect * (shares @ shares)
    value = jnp.maximum(
        predicted + correction, jnp.where(positive, jnp.minimum(predicted, shares @ values) / 2, -jnp.inf)
    )

    squares = (surprises - correction) ** 2
    sampling = (
        shares**2 @ squares
        if trial.groups is None
        else risk.standard_error(surprises, shares, groups=trial.groups) ** 2
    )
    # The few rows that carry the weight may hold none of the rare large values that the whole source shows.
    both = jnp.stack([surprises, values])
    spreads = (both - (both @ plain)[:, None]) ** 2 @ plain
    pooled = spreads.min() * jnp.where(positive, value**2 / ((plain @ values) ** 2 + _TINY), 1)
    variance = jnp.maximum(sampling + shares @ squares / target_rows, pooled * (per_row + 1 / target_rows))
    variance += masses @ (on_target - predicted) ** 2 * jnp.maximum(1 / target_rows, masses @ masses)
    # The correction cancels the model's error only as far as the weighted source shares its doubt.
    variance += jnp.maximum(masses @ target_doubt - shares @ doubt, 0) ** 2
    variance += (_EXTRAPOLATION * overlap.outside) ** 2 * jnp.where(positive, value**2, spreads.min())
    return Mean(value, variance, per_row)


def signed_interval(population: Population, mean: Mean, quantile: Array) -> Risk:
    stderr = jnp.sqrt(mean.variance + _TINY**2)
    reach = jnp.where(population.bounded[1], quantile * stderr, jnp.inf)
    return Risk(mean.value, stderr, mean.value - reach, mean.value + reach)


def positive_interval(
    population: Population, mean: Mean, quantile: Array, of_classes: bool, ceiling: Array | float
) -> Risk:
    """Positive values are skewed, so the interval is symmetric in their logarithm."""
    # A classifier that made no mistake on a few rows may still make some.
    one_row = mean.per_row if of_classes else _TINY
    stderr, centre = jnp.sqrt(mean.variance + one_row**2 / 2), mean.value + one_row
    factor, (known, all_known) = (
        jnp.exp(jnp.minimum(quantile * stderr / abs(centre), _MAX_LOG_FACTOR)),
        population.bounded,
    )
    lower, upper = (
        known * jnp.maximum(centre / factor - one_row, 0),
        jnp.where(all_known, centre * factor - one_row, jnp.inf),
    )
    value, lower, upper = (jnp.minimum(own, ceiling) for own in (mean.value, lower, upper))
    return Risk(value, stderr, lower, upper)


def share_interval(population: Population, mean: Mean, quantile: Array) -> Risk:
    """For a mean between 0 and 1. The interval is symmetric in the logit, with one more row at either end."""
    value, one_row = jnp.clip(mean.value, 0, 1), mean.per_row
    stderr, span = jnp.sqrt(mean.variance + one_row**2 / 2), 1 + 2 * one_row
    centre = (value + one_row) / span
    reach = jnp.where(population.bounded[1], quantile * stderr / (span * centre * (1 - centre)), jnp.inf)
    limits = span * jax.nn.sigmoid(jnp.log(centre / (1 - centre)) + jnp.stack([-reach, reach])) - one_row
    return Risk(value, stderr, *jnp.clip(limits, 0, 1))
