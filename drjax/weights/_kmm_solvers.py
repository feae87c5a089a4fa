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
        return sum_blocks(lambda x, weights: weights @ self.features(x), self.target.x, self.target.weights)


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
    """With one variable per feature and one for the mean, w = clip(1 + u) for u = (φ(x), 1)·dual, where `dual` solves

    minimise  mean(w u − ½ (w − 1)²) − dual·(mean φ(target), 1) + penalty/2 · ‖the features' part of dual‖².
    """
    features = problem.features
    upper = problem.upper
    for_mean = np.arange(len(features.centres) + 1) == len(features.centres)
    goal = jnp.append(problem.target_embedding(), 1)
    penalties = problem.penalty * ~for_mean

    def evaluate(dual: Array) -> tuple[Array, Array, Array]:
        def block(x: Array, row_weights: Array) -> tuple[Array, Array, Array]:
            design = jnp.concatenate([features(x), jnp.ones_like(x[:, :1])], axis=1)
            scores = design @ dual
            ratios = _bounded(1 + scores, upper)
            value = row_weights @ (ratios * scores - (ratios - 1) ** 2 / 2)
            matched = (row_weights * ratios) @ design
            free = (ratios > 0) & (ratios < upper)
            return value, matched, weighted_gram(design, row_weights * (free + _BOUND_CURVATURE))

        value, matched, hessian = sum_blocks(block, problem.source.x, problem.source.weights)
        value += dual @ (penalties * dual / 2 - goal)
        gradient = matched - goal + penalties * dual
        return value, gradient, add_diagonal(hessian, penalties)

    dual, info = newton(evaluate, jnp.zeros_like(goal), tol=problem.tol, max_steps=problem.max_steps)
    return Estimate(_Clipped(features.expansion(dual[:-1], 1 + dual[-1]), upper), info, {})


@pytree
class _ClippedOrSmoothed:
    """Without a penalty the optimality condition says nothing about new rows, so nearby weights are averaged."""

    clipped: _Clipped
    kernel_sums: Expansion
    smooth: Array

    def __call__(self, x: Array) -> Array:
        weighted, plain = self.kernel_sums(x).T
        return lax.select(self.smooth, _bounded(safe_divide(weighted, plain), self.clipped.upper), self.clipped(x))


def _ratio_at_new_rows(problem: Matching, values: Array, gap: Array, free: Array) -> _ClippedOrSmoothed:
    """At the optimum, w(x) = clip(offset − gap(x) / penalty), where gap(x) = mean w k(x, source) − mean k(x, target).

    `values` and `gap` are on the source rows. Those that are `free` of the bounds give the offset.
    """
    source = problem.source
    target = problem.target
    kernel = problem.features.kernel
    inverse_penalty = safe_divide(1, problem.penalty)
    scores = -inverse_penalty * gap
    free_weights = source.weights * free
    offset = safe_divide(free_weights @ (values - scores), free_weights.sum())
    reproduced = source.weights @ (_bounded(scores + offset, problem.upper) - values) ** 2 < _MISFIT
    coef = inverse_penalty * jnp.concatenate([-source.weights * values, target.weights])
    clipped = _Clipped(Expansion(kernel, jnp.concatenate([source.x, target.x]), coef, offset), problem.upper)
    weighted_and_plain = jnp.stack([source.weights * values, source.weights], axis=1)
    kernel_sums = Expansion(kernel, source.x, weighted_and_plain, jnp.zeros((), source.x.dtype))
    return _ClippedOrSmoothed(clipped, kernel_sums, (problem.penalty == 0) | ~reproduced)


def solve_primal(problem: Matching, dense: bool) -> Estimate:
    """In the variable `change` d = w − 1, which keeps float32's digits, on the whole Gram matrix K if `dense`:

        minimise  ½ dᵀQ (KQ + penalty · I) d + dᵀQ · gap  subject to  −1 ≤ d ≤ upper − 1  and  Σ qᵢ dᵢ = 0

    Here Q = diag(q) holds the source's normalised weights, and gapᵢ = mean k(xᵢ, source) − mean k(xᵢ, target).
    """
    source, target, features, penalty, upper, tol, max_steps = problem
    x = source.x
    kernel = features.kernel
    rough = dense and len(x) > _CACHED_ROWS
    design = map_blocks(features, x) if rough or not dense else x

    def times_low_rank_gram(vector: Array) -> Array:
        return design @ (vector @ design)

    def hessian(times_gram: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda change: times_gram(source.weights * change) + penalty * change

    times_gram: Callable[[Array], Array]
    if dense:
        gram = kernel(x, x)
        times_gram = gram.__matmul__
        scale = jnp.diagonal(gram).max()
        pooled = jnp.concatenate([x, target.x])
        target_mean, on_target = jnp.split(blocked_product(kernel, pooled, target.x, target.weights), [len(x)])
        target_norm = target.weights @ on_target
    else:
        times_gram = times_low_rank_gram
        scale = (design**2).sum(axis=1).max()
        embedding = problem.target_embedding()
        target_mean = design @ embedding
        target_norm = embedding @ embedding

    gap = source.mask * (times_gram(source.weights) - target_mean)
    # Equal samples differ by rounding alone, and an exact solve would chase it.
    rounding = 4 * jnp.finfo(x.dtype).eps * scale
    gap *= abs(gap).max() > 4 * rounding
    uniform_mmd = source.weights @ (gap - target_mean) + target_norm
    lowest = -source.mask.astype(x.dtype)
    highest = jnp.where(source.mask, upper - 1, 0)
    total = jnp.zeros((), x.dtype)
    change, info = minimize_quadratic(
        hessian(times_gram),
        Quadratic(gap, (lowest, highest, total), source.weights / source.weights.max()),
        jnp.zeros_like(gap),
        tol=tol,
        max_steps=max_steps,
        convexity=penalty,
        headroom=lax.stop_gradient((jnp.maximum(uniform_mmd, 0) + rounding / 4) / (2 * source.weights.max())),
        rough=hessian(times_low_rank_gram) if rough else None,
    )

    values = source.mask + change
    remaining_gap = gap + times_gram(source.weights * change)
    free = (change > lowest) & (change < highest)
    return Estimate(_ratio_at_new_rows(problem, values, remaining_gap, free), info, {}, values=values)
