"""The one call that does everything."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from drjax._base.cross_fitting import FOLDS
from drjax._base.programs import run
from drjax._base.pytrees import bind
from drjax._fit.candidates import fit_candidates
from drjax._fit.combination import Choices, combine
from drjax._fit.functions import model_type
from drjax._fit.learners import split_learner
from drjax._fit.request import read_own_tables, read_request
from drjax._fit.result import Fit, report
from drjax._fit.samples import prepare_samples, read_folds, with_own_rows
from drjax._fit.target_risk import risk_by_labels, risk_by_losses
from drjax._fit.weighting import resolve_weights, uniform_weights
from drjax._inputs.arrays import trim
from drjax._inputs.checks import choice, normal_quantile
from drjax._inputs.model import Inputs, OwnInputs
from drjax._inputs.options import is_built_in
from drjax._inputs.tables import column_names
from drjax._inputs.warnings import warn_unless_converged
from drjax._networks.options import has_own_network
from drjax._outcome.basis import check_centres
from drjax._outcome.fitting import CENTRES, fit_outcome
from drjax._preprocessing.pair import Pair
from drjax.inference._expectation import Question
from drjax.losses import LossFunction
from drjax.typing import Key, Labels, Learner, Network, Rows, Vector, WeightEstimator, WeightsLike


def _eagerly[T](stage: Callable[..., T], *args: Any, **options: Any) -> T:
    return stage(*args, **options)


def fit(
    x: Rows,
    y: Labels,
    x_target: Rows | None,
    learner: str | Learner | Network = "ridge",
    weights: str | WeightEstimator | WeightsLike = "auto",
    key: Key | None = None,
    *,
    selection: str = "evidence",
    penalties: Vector | None = None,
    correction_penalties: Vector | None = None,
    folds: int | Vector = FOLDS,
    loss: str | LossFunction | None = None,
    level: float = 0.95,
    sample_weight: Vector | None = None,
    target_weight: Vector | None = None,
    groups: Vector | None = None,
    mask: Vector | None = None,
    target_mask: Vector | None = None,
    standardize: bool = True,
    jit: bool = True,
    learner_rows: tuple[Rows, Rows | None] | None = None,
    **options: Any,
) -> Fit:
    """Fit on labelled source rows, and correct the fit for an unlabelled target.

    It standardises the columns and labels, estimates weights, tunes an unweighted model, and corrects that model as far
    as the held-out evidence supports: with the weights, and with a nonlinear model of the labels, the outcome model.
    It assumes that p(y | x) is the same in both populations.

    Args:
        x, y: The source rows and their labels.
        x_target: The target rows. None gives the tuned unweighted model.
        learner: "auto" for a line blended with the outcome model, with `classes=` if the labels are classes, or
            `loss="poisson"` if they are counts or other amounts that are never negative; a name
            from `drjax.learners`; a Flax NNX or Equinox module; or a function with a learner's signature. With either
            of the last two, a row may be an image or a sequence, which is left in its own units.
        weights: A name from `drjax.weights`, a function of (x_source, x_target), a `Weights`, or an array.
        key: A JAX key for folds and centres. None is a fixed key.
        selection: "evidence" blends the unweighted model, its corrections and the weighted model, as `aggregate` does.
            It then refits ridge or logistic regression to the target rows' imputed labels, as `impute` does.
            "reweighting" leaves that refit out. "paper" takes the correction that is best in weighted cross-validation,
            or the weighted model if m_eff ≥ 0.8 m.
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
        learner_rows: With `jit=False`, arrays or frames of any kind that your own learner gets in place of `x` and
            `x_target`, row for row. The models then take such tables. The weights and the risk still use `x`.
        options: Keywords for the learner, such as `kernel`, `features` or `classes`. "auto" also takes `centres`, as
            `learners.outcome` does.

    >>> rng = np.random.default_rng(0)
    >>> x, x_target = rng.normal(0, 1, 500), rng.normal(1, 0.3, 500)
    >>> result = fit(x, x**2 + rng.normal(0, 0.1, 500), x_target)
    >>> print(f"slope {result.unweighted.coef[0]:z.0f} unweighted, {result.model.coef[0]:.0f} corrected")
    slope 0 unweighted, 2 corrected
    """
    choice("selection", selection, dict.fromkeys(("evidence", "reweighting", "paper")))
    quantile = normal_quantile(level)
    function, options, nonlinear = split_learner(learner, options, loss, selection)
    features = options.pop("features", None)
    centres = options.pop("centres", None) if nonlinear else CENTRES
    key = options.pop("key", key) if is_built_in(function) else key
    no_target = x_target is None
    if no_target:
        x_target, target_mask, target_weight = x, mask, sample_weight
    any_shape = has_own_network(options) or not is_built_in(function)
    pair = Pair.labelled(x, x_target, mask, target_mask, sample_weight, target_weight, key, weights, any_shape)
    folding = read_folds(pair, folds, groups)
    centres = check_centres(pair.checks, centres, pair.rows)
    grids = penalties, correction_penalties
    request = read_request(pair, y, function, options, features, grids, loss, standardize=bool(standardize), jit=jit)
    trained = request.learner
    with_learner = run if trained.traceable else _eagerly
    own_tables = None if learner_rows is None else read_own_tables(pair, trained, learner_rows, no_target)

    # Estimate the weights, and prepare the rows.
    found, overlap = uniform_weights(pair) if no_target else resolve_weights(pair, weights, key)
    rows = request.tables, request.y, found.values, overlap, folding, trained.classes, request.standardize
    source, target, preparation = prepare_samples(pair, *rows, source_is_target=no_target, mapped=features is not None)
    labels = preparation.labels
    learners_source = source if own_tables is None else with_own_rows(source, own_tables[0])
    learners_target = target if own_tables is None else with_own_rows(target, own_tables[1])

    # Cross-fit the candidates and the outcome model. Then aggregate them, and impute.
    candidates = with_learner(fit_candidates, trained, learners_source, labels, pair.key, folds=folding.number)
    counts = trained.loss.logarithmic
    outcome = fit_outcome(
        source,
        trained.classes,
        counts=counts,
        folds=folding.held_together,
        all_rows=nonlinear,
        centres=centres,
    )
    question = Question.of(source, target, outcome, overlap, quantile)
    choices = Choices(folding.number, selection, nonlinear, np.bool_(not no_target))
    combined, on_target = with_learner(
        combine, trained, candidates, question, learners_target, labels, pair.key, choices
    )

    # Estimate the risk.
    if trained.loss.power is None and not counts:
        risks = risk_by_losses(question, combined.held_out, trained.loss, labels, folding.held_together)
    else:
        risks = run(risk_by_labels, question, combined.held_out, on_target, trained.loss, labels)

    # Give it all back in the caller's units.
    origin = request.origin.point(source.rows.x.shape[1])
    shifted = np.True_ if found.shifted is None else found.shifted
    functions, reported = with_learner(
        report, trained, candidates, combined, source, preparation, origin, shifted, choices
    )
    if nonlinear and features is None:
        relevance = trim(outcome.model.basis.relevance, len(request.origin.coarse))
        reported = replace(reported[0], relevance=relevance), reported[1]
    functions, risks, reported = pair.checks.void((functions, risks, reported))
    features = None if features is None else bind(features)
    inputs: Any = Inputs(
        request.origin, preparation.scaler, features, pair.width, pair.columns, trained.traceable, pair.row_shape
    )
    if own_tables is not None:
        inputs = OwnInputs(column_names("learner_rows", own_tables[0]))
    model, unweighted, weighted = (model_type(part)(part, inputs, info, None, trained.loss) for part, info in functions)
    warn_unless_converged("fit's model", model.info, "Pass stronger penalties, or call the learner on its own.")
    samples = {"x_source": pair.source.x, "x_target": pair.target.x, "target_weight": pair.target.weight}
    return Fit(model, unweighted, weighted, found, *risks, *reported, samples | {"key": pair.key}, pair.columns)
