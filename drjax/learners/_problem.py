"""What a learner's core is given, and how a learner describes itself to the boundary and to `fit`."""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from drjax._base.pytrees import Bound, pytree, static
from drjax._base.sampling import Sample
from drjax._inputs.model import Model


class Intercept(Enum):
    FREE = auto()
    PENALIZED = auto()
    NONE = auto()

    @staticmethod
    def choose(fit_intercept: bool, has_prior: bool) -> Intercept:
        if not fit_intercept:
            return Intercept.NONE
        return Intercept.PENALIZED if has_prior else Intercept.FREE


@pytree
class Problem:
    """Minimise Σ costᵢ · loss(yᵢ, offsetᵢ + δ(xᵢ)) + penalty/2 · ‖δ‖² over δ, where costᵢ = weightᵢ / rows.

    Attributes:
        x: The padded rows, less `origin`.
        offset: The prior's scores, or zeros.
        mask: False on padding and on the rows that the caller left out.
        subsample: The tuning subsample, which supplies centres and bandwidths.
    """

    x: Array
    y: Array
    offset: Array
    weights: Array
    mask: Array
    origin: Array
    subsample: Sample
    key: Array
    fit_intercept: bool = static()
    has_prior: bool = static()

    @property
    def intercept(self) -> Intercept:
        return Intercept.choose(self.fit_intercept, self.has_prior)

    @property
    def rows(self) -> Array:
        return self.mask.sum(dtype=self.x.dtype)

    @property
    def costs(self) -> Array:
        """The factor of each row's loss in the objective."""
        return self.weights / self.rows

    @property
    def residuals(self) -> Array:
        """What the prior leaves of real labels, as (rows, outputs)."""
        return (self.y - self.offset).reshape(len(self.y), -1)


class Centring(Enum):
    """What may be done to a learner's columns without changing its problem."""

    NONE = auto()
    FAR_COLUMNS = auto()  # moved only where float32 would lose their digits
    WITH_FREE_INTERCEPT = auto()
    ANY = auto()  # moved, since the core allows for `origin`
    CENTRED = auto()
    STANDARDIZED = auto()


LINEAR_GRIDS = np.logspace(-5, 2, 15), np.logspace(-4, 0.5, 10)
# The two weakest penalties are for a small difference between nearly collinear columns.
RIDGE_GRIDS = np.append([1e-9, 1e-7], LINEAR_GRIDS[0]), LINEAR_GRIDS[1]
KERNEL_GRIDS = np.logspace(-7, 0, 11), np.logspace(-6, 0, 9)


class Method(NamedTuple):
    """A learner with its checked options.

    Attributes:
        solve: Its core, from (problem, penalty) to a function of rows and an `Info`.
        loss: The loss that scores it, or its name.
        grids: The penalties of `fit`'s steps 1 and 3, from weak to strong, for standardised data.
        path: A core for (problem, penalties), if many cost little more than one.
        check_labels: A further check of (checks, y, mask).
        grid_unit: A function of the problem by which `fit` multiplies the grids, if the labels aren't standardised.
        imputable: Whether it is a linear model of the mean, which `fit` may refit to imputed labels.
        kernel: Whether it is a kernel's, which says nothing of use far from its rows.
        own_width: Whether it mustn't see columns of padding.
        dense: Whether it holds a rows × rows matrix, so that padding is dear.
    """

    name: str
    solve: Bound
    loss: Any
    grids: tuple[np.ndarray, np.ndarray]
    centring: Centring
    model: type[Model] = Model
    classes: int | None = None
    path: Bound | None = None
    check_labels: Bound | None = None
    grid_unit: Bound | None = None
    needs_penalty: bool = False
    imputable: bool = False
    kernel: bool = False
    own_width: bool = False
    dense: bool = False
    remedy: str = "Raise the penalty."

    @property
    def penalty_limits(self) -> dict[str, Any]:
        return {"above" if self.needs_penalty else "at_least": 0}


def score_shape(y: Any, classes: int | None) -> tuple[int, ...]:
    return y.shape if classes is None or classes == 2 else (len(y), classes)
