"""A fitted function of new rows, in the caller's units."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
from jax import Array
from jaxtyping import PyTree

from drjax._base.blocks import map_blocks
from drjax._base.pytrees import pytree, static
from drjax._base.results import Info
from drjax._base.scaling import Scaler
from drjax._inputs.arrays import Numbers, as_array, beside, is_traced, padded_rows, trim
from drjax._inputs.checks import Checks
from drjax._inputs.tables import Columns, Origin, Table, align_columns, flatten_rows
from drjax.typing import Predictor, Rows


def map_features(features: Callable[[Any], Any] | None, x: Numbers) -> Numbers:
    if features is None:
        return x
    mapped = as_array("features(x)", features(x))
    if mapped.ndim not in (1, 2) or mapped.shape[0] != x.shape[0]:
        raise ValueError(f"features(x) has shape {mapped.shape} for {x.shape[0]} rows. Return (rows, features).")
    return mapped[:, None] if mapped.ndim == 1 else mapped


def prior_scores(prior: Callable[[Any], Any], x: Numbers, shape: tuple[int, ...]) -> Numbers:
    """The prior's scores on `x`, in the shape of the model's own."""
    scores = as_array("prior(x)", prior(x))
    if scores.shape not in (shape, (*shape, 1)) and (*scores.shape, 1) != shape:
        raise ValueError(f"prior(x) has shape {scores.shape}. Return one score per label, of shape {shape}.")
    return scores.reshape(shape)


def _predict(function: Callable[[Array], Array], scaler: Scaler, x: Array) -> Array:
    return map_blocks(lambda x: function(scaler(x)), x)


@pytree
class Inputs:
    """How the caller's rows become what a fitted function sees: align, map to features, centre, pad and scale."""

    origin: Origin
    scaler: Scaler
    features: Callable[[Any], Any] | None
    width: int = static()
    columns: Columns = static()
    traceable: bool = static(default=True)
    row_shape: tuple[int, ...] = static(default=())

    def centred(self, x: Numbers, rows: int) -> Any:
        return self.origin.subtract(Table(map_features(self.features, x)), rows, len(self.scaler.scale))

    def apply(self, function: Callable[[Array], Array], x: Any, prior: Callable[[Any], Any] | None = None) -> Array:
        """`function` of the prepared rows, plus `prior` of the rows as they are. A single row gives one score."""
        checks = Checks()
        x = checks.array("x_new", align_columns("x_new", x, self.columns))
        shape = self.row_shape or (self.width,)
        single = x.ndim == 0 or (x.shape == shape and self.width > 1)
        rows = x
        if single:
            rows = x.reshape(1, *x.shape or (1,))
        elif x.ndim == 1:
            rows = x[:, None]
        if rows.shape[1:] != shape:
            fitted = f"rows of shape {shape}" if self.row_shape else f"{self.width} columns"
            raise ValueError(f"x_new has shape {x.shape} but the fit had {fitted}. Pass the same columns.")
        x = flatten_rows(rows if is_traced(rows) else checks.finite("x_new", rows))[0]
        ready = self.centred(x, padded_rows(x) if self.traceable else len(x))
        found = checks.run(_predict, function, self.scaler, ready) if self.traceable else function(self.scaler(ready))
        scores = trim(found, x.shape[0])
        if prior is not None:
            total = as_array("scores", scores) + prior_scores(prior, rows, scores.shape)
            scores = beside(total.astype(scores.dtype), scores)
        return beside(as_array("scores", scores)[0], scores) if single else scores


@pytree
class OwnInputs:
    """For a function of the caller's own kind of table, which gets it as it is."""

    columns: Columns = static()
    features: None = static(default=None)

    def apply(self, function: Callable[[Any], Array], x: Any, prior: None = None) -> Array:
        return function(align_columns("x_new", x, self.columns))


class NamedLoss(Protocol):
    """What a model needs of a `losses.Loss`, which belongs to a higher layer."""

    @property
    def name(self) -> str | Callable[..., Array]: ...


@pytree
class Model:
    """A fitted model. `model(x_new)` gives raw scores: predictions, margins, logits or density ratios.

    A batch of models, such as `vmap` returns, gives a batch of scores.

    Attributes:
        info: The solver's status.
        prior: The model that this one corrects, if any. Its scores are included.
    """

    function: PyTree  # callable on the prepared rows
    inputs: Inputs
    info: Info
    prior: Predictor | None = None
    criterion: NamedLoss | None = None

    @property
    def loss(self) -> str | Callable[..., Array]:
        """The name of the loss by which `cross_validate` scores this model by default, or your own function."""
        return "squared" if self.criterion is None else self.criterion.name

    def __call__(self, x_new: Rows) -> Array:
        if self.info.converged.ndim:
            return jax.vmap(lambda model: model(x_new))(self)
        return self.inputs.apply(self.function, x_new, self.prior)
