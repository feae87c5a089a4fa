"""What every weight estimator does around its core: preprocess the samples first, then normalise, check and warn."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.blocks import map_blocks
from drjax._base.pytrees import Bound, pytree, static
from drjax._base.results import Info, Weights
from drjax._inputs.arrays import beside, trim
from drjax._inputs.model import Inputs, Model
from drjax._inputs.options import Settings
from drjax._inputs.warnings import warn_unless_converged
from drjax._preprocessing.pair import Pair, warn_about_overlap
from drjax._preprocessing.samples import Prepared, Samples
from drjax.typing import Key, Rows, Vector

_MAX_LOG_RATIO = 80.0  # float32 overflows at 88


class Estimate(NamedTuple):
    """A core's answer, up to a constant factor.

    `function` gives the ratio, or its logarithm if `logarithmic`. `values` stands in for it on the source rows. The
    weights go the fraction `strength` of the way from uniform to that ratio.
    """

    function: Callable[[Array], Array]
    info: Info
    settings: dict[str, Array]
    logarithmic: bool = False
    values: Array | None = None
    strength: Array | float = 1.0


class Estimator(NamedTuple):
    """A `core` with its checked options, from `Samples` to an `Estimate`, and how it wants the samples prepared.

    `verify` may refuse the result.
    """

    name: str
    core: Bound
    remedy: str = "Try another estimator, such as auto or kmm."
    standardize: bool = True
    centred: bool = True
    own_width: bool = False
    dense: bool = False
    leeway: float = 1.0
    verify: Callable[[Weights], Weights] = lambda found: found


EstimatorSettings = Settings[Pair, Estimator]


@pytree
class _Ratio:
    """The peak is kept apart from the mean: near −20,000, float32 would round a sum of their logarithms."""

    function: Callable[[Array], Array]
    limit: Array
    peak: Array
    mean: Array
    strength: Array
    logarithmic: bool = static()

    def __call__(self, x: Array) -> Array:
        raw = map_blocks(self.function, jnp.minimum(jnp.maximum(x, -self.limit), self.limit))
        return 1 - self.strength + self.strength * _relative(raw, self.peak, self.logarithmic) / self.mean


def _relative(raw: Array, peak: Array, logarithmic: bool) -> Array:
    return jnp.exp(jnp.minimum(raw - peak, _MAX_LOG_RATIO)) if logarithmic else raw


def _normalize(core: Callable[[Samples], Estimate], samples: Samples) -> Weights:
    """wᵢ = 1 − s + s · rᵢ / Σ qⱼ rⱼ, for the core's ratio r and strength s, and the source's normalised weights q."""
    found = core(samples)
    source = samples.source
    raw = map_blocks(found.function, source.x) if found.values is None else found.values
    peak = lax.stop_gradient(jnp.where(source.mask, raw, -jnp.inf).max() if found.logarithmic else 0 * samples.sizes[0])
    relative = _relative(raw, peak, found.logarithmic) * source.mask
    mean = source.weights @ relative
    # A ratio that is zero on every row gives uniform weights.
    strength = found.strength * (mean != 0).astype(mean.dtype)
    mean = mean + (mean == 0)
    values = (1 - strength) * source.mask + strength * relative / mean
    variance = source.weights @ (values - 1) ** 2
    info = Info(found.info.converged & (variance < jnp.inf), found.info.steps, found.info.residual)
    # Weights move a mean by at most its deviation times theirs. A failed solve is no evidence against a shift.
    shifted = (variance > (1 / samples.sizes).sum()) | ~info.converged
    ratio = _Ratio(found.function, samples.limit, peak, mean, strength, found.logarithmic)
    return Weights(values, ratio, info, peak, found.settings, None, shifted)


def own_weights(pair: Pair, like: Array) -> Array | None:
    """What `Weights.source_weight` holds."""
    return None if pair.source.weight is None else beside(pair.source.weight.astype(pair.dtype), like)


def run_estimator(estimator: Estimator, pair: Pair) -> tuple[Weights, Prepared]:
    origin, prepared = pair.prepare(
        standardize=estimator.standardize,
        centred=estimator.centred,
        own_width=estimator.own_width,
        dense=estimator.dense,
        leeway=estimator.leeway,
    )
    found = estimator.verify(pair.checks.run(_normalize, estimator.core, prepared.samples))
    warn_about_overlap(prepared.overlap, pair.columns)
    warn_unless_converged(estimator.name, found.info, estimator.remedy)
    ratio = Model(
        found.ratio,
        Inputs(origin, prepared.samples.scaler, None, pair.width, pair.columns, True, pair.row_shape),
        found.info,
    )
    values = trim(found.values, pair.rows)
    outside = pair.checks.void(prepared.overlap.outside)
    weights = Weights(values, ratio, found.info, outside, found.settings, own_weights(pair, values), found.shifted)
    return weights, prepared


def estimate(
    settings: EstimatorSettings,
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None,
    target_weight: Vector | None,
    source_mask: Vector | None,
    target_mask: Vector | None,
    key: Key | None,
    *,
    any_shape: bool = False,
) -> Weights:
    """The boundary of every public estimator. `any_shape` allows rows such as images."""
    pair = Pair(x_source, x_target, source_mask, target_mask, source_weight, target_weight, key, any_shape=any_shape)
    return run_estimator(settings.configure(pair), pair)[0]
