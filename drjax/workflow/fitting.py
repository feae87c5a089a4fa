"""The one call that does everything."""

from dataclasses import replace
from typing import Any

import numpy as np

from drjax import learners, losses
from drjax.base.arrays import Array, blank, float_type, is_traced, mean_one, pad, safe_sqrt, widen
from drjax.base.checks import Checks, as_array, choice, column_names, count
from drjax.base.model import Inputs, map_features
from drjax.base.programs import call
from drjax.base.pytrees import bind
from drjax.base.results import warn_unless_converged
from drjax.base.sampling import seed_of
from drjax.base.scaling import fit_scaler, minimal_scaler
from drjax.procedures.selection import RULES
from drjax.procedures.tuning import Data
from drjax.risk import normal_quantile
from drjax.workflow.assembly import Labels
from drjax.workflow.correction import select_and_refit
from drjax.workflow.recipes import default_loss, make_recipe, split_learner
from drjax.workflow.result import Fit
from drjax.workflow.weighting import resolve_weights, uniform_weights, with_columns


def _standardized_labels(y: Array, mask: Array | None, dtype: Any) -> tuple[Array, Labels]:
    """Each output is centred. They share one scale, so that the loss stays the caller's."""
    table = y.reshape(len(y), -1)
    scaler = fit_scaler([(table, mask)], dtype)
    spread = safe_sqrt((widen(scaler.scale) ** 2).mean())
    scaled = (scaler(table) * (scaler.scale / spread)).reshape(y.shape)
    return blank(scaled, mask), Labels(scaler.origin.reshape(y.shape[1:]), spread.astype(dtype))


def fit(
    x: Any,
    y: Any,
    x_target: Any,
    learner: Any = "ridge",
    weights: Any = "auto",
    key: Any = None,
    *,
    selection: str = "evidence",
    penalties: Any = None,
    correction_penalties: Any = None,
    folds: int = 5,
    loss: str | None = None,
    level: float = 0.95,
    sample_weight: Any = None,
    mask: Any = None,
    target_mask: Any = None,
    standardize: bool = True,
    jit: bool = True,
    **options: Any,
) -> Fit:
    """Fit on labelled source rows, and correct the fit for an unlabelled target.

    It standardises the columns and labels, estimates weights, tunes an unweighted model, and corrects that model with
    the weights as far as the held-out evidence supports. It assumes that p(y | x) is the same in both populations.

    Args:
        x, y: The source rows and their labels.
        x_target: The target rows. None gives the tuned unweighted model.
        learner: A name from `drjax.learners`, or a function with a learner's signature.
        weights: A name from `drjax.weights`, a function of (x_source, x_target), a `Weights`, or an array.
        key: A JAX key for folds and centres. None is a fixed key.
        selection: "evidence" blends the unweighted model, its corrections and the weighted model, and keeps the first
            if there is no shift or no overlap. "paper" takes the correction that is best in weighted
            cross-validation, or the weighted model if m_eff ≥ 0.8 m.
        penalties, correction_penalties: The grids of steps 1 and 3, from weak to strong, for standardised data.
        loss: The name of the loss that tunes the model and that `risk` estimates. The default is "squared", or "log"
            for logistic regression and "error" for the SVM.
        level: The coverage of `risk`'s interval.
        sample_weight: Weights that apply in every step, and multiply the shift's.
        mask, target_mask: Booleans that leave rows out.
        standardize: False hands the learner the columns and labels in their own units.
        jit: False loops in Python, for a learner that JAX can't trace.
        options: Keywords for the learner, such as `kernel`, `features` or `classes`.

    >>> rng = np.random.default_rng(0)
    >>> x, x_target = rng.normal(0, 1, 500), rng.normal(1, 0.3, 500)
    >>> result = fit(x, x**2 + rng.normal(0, 0.1, 500), x_target)
    >>> print(f"slope {result.unweighted.coef[0]:z.0f} unweighted, {result.model.coef[0]:.0f} corrected")
    slope 0 unweighted, 2 corrected
    """
    checks, columns = Checks(), column_names(x)
    choice("selection", selection, RULES)
    normal_quantile(level)
    function, options = split_learner(learner, options)
    features = options.pop("features", None)

    no_target = x_target is None
    x_target, target_mask = (x, mask) if no_target else (x_target, target_mask)
    (x, mask), (x_target, target_mask) = checks.samples(x, x_target, mask, target_mask, names=("x", "x_target"))
    samples = {"x_source": x, "x_target": x_target, "source_mask": mask, "target_mask": target_mask}
    rows, dtype = len(x), float_type(x, x_target)
    mapped = checks.finite("features(x)", map_features(features, x), mask)
    mapped_target = checks.finite("features(x_target)", map_features(features, x_target), target_mask)

    loss = loss or (default_loss(function, options, mapped, as_array("y", y)) if jit else "squared")
    recipe = make_recipe(checks, function, options, (penalties, correction_penalties), loss, dtype, jit)
    labels = Labels(np.zeros((), dtype), np.ones((), dtype))
    if loss in losses.CLASSIFICATION:
        y = checks.labels(y, rows, mask, count("classes", options.get("classes") or 2, 2))
    else:
        y = checks.labels(y, rows, mask)
        y, labels = _standardized_labels(y, mask, dtype) if standardize else (y, labels)
    base = mean_one(checks.weights(sample_weight, rows, mask, "sample_weight"), mask)
    folds = min(count("folds", folds, 2), rows)

    found, estimated = (
        (uniform_weights(checks, x, mask), True) if no_target else resolve_weights(checks, weights, samples, key)
    )
    shift = blank(as_array("weights", found.values), mask)

    scaler = fit_scaler([(mapped, mask)], dtype) if standardize else minimal_scaler(mapped, mask, dtype)
    source, kept = scaler.padded(mapped, mask)
    y, base, shifted = (pad(values.astype(dtype), len(kept)) for values in (y, base, mean_one(base * shift, mask)))
    data, target = Data(source, y, base, shifted, kept), scaler.padded(mapped_target, target_mask)
    portable = jit and function is learners.ridge
    inputs = Inputs(scaler, None, x.shape[1], columns, jit, portable)
    run = bind(
        select_and_refit,
        outside=found.outside,
        unshifted=estimated & (abs(shift - blank(np.ones(rows, dtype), mask)) < 1e-6).all(),
        seed=seed_of(key),
        rule=selection,
        folds=folds,
        level=str(level),
    )
    arguments = recipe, data, target, inputs, labels, checks.valid
    models, verdict = call(run, *arguments, portable=True) if portable else run(*arguments)
    # The caller's features join only now, as they may hold what NumPy can't, such as a JAX key.
    inputs = replace(inputs, features=None if features is None else bind(features))
    model, unweighted, weighted = (replace(own, inputs=inputs) for own in models)
    if not is_traced(verdict) and np.isnan(np.asarray(verdict.risk.value)):
        # A trace turns a bad option into NaN. Outside one, the learner can name the fault.
        recipe.first(data.x, data.y, mask=data.mask, penalty=recipe.first_grid["penalty"].min())
    warn_unless_converged("fit's model", model.info, "Pass stronger penalties, or raise the learner's max_steps.")
    found = with_columns(found, columns)
    return Fit(model, unweighted, weighted, found, **verdict._asdict(), samples=samples, columns=columns)
