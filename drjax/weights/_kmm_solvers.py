"""Two solvers of kernel mean matching: Newton's method on its low-rank dual, and projected gradient on the problem."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_divide
from drjax._base.blocks import map_blocks, sum_blocks
from drjax._base.pytrees import pytree
from drjax._base.sampling import Sample
from drjax.kernels._nystrom import Nystrom
from drjax.kernels._products import Expansion, blocked_product
from drjax.solvers._linalg import add_diagonal, weighted_gram
from drjax.solvers._newton import newton
from drjax.solvers._projected_gradient import Quadratic, minimize_quadratic
from drjax.weights._estimate import Estimate

_CACHED_ROWS = 512  # past which a product with the Gram matrix waits on memory
_BOUND_CURVATURE = 1e-6  # lent to rows at a bound, so that the dual's Hessian is never singular
_MISFIT = 1e-2  # the mean squared error up to which the optimality condition reproduces the weights


class Matching(NamedTuple):
    """The problem that `_kmm.py` states, and when to stop solving it."""

    source: Sample
    target: Sample
    features: Nystrom
    penalty: Array
    upper: Array
    tol: Array
    max_steps: int

    def target_embedding(self) -> Array:
        return sum_blocks(lambda x, shares: shares @ self.features(x), self.target.x, self.target.weights)


def _bounded(values: Array, upper: Array) -> Array:
    return jnp.minimum(jnp.maximum(values, 0), upper)


@pytree
class _Clipped:
    """The optimality condition of the penalised problem, read as a function of the row."""

    expansion: Expansion
    upper: Array

    def __call__(self, x: Array) -> Array:
        return _bounded(self.expansion(x), self.upper)


def solve_dual(problem: Matching) -> Estimate:
    """With one variable per feature and one for the mean, w = clip(1 + (φ(x), 1)·dual)."""
    features, upper = problem.features, problem.upper
    last = np.arange(len(features.centres) + 1) == len(features.centres)
    goal, penalties = jnp.append(problem.target_embedding(), 1), problem.penalty * ~last

    def evaluate(dual: Array) -> tuple[Array, Array, Array]:
        def block(x: Array, shares: Array) -> tuple[Array, Array, Array]:
            rows = jnp.concatenate([features(x), jnp.ones_like(x[:, :1])], axis=1)
            pull = rows @ dual
            weights = _bounded(1 + pull, upper)
            value = shares @ (weights * pull - (weights - 1) ** 2 / 2)
            free = (weights > 0) & (weights < upper)
            return value, (shares * weights) @ rows, weighted_gram(rows, shares * (free + _BOUND_CURVATURE))

        value, matched, hessian = sum_blocks(block, problem.source.x, problem.source.weights)
        value += dual @ (penalties * dual / 2 - goal)
        return value, matched - goal + penalties * dual, add_diagonal(hessian, penalties)

    dual, info = newton(evaluate, jnp.zeros_like(goal), tol=problem.tol, max_steps=problem.max_steps)
    return Estimate(_Clipped(features.expansion(dual[:-1], 1 + dual[-1]), upper), info, {})


@pytree
class _ClippedOrSmoothed:
    """Without a penalty the optimality condition says nothing about new rows, so nearby weights are averaged."""

    clipped: _Clipped
    masses: Expansion
    smooth: Array

    def __call__(self, x: Array) -> Array:
        weighted, plain = self.masses(x).T
        return lax.select(self.smooth, _bounded(safe_divide(weighted, plain), self.clipped.upper), self.clipped(x))


def solve_primal(problem: Matching, dense: bool) -> Estimate:
    """In the variable w − 1, which keeps float32's digits, on the whole Gram matrix if `dense`."""
    source, target, features, penalty, upper, tol, max_steps = problem
    x, mask, shares, kernel = source.x, source.mask, source.weights, features.kernel
    rough = dense and len(x) > _CACHED_ROWS
    rows = map_blocks(features, x) if rough or not dense else x

    def embed_low_rank(masses: Array) -> Array:
        return rows @ (masses @ rows)

    def hessian(embed: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda change: embed(shares * change) + penalty * change

    embed: Callable[[Array], Array]
    if dense:
        gram, pooled = kernel(x, x), jnp.concatenate([x, target.x])
        embed, scale = gram.__matmul__, jnp.diagonal(gram).max()
        target_mean, on_target = jnp.split(blocked_product(kernel, pooled, target.x, target.weights), [len(x)])
        target_norm = target.weights @ on_target
    else:
        embed, scale, goal = embed_low_rank, (rows**2).sum(axis=1).max(), problem.target_embedding()
        target_mean, target_norm = rows @ goal, goal @ goal

    mismatch = mask * (embed(shares) - target_mean)
    # Equal samples differ by rounding alone, and an exact solve would chase it.
    rounding = 4 * jnp.finfo(x.dtype).eps * scale
    mismatch *= abs(mismatch).max() > 4 * rounding
    uniform_mmd = shares @ (mismatch - target_mean) + target_norm
    box = -mask.astype(x.dtype), jnp.where(mask, upper - 1, 0), jnp.zeros((), x.dtype)
    change, info = minimize_quadratic(
        hessian(embed),
        Quadratic(mismatch, box, shares / shares.max()),
        jnp.zeros_like(mismatch),
        tol=tol,
        max_steps=max_steps,
        convexity=penalty,
        headroom=lax.stop_gradient((jnp.maximum(uniform_mmd, 0) + rounding / 4) / (2 * shares.max())),
        rough=hessian(embed_low_rank) if rough else None,
    )

    values, gain = mask + change, safe_divide(1, penalty)
    pull, free = -gain * (mismatch + embed(shares * change)), shares * ((change > box[0]) & (change < box[1]))
    offset = safe_divide(free @ (values - pull), free.sum())
    fits = shares @ (_bounded(pull + offset, upper) - values) ** 2 < _MISFIT
    coef = gain * jnp.concatenate([-shares * values, target.weights])
    clipped = _Clipped(Expansion(kernel, jnp.concatenate([x, target.x]), coef, offset), upper)
    masses = Expansion(kernel, x, jnp.stack([shares * values, shares], axis=1), box[2])
    return Estimate(_ClippedOrSmoothed(clipped, masses, (penalty == 0) | ~fits), info, {}, values=values)
