"""How a model that already exists will score on the target. Its own scores are the outcome model's leading columns."""

import jax
import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import normalized, safe_divide
from drjax._base.ordering import sort_order
from drjax._base.pytrees import take
from drjax._base.results import Risk
from drjax._fit.estimator import Modelled, Population, estimate_mean, positive_interval, share_interval
from drjax._fit.imputation import Beliefs
from drjax._fit.target_risk import target_risk
from drjax._outcome.model import class_chances
from drjax.losses import Loss

Tables = tuple[Array, Array]  # one value for each row and class, on the source and on the target


def regression_score(population: Population, beliefs: Beliefs, loss: Loss, quantile: Array) -> Risk:
    """The labels are the model's residuals, so it scores 0 everywhere."""
    rows, labels = population.trial.rows, population.trial.labels
    belief = beliefs.everywhere.calibrated(rows.y, normalized(rows.weights))
    return target_risk(population, 0 * belief.scores - labels.mean / labels.spread, belief, loss, quantile, None)[0]


def _everywhere(population: Population, tables: Tables) -> Array:
    trial = population.trial
    return jnp.concatenate([take(tables[0], trial.pilot.index), take(tables[1], trial.probe_index)])


def _at_label(y: Array, table: Array) -> Array:
    return (table * (y[:, None] == jnp.arange(table.shape[1]))).sum(axis=1)


def _modelled(population: Population, beliefs: Beliefs, table: Array) -> Modelled:
    y = population.trial.rows.y
    return Modelled(_at_label(y, table[: len(y)]), *beliefs.everywhere.expected_loss(_at_label, table, classes=True))


def class_loss(population: Population, beliefs: Beliefs, tables: Tables, quantile: Array, ceiling: Array) -> Risk:
    """The tables hold each row's loss, were it of each class."""
    mean = estimate_mean(population, _modelled(population, beliefs, _everywhere(population, tables)), positive=True)
    return positive_interval(population, mean, quantile, True, ceiling)


def accuracy(population: Population, beliefs: Beliefs, tables: Tables, quantile: Array) -> Risk:
    """The tables mark each row's predicted class."""
    mean = estimate_mean(population, _modelled(population, beliefs, _everywhere(population, tables)), positive=False)
    return share_interval(population, mean, quantile)


def _share_below(scores: Array, others: Array, masses: Array) -> Array:
    """Of the masses at the `others`, counting ties as half."""
    others, masses = take((others, masses), sort_order(others))
    edges = jnp.append(0, jnp.cumsum(normalized(masses)))
    return sum(edges[jnp.searchsorted(others, scores, side)] for side in ("left", "right")) / 2  # type: ignore[return-value]


def area_under_curve(population: Population, beliefs: Beliefs, tables: Tables, quantile: Array) -> Risk:
    """The area under the outcome model's labels, plus the target's mean of each row's influence on it.

    The tables hold each class's score. With more than two, the areas of each against the rest are averaged.
    """
    masses, size = population.trial.probes.weights, len(population.trial.rows.y)

    def against_the_rest(scores: Array, chances: Array) -> tuple[Array, Array, Array]:
        positive, negative = masses * chances, masses * (1 - chances)
        beaten, beating = (
            _share_below(scores, scores[size:], negative),
            1 - _share_below(scores, scores[size:], positive),
        )
        area = normalized(positive) @ beaten[size:]
        return area, safe_divide(beaten - area, positive.sum()), safe_divide(beating - area, negative.sum())

    chances = class_chances(beliefs.probed.scores)
    areas, as_member, as_other = jax.vmap(against_the_rest, 1, (0, 1, 1))(_everywhere(population, tables), chances)
    influence = (as_member - as_other + as_other.sum(axis=1, keepdims=True)) / len(areas)
    mean = estimate_mean(population, _modelled(population, beliefs, influence), positive=False)
    return share_interval(population, mean._replace(value=areas.mean() + mean.value), quantile)
