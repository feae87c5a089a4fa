"""The mean of a label over the target."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.cross_fitting import FOLDS
from drjax._base.results import Risk
from drjax._base.scaling import Labels
from drjax._fit.samples import prepare_samples, read_folds
from drjax._fit.weighting import resolve_weights
from drjax._inputs.arrays import pad
from drjax._inputs.checks import normal_quantile
from drjax._outcome.fitting import fit_outcome
from drjax._preprocessing.pair import Pair
from drjax.inference._expectation import Quantity, Question, limited_mean
from drjax.inference._intervals import label_range
from drjax.typing import Key, Rows, Vector, WeightEstimator, WeightsLike

_OUTSIDE = 2.0  # outside the support, the mean label is uncertain by this many deviations of a line's residuals


def pose_question(
    pair: Pair, y: Any, weights: Any, key: Any, groups: Any, level: float, classes: int | None, leading: int = 0
) -> tuple[Question, Labels]:
    """Estimate the weights and fit the outcome model. Also gives how the labels were standardised."""
    quantile = normal_quantile(level)
    folds = read_folds(pair, FOLDS, groups)
    found, overlap = resolve_weights(pair, weights, key)
    source, target, preparation = prepare_samples(pair, pair.padded()[1], y, found.values, overlap, folds, classes)
    outcome = fit_outcome(source, classes, folds=folds.held_together, leading=leading)
    return Question.of(source, target, outcome, overlap, quantile), preparation.labels


def _label_mean(question: Question, labels: Labels, y: Array) -> Risk:
    """`y` are the caller's labels, as they were before they were standardised."""
    rows = question.source.rows
    y = jnp.where(rows.mask, y[rows.index], y[rows.index[rows.mask.argmax()]])
    limits = label_range(y)

    def expected_label(latent: Array, _: Array) -> Array:
        return jnp.clip(labels.restore(question.outcome.model.scores(latent)), *limits)

    model = question.outcome.model
    outside = _OUTSIDE * labels.spread * jnp.sqrt(model.posterior.noise + model.curved_variance)[0]
    unused = y, question.target.rows.weights
    return limited_mean(question, Quantity(y, expected_label, unused, (outside, outside), False), limits)


def target_mean(
    x: Rows,
    y: Vector,
    x_target: Rows,
    weights: str | WeightEstimator | WeightsLike = "auto",
    key: Key | None = None,
    *,
    level: float = 0.95,
    sample_weight: Vector | None = None,
    target_weight: Vector | None = None,
    groups: Vector | None = None,
    mask: Vector | None = None,
    target_mask: Vector | None = None,
) -> Risk:
    """The mean of a label over the target, with an interval.

    It is the outcome model's mean on the target plus the weighted mean of its held-out residuals, so it is consistent
    if either that model or the weights are right. The interval is for the population that the target's rows were drawn
    from. Where the source doesn't cover the target, it is infinite. It stays between a label's two values if it
    has only two, and above 0 if that is the least label.

    Args:
        y: One number for each source row. The mean of 0s and 1s is a proportion.
        weights, key, level, sample_weight, target_weight, groups, mask, target_mask: As in `fit`.

    >>> rng = np.random.default_rng(0)
    >>> x, x_target = rng.normal(0, 1, 500), rng.normal(1, 0.3, 500)
    >>> found = target_mean(x, x**2 + rng.normal(0, 0.1, 500), x_target)
    >>> print(abs(found.value - np.mean(x_target**2)) < 0.02)
    True
    """
    pair = Pair.labelled(x, x_target, mask, target_mask, sample_weight, target_weight, key, weights)
    checks = pair.checks
    y = checks.real_labels(checks.per_row("y", y, pair.rows), pair.rows, pair.source.mask, pair.dtype)
    question, labels = pose_question(pair, y, weights, key, groups, level, None)
    return checks.run(_label_mean, question, labels, pad(y, len(pair.padded()[1][0][0]), dtype=pair.dtype))
