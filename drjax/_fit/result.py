"""What `fit` returns, and how it explains itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.pytrees import optional, pytree, static
from drjax._base.results import Info, Risk, Weights
from drjax._fit.aggregation import row_losses
from drjax._fit.candidates import Candidates
from drjax._fit.combination import Choices, Combined
from drjax._fit.functions import finish_models
from drjax._fit.learners import Function, Learner
from drjax._inputs.arrays import is_traced
from drjax._inputs.model import Model
from drjax._inputs.tables import Columns
from drjax._preprocessing.labelled import Preparation, Source
from drjax._preprocessing.overlap import NO_OVERLAP
from drjax.diagnostics import Diagnostics, diagnose, name_columns

_LISTED_COLUMNS = 5


@pytree
class Selection:
    """How the model was chosen. The candidates are the unweighted model, its corrections, and the weighted model.

    Attributes:
        shares: Each candidate's part in the model. They sum to 1.
        risks: Each candidate's weighted held-out loss.
        unweighted_penalty, weighted_penalty: The baselines' penalties, for standardised columns and labels.
        correction_penalties: The corrections' penalties.
        effective_sample_size, rows: m_eff and m.
        unshifted: Whether the weights' estimator found no shift. It is only reported, and changes nothing.
        strays: How many source rows were left out for an isolated far cell that their label contradicts.
        outcome_share: How far the outcome model counts beside the linear model, in the predictions if `nonlinear`,
            and otherwise in the labels that were imputed on the target rows.
        corrected: False if there was no target to correct for.
        rule: "evidence", "reweighting" or "paper".
        nonlinear: Whether the learner was "auto".
        relevance: For "auto", each column's weight in the outcome model's kernels. They sum to 1. It is None
            with `features`.
    """

    shares: Array
    risks: Array
    unweighted_penalty: Array
    weighted_penalty: Array
    correction_penalties: Array
    effective_sample_size: Array
    rows: Array
    unshifted: Array
    strays: Array
    outcome_share: Array
    corrected: Array
    rule: str = static()
    nonlinear: bool = static()
    relevance: Array = optional()


@pytree
class HeldOutScores:
    """`model`'s scores on the source rows at `index` (where `mask` holds), from candidates fitted without them.

    Under `weights`, those rows stand for the target.
    """

    scores: Array
    index: Array
    mask: Array
    weights: Array


def report(
    learner: Learner,
    candidates: Candidates,
    model: Combined,
    source: Source,
    preparation: Preparation,
    origin: Array,
    shifted: Array,
    choices: Choices,
) -> tuple[list[tuple[Function, Info]], tuple[Selection, HeldOutScores]]:
    """The three models' functions with their statuses, how the first was chosen, and its held-out scores."""
    rows, subsample, labels = source.rows, source.subsample, preparation.labels
    losses = row_losses(learner.loss, labels.restore(rows.y), labels.restore(candidates.held_out), rows.mask)
    selection = Selection(
        model.shares,
        losses @ rows.importance_weights,
        candidates.penalties[0],
        candidates.penalties[1],
        learner.correction_penalties,
        preparation.effective_rows,
        preparation.rows,
        ~shifted,
        preparation.strays.sum(),
        model.outcome_share,
        jnp.asarray(choices.has_target),
        choices.selection,
        choices.nonlinear,
    )
    scores = labels.restore(source.in_subsample(model.held_out))
    weights = subsample.importance_weights * subsample.mask.sum(dtype=scores.dtype)
    functions = finish_models(learner, candidates, model.function, model.shares, preparation, origin)
    return functions, (selection, HeldOutScores(scores, subsample.index, subsample.mask, weights))


