"""`fit`'s last stage: turn the fits to standardised labels into three functions in the caller's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.batching import python_map
from drjax._base.blocks import pad_rows
from drjax._base.pytrees import pytree, static, take
from drjax._base.results import Info
from drjax._base.scaling import Labels, Scaler
from drjax._fit.imputation import Familiarity, Role, guarded
from drjax._fit.result import Selection
from drjax._fit.selection import mix
from drjax._fit.trainers import CallersFit
from drjax._fit.tuning import Final
from drjax._inputs.model import Model
from drjax._outcome.model import Outcome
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
    """The sum of the parts. A `guard` is the outcome model and its usual doubt."""

    parts: tuple[_Part, ...]
    labels: Labels
    guard: tuple[Outcome, Array] | None

    def __call__(self, x: Array) -> Array:
        scores = jnp.stack([part.total(lambda function: function(x)) for part in self.parts]).sum(axis=0)
        return self.labels.restore(
            scores if self.guard is None else guarded(scores, self.guard[0].believe(x), self.guard[1])
        )


@pytree
class _WithOutcome:
    linear: Linear
    outcome: Outcome
    share: Array
    familiarity: Familiarity
    labels: Labels

    def __call__(self, x: Array) -> Array:
        return self.familiarity.blend(x, self.linear(x), self.labels.restore(self.outcome(x)), self.share)


def _unwrapped(function: Any) -> Any:
    return function.model.model if isinstance(function, CallersFit) else function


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
    if not _is_its_coefficients(function.model.model):
        return None
    own, prior = (
        None if flat is None else Linear(flat.model.coef, flat.model.intercept, flat.model.intercept)
        for flat in (function.model, function.prior)
    )
    return own if prior is None else jax.tree.map(jnp.subtract, own, prior)


def _linear_models(fits: Linear, mixtures: Array, move: Linear | None, labels: Labels, origin: Array) -> list[Any]:
    """`mixtures` has a row for each model, and a column for each of the `fits`. The first also makes the `move`."""
    coef, level = (jax.vmap(mix, (0, None))(mixtures, own) for own in (fits.coef, fits.level))
    if move is not None:
        coef, level = coef + pad_rows(move.coef[None], len(coef)), level + pad_rows(move.level[None], len(coef))
    coef, level = labels.spread * coef, labels.restore(level)
    models = Linear(coef, level, level - jnp.tensordot(origin, coef, (0, 1)))
    return [take(models, index) for index in range(len(mixtures))]


def _blends(
    final: Final, blend: Array, labels: Labels, guard: tuple[Outcome, Array] | None, traceable: bool
) -> list[Any]:
    baselines, corrections = final.baselines.function, _Part(blend[2:], final.corrections.function, traceable)
    alone = [(_Part(jnp.ones_like(blend[:1]), take(baselines, slice(own, own + 1)), traceable),) for own in range(2)]
    means = [_Blend(parts, labels, guard) for parts in [(_Part(blend[:2], baselines, traceable), corrections), *alone]]
    if not all(hasattr(_unwrapped(own), "variance") for own in (baselines, corrections.functions)):
        return means
    # The corrections' use of the prior as a mean adds no variance.
    own_shares = _Part(blend[:2].at[0].add(-blend[2:].sum()), baselines, traceable), corrections
    variances = [_BlendedVariance(parts, labels.spread) for parts in [own_shares, *alone]]
    return [
        _BlendedProcess(mean, own, own.total(lambda process: process.noise))
        for mean, own in zip(means, variances, strict=True)
    ]


def assemble(
    final: Final,
    selection: Selection,
    outcome: Any,
    extra: Any,
    labels: Labels,
    units: tuple[Scaler, Array],
    role: Role,
    traceable: bool,
) -> list[tuple[Any, Info]]:
    """The functions of the doubly robust, unweighted and weighted models, each with its status.

    `extra` is what `judge` found for the outcome model's role, and `units` are the columns' scaler and origin.
    """
    # A correction leaves out its prior, so the prior has all the share that the weighted model lacks.
    blend = jnp.concatenate([1 - selection.shares[-1:], selection.shares[-1:], selection.shares[1:-1]])
    mixtures = jnp.concatenate([blend[None], np.eye(2, len(blend), dtype=blend.dtype)])
    info, counted = _joined(final.baselines.info, final.corrections.info), mixtures > _NEGLIGIBLE_SHARE
    statuses = Info(
        (info.converged | ~counted).all(axis=1), (info.steps * counted).max(axis=1), mixtures @ info.residual
    )

    linear = _as_linear(final.baselines.function), _as_linear(final.corrections.function)
    if None in linear:
        functions = _blends(final, blend, labels, (outcome, extra) if role is Role.GUARDS else None, traceable)
    else:
        origin = (units[1] + units[0].centre) / units[0].scale
        functions = _linear_models(_joined(*linear), mixtures, extra if role is Role.IMPUTES else None, labels, origin)
    if role is Role.PREDICTS:
        functions[0] = _WithOutcome(functions[0], outcome, selection.outcome_share, extra, labels)
    return [(function, take(statuses, index)) for index, function in enumerate(functions)]


def _joined(first: Any, second: Any) -> Any:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), first, second)


def model_type(function: Any) -> type[Model]:
    return {Linear: LinearModel, _BlendedProcess: GaussianProcess}.get(type(function), Model)
