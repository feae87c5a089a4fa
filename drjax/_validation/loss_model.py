"""A quick model of the loss as a function of the row, for the augmented risk estimate."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import safe_divide, safe_sqrt
from drjax._base.sampling import Sample
from drjax.solvers._linalg import add_diagonal, weighted_gram, whitener

_REACH = 4.0


def predict_losses(source: Sample, losses: Array, target: Sample, hints: int = 0) -> tuple[Array, Array]:
    """Leave-one-out predictions on the source rows, whose shares include the shift, and plain ones on the target.

    It is a weighted ridge regression on the columns and their squares, with a penalty that suits the effective rows.
    The last `hints` columns are expected to matter, and are penalised less.
    """
    x, shares = jnp.concatenate([source.x, target.x]), jnp.concatenate([source.shares, target.shares]) / 2
    x -= shares @ x
    spread = safe_sqrt(shares @ x**2)
    z = jnp.minimum(jnp.maximum(safe_divide(x, spread + 1e-5 * spread.max()), -_REACH), _REACH)
    features = jnp.concatenate([jnp.ones_like(z[:, :1]), z, (z**2 - 1) / 2], axis=1)
    # A prior under which all the plain columns together explain a twentieth of the variance, and each hint a fifth.
    is_hint = np.arange(x.shape[1]) >= x.shape[1] - hints
    precisions = jnp.where(is_hint, 5, 20 * (spread > 0).sum(dtype=x.dtype) + 1) * (source.shares @ source.shares)
    rows = len(losses)
    gram = weighted_gram(features[:rows], source.shares)
    whitened = features @ whitener(add_diagonal(gram, jnp.concatenate([0 * spread[:1], precisions, precisions])))
    predicted = whitened @ ((losses * source.shares) @ whitened[:rows])
    leverage = source.shares * (whitened[:rows] ** 2).sum(axis=1)
    return (predicted[:rows] - leverage * losses) / jnp.maximum(1 - leverage, 1e-3), predicted[rows:]
