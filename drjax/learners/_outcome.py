"""The outcome model as a learner: a Gaussian process of the labels that sets its own hyperparameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.batching import only_if
from drjax._base.cross_fitting import FOLDS
from drjax._base.programs import run
from drjax._base.pytrees import bind, optional, pytree, take
from drjax._base.results import Info, closed_form
from drjax._base.sampling import Sample, draw
from drjax._base.scaling import Labels as LabelUnits
from drjax._base.scaling import Scaler
from drjax._inputs.arrays import as_array, beside, float_type, ones, pad, padded_columns, padded_rows, trim
from drjax._inputs.checks import Checks, check_key, choice, count, limit_columns
from drjax._inputs.model import Inputs, Model, prior_scores
from drjax._inputs.tables import align_columns, column_names, find_origin
from drjax._outcome.basis import Centres, check_centres
from drjax._outcome.fitting import CENTRES, fit_outcome
from drjax._outcome.model import FittedOutcome, Outcome
from drjax._preprocessing.labelled import Preparation, Source, prepare_source
from drjax.folds import check_groups, fold_groups
from drjax.learners._glm import check_labels
from drjax.typing import Key, Labels, Predictor, Rows, Scalar, Vector, WeightsLike


@pytree
class OutcomeModel(Model):
    """A `Model` from `outcome`.

    Attributes:
        held_out: The score of each row that it was fitted to, from a fit without that row, its copies or its group.
            For more than two classes, that fit lacks the row's whole fold.
    """

    function: Outcome
    held_out: Array = optional()

    def _apply(self, method: Callable[[Outcome, Array], Array], x_new: Rows) -> Array:
        if self.info.converged.ndim:
            return jax.vmap(lambda model: model._apply(method, x_new))(self)
        return self.inputs.apply(jax.tree_util.Partial(method, self.function), x_new)

    def variance(self, x_new: Rows) -> Array:
        """The posterior variance of f at each row. For real labels, add `noise` for that of a new label."""
        return self._apply(Outcome.variance, x_new)

    def taper(self, x_new: Rows) -> Array:
        """1 within the source's range, and falling to 0 as a row's label becomes unknown beyond it."""
        return self._apply(Outcome.taper, x_new)

    @property
    def noise(self) -> Array:
        """The variance of a real label about f, or a count's variance over its mean."""
        return self.function.noise if self.info.converged.ndim == 0 else jax.vmap(lambda model: model.noise)(self)

    @property
    def relevance(self) -> Array:
        """Each column's weight in the kernels. They sum to 1."""
        return trim(self.function.basis.relevance, self.inputs.width, axis=-1)


def _in_callers_terms(
    fitted: FittedOutcome, source: Source, preparation: Preparation, x: Array, shrinkage: Array | float
) -> tuple[Outcome, Array]:
    """The model in the units of the caller's rows `x` and labels, and the held-out scores in those rows' order."""
    labels = preparation.labels
    model = replace(
        fitted.model,
        scaler=preparation.scaler,
        labels=LabelUnits(shrinkage * labels.restore(fitted.model.labels.mean), shrinkage * labels.spread),
    )
    # Strays and rows of no weight were never seen.
    latent = jnp.where(source.rows.mask[:, None], fitted.held_out, jnp.nan)
    latent = take(jnp.zeros_like(latent).at[source.rows.index].set(latent), preparation.original)
    unseen = jnp.isnan(latent)
    latent = only_if(unseen.any(), lambda: jnp.where(unseen, model.mean(x), latent), latent)
    return model, model.scores(latent)


def fit_in_place(
    given: Sample,
    key: Array,
    classes: int | None,
    folds: int | None = None,
    centres: Centres = CENTRES,
    shrinkage: Array | float = 1.0,
    counts: bool = False,
) -> tuple[Outcome, Array]:
    """The outcome model of labelled rows in any units, and their held-out scores. `folds` is for rows with groups."""
    uniform: Any = ones(given.weights, given.weights.dtype)
    given = replace(given, ratio=uniform)
    arguments = given, run(draw, key), np.array([True, not counts])
    source, preparation = run(prepare_source, *arguments, folds=folds or FOLDS, classes=classes)
    fitted = fit_outcome(source, classes, counts=counts, folds=folds, centres=centres)
    return run(_in_callers_terms, fitted, source, preparation, given.x, shrinkage)


