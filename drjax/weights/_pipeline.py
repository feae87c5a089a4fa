"""What every weight estimator does before and after its own method: check, scale, pad; normalise, warn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from drjax.base.arrays import Array, float_type, shares, trim
from drjax.base.blocks import map_blocks
from drjax.base.checks import Checks, column_names
from drjax.base.engines import ops
from drjax.base.model import Inputs, Model
from drjax.base.programs import program
from drjax.base.pytrees import bind, pytree, static
from drjax.base.results import Info, Weights, void_unless, warn_unless_converged
from drjax.base.sampling import Subsample, seed_of
from drjax.base.scaling import fit_scaler, identity_scaler
from drjax.overlap import survey, warn_without_overlap

_MAX_LOG_RATIO = 80.0  # float32 overflows at 88


@pytree
class Samples:
    """The scaled and padded rows that a method sees, with a pilot subsample of each for choosing settings."""

    source: Array
    source_mask: Array
    target: Array
    target_mask: Array
    source_pilot: Subsample
    target_pilot: Subsample
    seed: Array

    @property
    def source_shares(self) -> Array:
        return shares(self.source_mask, self.source.dtype)

    @property
    def target_shares(self) -> Array:
        return shares(self.target_mask, self.source.dtype)

    def thinned(self, rows: int) -> tuple[Subsample, Subsample]:
        """At most `rows` of the source, and as many of the target."""
        return self.source_pilot.thin(rows, self.seed), self.target_pilot.thin(rows, self.seed)

    def pooled(self, rows: int) -> Subsample:
        source, target = self.thinned(rows // 2)
        return source.join(target)


class Estimate(NamedTuple):
    """A method's answer, up to a constant factor.

    `function` gives the ratio, or its logarithm if `logarithmic`. `values` stands in for it on the source rows.
    Unless `shifted`, the weights are uniform.
    """

    function: Callable[[Array], Array]
    info: Info
    settings: dict[str, Array]
    logarithmic: bool = False
    values: Array | None = None
    shifted: Array = True


@pytree
class Ratio:
    function: Callable[[Array], Array]
    normalizer: Array
    shifted: Array
    logarithmic: bool = static()

    def normalize(self, raw: Array) -> Array:
        if self.logarithmic:
            ratio = ops.exp(ops.minimum(raw - self.normalizer[0] - self.normalizer[1], _MAX_LOG_RATIO))
        else:
            ratio = raw / self.normalizer
        return ops.where(self.shifted | ops.isnan(self.normalizer).any(), ratio, 1)

    def __call__(self, x: Array) -> Array:
        return self.normalize(map_blocks(self.function, x))


@program
def _run(
    method: Callable[[Samples], Estimate], samples: Samples, valid: Array
) -> tuple[Array, Ratio, Info, dict[str, Array]]:
    found = method(samples)
    raw = map_blocks(found.function, samples.source) if found.values is None else found.values
    if found.logarithmic:
        # The peak is kept apart from the rest: near −20,000, float32 would round their sum to two decimals.
        peak = ops.stop_gradient(ops.where(samples.source_mask, raw, -np.inf).max())
        rest = ops.log(samples.source_shares @ ops.exp(ops.where(samples.source_mask, raw - peak, 0)))
        ratio = Ratio(found.function, ops.stack([peak, rest]), ops.asarray(found.shifted), True)
    else:
        mean = samples.source_shares @ raw
        ratio = Ratio(found.function, ops.where(mean <= 0, 1, mean), found.shifted & (mean > 0), False)
    values = ops.where(samples.source_mask, ratio.normalize(raw), 0)
    info = Info(found.info.converged & ops.isfinite(values).all(), found.info.steps, found.info.residual)
    return void_unless(valid, (values, ratio, info, found.settings))


class Request:
    """One call of an estimator: its checked rows, and the checks that its settings join."""

    def __init__(self, x_source: Any, x_target: Any, source_mask: Any, target_mask: Any, key: Any) -> None:
        self.checks = Checks()
        self.columns = column_names(x_source)
        self.samples = self.checks.samples(x_source, x_target, source_mask, target_mask)
        self.rows, self.width = self.samples[0][0].shape
        self.dtype = float_type(*(x for x, _ in self.samples))
        self.seed = seed_of(key)

    def number(self, name: str, value: Any, **limits: Any) -> Array:
        return self.checks.number(name, value, self.dtype, **limits)

    def candidates(self, name: str, value: Any, **limits: Any) -> Array:
        """A setting that is one number or a vector of numbers to choose from, as a vector."""
        if value is None:
            return None
        several = isinstance(value, list | tuple) or ops.ndim(value) > 0
        return self.number(name, value, ndim=int(several), **limits).reshape(-1)

    def run(
        self,
        name: str,
        method: Callable[..., Estimate],
        *,
        standardize: bool = True,
        centre: bool = True,
        portable: bool = False,
        **settings: Any,
    ) -> Weights:
        if standardize or centre:
            scaler = fit_scaler(self.samples, self.dtype, scale=standardize)
        else:
            scaler = identity_scaler(self.width, self.dtype)
        source, target = (scaler.padded(x, mask) for x, mask in self.samples)
        *pilots, outside = survey(source, target, self.seed, self.checks.valid, portable=portable)
        samples = Samples(*source, *target, pilots[0], pilots[1], self.seed)
        values, ratio, info, chosen = _run(bind(method, **settings), samples, self.checks.valid, portable=portable)
        warn_without_overlap(outside)
        warn_unless_converged(name, info)
        model = Model(ratio, Inputs(scaler, None, self.width, self.columns, portable=portable), info)
        return Weights(trim(values, self.rows), model, info, outside, chosen)
