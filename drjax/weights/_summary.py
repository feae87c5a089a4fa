"""A wide table's rows as a few features in which a shift would show."""

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.arithmetic import normalized, safe_divide
from drjax._base.pytrees import pytree
from drjax.solvers._linalg import regular_whitener
from drjax.weights._domains import Domains, tame

MAX_COLUMNS = 128
_COLUMNS, _COMPONENTS, _ROUNDS = 39, 24, 3
_CLEAR = 3.0  # standard errors


@pytree
class Summary:
    columns: Array
    directions: Array

    def __call__(self, z: Array) -> Array:
        return tame(jnp.concatenate([z @ self.directions, z[:, self.columns]], axis=1))


def summarize(z: Array, domains: Domains, evidence: Array) -> tuple[Summary, Array]:
    """The gap between the means, the leading components, and the columns with the most `evidence` of a shift.

    Also gives the features of the rows `z`, for each of which the gap is measured without it.
    """
    shares, columns = normalized(domains.rows.counts), lax.top_k(evidence, _COLUMNS)[1]
    centred = z - shares @ z
    signed = jnp.concatenate([-domains.source.weights, domains.target.weights])
    gap, own = signed @ centred, signed * (centred**2).sum(axis=1)

    def multiply(_: int, basis: Array) -> Array:
        basis = centred.T @ (shares[:, None] * (centred @ basis))
        return basis @ regular_whitener(basis.T @ basis + 1e-6 * jnp.eye(_COMPONENTS, dtype=z.dtype))

    start = jnp.sin(
        jnp.outer(jnp.arange(1, z.shape[1] + 1, dtype=z.dtype), jnp.arange(1, _COMPONENTS + 1, dtype=z.dtype) ** 0.5)
    )
    directions = jnp.concatenate([gap[:, None], lax.fori_loop(0, _ROUNDS, multiply, start)], axis=1)
    scores = (centred @ directions).at[:, 0].add(-own)
    # Rows that are left out of a gap of pure noise point against it, which a model would take for a shift.
    clear = signed @ scores[:, 0] > _CLEAR * jnp.sqrt(2 * domains.source.design_effect * signed**2 @ scores[:, 0] ** 2)
    scale = safe_divide(1, jnp.sqrt(shares @ scores**2 + 1e-12)).at[0].multiply(clear)
    shifted = (scores + shares @ z @ directions) * scale
    return Summary(columns, directions * scale), tame(jnp.concatenate([shifted, z[:, columns]], axis=1))
