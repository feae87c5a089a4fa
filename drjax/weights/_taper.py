"""A guard for ratios of the form exp(polynomial), which a single outlying source row would otherwise take over."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from drjax._base.pytrees import pytree
from drjax._base.sampling import Sample

_LEAST_UNIT = 1e-3


@pytree
class Tapered:
    """A log ratio that fades to at most 0 beyond the target's range, where no target row supports a large one."""

    function: Callable[[Array], Array]
    low: Array
    high: Array
    unit: Array

    def fade(self, log_ratio: Array, x: Array) -> Array:
        excess = jnp.maximum(jnp.maximum(self.low - x, x - self.high) / self.unit - 1, 0)
        return jnp.minimum(log_ratio, log_ratio * jnp.exp(-(excess**2).sum(axis=1) / 2))

    def __call__(self, x: Array) -> Array:
        return self.fade(self.function(x), x)


def taper(function: Callable[[Array], Array], target: Sample) -> Tapered:
    mean = target.weights @ target.x
    deviations = (target.x - mean) * target.mask[:, None]
    unit = jnp.sqrt(target.weights @ deviations**2 + _LEAST_UNIT**2)
    return Tapered(function, mean + deviations.min(axis=0), mean + deviations.max(axis=0), unit)
