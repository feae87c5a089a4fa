"""How a model that already exists will score on the target. Its own scores are the outcome model's leading columns."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from drjax._base.arithmetic import effective_rows, normalized, safe_divide
from drjax._base.ordering import sort_order
from drjax._base.pytrees import take
from drjax._base.results import Risk
from drjax._base.scaling import Labels
from drjax._fit.target_risk import risk_by_labels
from drjax._outcome.model import class_probabilities
from drjax.inference._expectation import Quantity, Question, estimate_mean, limited_mean, with_limits
from drjax.inference._intervals import Range
from drjax.losses import Loss

# One value for each row and class, on the source and on the target.
Tables = tuple[Float[Array, "m classes"], Float[Array, "n classes"]]


def regression_score(question: Question, predictions: tuple[Array, Array], loss: Loss, labels: Labels) -> Risk:
    """The `predictions` are on the source and on the target."""
    on_source = labels(take(predictions[0], question.source.rows.index))
    return risk_by_labels(question, on_source, labels(predictions[1]), loss, labels)[0]


def _at_label(y: Array, table: Array) -> Array:
    return (table * (y[:, None] == jnp.arange(table.shape[1]))).sum(axis=1)


def _by_class(question: Question, on_source: Array, on_target: Array) -> Quantity:
    # Outside the support, the labels may have nothing to do with the model's scores.
    rows = question.source.rows
    values = _at_label(rows.y, on_source)
    frequencies = rows.weights @ (rows.y[:, None] == jnp.arange(on_source.shape[1]))
    change = rows.weights @ (on_source @ frequencies - values)
    outside = jnp.maximum(-change, 0), jnp.maximum(change, 0)
    return Quantity(values, question.outcome.model.mean_over_classes, (on_source, on_target), outside, True)


def class_score(question: Question, tables: Tables, largest: Array) -> Risk:
    """The tables hold each row's score, from 0 to the `largest`, were it of each class."""
    quantity = _by_class(question, take(tables[0], question.source.rows.index), tables[1])
    return limited_mean(question, quantity, Range(0.0, largest))


def _share_below(scores: Array, others: Array, weights: Array) -> Array:
    """Of the weight at the `others`, counting ties as half."""
    others, weights = take((others, weights), sort_order(others))
    edges = jnp.append(0, jnp.cumsum(normalized(weights)))
    return (edges[jnp.searchsorted(others, scores, "left")] + edges[jnp.searchsorted(others, scores, "right")]) / 2


def area_under_curve(question: Question, tables: Tables, largest: Array) -> Risk:
    """The area under the outcome model's labels, plus the target's mean of each row's influence on it.

    A member of the class has the influence (share of non-members that it beats − area) / share of members, and a
    non-member likewise (DeLong, DeLong and Clarke-Pearson 1988). The tables hold each class's score. With more than
    two, the areas of each against the rest are averaged.
    """
    source, target = question.source.rows, question.target.rows

    def against_the_rest(scores: Array, probabilities: Array) -> tuple[Array, Array, Array]:
        members = target.weights * probabilities
        others = target.weights * (1 - probabilities)
        on_target = scores[len(source.x) :]
        beats = _share_below(scores, on_target, others)
        beaten_by = 1 - _share_below(scores, on_target, members)
        area = normalized(members) @ beats[len(source.x) :]
        return area, safe_divide(beats - area, members.sum()), safe_divide(beaten_by - area, others.sum())

    model = question.outcome.model
    probabilities = class_probabilities(model.scores(question.on_target.mean))
    scores = jnp.concatenate([take(tables[0], source.index), tables[1]])
    areas, as_member, as_other = jax.vmap(against_the_rest, 1, (0, 1, 1))(scores, probabilities)
    influence = (as_member - as_other + as_other.sum(axis=1, keepdims=True)) / len(areas)
    found, deviations = estimate_mean(question, _by_class(question, *jnp.split(influence, [len(source.x)])))
    area = areas.mean() + found.value

    # An event is a row that is ranked wrongly.
    size = effective_rows(source.importance_weights) / source.design_effect
    events = size * jnp.clip(jnp.minimum(area, 1 - area), 0, 1)
    return with_limits(question, replace(found, value=area), deviations, Range(0.0, largest), 1 / (size * (events + 1)))
