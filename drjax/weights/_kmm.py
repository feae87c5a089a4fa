"""Kernel mean matching (Gretton et al. 2008): weights that bring the source's kernel mean to the target's."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from drjax.base.arrays import Array, is_traced, safe_divide
from drjax.base.blocks import map_blocks, sum_blocks
from drjax.base.checks import count, limit_rows
from drjax.base.pytrees import pytree
from drjax.base.results import Weights
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction, check_kernel
from drjax.kernels.nystrom import Nystrom, check_rank, default_rank, nystrom_map
from drjax.kernels.products import Expansion, blocked_product
from drjax.solvers.implicit import default_tolerance
from drjax.solvers.linalg import add_diagonal, eigh, weighted_gram
from drjax.solvers.newton import newton
from drjax.solvers.projected_gradient import minimize_quadratic
from drjax.weights._pipeline import Estimate, Request, Samples

MAX_DENSE_ROWS = 20_000
_DENSE_BY_DEFAULT = 512
_DEFAULT_UPPER = 1000.0
_CACHED_ROWS = 512  # past which a product with the Gram matrix waits on memory


@pytree
class _Clipped:
    """The optimality condition of the penalised problem, read as a function of the row."""

    expansion: Expansion
    upper: Array

    def __call__(self, x: Array) -> Array:
        return jnp.clip(self.expansion(x), 0, self.upper)


@pytree
class _ClippedOrSmoothed:
    """Without a penalty the optimality condition says nothing about new rows, so nearby weights are averaged."""

    clipped: _Clipped
    weights_and_mask: Expansion
    smooth: Array

    def __call__(self, x: Array) -> Array:
        sums = self.weights_and_mask(x)
        average = jnp.clip(safe_divide(sums[:, 0], sums[:, 1]), 0, self.clipped.upper)
        return jnp.where(self.smooth, average, self.clipped(x))


def _choose_penalty(samples: Samples, features: Nystrom) -> Array:
    """The penalty whose weights, were they unbounded, have the least estimated squared error (Stein's estimate)."""
    source, target = samples.thinned(2048)
    on_source, on_target = lax.stop_gradient((features(source.x), features(target.x)))
    source_mean, target_mean = source.shares @ on_source, target.shares @ on_target
    spectrum, directions = eigh(weighted_gram(on_source - source_mean, source.shares))
    spectrum = jnp.maximum(spectrum, 0)
    target_spread = target.shares @ ((on_target - target_mean) @ directions) ** 2
    source_spread = jnp.maximum(spectrum, target_spread)
    # Twice the sampling noise, because a penalty that is too small costs far more than one too large.
    noise = 2 * (target_spread / target.count + source_spread / source.count)
    signal = ((target_mean - source_mean) @ directions) ** 2
    rows = samples.source_mask.sum(dtype=spectrum.dtype)
    scale = source.shares @ (on_source**2).sum(axis=1) + 1e-12
    penalties = np.geomspace(1, 1e6, 25, dtype=spectrum.dtype) * scale / source.count
    damped = spectrum + penalties[:, None]
    best = jnp.argmin((spectrum * signal / damped**2 - 2 * (signal - noise) / damped).sum(axis=1))
    # Snapped to a fixed grid, so that the choice is constant under small changes of the rows.
    return 10 ** (jnp.round(4 * jnp.log10(penalties[best] * jnp.sqrt(source.count / rows))) / 4)


def _mean_features(features: Nystrom, x: Array, shares: Array) -> Array:
    return sum_blocks(lambda x, shares: shares @ features(x), x, shares)


def _by_newton(
    samples: Samples, features: Nystrom, penalty: Array, upper: Array, tol: Array, max_steps: int
) -> Estimate:
    """The low-rank problem's dual, which has one variable per feature and one for the sum."""
    goal = jnp.append(_mean_features(features, samples.target, samples.target_shares), 1)
    penalties = jnp.append(jnp.full_like(goal[1:], penalty), 0)

    def evaluate(dual: Array) -> tuple[Array, Array, Array]:
        def block(x: Array, shares: Array) -> tuple[Array, Array, Array]:
            rows = jnp.concatenate([features(x), jnp.ones_like(x[:, :1])], axis=1)
            pull = rows @ dual
            weights = jnp.clip(1 + pull, 0, upper)
            free = (weights > 0) & (weights < upper)
            value = shares @ (weights * pull - (weights - 1) ** 2 / 2)
            return value, (shares * weights) @ rows, weighted_gram(rows, shares * (free + 1e-6))

        value, matched, hessian = sum_blocks(block, samples.source, samples.source_shares)
        value += dual @ (penalties * dual / 2 - goal)
        return value, matched - goal + penalties * dual, add_diagonal(hessian, penalties)

    dual, info = newton(evaluate, jnp.zeros_like(goal), tol=tol, max_steps=max_steps)
    return Estimate(_Clipped(features.expansion(dual[:-1], 1 + dual[-1]), upper), info, {})


def _by_projected_gradient(
    samples: Samples, features: Nystrom, dense: bool, penalty: Array, upper: Array, tol: Array, max_steps: int
) -> Estimate:
    """The problem itself, in the variable w − 1 and scaled by m/2, which keeps float32's digits."""
    x, mask, shares, kernel = samples.source, samples.source_mask, samples.source_shares, features.kernel
    rows = map_blocks(features, x)

    def embed_low_rank(masses: Array) -> Array:
        return rows @ (masses @ rows)

    def hessian(embed: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda change: embed(shares * change) + penalty * change

    if dense:
        gram = kernel(x, x)
        embed, scale = gram.__matmul__, abs(jnp.diagonal(gram)).max()
        target_mean = blocked_product(kernel, x, samples.target, samples.target_shares)
        on_target = blocked_product(kernel, samples.target, samples.target, samples.target_shares)
        target_norm = samples.target_shares @ on_target
    else:
        embed, scale = embed_low_rank, (rows**2).sum(axis=1).max()
        goal = _mean_features(features, samples.target, samples.target_shares)
        target_mean, target_norm = rows @ goal, goal @ goal

    mismatch = mask * (embed(shares) - target_mean)
    # Equal samples differ by rounding alone, and an exact solve would chase it.
    rounding = 4 * jnp.finfo(x.dtype).eps * scale
    mismatch = jnp.where(abs(mismatch).max() <= 4 * rounding, 0, mismatch)
    uniform_mmd = shares @ (mismatch - target_mean) + target_norm
    box = (-mask.astype(x.dtype), jnp.where(mask, upper - 1, 0), jnp.zeros((), x.dtype))
    change, info = minimize_quadratic(
        hessian(embed),
        mismatch,
        box,
        jnp.zeros_like(mismatch),
        tol=tol,
        max_steps=max_steps,
        convexity=penalty,
        headroom=lax.stop_gradient(jnp.maximum(uniform_mmd, 0) + rounding / 4) / (2 * shares.max()),
        rough=hessian(embed_low_rank) if dense and len(x) > _CACHED_ROWS else None,
    )
    values = mask + change
    pull = -safe_divide(mismatch + embed(shares * change), penalty)
    free = (change > box[0]) & (change < box[1])
    offset = safe_divide((free * (values - pull)).sum(), free.sum(dtype=x.dtype))
    misfit = shares @ (jnp.clip(pull + offset, 0, upper) - values) ** 2
    coef = safe_divide(jnp.concatenate([-shares * values, samples.target_shares]), penalty)
    clipped = _Clipped(Expansion(kernel, jnp.concatenate([x, samples.target]), coef, offset), upper)
    sums = Expansion(kernel, x, jnp.stack([values, mask], axis=1), jnp.zeros((), x.dtype))
    return Estimate(_ClippedOrSmoothed(clipped, sums, (penalty == 0) | ~(misfit < 1e-2)), info, {}, values=values)


def _match_means(
    samples: Samples, kernel: Kernel, penalty: Array | None, rank: int | None, dual: bool, **settings: Any
) -> Estimate:
    kernel = with_bandwidth(kernel, samples.pooled(256), samples.seed)
    features = nystrom_map(kernel, samples.pooled(2 * -(-(rank or default_rank(samples.source.shape[1])) // 2)))
    penalty = _choose_penalty(samples, features) if penalty is None else penalty
    if dual:
        found = _by_newton(samples, features, penalty, **settings)
    else:
        found = _by_projected_gradient(samples, features, rank is None, penalty, **settings)
    return found._replace(settings={"bandwidth": kernel.bandwidth, "penalty": penalty})


def kmm(
    x_source: Any,
    x_target: Any,
    bandwidth: Any = None,
    upper: Any = None,
    penalty: Any = None,
    rank: int | str | None = "auto",
    standardize: bool = True,
    tol: Any = None,
    key: Any = None,
    *,
    kernel: str | KernelFunction = "gaussian",
    max_steps: int | None = None,
    source_mask: Any = None,
    target_mask: Any = None,
) -> Weights:
    """Minimise MMD²(w) + penalty · mean((w − 1)²) subject to 0 ≤ w ≤ upper and mean(w) = 1.

    The paper's exact problem is `penalty=0.0, rank=None, standardize=False`. Its optimum overfits, hence the penalty.

    Args:
        bandwidth: The kernel's σ. The default is the median distance.
        upper: The largest weight, 1000 by default.
        penalty: By default, chosen from the rows so as to minimise the weights' estimated squared error.
        rank: The number of Nyström features, or None for the whole Gram matrix, which takes at most 20,000 source
            rows. "auto" is None up to 512 rows, and 128 or more features beyond.
        tol: How far the objective may be from its minimum, as a share of the uniform weights' MMD².

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(kmm(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    request = Request(x_source, x_target, source_mask, target_mask, key)
    if isinstance(rank, str) and rank == "auto":
        rank = None if request.rows <= _DENSE_BY_DEFAULT else default_rank(request.width)
    if rank is None:
        limit_rows("kmm with rank=None", request.rows, MAX_DENSE_ROWS, 'Pass rank="auto" or a number of features.')
    exact = penalty is not None and not is_traced(penalty) and np.all(np.asarray(penalty) == 0)
    dual = rank is not None and not exact
    if tol is None:
        tol = default_tolerance(request.dtype, *((1e-4, 1e-6) if exact else (1e-5, 1e-12) if dual else (1e-6, 1e-13)))
    checked = check_kernel(request.checks, kernel, bandwidth, request.dtype)
    return request.run(
        "kmm",
        _match_means,
        standardize=standardize,
        centre=checked.radial,
        kernel=checked,
        penalty=request.number("penalty", penalty, at_least=0),
        upper=request.number("upper", _DEFAULT_UPPER if upper is None else upper, at_least=1, at_most=np.inf),
        rank=None if rank is None else check_rank(rank),
        dual=bool(dual),
        tol=request.number("tol", tol, at_least=0),
        max_steps=(200 if dual else 100_000) if max_steps is None else count("max_steps", max_steps),
    )
