"""The outcome model's features. Its prior covariance, for standardised rows x and their winsorised cells z, is

    a₁ Σⱼ rⱼ xⱼ x′ⱼ  +  a₂ xᵀS⁻¹x′ / d  +  a₃ Σⱼ rⱼ k(|zⱼ − z′ⱼ|)  +  a₄ k(√Σⱼ rⱼ (zⱼ − z′ⱼ)²)  +  a₅

The first part is a line. The second is Zellner's g-prior on it, with S the covariance of the d columns, which finds
small differences of collinear ones. The kernel k is Matérn's 3/2, and r are the columns' relevances. Both kernels enter
through Nyström features on the same centres (Rasmussen and Williams 2006, sections 4.2 and 8.3).
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from drjax._base.arithmetic import safe_divide, safe_sqrt
from drjax._base.batching import either
from drjax._base.pytrees import pytree, take
from drjax._base.sampling import Sample
from drjax._inputs.arrays import Numbers
from drjax._inputs.checks import Checks
from drjax.kernels._functions import matern_profile, squared_distances
from drjax.kernels._nystrom import check_rank
from drjax.solvers._axes import principal_axes, resolved
from drjax.solvers._linalg import add_diagonal, regular_whitener

PARTS = ("line", "whitened line", "additive", "joint", "constant")
_LENGTH = 2.0  # of both kernels, in standard deviations
_JITTER = 1e-3
ROWS_PER_CENTRE = 8

type Centres = int | Numbers | None


def check_centres(checks: Checks, centres: Any, rows: int) -> Centres:
    """A number of centres, the positions of their rows among so many `rows`, or None for the default."""
    if np.ndim(centres) == 0:
        return None if centres is None else check_rank(centres, "centres")
    positions = checks.per_row("centres", centres)
    check_rank(len(positions), "centres")
    message = f"centres must be a number, or the positions of rows of x, from 0 to {rows - 1}. Pass integers."
    if positions.dtype == bool:
        raise ValueError(message)
    checks.require((positions >= 0) & (positions < rows) & (positions % 1 == 0), message)
    return positions.astype(np.int32)


def kernels(z: Array, centres: Array, relevance: Array, few: int) -> tuple[Array, Array]:
    """The additive kernel at the first `few` centres, which are enough for one column; and the joint one at all."""

    def add_column(total: Array, column: tuple[Array, Array, Array]) -> tuple[Array, None]:
        cells, centre_cells, weight = column

        def with_column() -> Array:
            return total + weight * matern_profile(abs(cells[:, None] - centre_cells) / _LENGTH)

        return either(weight != 0, with_column, lambda: total), None  # constant columns and padding have no relevance

    zeros = jnp.zeros((z.shape[0], few), z.dtype)
    additive, _ = lax.scan(add_column, zeros, (z.T, centres[:few].T, relevance))
    metric = safe_sqrt(relevance) / _LENGTH
    distances = jnp.sqrt(squared_distances(z * metric, centres * metric) + 1e-12)
    return additive, matern_profile(distances)


def choose_centres(rows: Sample, count: int) -> Sample:
    """Half are the first of the evenly spread `rows`. Each other one is the row farthest from all before it.

    So the bulk has centres, and so has a rare subgroup (Gonzalez 1985).
    """
    z, weights = lax.stop_gradient((rows.x, rows.weights))

    def add_centre(distances: Array, step: Array) -> tuple[Array, tuple[Array, Array]]:
        chosen = jnp.where(step < first, step, jnp.argmax(weights * distances).astype(step.dtype))
        new = (distances[chosen] > 0) & (weights[chosen] > 0)
        return jnp.minimum(distances, ((z - z[chosen]) ** 2).sum(axis=1)), (chosen, new)

    first = count // 2
    count = min(count, len(z))
    far = jnp.full_like(weights, jnp.finfo(z.dtype).max ** 0.5)
    chosen, new = lax.scan(add_centre, far, jnp.arange(count, dtype=jnp.int32))[1]
    return Sample(take(rows.x, chosen), safe_divide(new.astype(z.dtype), new.sum(dtype=z.dtype)), chosen)


def add_centres(centres: Sample, rows: Sample, count: int) -> Sample:
    """Up to that `count` in all, and one for every few `rows`: the next of those, which are evenly spread."""
    position = np.arange(len(centres.x), count)
    counted = rows.mask[position] & (position < rows.mask.sum() / ROWS_PER_CENTRE)
    kept = jnp.concatenate([centres.mask, counted]).astype(rows.x.dtype)
    return Sample(jnp.concatenate([centres.x, rows.x[position]]), kept / kept.sum())


@pytree
class Basis:
    """A map from standardised rows to their features: the line's, the two kernels', and a constant.

    Attributes:
        limit: Where each column is winsorised.
        axes: From a row to the line's features, which are its principal coordinates under the relevances.
        whiteners: From each kernel at the `centres` to its Nyström features.
    """

    limit: Float[Array, " columns"]
    relevance: Float[Array, " columns"]
    axes: Float[Array, "columns axes"]
    centres: Float[Array, "centres columns"]
    whiteners: tuple[Float[Array, "few few"], Float[Array, "centres centres"]]

    def kernels(self, x: Array) -> tuple[Array, Array]:
        z = jnp.minimum(jnp.maximum(x, -self.limit), self.limit)
        return kernels(z, self.centres, self.relevance, len(self.whiteners[0]))

    def __call__(self, x: Array) -> Float[Array, "rows features"]:
        additive, joint = map(jnp.matmul, self.kernels(x), self.whiteners, strict=True)
        return jnp.concatenate([x @ self.axes, additive, joint, jnp.ones_like(x[:, :1])], axis=1)

    def split(self, features: Array) -> list[Array]:
        """Along the last axis: the line's, the additive kernel's, the joint kernel's, and the constant."""
        return jnp.split(features, np.cumsum([self.axes.shape[1], *map(len, self.whiteners)]), axis=-1)

    def combine(self, x: Array, coef: Float[Array, "outputs features"]) -> Float[Array, "rows outputs"]:
        """`self(x) @ coef.T`, without forming the features."""
        line, *curves, constant = self.split(coef)
        parts = zip(self.kernels(x), self.whiteners, curves, strict=True)
        additive, joint = (kernel @ (whitener @ curve.T) for kernel, whitener, curve in parts)
        return x @ (self.axes @ line.T) + additive + joint + constant.T


