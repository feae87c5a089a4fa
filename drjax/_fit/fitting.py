"""The one call that does everything."""

from typing import Any

import numpy as np

from drjax._base.pytrees import bind
from drjax._fit.assembly import model_type
from drjax._fit.imputation import Role
from drjax._fit.reading import gather, read_folds
from drjax._fit.recipe import Plan, make_plan, split_learner
from drjax._fit.result import Fit
from drjax._fit.selection import RULES
from drjax._fit.stages import Settings, run_stages
from drjax._fit.weighting import resolve_weights, uniform_weights
from drjax._inputs.checks import choice, normal_quantile
from drjax._inputs.model import Inputs, map_features
from drjax._inputs.options import is_built_in
from drjax._inputs.tables import Origin, Table, find_origin
from drjax._inputs.warnings import warn_unless_converged
from drjax._networks.options import has_own_network
from drjax._preprocessing.pair import Pair, pad_tables
from drjax.learners._train import Setup


def _mapped(pair: Pair, features: Any) -> tuple[Table, Table]:
    if features is None:
        return pair.source, pair.target
    source, target = (
        Table(pair.checks.finite(f"features({name})", map_features(features, own.x), own.mask), own.weight)
        for name, own in (("x", pair.source), ("x_target", pair.target))
    )
    return source, target


def _padded(pair: Pair, tables: tuple[Table, Table], plan: Plan, standardize: bool) -> tuple[Origin, list[Any]]:
    if standardize and tables[0] is pair.source:
        return pair.padded(own_width=plan.own_width, dense=plan.dense)
    origin = find_origin(tables[0], pair.dtype, only_far=not standardize)
    return origin, pad_tables(*tables, origin, plan.own_width, plan.dense)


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
    folds: Any = 5,
    loss: Any = None,
    level: float = 0.95,
    sample_weight: Any = None,
    target_weight: Any = None,
    groups: Any = None,
    mask: Any = None,
    target_mask: Any = None,
    standardize: bool = True,
    jit: bool = True,
    **options: Any,
) -> Fit:
    """Fit on labelled source rows, and correct the fit for an unlabelled target.

    It standardises the columns and labels, estimates weights, tunes an unweighted model, and corrects that model as far
    as the held-out evidence supports: with the weights, and with a nonlinear model of the labels, the outcome model.
    It assumes that p(y | x) is the same in both populations.

    Args:
        x, y: The source rows and their labels.
        x_target: The target rows. None gives the tuned unweighted model.
        learner: "auto" for the best predictions, linear or not, with `classes=` if the labels are classes; a name from
            `drjax.learners`; a Flax NNX or Equinox module; or a function with a learner's signature. With either of
            the last two, a row may be an image or a sequence, which is left in its own units.
        weights: A name from `drjax.weights`, a function of (x_source, x_target), a `Weights`, or an array.
        key: A JAX key for folds and centres. None is a fixed key.
        selection: "evidence" blends the unweighted model, its corrections and the weighted model, and keeps the first
            if there is no shift or no overlap. It then refits ridge or logistic regression to the target rows' imputed
            labels, unless you set the grids, another loss, `fit_intercept` or `standardize`. "reweighting" leaves that
            refit out. "paper" takes the correction that is best in weighted cross-validation, or the weighted model if
            m_eff ≥ 0.8 m.
        penalties, correction_penalties: The grids of steps 1 and 3, from weak to strong, for standardised data.
        folds: A number of folds; masks from `drjax.folds`; or one fold number per row.
        loss: The loss that tunes the model and that `risk` estimates: a name from `drjax.losses`, or a function of
            (y, scores). The default is "squared", or "log" for logistic regression and "error" for the SVM. "glm"
            also trains in it. It and your own learner get their labels whole, unless the loss is "squared" or
            "absolute".
        level: The coverage of `risk`'s interval.
        sample_weight, target_weight: The rows' own weights, such as survey weights. They apply in every step, and
            count once: the shift is measured from the weighted source to the weighted target.
        groups: One label per source row, such as its subject. A group's rows are held out together, and err together.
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
    choice("selection", selection, RULES)
    function, options = split_learner(learner, options)
    features, quantile, no_target = options.pop("features", None), normal_quantile(level), x_target is None
    key = options.pop("key", key) if is_built_in(function) else key
    if no_target:
        x_target, target_mask, target_weight = x, mask, sample_weight
    any_shape = has_own_network(options) or (callable(function) and not is_built_in(function))
    pair = Pair.labelled(x, x_target, mask, target_mask, sample_weight, target_weight, key, weights, any_shape)
    checks, dtype, kept = pair.checks, pair.dtype, pair.source.mask
    folds, fold = read_folds(pair, folds, groups)
    tables, y = _mapped(pair, features), checks.array("y", y)
    setup = Setup(checks, dtype, pair.rows, tables[0].x.shape[1], pair.row_shape)
    plan = make_plan(setup, function, options, (penalties, correction_penalties), loss, jit, (y, kept))
    if plan.role is Role.IMPUTES and not (standardize and selection == "evidence"):
        plan = plan._replace(role=Role.RISK_ONLY)
    if plan.role is Role.PREDICTS and selection != "evidence":
        raise ValueError(f'selection is {selection!r}, which has no meaning for learner="auto". Drop one of the two.')
    y = setup.labels(y, kept, plan.classes, plan.check_labels)
    found, overlap = uniform_weights(pair) if no_target else resolve_weights(pair, weights, key)

    # The cells of an image or a sequence share their unit.
    scaled = bool(standardize) and not pair.row_shape, bool(standardize) and not plan.whole_labels
    origin, padded = _padded(pair, tables, plan, scaled[0])
    data, width = gather(pair, padded, y, found.values, fold), padded[0][0].shape[1]
    shifted: Any = np.True_ if found.shifted is None else found.shifted
    settings = Settings(folds, selection, quantile, scaled)
    fitted, scaler, verdict = run_stages(plan, data, origin.point(width), overlap, shifted, settings)
    fitted, verdict = checks.void((fitted, verdict))

    features, recipe = None if features is None else bind(features), plan.recipe
    inputs = Inputs(origin, scaler, features, pair.width, pair.columns, recipe.traceable, pair.row_shape)
    model, unweighted, weighted = (model_type(own)(own, inputs, info, None, recipe.loss) for own, info in fitted)
    warn_unless_converged("fit's model", model.info, "Pass stronger penalties, or call the learner on its own.")
    samples = {"x_source": pair.source.x, "x_target": pair.target.x, "target_weight": pair.target.weight}
    return Fit(model, unweighted, weighted, found, *verdict, samples | {"key": pair.key}, pair.columns)
