"""A fitted function of new rows, in the caller's units."""

from collections.abc import Callable
from typing import Any

import jax

from drjax.base.arrays import Array, is_traced, to_device, trim
from drjax.base.checks import Checks, Columns, align_columns, as_array
from drjax.base.engines import ops
from drjax.base.programs import call
from drjax.base.pytrees import pytree, static
from drjax.base.results import Info
from drjax.base.scaling import Scaler


@pytree
class Inputs:
    """How the caller's rows become what a fitted function sees: align, map to features, scale."""

    scaler: Scaler
    features: Callable[[Array], Array] | None
    width: int = static()
    columns: Columns = static()
    traceable: bool = static(default=True)
    portable: bool = static(default=False)

    def rows(self, x: Any) -> tuple[Array, bool]:
        """`x` as a checked table, and whether it was a single row."""
        x = as_array("x_new", align_columns("x_new", x, self.columns))
        single = x.ndim == 0 or (x.ndim == 1 and self.width > 1)
        x = x.reshape(1, -1) if single else x[:, None] if x.ndim == 1 else x
        if x.ndim != 2 or x.shape[1] != self.width:
            raise ValueError(f"x_new has shape {x.shape} but the fit had {self.width} columns. Pass the same columns.")
        return (x if is_traced(x) else Checks().finite("x_new", x)), single

    def apply(self, function: Callable[[Array], Array], x: Array) -> jax.Array:
        """`function` of the prepared rows, as one program for a range of row counts."""
        mapped = map_features(self.features, x)
        if not self.traceable:
            return function(self.scaler(mapped))
        return trim(call(function, self.scaler.padded(mapped, None)[0], portable=self.portable), len(x))


def map_features(features: Callable[[Array], Array] | None, x: Array) -> Array:
    if features is None:
        return x
    mapped = as_array("features(x)", features(x))
    if mapped.ndim not in (1, 2) or len(mapped) != len(x):
        raise ValueError(f"features(x) has shape {mapped.shape} for {len(x)} rows. Return (rows, features).")
    return mapped[:, None] if mapped.ndim == 1 else mapped


def prior_scores(prior: Callable[[Array], Array], x: Array, shape: tuple[int, ...]) -> Array:
    """The prior's scores on `x`, in the shape of the model's own."""
    scores = as_array("prior(x)", prior(x))
    if scores.shape not in (shape, (*shape, 1)) and (*scores.shape, 1) != shape:
        raise ValueError(f"prior(x) has shape {scores.shape}. Return one score per label, of shape {shape}.")
    return scores.reshape(shape)


@pytree
class Model:
    """A fitted model. `model(x_new)` gives raw scores: predictions, margins, logits or density ratios.

    A batch of models, such as `vmap` returns, gives a batch of scores.

    Attributes:
        info: The solver's status.
        prior: The model that this one corrects, if any. Its scores are included.
        loss: The name of the loss by which `cross_validate` scores this model by default.
    """

    function: Any
    inputs: Inputs
    info: Info
    prior: Callable[[Array], Array] | None = None
    loss: str = static(default="squared")

    def __call__(self, x_new: Any) -> jax.Array:
        if self.info.converged.ndim:
            return ops.vmap(lambda model: model(x_new))(self)
        x, single = self.inputs.rows(x_new)
        scores = self.inputs.apply(self.function, x)
        if self.prior is not None:
            offset = prior_scores(self.prior, x, scores.shape)
            scores = to_device(as_array("scores", scores) + offset, scores.dtype)
        return to_device(as_array("scores", scores)[0]) if single else scores
