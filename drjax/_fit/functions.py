"""The functions of standardised rows that `fit` returns inside its models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import by_row
from drjax._base.batching import only_if, python_map
from drjax._base.pytrees import pytree, static, take
from drjax._base.results import Info, worst
from drjax._base.scaling import Labels
from drjax._fit.aggregation import mix
from drjax._fit.candidates import Candidates
from drjax._fit.learners import Function, Learner
from drjax._inputs.model import Model
from drjax._outcome.model import FittedOutcome, Outcome
from drjax._preprocessing.labelled import Preparation, Source
from drjax._validation.callers import CallersModel
from drjax.learners import GaussianProcess, LinearModel
from drjax.learners._linear import Linear

_USUAL_VARIANCE = 2.0  # as a multiple of the mean variance of a held-out source row
_NEGLIGIBLE_SHARE = 1e-3  # a candidate that hardly counts can't spoil the model by failing to converge


@pytree
class Mixture:
    """Σ cₖ fₖ(x) over some `stacks` of functions, with the `coefficients` of each stack."""

    stacks: tuple[Any, ...]
    coefficients: tuple[Array, ...]
    traceable: bool = static()

    def total(self, measure: Callable[[Any], Array]) -> Array:
        each = lax.map if self.traceable else python_map
        pairs = zip(self.coefficients, self.stacks, strict=True)
        return jnp.stack([mix(coefficients, each(measure, stack)) for coefficients, stack in pairs]).sum(axis=0)

    def __call__(self, x: Array) -> Array:
        return self.total(lambda function: function(x))


@pytree
class Blend:
    """The `share` of the way from a `function` to the outcome model.

    Far beyond the source, predictions fall back on the function. Logits needn't: the outcome model's fall to 0 there.
    """

    function: Function
    outcome: Outcome
    share: Array

    def given(self, x: Array, latent: Array) -> Array:
        """The scores, where the outcome model's mean is already known."""
        scores = self.function(x)
        share = self.share if self.outcome.classes else self.share * by_row(self.outcome.taper(x), scores)
        return scores + share * (self.outcome.predictions(x, latent) - scores)

    def __call__(self, x: Array) -> Array:
        return self.given(x, self.outcome.mean(x))


@pytree
class FallBack:
    """A `function` that gives way to the outcome model where that one's variance is above the `usual`."""

    function: Function
    outcome: Outcome
    usual: Array

    @classmethod
    def of(cls, function: Function, outcome: FittedOutcome, source: Source) -> Self:
        usual = _USUAL_VARIANCE * source.subsample.weights @ outcome.held_out_variance.mean(axis=1)
        return cls(function, outcome.model, usual)

    def __call__(self, x: Array) -> Array:
        fallback = self.outcome(x)
        trust = jnp.minimum(self.usual / self.outcome.moments(x).variance.mean(axis=1), 1) ** 2
        return fallback + by_row(trust, fallback) * (self.function(x) - fallback)


@pytree
class Capped:
    """A `function` for the logarithm of a mean, which passes the largest label only as far as the outcome model does.

    One far cell of a skewed column would otherwise be exponentiated. Where the truth is log-linear, the outcome model
    follows it, and so does this. A line keeps its coefficients.
    """

    function: Any
    outcome: Outcome

    @property
    def coef(self) -> Array:
        return self.function.coef

    @property
    def intercept(self) -> Array:
        return self.function.intercept

    def cap(self, scores: Array, latent: Array) -> Array:
        """The `scores` of rows at which the outcome model's mean is `latent`."""
        return jnp.minimum(scores, self.outcome.scores(jnp.maximum(latent, self.outcome.ceiling)))

    def __call__(self, x: Array) -> Array:
        scores = self.function(x)
        high = (scores > self.outcome.labels.restore(self.outcome.ceiling)).any()
        return only_if(high, lambda: self.cap(scores, self.outcome.mean(x)), scores)


@pytree
class InLabelUnits:
    function: Function
    labels: Labels

    def __call__(self, x: Array) -> Array:
        return self.labels.restore(self.function(x))


@pytree
class _MixedVariance:
    processes: Mixture

    def __call__(self, x: Array) -> Array:
        return self.processes.total(lambda function: _unwrapped(function).variance(x))


@pytree
class _MixedProcess:
    """What a `GaussianProcess` holds."""

    mean: Function
    variance: _MixedVariance
    noise: Array

    def __call__(self, x: Array) -> Array:
        return self.mean(x)


def _unwrapped(function: Any) -> Any:
    return function.model if isinstance(function, CallersModel) else function


