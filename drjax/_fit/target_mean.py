"""The mean of a label over the target."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.programs import run
from drjax._base.results import Risk
from drjax._fit.estimator import Modelled, Population, estimate_mean, share_interval, signed_interval
from drjax._fit.imputation import Beliefs, model_labels
from drjax._fit.reading import gather, read_folds
from drjax._fit.trial import draw_trial
from drjax._fit.weighting import resolve_weights
from drjax._inputs.checks import normal_quantile
from drjax._preprocessing.pair import Pair

_FOLDS = 5


def model_population(
    pair: Pair, y: Any, weights: Any, key: Any, groups: Any, classes: int | None, leading: int = 0
) -> tuple[Population, Beliefs]:
    """The weights and the outcome model, by the programs that `fit` runs too."""
    folds = read_folds(pair, _FOLDS, groups)[0]
    found, overlap = resolve_weights(pair, weights, key)
    data = gather(pair, pair.padded()[1], y, found.values)
    trial, _, _, tally = run(draw_trial, data, folds=folds, standardize=(True, True), classes=classes)
    beliefs = model_labels(trial, classes, True, None if groups is None else folds, leading)
    return Population(trial, tally.target_rows, overlap), beliefs


def _label_mean(population: Population, beliefs: Beliefs, quantile: Array) -> Risk:
    rows, labels, belief = population.trial.rows, population.trial.labels, beliefs.everywhere
    y = jnp.where(rows.mask, rows.y, rows.y[0])
    low, high = y.min(), y.max()
    # A label with two values is a yes or a no, whose mean lies between them.
    binary = ((y == low) | (y == high)).all() & (high > low)
    start, unit = binary * low, jnp.where(binary, high - low, 1)
    expected = (belief.scores - start) / unit
    modelled = Modelled(
        (y - start) / unit,
        jnp.where(binary, jnp.clip(expected, 0, 1), expected),
        jnp.sqrt(belief.variance[:, 0]) / unit,
    )
    mean = estimate_mean(population, modelled, positive=False)
    found = jax.tree.map(
        partial(jnp.where, binary), *(own(population, mean, quantile) for own in (share_interval, signed_interval))
    )
    value, lower, upper = (labels.restore(start + unit * own) for own in (found.value, found.lower, found.upper))
    return Risk(value, labels.spread * unit * found.stderr, lower, upper)


def target_mean(
    x: Any,
    y: Any,
    x_target: Any,
    weights: Any = "auto",
    key: Any = None,
    *,
    level: float = 0.95,
    sample_weight: Any = None,
    target_weight: Any = None,
    groups: Any = None,
    mask: Any = None,
    target_mask: Any = None,
) -> Risk:
    """The mean of a label over the target, with an interval.

    It is the outcome model's mean on the target plus the weighted mean of its held-out residuals, so it is consistent
    if either that model or the weights are right. The interval is for the population that the target's rows were drawn
    from. Where the source doesn't cover the target, it is infinite, or for a label with two values runs between them.

    Args:
        y: One number for each source row. The mean of 0s and 1s is a proportion.
        weights, key, level, sample_weight, target_weight, groups, mask, target_mask: As in `fit`.

    >>> rng = np.random.default_rng(0)
    >>> x, x_target = rng.normal(0, 1, 500), rng.normal(1, 0.3, 500)
    >>> found = target_mean(x, x**2 + rng.normal(0, 0.1, 500), x_target)
    >>> print(abs(found.value - np.mean(x_target**2)) < 0.02)
    True
    """
    quantile, pair = (
        normal_quantile(level),
        Pair.labelled(x, x_target, mask, target_mask, sample_weight, target_weight, key, weights),
    )
    y = pair.checks.real_labels(pair.checks.per_row("y", y, pair.rows), pair.rows, pair.source.mask, pair.dtype)
    return pair.checks.run(_label_mean, *model_population(pair, y, weights, key, groups, None), quantile=quantile)
