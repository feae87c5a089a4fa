"""`fit`'s last stage: turn the fits to standardised labels into three functions in the caller's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from drjax._base.batching import python_map
from drjax._base.pytrees import pytree, static, take
from drjax._base.results import Info
from drjax._base.scaling import Scaler
from drjax._fit.selection import mix
from drjax._fit.trainers import CallersFit
from drjax._fit.trial import Labels
from drjax._fit.tuning import Final
from drjax._inputs.model import Model
from drjax.learners import GaussianProcess, LinearModel
from drjax.learners._linear import Linear

_NEGLIGIBLE_SHARE = 1e-3  # a candidate that hardly counts can't spoil the model by failing to converge


@pytree
class _Part:
    """A stack of functions, and their shares."""

    shares: Array
    functions: Any
    traceable: bool = static()

    def total(self, measure: Callable[[Any], Array]) -> Array:
        return mix(
            self.shares, lax.map(measure, self.functions) if self.traceable else python_map(measure, self.functions)
        )


@pytree
class _Blend:
    parts: tuple[_Part, ...]
    labels: Labels

    def __call__(self, x: Array) -> Array:
        return self.labels.restore(
            jnp.stack([part.total(lambda function: function(x)) for part in self.parts]).sum(axis=0)
        )


def _unwrapped(function: Any) -> Any:
    return function.model if isinstance(function, CallersFit) else function


@pytree
class _BlendedVariance:
    parts: tuple[_Part, ...]
    spread: Array

    def total(self, measure: Callable[[Any], Array]) -> Array:
        return self.spread**2 * sum(part.total(lambda function: measure(_unwrapped(function))) for part in self.parts)

    def __call__(self, x: Array) -> Array:
        return self.total(lambda process: process.variance(x))


@pytree
class _BlendedProcess:
    mean: _Blend
    variance: _BlendedVariance
    noise: Array

    def __call__(self, x: Array) -> Array:
        return self.mean(x)


def _is_its_coefficients(model: Any) -> bool:
    """The caller's own learner may give a linear model with features or a prior, which `coef` doesn't describe."""
    plain = isinstance(model, LinearModel) and model.inputs.features is None
    return plain and (model.prior is None or _is_its_coefficients(model.prior))


def _as_linear(function: Any) -> Linear | None:
    if not isinstance(function, CallersFit):
        return function if isinstance(function, Linear) else None
    if not _is_its_coefficients(function.model):
        return None
    own, prior = (
        None if model is None else Linear(model.coef, model.intercept, model.intercept)
        for model in (function.model, function.prior)
    )
    return own if prior is None else jax.tree.map(jnp.subtract, own, prior)


def _linear_models(
    baselines: Linear, corrections: Linear, mixtures: Array, labels: Labels, origin: Array
) -> list[Linear]:
    """`mixtures` has a row for each model, and a column for each baseline and correction."""
    stacked = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), baselines, corrections)
    coef, level = (jax.vmap(mix, (0, None))(mixtures, own) for own in (stacked.coef, stacked.level))
    coef, level = labels.spread * coef, labels.restore(level)
    models = Linear(coef, level, level - jnp.tensordot(origin, coef, (0, 1)))
    return [take(models, index) for index in range(len(mixtures))]


def assemble(
    final: Final, shares: Array, labels: Labels, scaler: Scaler, origin: Array, traceable: bool
) -> list[tuple[Any, Info]]:
    """The functions of the doubly robust, unweighted and weighted models, each with its status."""
    baselines, corrections = final.baselines.function, final.corrections.function
    # A correction leaves out its prior, so the prior has all the share that the weighted model lacks.
    blend = jnp.concatenate([1 - shares[-1:], shares[-1:], shares[1:-1]])
    mixtures = jnp.concatenate([blend[None], jnp.eye(2, len(blend), dtype=blend.dtype)])
    info = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), final.baselines.info, final.corrections.info)
    counted = mixtures > _NEGLIGIBLE_SHARE
    statuses = Info(
        (info.converged | ~counted).all(axis=1), (info.steps * counted).max(axis=1), mixtures @ info.residual
    )

    linear = _as_linear(baselines), _as_linear(corrections)
    if linear[0] is not None and linear[1] is not None:
        functions: list[Any] = _linear_models(
            linear[0], linear[1], mixtures, labels, (origin + scaler.centre) / scaler.scale
        )
    else:
        alone = [(_Part(mixtures[1, :1], take(baselines, slice(index, index + 1)), traceable),) for index in range(2)]
        parts = [(_Part(blend[:2], baselines, traceable), _Part(blend[2:], corrections, traceable)), *alone]
        functions = [_Blend(own, labels) for own in parts]
        if all(hasattr(_unwrapped(own), "variance") for own in (baselines, corrections)):
            # The corrections' use of the prior as a mean adds no variance.
            parts[0] = _Part(jnp.stack([shares[0], shares[-1]]), baselines, traceable), parts[0][1]
            variances = [_BlendedVariance(own, labels.spread) for own in parts]
            functions = [
                _BlendedProcess(mean, own, own.total(lambda process: process.noise))
                for mean, own in zip(functions, variances, strict=True)
            ]
    return [(function, take(statuses, index)) for index, function in enumerate(functions)]


def model_type(function: Any) -> type[Model]:
    return {Linear: LinearModel, _BlendedProcess: GaussianProcess}.get(type(function), Model)
