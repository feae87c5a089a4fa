"""Refitting a linear model to labels that a better model imputes to the target's rows (Wang 2023)."""

from dataclasses import dataclass

from jax import Array

from drjax._base.programs import run
from drjax._inputs.arrays import float_type
from drjax._inputs.checks import Checks, count
from drjax._inputs.options import configure
from drjax._outcome.model import class_probabilities
from drjax.learners import LinearModel, logistic, ridge
from drjax.learners._problem import Method
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.typing import Predictor, Rows, Scalar, Scores, Vector

PRIOR_ROWS = 1.0  # for each coefficient


def imputed_labels(scores: Array, classes: int | None) -> Array:
    """Predictions as they are; or from logits, the second class's probability, or each one's if there are more."""
    if classes is None:
        return scores
    return class_probabilities(scores)[:, 1] if classes == 2 else class_probabilities(scores)


@dataclass(frozen=True)
class _OnImputedLabels(LearnerSettings):
    classes: int | None

    def configure(self, setup: Setup) -> Method:
        if self.classes is None:
            return configure(ridge, setup, {})
        # Probabilities are checked as real labels are.
        return configure(logistic, setup, {"classes": self.classes})._replace(classes=None)


def impute(
    prior: Predictor,
    x_target: Rows,
    scores: Scores,
    weights: Vector | None = None,
    *,
    classes: int | None = None,
    prior_rows: Scalar = PRIOR_ROWS,
    mask: Vector | None = None,
) -> LinearModel:
    """The `prior` plus the line that best fits the labels which another model's `scores` impute to the target's rows.

    It minimises Σ wⱼ loss(imputed labelⱼ, prior(xⱼ) + xⱼ·β + b) + prior_rows · (columns + 1)/2 · (‖β‖² + b²),
    as `ridge` or `logistic` would. So standardise the columns first.

    Args:
        scores: Predicted labels, or with `classes` logits, whose probabilities are then the labels.
        weights: How much each target row counts, where 1 is a whole row.
        prior_rows: As how many rows the pull towards the `prior` counts, for each coefficient. Less fits the given rows
            better, and new ones worse. For real labels, `fit` multiplies it by the noise's share of their variance.

    >>> x_target = np.linspace(0, 2, 1000)
    >>> print(f"{impute(np.zeros_like, x_target, x_target**2).coef[0]:.1f}")
    2.0
    """
    checks = Checks()
    scores = checks.array("scores", scores)
    classes = None if classes is None else count("classes", classes, 2)
    if classes is not None and scores.shape[1:] != (() if classes == 2 else (classes,)):
        raise ValueError(f"scores has shape {scores.shape}. Pass one logit per row for two classes, or one per class.")
    kept = checks.mask(mask, len(scores))
    labels = scores if classes is None else run(imputed_labels, 1.0 * scores, classes=classes)
    columns = checks.table("x_target", x_target, kept).x.shape[1]
    rows = len(scores) if kept is None else kept.sum()
    penalty = checks.number("prior_rows", prior_rows, float_type(scores), at_least=0) * (columns + 1) / rows
    return checks.void(train(_OnImputedLabels(classes), x_target, labels, weights, penalty, prior, mask))
