"""Weights from a neural network that tells target rows from source rows, stopped early on rows that it hasn't seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from drjax import losses
from drjax._base.pytrees import bind, pytree, static, take
from drjax._base.results import Info, Weights
from drjax._base.sampling import SUBSAMPLE_ROWS, as_key
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax._networks.adapters import Adapter
from drjax._networks.options import NetworkOptions
from drjax._networks.training import Progress, Training
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.typing import Key, Network, Rows, Scalar, Vector
from drjax.weights._domains import label_domains, unit_columns
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._strength import held_out_strength
from drjax.weights._taper import taper

if TYPE_CHECKING:
    import optax  # slow to import

_STEPS_PER_CHECK = 10
_DECAY = 2.0  # on the built-in network's squared weights, beside the summed log loss


@pytree
class _Logit:
    """A network's score plus a line, whose slope is 0 beside the caller's own network."""

    network: Adapter
    slope: Array
    level: Array
    unit: Array
    built_in: bool = static()

    def forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        x = x / self.unit if self.built_in else x
        scores, network = self.network.forward(x, key, training)
        if scores.size != x.shape[0]:
            raise ValueError(f"The network gave shape {scores.shape}. Return one score for each row.")
        return scores.reshape(x.shape[0]).astype(x.dtype) + self.built_in * x @ self.slope + self.level, network.state

    def __call__(self, x: Array) -> Array:
        return self.forward(x, jax.random.key(0), False)[0]


@pytree
class _Mean:
    members: _Logit

    def __call__(self, x: Array) -> Array:
        return lax.map(lambda member: member(x), self.members).mean(axis=0)


class _Checkpoint(NamedTuple):
    """A network after this many `steps`, with its `loss` and its logits on the held-out fold."""

    loss: Array
    logit: _Logit
    held_out: Array
    steps: Array | np.int32


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _fold_positions(source_rows: int, target_rows: int, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's positions among the source's rows and then the target's, and which of them aren't padding.

    A fold's rows are gathered, so that a check doesn't pass over the others.
    """
    sides = [_round_up(rows, folds) for rows in (source_rows, target_rows)]
    slots = np.concatenate([np.arange(side).reshape(-1, folds) for side in sides]).T
    in_target = np.arange(slots.shape[1]) >= sides[0] // folds
    real = slots < np.where(in_target, target_rows, source_rows)
    positions = real * (slots + in_target * source_rows)
    return positions.astype(np.int32), real


def _stop_early(samples: Samples, key: Array, training: Training, folds: int) -> Estimate:
    """By Bayes' rule, log w(x) = logit P(target | x) − logit P(target). The last term is `rows.offset`.

    For each fold, a network descends the log loss on the other rows, and is kept at its least loss on that fold.
    """
    domains = label_domains(samples, SUBSAMPLE_ROWS)
    built_in = training.network is None
    x = domains.x
    rows = domains.likelihood
    positions, real = _fold_positions(len(domains.source.x), len(domains.target.x), folds)

    def train_without(fold: tuple[Array, Array, Array]) -> _Checkpoint:
        key, held, real = fold
        start_key, batch_key, dropout = jax.random.split(key, 3)
        # Bounded units can't make a ratio explode at the edge of the data.
        first = training.initial(start_key, x.shape[1], 1, x.dtype, jnp.tanh)
        held_counts = take(rows.counts, held) * real
        costs = rows.counts.at[held].multiply(1 - real.astype(x.dtype))
        batch = training.batches(costs / costs.sum(), batch_key)

        def logit(params: tuple[Any, Array, Array], state: Any) -> _Logit:
            layers, slope, level = params
            return _Logit(replace(first, params=layers, state=state), slope, level, unit_columns(samples), built_in)

        def objective(params: tuple[Any, Array, Array], state: Any, step: Array) -> tuple[Array, Any]:
            index, weights = batch(step)
            logits, state = logit(params, state).forward(take(x, index), jax.random.fold_in(dropout, step), True)
            squared_norm = sum((leaf**2).sum() for leaf in jax.tree.leaves(params[0])) if built_in else 0
            loss = weights @ losses.log(take(rows.y, index), logits + rows.offset)
            return loss + _DECAY * squared_norm / costs.sum(), state

        def check(carry: tuple[Progress, _Checkpoint], steps: Any) -> tuple[tuple[Progress, _Checkpoint], None]:
            progress, best = carry
            progress, _ = training.descend(objective, progress, steps)
            current = logit(progress.params, progress.state)
            logits = current(take(x, held))
            latest = _Checkpoint(
                held_counts @ losses.log(take(rows.y, held), logits + rows.offset), current, logits, steps[-1] + 1
            )
            best = jax.tree.map(partial(lax.select, latest.loss < best.loss), latest, best)
            return (progress, best), None

        start = training.begin((first.params, jnp.zeros_like(x[0]), jnp.zeros((), x.dtype)), first.state)
        infinite = jnp.full((), jnp.inf, x.dtype)
        untrained = _Checkpoint(infinite, logit(start.params, start.state), 0 * held_counts, np.int32(0))
        steps = np.arange(training.steps, dtype=np.int32).reshape(-1, _STEPS_PER_CHECK)
        (_, best), _ = lax.scan(check, (start, untrained), steps)
        return best

    _, members, logits, steps = lax.map(train_without, (jax.random.split(as_key(key), folds), positions, real))
    held_out = jnp.zeros_like(rows.counts).at[positions].add(logits * real)
    strength = held_out_strength(*domains.split(jax.nn.sigmoid(held_out)), domains.source, domains.target)
    function = taper(_Mean(members), samples.target_subsample)
    info = Info(steps.min() > 0, steps.max(), jnp.zeros((), x.dtype))
    return Estimate(function, info, {"steps": steps.mean(dtype=x.dtype)}, logarithmic=True, strength=strength)


@dataclass(frozen=True)
class Neural(NetworkOptions, EstimatorSettings):
    folds: int

    def configure(self, pair: Pair) -> Estimator:
        steps = _round_up(count("steps", self.steps), _STEPS_PER_CHECK)
        options = replace(self, steps=steps)
        training = options.check_training(pair.checks, pair.number, pair.width, pair.row_shape, pair.dtype)
        core = bind(_stop_early, key=pair.key, training=training, folds=count("folds", self.folds, 2))
        built_in = training.network is None
        remedy = "Lower the learning rate."
        return Estimator("neural", core, remedy, standardize=built_in, centred=built_in, own_width=True)


@configured_by(Neural)
def neural(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    folds: int = 5,
    hidden: Sequence[int] = (32,),
    network: Network | None = None,
    apply: Callable[..., Array] | None = None,
    params: PyTree | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    learning_rate: Scalar = 0.02,
    steps: int = 200,
    batch_size: int = 256,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """The odds from a network that tells target rows from source rows, on up to 16,384 rows of each.

    One copy is trained without each fold, and kept as it was when its log loss on that fold was least. Their logits
    are averaged, and the correction fades in with the evidence on the held-out rows. `settings["steps"]` is how long
    the kept copies had trained: if that is near `steps`, raise it.

    Args:
        hidden, network, apply, params, optimizer, learning_rate, batch_size: As in `learners.mlp`. Your own network
            gives one logit per row, and gets the rows as they are.
        steps: The most steps for each copy. The held-out loss is checked after every ten.
    """
    settings = Neural(hidden, network, apply, params, optimizer, learning_rate, steps, batch_size, folds)
    return estimate(
        settings,
        x_source,
        x_target,
        source_weight,
        target_weight,
        source_mask,
        target_mask,
        key,
        any_shape=settings.has_own_network,
    )
