"""`fit`'s programs, in order. They are apart so that a new learner or grid compiles only those that call it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jax import Array

from drjax._base.programs import run
from drjax._base.results import Info
from drjax._base.scaling import Scaler
from drjax._fit.assembly import assemble
from drjax._fit.imputation import Role, model_labels, refine_outcome
from drjax._fit.recipe import Plan
from drjax._fit.trial import Data, draw_trial, without_blanks
from drjax._fit.tuning import refit, tune
from drjax._fit.verdict import Verdict, judge
from drjax._preprocessing.overlap import Overlap

T = TypeVar("T")


class Settings(NamedTuple):
    folds: int
    rule: str
    quantile: float
    standardize: tuple[bool, bool]  # the columns, and the labels


def run_stages(
    plan: Plan, data: Data, origin: Any, overlap: Overlap, shifted: Array, settings: Settings
) -> tuple[list[tuple[Any, Info]], Scaler, Verdict]:
    """The functions of the three models with their statuses, the scaler that they expect, and the verdict."""
    recipe, role, (folds, rule, quantile, standardize) = plan.recipe, plan.role, settings

    def with_learner(stage: Callable[..., T], *args: Any, **options: Any) -> T:
        return run(stage, *args, **options) if recipe.traceable else stage(*args, **options)

    trial, everything, scaler, tally = run(draw_trial, data, folds=folds, standardize=standardize, classes=plan.classes)
    if not recipe.traceable:
        trial, everything = run(without_blanks, trial, everything)
    candidates, final = with_learner(tune, recipe, trial, folds=folds)
    own_folds = data.fold is not None or data.groups is not None
    beliefs = outcome = None
    if role is not Role.RISK_ONLY or recipe.loss.power is not None:
        beliefs = model_labels(trial, plan.classes, all(standardize), folds if own_folds else None)
        outcome = beliefs.outcome
    if everything is not None:
        final = with_learner(refit, recipe, trial, everything, final.positions, folds=folds)
        outcome = run(refine_outcome, outcome, trial, everything) if role is Role.PREDICTS else outcome

    penalties = recipe.first_grid, recipe.second_grid, final.positions
    evidence = candidates, beliefs, trial, tally, overlap, shifted, penalties, recipe.loss
    verdict, extra = run(judge, *evidence, folds=folds, own_folds=own_folds, rule=rule, role=role, quantile=quantile)
    parts = final, verdict.selection, outcome, extra, trial.labels, (scaler, origin)
    return with_learner(assemble, *parts, role=role, traceable=recipe.traceable), scaler, verdict
