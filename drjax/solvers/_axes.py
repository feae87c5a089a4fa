"""Principal axes, along which nearly collinear columns keep their digits."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from drjax.solvers._linalg import eigh, row_space, weighted_gram


def principal_axes(
    x: Float[Array, "rows columns"], weights: Float[Array, " rows"], *, only_span: bool = False
) -> Float[Array, "columns axes"]:
    """Orthonormal directions that span the centred rows `x`, and in which those are uncorrelated.

    A Gram matrix squares the condition number, so in float32 it loses a small difference of two large columns. It
    still finds that direction, and the rows' coordinates along it are as exact as the rows. If `only_span` matters to
    the result, the rotation within it needs no gradient.
    """
    span = row_space(x) if x.shape[1] > len(x) else None
    gram = weighted_gram(x if span is None else x @ span, weights)
    axes = eigh(lax.stop_gradient(gram) if only_span else gram)[1]
    return axes if span is None else span @ axes


def resolved(x: Array, axes: Array, weights: Array) -> Array:
    """Whether the rows vary along each axis by more than the rounding of their cells, and of the axis itself."""
    squares = weights @ x**2
    rounding = jnp.finfo(x.dtype).eps ** 2 * (1e4 * squares @ axes**2 + 1e2 * squares.max())
    return weights @ (x @ axes) ** 2 > rounding
