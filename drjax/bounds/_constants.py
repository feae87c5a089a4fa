"""The bounds' constants, measured on a fitted problem."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import effective_rows
from drjax._base.pytrees import pytree
from drjax._inputs.arrays import Numbers, float_type
from drjax._inputs.checks import Checks, limit_rows
from drjax._inputs.model import Model, map_features
from drjax.kernels._products import Expansion
from drjax.solvers._linalg import eigh
from drjax.typing import Rows, WeightsLike

MAX_ROWS = 8192


@pytree
class Constants:
    """Arguments for the bounds. `nu_q` and `nu_p` are the baselines' norms, and `nu_dr` is the correction's."""

    m: Array
    m_eff: Array
    eta: Array
    trace: Array
    kappa: Array
    condition: Array
    nu_q: Array
    nu_p: Array
    nu_dr: Array
    prior_norm: Array


def _expansion(model: Model) -> Expansion:
    expansion = getattr(model.function, "mean", model.function)
    if not isinstance(expansion, Expansion):
        raise ValueError("The bounds need a norm. Pass linear models, or kernel models straight from drjax.learners.")
    return expansion


def _kernel_problem(x: Numbers, models: list[Model]) -> tuple[Array, Array, list[Array], list[Array]]:
    """K's diagonal, K, each model's squared norm ‖f‖² = αᵀ k(C, C) α over its centres C, and its intercept."""
    limit_rows("bounds.constants for a kernel", len(x), MAX_ROWS, "Pass a subsample of the rows.")
    expansions = [_expansion(model) for model in models]
    scaled = models[0].inputs.scaler(models[0].inputs.centred(x, len(x)))
    gram = expansions[0].kernel(scaled, scaled)
    squares = [(f.coef * (f.kernel(f.centres, f.centres) @ f.coef)).sum() for f in expansions]
    return jnp.diagonal(gram), gram, squares, [f.offset for f in expansions]


def _linear_problem(x: Numbers, models: list[Any]) -> tuple[Array, Array | None, list[Array], list[Array]]:
    """The same for K = ΦΦᵀ and ‖f‖² = ‖θ‖². The third norm is the correction's alone."""
    rows = jnp.asarray(map_features(models[0].inputs.features, x), float_type(x))
    unweighted, weighted, corrected = models
    coefs = [unweighted.coef, weighted.coef, corrected.coef - unweighted.coef]
    offsets = [unweighted.intercept, weighted.intercept, corrected.intercept - unweighted.intercept]
    # With more rows than features the Gram matrix is singular.
    gram = rows @ rows.T if len(rows) <= rows.shape[1] + 1 else None
    return (rows**2).sum(axis=1), gram, [(coef**2).sum() for coef in coefs], offsets


def constants(
    x: Rows, weights: WeightsLike | None, unweighted: Model, weighted: Model, doubly_robust: Model
) -> Constants:
    """Measure m, m_eff, η, tr K, κ, K's condition number and the norms, for three linear or three kernel models.

    An intercept counts as one more feature that is always 1. η is the largest weight seen, which can only
    underestimate the true bound. The condition number is infinite where K is singular to rounding.
    """
    checks = Checks()
    models = [unweighted, weighted, doubly_robust]
    x, _ = checks.table("x", x)
    weights = jnp.asarray(checks.weights(weights, len(x), None), float_type(x))
    linear = all(hasattr(model, "coef") for model in models)
    diagonal, gram, squares, offsets = _linear_problem(x, models) if linear else _kernel_problem(x, models)
    has_intercept = sum(abs(offset).sum() for offset in offsets) > 0
    diagonal += has_intercept
    condition = jnp.full((), jnp.inf, weights.dtype)
    if gram is not None:
        spectrum = eigh(gram + has_intercept)[0]
        condition = jnp.where(spectrum[0] > 0, spectrum[-1] / spectrum[0], jnp.inf)
    nu_q, nu_p, nu_dr = (jnp.sqrt(square + (offset**2).sum()) for square, offset in zip(squares, offsets, strict=True))
    measured = Constants(
        m=jnp.asarray(len(x), weights.dtype),
        m_eff=effective_rows(weights),
        eta=weights.max(),
        trace=diagonal.sum(),
        kappa=jnp.sqrt(diagonal.max()),
        condition=condition,
        nu_q=nu_q,
        nu_p=nu_p,
        nu_dr=nu_dr,
        prior_norm=jnp.linalg.norm(unweighted(x)),
    )
    return checks.void(measured)