def _status(model: Outcome) -> tuple[Info, Scaler]:
    """Also gives a scaler that does nothing, as the model has its own."""
    return closed_form(model.posterior.coef), model.scaler.in_own_units(centred=False)


def outcome(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 0.0,
    prior: Predictor | None = None,
    mask: Vector | None = None,
    *,
    classes: int | None = None,
    loss: str | None = None,
    groups: Vector | None = None,
    centres: int | Vector | None = None,
    key: Key | None = None,
) -> OutcomeModel:
    """A Gaussian process of the labels with nothing to tune: a line, plus an additive and a joint Matérn kernel.

    The evidence sets the noise and each part's amplitude, and the fit's slopes set each column's relevance. It is the
    model behind `learner="auto"`, `fit`'s imputed labels and risk, and `target_mean`.

    Args:
        weights: On any scale. They count as Kish's effective number of rows.
        penalty: The evidence sets the penalties. This one shrinks the fit towards the prior, by 1 / (1 + penalty).
        prior: For real labels, a function of x whose residuals are fitted.
        classes: None for real labels, or the number of classes, with labels as in `logistic`. The scores are then
            logits. More than two classes are each fitted against the rest.
        loss: "poisson" for counts and other amounts that are never negative. The scores are then the logarithms of
            their means, and `noise` is the variance over the mean.
        groups: One label per row. `held_out` then comes from five folds that keep each group together.
        centres: The number of rows that the kernels are built on, or those rows' positions. By default there are 128,
            and past 1,024 rows the joint kernel gets one for every 8 rows, up to 1,024 over all columns of `y`.

    >>> x = np.linspace(-2, 2, 200)
    >>> model = outcome(x, x**2 + 0.1 * np.cos(1000 * x))
    >>> print(f"{model(1.0):.1f}", model.variance(1.0) < 0.01 < model.variance(5.0), model.held_out.shape)
    1.0 True (200,)
    """
    counts = loss is not None and choice("loss", loss, {"poisson": True})
    if counts and classes is not None:
        raise ValueError('loss is "poisson", which is for counts. Drop it, or drop classes.')
    if prior is not None and (classes is not None or counts or not callable(prior)):
        raise ValueError(
            "prior must be a function of x, and goes only with real labels. Drop it, or drop classes and loss."
        )
    if isinstance(prior, Model):
        x = align_columns("x", x, prior.inputs.columns)
    checks = Checks()
    columns = column_names("x", x)
    x = checks.array("x", x)
    kept = checks.mask(mask, len(x), weights) if x.ndim else None
    table = checks.table("x", x, kept, weights, at_least=2, names="mask weights")
    (rows, width), dtype = table.x.shape, float_type(table.x)
    limit_columns("x", width)
    classes = None if classes is None else count("classes", classes, 2)
    y = checks.labels(y, rows, table.mask, classes, dtype)
    if counts:
        check_labels(checks, y, table.mask, losses.get("poisson"))
    offset = 0 if prior is None else checks.finite("prior(x)", prior_scores(prior, table.x, y.shape), table.mask)
    shrinkage = 1 / (1 + checks.number("penalty", penalty, dtype, at_least=0))

    size, key = padded_rows(table.x), check_key(key)
    origin = find_origin(table, dtype)
    centred = origin.subtract(table, size, padded_columns(table.x))
    given = Sample(centred, table.padded_weight(size, dtype), y=pad(y - offset, size, dtype=dtype))
    folds = None
    if groups is not None:
        codes, most = check_groups(groups, rows, table.mask)
        folds = min(FOLDS, most)
        given = replace(given, groups=pad(codes, size), fold=pad(fold_groups(codes, table, key, folds), size))
    function, held_out = fit_in_place(
        *checks.place((given, key)),
        classes,
        folds,
        check_centres(checks, centres, rows),
        shrinkage,
        counts,
    )
    info, scaler = run(_status, function)
    held_out = trim(held_out, rows)
    if prior is not None:
        held_out = beside((as_array("held_out", held_out) + offset).astype(dtype), held_out)
    function, held_out, info = checks.void((function, held_out, info))
    prior = prior if prior is None or isinstance(prior, Model) else bind(prior)
    inputs = Inputs(origin, scaler, None, width, columns)
    return OutcomeModel(function, inputs, info, prior, losses.get("log" if classes else loss or "squared"), held_out)
