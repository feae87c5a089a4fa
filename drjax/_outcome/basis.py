"""The outcome model's features: a line, a sum of one-column Matérn kernels, a joint Matérn kernel, and a constant."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized

CENTRES = 128
KERNEL_COLUMNS = 128  # past which the kernels see only the most relevant
_RATE = 3**0.5 / 2  # of Matérn 3/2 kernels whose length is two standard deviations
KNEE = 3.0  # the kernels see a column's logarithm past this many standard deviations


def bend(x: Array, knee: Array | float) -> Array:
    """Unchanged up to the knee, and logarithmic past it."""
    inside = jnp.minimum(jnp.maximum(x, -knee), knee)
    return inside + lax.sign(x) * jnp.log1p(abs(x - inside))


def _matern(distance: Array) -> Array:
    return (1 + _RATE * distance) * jnp.exp(-_RATE * distance)


def _seen_columns(relevance: Array) -> tuple[Any, Array]:
    """The columns that the kernels see, and their shares."""
    if len(relevance) <= KERNEL_COLUMNS:
        return slice(None), relevance
    shares, columns = lax.top_k(relevance, KERNEL_COLUMNS)
    return columns, normalized(shares)


def kernels_at(z: Array, centres: Array, relevance: Array) -> tuple[Array, Array]:
    """The additive and the joint kernel, stacked, and the distances behind the second."""

    def add_column(totals: tuple[Array, Array], column: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        values, knots, share = column
        gaps = values[:, None] - knots
        return (totals[0] + share * _matern(abs(gaps)), totals[1] + share * gaps**2), None

    columns, shares = _seen_columns(relevance)
    zeros = jnp.zeros((z.shape[0], len(centres)), z.dtype)
    additive, squares = lax.scan(add_column, (zeros, zeros), (z.T[columns], centres.T[columns], shares))[0]
    distances = jnp.sqrt(squares + 1e-12)
    return jnp.stack([additive, _matern(distances)]), distances


class Basis(NamedTuple):
    """The columns' `relevance` sums to 1. The line bends at `reach`, and `roots` whiten the kernels at the centres.

    With more columns than rows, the line's features are its coordinates in the `span` of the rows.
    """

    centres: Array
    relevance: Array
    linear_scale: Array
    reach: Array
    roots: Array
    span: Array | None = None

    def __call__(self, x: Array, kernels: Array | None = None) -> tuple[Array, Array]:
        """The features, and the prior variance that they miss at each row, of the line and of each kernel."""
        kernels = kernels_at(bend(x, KNEE), self.centres, self.relevance)[0] if kernels is None else kernels
        additive, joint = parts = kernels @ self.roots
        line, missed = self.line(x), jnp.maximum(1 - (parts**2).sum(axis=2), 0)
        seen = line if self.span is None else line @ self.span
        beside = 0 * missed[0] if self.span is None else jnp.maximum((line**2).sum(axis=1) - (seen**2).sum(axis=1), 0)
        return jnp.concatenate([seen, additive, joint, jnp.ones_like(x[:, :1])], 1), jnp.vstack([beside, missed]).T

    def line(self, x: Array) -> Array:
        return bend(x, self.reach) * self.linear_scale

    @property
    def parts(self) -> np.ndarray:
        """Which of the four parts each feature belongs to, as a table of zeros and ones."""
        centres, columns = len(self.centres), (self.centres if self.span is None else self.span).shape[1]
        return np.repeat(np.eye(4, dtype=self.centres.dtype), [columns, centres, centres, 1], axis=0)

    def steepness(self, coef: Array, distances: Array, kept: Array) -> Array:
        """Along each column, the squared slopes of the functions with these `coef`, summed over the kept centres."""
        centres = len(self.centres)
        line, kernels = coef[:, : -2 * centres - 1], coef[:, -2 * centres - 1 : -1].reshape(-1, 2, centres)
        slopes = ((line if self.span is None else line @ self.span.T) * self.linear_scale).T[:, None]
        additive, joint = jnp.einsum("pkl,opl->pko", self.roots, kernels)

        def total(slopes: Array, knots: Array, shares: Array) -> Array:
            gaps = knots[:, :, None] - knots[:, None]
            bends = (gaps * jnp.exp(-_RATE * abs(gaps))) @ additive + (gaps * jnp.exp(-_RATE * distances)) @ joint
            return ((slopes - _RATE**2 * shares[:, None, None] * bends) ** 2).sum(axis=2) @ kept

        columns, shares = _seen_columns(self.relevance)
        straight = (slopes**2).sum(axis=(1, 2)) * kept.sum()
        return straight.at[columns].set(total(slopes[columns], self.centres.T[columns], shares))
