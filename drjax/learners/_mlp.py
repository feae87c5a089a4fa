"""A neural network trained with optax: a small built-in one, or the caller's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from drjax import losses
from drjax._base.arithmetic import normalized, safe_sqrt
from drjax._base.blocks import map_blocks
from drjax._base.pytrees import bind, pytree, take
from drjax._base.results import Info
from drjax._base.sampling import as_key
from drjax._inputs.checks import count
from drjax._inputs.model import Model
from drjax._inputs.options import configured_by
from drjax._networks.adapters import Adapter
from drjax._networks.options import NetworkOptions
from drjax._networks.training import Training
from drjax.learners._problem import Centring, Intercept, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.typing import Key, Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

if TYPE_CHECKING:
    import optax  # slow to import

_GRIDS = np.logspace(-4, -1, 3), np.logspace(-3, 0, 3)


@pytree
class _Scores:
    """level + scale · (network(x) − baseline(x)), where the baseline may be absent."""

    network: Adapter
    baseline: Adapter | None
    level: Array
    scale: Array

    def forward(self, x: Array, key: Array, training: bool) -> tuple[Array, tuple[Any, Any]]:
        """Also gives both networks' next states. They see the same batch and the same dropout."""
        scores, network = self.network.forward(x, key, training)
        start, baseline = (0, network) if self.baseline is None else self.baseline.forward(x, key, training)
        if scores.size != x.shape[0] * self.level.size:
            raise ValueError(f"The network gave shape {scores.shape}. Return {self.level.size} score(s) for each row.")
        scores = (scores - start).reshape(x.shape[0], *self.level.shape).astype(x.dtype)
        return self.level + self.scale * scores, (network.state, baseline.state)

    def __call__(self, x: Array) -> Array:
        return map_blocks(lambda x: self.forward(x, jax.random.key(0), False)[0], x)


@pytree
class NetworkModel(Model):
    """A `Model` from `mlp`. For your own network and no prior, its scores are that network's plus `intercept`."""

    function: _Scores

    @property
    def params(self) -> PyTree:
        """The trained module in evaluation mode, or the trained `params`, in the form that you gave."""
        return self.function.network.original()

    @property
    def intercept(self) -> Array:
        return self.function.level


def _descend(problem: Problem, penalty: Array, training: Training, regression: bool) -> tuple[_Scores, Info]:
    """Minimise Σ cᵢ · loss(yᵢ, offsetᵢ + scores(xᵢ; θ)) + penalty/2 · ‖θ − θ₀‖² on batches, for the rows' costs cᵢ.

    The optimiser works on `change` = (θ − θ₀) · √(1 + penalty), so that a huge penalty leaves the prior untouched.
    """
    dtype = problem.x.dtype
    free = problem.intercept is Intercept.FREE
    key = as_key(problem.key)
    labels = problem.y - problem.offset if regression else problem.y
    level = jnp.zeros(problem.offset.shape[1:], dtype)
    scale = jnp.ones((), dtype)
    if regression and free:
        level = problem.costs @ labels / problem.costs.sum()
    if regression and training.network is None:
        variance = (normalized(problem.weights) @ (labels - level) ** 2).mean()
        scale = safe_sqrt(variance + jnp.finfo(dtype).tiny ** 0.8)
    first = training.initial(key, problem.x.shape[1], level.size, dtype)
    # The built-in network starts at zero, but the caller's needs its first output subtracted to start at the prior.
    needs_baseline = training.network is not None and problem.has_prior
    unit = lax.rsqrt(1 + penalty)
    level_unit: Any = {Intercept.FREE: 1, Intercept.PENALIZED: unit, Intercept.NONE: 0}[problem.intercept]

    def moved(change: tuple[Any, Array], states: tuple[Any, Any]) -> _Scores:
        params_change, level_change = change
        state, baseline_state = states
        params = jax.tree.map(
            lambda start, step: start + (unit * step).astype(start.dtype), first.params, params_change
        )
        network = replace(first, params=params, state=state)
        baseline = replace(first, state=baseline_state) if needs_baseline else None
        return _Scores(network, baseline, level + level_unit * scale * level_change, scale)

    batch = training.batches(problem.costs, key)
    (dropout,) = jax.random.split(key, 1)

    def objective(change: tuple[Any, Array], states: tuple[Any, Any], step: Array) -> tuple[Array, tuple[Any, Any]]:
        index, costs = batch(step)
        scores, states = moved(change, states).forward(take(problem.x, index), jax.random.fold_in(dropout, step), True)
        if regression:
            per_row = level.size * losses.squared(take(labels, index) / scale, scores / scale) / 2
        else:
            per_row = losses.log(take(labels, index), scores + take(problem.offset, index))
        penalized = change[0] if free else change
        squared_norm = sum((leaf**2).sum() for leaf in jax.tree.leaves(penalized))
        return costs @ per_row + penalty * unit**2 * squared_norm / 2, states

    no_change = jax.tree.map(jnp.zeros_like, (first.params, level))
    start = training.begin(no_change, (first.state, first.state))
    end, gradient_norm = training.descend(objective, start, jnp.arange(training.steps))
    info = Info(jnp.isfinite(gradient_norm), jnp.int32(training.steps), gradient_norm.astype(dtype))
    return moved(end.params, end.state), info


@dataclass(frozen=True)
class MLP(NetworkOptions, LearnerSettings):
    classes: int | None

    def configure(self, setup: Setup) -> Method:
        training = self.check_training(setup.checks, setup.number, setup.columns, setup.row_shape, setup.dtype)
        return Method(
            "mlp",
            bind(_descend, training=training, regression=self.classes is None),
            "squared" if self.classes is None else "log",
            _GRIDS,
            Centring.STANDARDIZED if training.network is None else Centring.NONE,
            NetworkModel,
            classes=None if self.classes is None else count("classes", self.classes, 2),
            own_width=True,
            remedy="Lower the learning rate.",
        )


@configured_by(MLP)
def mlp(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 1e-3,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    fit_intercept: bool = True,
    *,
    classes: int | None = None,
    hidden: Sequence[int] = (32, 32),
    network: Network | None = None,
    apply: Callable[..., Array] | None = None,
    params: PyTree | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    learning_rate: Scalar = 0.02,
    steps: int = 300,
    batch_size: int = 256,
    key: Key | None = None,
) -> NetworkModel:
    """A network trained for a fixed number of steps on mean(w · loss) + penalty/2 · ‖θ − θ₀‖², from θ₀.

    With a prior, the network's output at θ₀ is subtracted, so training starts from the prior. `info.residual` is the
    last gradient's norm, and `info.converged` only says that training didn't diverge.

    Args:
        classes: None for the squared loss, or the number of classes for the log loss, with labels as in `logistic`.
        hidden: The widths of the built-in network, which standardises its inputs and real labels.
        network: A Flax NNX or Equinox module in its place, or the (module, state) of Equinox's `make_with_state`. It
            is trained with its dropout and batch statistics on, and predicts with them off. It gets the rows as they
            are, as floats of any shape. Yours is left unchanged; the trained one is the model's `params`.
        apply, params: The same for any function, called as `apply(params, x)`, and with `key` and `train` if it
            requires them.
        optimizer: An optax optimiser. The default is Adam, with `learning_rate` decaying to zero along a cosine.
    """
    settings = MLP(hidden, network, apply, params, optimizer, learning_rate, steps, batch_size, classes)
    return train(
        settings, x, y, weights, penalty, prior, mask, fit_intercept, key=key, any_shape=settings.has_own_network
    )