def _is_its_coefficients(model: Any) -> bool:
    """The caller's own learner may give a linear model with features or a prior, which `coef` doesn't describe."""
    plain = isinstance(model, LinearModel) and model.inputs.features is None
    return plain and (model.prior is None or _is_its_coefficients(model.prior))


def _as_linear(functions: Any) -> Any:
    model = _unwrapped(functions)
    return Linear(model.coef, model.intercept, model.intercept) if _is_its_coefficients(model) else functions


def _mixture(candidates: Candidates, shares: Array, prior_share: Array, traceable: bool) -> Mixture:
    coefficients = jnp.stack([prior_share, shares[-1]]), shares[1:-1]
    return Mixture((candidates.baselines, candidates.corrections), coefficients, traceable)


def _collapsed(mixture: Mixture) -> Mixture | Linear:
    """A mixture of lines is a line."""
    stacks = tuple(map(_as_linear, mixture.stacks))
    if not all(isinstance(stack, Linear) for stack in stacks):
        return mixture
    lines = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *stacks)
    return jax.tree.map(lambda leaf: mix(jnp.concatenate(mixture.coefficients), leaf), lines)


def aggregated(learner: Learner, candidates: Candidates, shares: Array) -> Mixture | Linear:
    """The candidates' blend. If the corrections leave out their prior, their shares go to it as well."""
    prior_share = shares[0] if learner.corrections.includes_prior else 1 - shares[-1]
    return _collapsed(_mixture(candidates, shares, prior_share, learner.traceable))


def baseline(learner: Learner, candidates: Candidates, position: int) -> Mixture | Linear:
    """The unweighted model at position 0, and the weighted one at 1."""
    one = jnp.ones_like(candidates.penalties[:1])
    return _collapsed(Mixture((take(candidates.baselines, slice(position, position + 1)),), (one,), learner.traceable))


def _process_mixtures(learner: Learner, candidates: Candidates, shares: Array) -> list[Any]:
    """For Gaussian processes, whose variances make those of the blend and the two baselines. A prior mean adds none."""
    if not all(hasattr(_unwrapped(stack), "variance") for stack in (candidates.baselines, candidates.corrections)):
        return [None] * 3
    blend = _mixture(candidates, shares, shares[0], learner.traceable)
    return [blend, baseline(learner, candidates, 0), baseline(learner, candidates, 1)]


def _in_label_units(function: Function, labels: Labels, origin: Array, processes: Mixture | None) -> Function:
    """`origin` is where the caller's zero row lies, seen from the standardised rows, with its sign turned."""
    if isinstance(function, Capped):
        return replace(function, function=_in_label_units(function.function, labels, origin, None))
    if isinstance(function, Linear):
        coef = labels.spread * function.coef
        level = labels.restore(function.level)
        return Linear(coef, level, level - origin @ coef)
    if processes is None:
        return InLabelUnits(function, labels)
    coefficients = tuple(labels.spread**2 * stack for stack in processes.coefficients)
    processes = Mixture(processes.stacks, coefficients, processes.traceable)
    noise = processes.total(lambda function: _unwrapped(function).noise)
    return _MixedProcess(InLabelUnits(function, labels), _MixedVariance(processes), noise)


def finish_models(
    learner: Learner,
    candidates: Candidates,
    function: Function,
    shares: Array,
    preparation: Preparation,
    origin: Array,
) -> list[tuple[Function, Info]]:
    """The doubly robust `function` and the two baselines in the labels' units, each with its status."""
    baselines: list[Function] = [baseline(learner, candidates, position) for position in (0, 1)]
    guard = function.function if isinstance(function, Blend) else function
    if isinstance(guard, FallBack | Capped):
        baselines = [replace(guard, function=part) for part in baselines]
    origin = (origin + preparation.scaler.centre) / preparation.scaler.scale
    processes = _process_mixtures(learner, candidates, shares)

    # Every correction rests on the unweighted model.
    ends = jnp.eye(len(shares), dtype=shares.dtype)[np.array([0, -1])]
    counted = jnp.vstack([shares.at[0].set(1 - shares[-1]), ends]) > _NEGLIGIBLE_SHARE
    statuses = jax.vmap(lambda counted: worst(candidates.info, counted))(counted)
    return [
        (_in_label_units(part, preparation.labels, origin, process), take(statuses, index))
        for index, (part, process) in enumerate(zip([function, *baselines], processes, strict=True))
    ]


def model_type(function: Function) -> type[Model]:
    function = function.function if isinstance(function, Capped) else function
    return {Linear: LinearModel, _MixedProcess: GaussianProcess}.get(type(function), Model)