@pytree
class Fit:
    """The result of `fit`. Print it for a summary.

    Attributes:
        model: The doubly robust model, in the caller's units.
        unweighted, weighted: The two baselines, each tuned for itself.
        weights: Target density over source density.
        risk: The error of `model` on the target.
        source_risk: Its held-out error on the source, which is what ignoring the shift would report.
        selection: How `model` was chosen. `choice` says it in words.
        held_out: Held-out scores, which can calibrate `drjax.conformal`.
    """

    model: Model
    unweighted: Model
    weighted: Model
    weights: Weights
    risk: Risk
    source_risk: Array
    selection: Selection
    held_out: HeldOutScores
    samples: dict[str, Any]
    columns: Columns = static()

    @property
    def choice(self) -> str:
        """What was chosen and why, in one line."""
        chosen, outside, converged = jax.device_get((self.selection, self.weights.outside, self.weights.info.converged))
        if chosen.shares.ndim > 1:
            raise ValueError("This is a batch of fits. Pick one with jax.tree.map(lambda leaf: leaf[0], fits).")
        remarks = {
            "The weights are near uniform, as no shift was found.": chosen.unshifted and chosen.corrected,
            f"{outside:.0%} of the target has no overlap with the source.": outside >= NO_OVERLAP,
            f"Left out {chosen.strays:,} source row(s) whose label contradicts a far cell.": chosen.strays,
            "The weights' solver did not converge.": not converged,
        }
        return " ".join([_reason(chosen), *(remark for remark, applies in remarks.items() if applies)])

    @property
    def diagnostics(self) -> Diagnostics:
        """Computed on request, from the arrays that `fit` was given."""
        return name_columns(diagnose(weights=self.weights, **self.samples), self.columns)

    def summary(self) -> str:
        return describe(self, self.choice, self.diagnostics)

    def __str__(self) -> str:
        concrete = np.ndim(self.source_risk) == 0 and not is_traced(self.source_risk)
        return self.summary() if concrete else repr(self)


def _reason(chosen: Selection) -> str:
    shares, risks = chosen.shares, chosen.risks
    rows = f"{chosen.effective_sample_size:,.0f} effective rows of {chosen.rows:,}"
    if chosen.nonlinear:
        share = chosen.outcome_share
        return f"Blended a linear model ({1 - share:.0%}) with the nonlinear outcome model ({share:.0%}), on {rows}."
    if not chosen.corrected:
        return "Kept the unweighted model: no target was given."
    if chosen.rule == "paper":
        if shares[-1] == 1:
            return f"Used the weighted model: the weights leave {rows}, so the prior isn't needed."
        penalty = chosen.correction_penalties[shares.argmax() - 1]
        return f"Corrected the unweighted model with penalty {penalty:.2g}, the best in cross-validation on {rows}."
    gain = 1 - np.nanmin(risks[1:]) / max(risks[0], np.finfo(risks.dtype).tiny)
    evidence = f"lowered the held-out loss by {gain:.1%}" if gain > 0 else "didn't lower the held-out loss"
    imputed = f" Refitted it to the target's imputed labels ({chosen.outcome_share:.0%} from the outcome model)."
    imputed = imputed if chosen.outcome_share > 0 else ""
    return (
        f"Blended the unweighted model ({shares[0]:.0%}), its corrections ({shares[1:-1].sum():.0%}) and the weighted "
        f"model ({shares[-1]:.0%}): on {rows}, the best alternative {evidence}.{imputed}"
    )


def _most_relevant(fit: Fit) -> list[str]:
    if fit.selection.relevance is None:
        return []
    relevance = np.asarray(fit.selection.relevance)
    names = fit.columns or [f"x{column}" for column in range(len(relevance))]
    largest = (f"{names[column]} {relevance[column]:.0%}" for column in np.argsort(-relevance)[:_LISTED_COLUMNS])
    return [f"Most relevant to the outcome model: {', '.join(largest)}."]


def describe(fit: Fit, choice: str, diagnostics: Diagnostics | None) -> str:
    risk, loss = fit.risk, losses.of_model(fit.model).title
    expected = (
        f"Expected {loss} on the target: {risk.value:.4g} (interval {risk.lower:.4g} to {risk.upper:.4g}). "
        f"On the source it is {fit.source_risk:.4g}."
    )
    return "\n".join([choice, *_most_relevant(fit), expected, *([] if diagnostics is None else [str(diagnostics)])])