def build_basis(
    rows: Sample, limit: Array, centres: Sample, relevance: Array, even: Array, few: int
) -> tuple[Basis, Array]:
    """The basis, and the loadings of the prior's `PARTS` on its features.

    The line's relevances are halfway to the `even` ones, since a line can afford more columns than a kernel.
    """
    kept = centres.mask.astype(rows.x.dtype)

    def whitener(gram: Array) -> Array:
        size = gram.shape[1]
        return regular_whitener(add_diagonal(gram[:size] * kept[:size] * kept[:size, None], _JITTER)) * kept[:size]

    additive, joint = kernels(centres.x, centres.x, relevance, few)
    whiteners = whitener(additive), whitener(joint)

    scale = safe_sqrt((relevance + even) / 2)
    axes = principal_axes(rows.x * scale, rows.weights)
    variances = rows.weights @ (rows.x * scale @ axes) ** 2
    whitened = resolved(rows.x * scale, axes, rows.weights).astype(kept.dtype)
    whitened = safe_divide(whitened, variances * whitened.sum())

    sizes = len(variances), 0, few, len(kept), 1
    loadings = jnp.asarray(np.repeat(np.eye(len(PARTS)), sizes, axis=0), kept.dtype).at[: sizes[0], 1].set(whitened)
    return Basis(limit, relevance, scale[:, None] * axes, centres.x, whiteners), loadings
