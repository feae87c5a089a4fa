"""The outcome model's features: a line, a sum of one-column Matérn kernels, a joint Matérn kernel, and a constant."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CENTRES = 128
_RATE = 3**0.5 / 2  # of Matérn 3/2 kernels whose length is two standard deviations
KNEE = 3.0  # the kernels see a column's logarithm past this many standard deviations


def bend(x: Array, knee: Array | float) -> Array:
    """Unchanged up to the knee, and logarithmic past it."""
    inside = jnp.minimum(jnp.maximum(x, -knee), knee)
    return inside + lax.sign(x) * jnp.log1p(abs(x - inside))


def _matern(distance: Array) -> Array:
    return (1 + _RATE * distance) * jnp.exp(-_RATE * distance)


def kernels_at(z: Array, centres: Array, relevance: Array) -> tuple[Array, Array]:
    """The additive and the joint kernel, stacked, and the distances behind the second."""

    def add_column(totals: tuple[Array, Array], column: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        values, knots, share = column
        gaps = values[:, None] - knots
        return (totals[0] + share * _matern(abs(gaps)), totals[1] + share * gaps**2), None

    zeros = jnp.zeros((z.shape[0], len(centres)), z.dtype)
    additive, squares = lax.scan(add_column, (zeros, zeros), (z.T, centres.T, relevance))[0]
    distances = jnp.sqrt(squares + 1e-12)
    return jnp.stack([additive, _matern(distances)]), distances


class Basis(NamedTuple):
    """The columns' `relevance` sums to 1. The line bends at `reach`, and `roots` whiten the kernels at the centres."""

    centres: Array
    relevance: Array
    linear_scale: Array
    reach: Array
    roots: Array

    def __call__(self, x: Array, kernels: Array | None = None) -> tuple[Array, Array]:
        """The features, and the share of each kernel's prior variance that the centres miss at each row."""
        kernels = kernels_at(bend(x, KNEE), self.centres, self.relevance)[0] if kernels is None else kernels
        additive, joint = parts = kernels @ self.roots
        features = jnp.concatenate(
            [bend(x, self.reach) * self.linear_scale, additive, joint, jnp.ones_like(x[:, :1])], 1
        )
        return features, jnp.maximum(1 - (parts**2).sum(axis=2), 0).T

    @property
    def parts(self) -> np.ndarray:
        """Which of the four parts each feature belongs to, as a table of zeros and ones."""
        centres, columns = self.centres.shape
        return np.repeat(np.eye(4, dtype=self.centres.dtype), [columns, centres, centres, 1], axis=0)

    def steepness(self, coef: Array, distances: Array, kept: Array) -> Array:
        """Along each column, the squared slopes of the functions with these `coef`, summed over the kept centres."""
        centres, columns = self.centres.shape
        additive, joint = jnp.einsum("pkl,opl->pko", self.roots, coef[:, columns:-1].reshape(-1, 2, centres))
        gaps = self.centres.T[:, :, None] - self.centres.T[:, None]
        bends = (gaps * jnp.exp(-_RATE * abs(gaps))) @ additive + (gaps * jnp.exp(-_RATE * distances)) @ joint
        slopes = (coef[:, :columns] * self.linear_scale).T[:, None] - _RATE**2 * self.relevance[:, None, None] * bends
        return (slopes**2).sum(axis=2) @ kept
