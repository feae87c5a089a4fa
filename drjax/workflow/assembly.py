"""Turn fits on standardised rows into one model in the caller's units."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from drjax.base.arrays import Array
from drjax.base.engines import ops, stack_trees
from drjax.base.model import Inputs, Model
from drjax.base.pytrees import pytree
from drjax.base.results import Info, closed_form, worst
from drjax.learners import GaussianProcess, LinearModel
from drjax.learners._linear import Linear
from drjax.procedures.selection import mix


@pytree
class Labels:
    """Real labels are fitted as (y − mean) / spread. For classes these are 0 and 1."""

    mean: Array
    spread: Array


@pytree
class Part:
    """A model and its share; or with a vector of shares, a stack of as many models."""

    shares: Array
    models: Any

    def total(self, measure: Any) -> Array:
        if ops.ndim(self.shares) == 0:
            return mix(self.shares[None], ops.asarray(measure(self.models))[None])
        return mix(self.shares, ops.map(measure, self.models))


@pytree
class _Blend:
    parts: tuple[Part, ...]
    labels: Labels

    def __call__(self, x: Array) -> Array:
        return self.labels.mean + self.labels.spread * sum(part.total(lambda model: model(x)) for part in self.parts)


@pytree
class _BlendedVariance:
    parts: tuple[Part, ...]
    spread: Array

    def __call__(self, x: Array) -> Array:
        return self.spread**2 * sum(part.total(lambda model: model.variance(x)) for part in self.parts)


@pytree
class _BlendedProcess:
    mean: _Blend
    variance: _BlendedVariance
    noise: Array

    def __call__(self, x: Array) -> Array:
        return self.mean(x)


def without_prior(model: Any) -> Any:
    """A correction on its own, so that a stack of them doesn't hold and evaluate the prior once each."""
    return dataclasses.replace(model, prior=None)


def _status(parts: Sequence[Part]) -> Info:
    def status(part: Part) -> Info:
        info = part.models.info if isinstance(part.models, Model) else closed_form(part.shares)
        # A candidate that hardly counts can't spoil the model.
        return worst(Info(info.converged | (part.shares < 1e-3), info.steps, info.residual))

    return worst(stack_trees([status(part) for part in parts]))


def _is_its_coefficients(model: Any) -> bool:
    """The caller's own learner may give a linear model with features or a prior, which `coef` doesn't describe."""
    return isinstance(model, LinearModel) and model.inputs.features is None and model.prior is None


def assemble(parts: Sequence[Part], inputs: Inputs, labels: Labels, loss: str) -> Model:
    """The sum of the parts. Linear parts collapse into one linear model."""
    info, blend = _status(parts), _Blend(tuple(parts), labels)
    if all(_is_its_coefficients(part.models) for part in parts):
        coef = labels.spread * sum(part.total(lambda model: model.coef) for part in parts)
        level = labels.mean + labels.spread * sum(part.total(lambda model: model.intercept) for part in parts)
        origin = (inputs.scaler.origin + inputs.scaler.origin_remainder) / inputs.scaler.scale
        return LinearModel(Linear(coef, level, level - origin @ coef), inputs, info, None, loss)
    if all(isinstance(part.models, GaussianProcess) for part in parts):
        # The first part's share includes the corrections' use of it as a prior mean, which adds no variance.
        rest = sum((part.shares.sum() for part in parts[1:]), ops.zeros_like(parts[0].shares))
        own = (Part(1 - rest, parts[0].models), *parts[1:])
        noise = labels.spread**2 * sum(part.total(lambda model: model.noise) for part in own)
        return GaussianProcess(
            _BlendedProcess(blend, _BlendedVariance(own, labels.spread), noise), inputs, info, None, loss
        )
    return Model(blend, inputs, info, None, loss)
