"""Weights from a neural network that tells target rows from source rows, stopped early on rows that it hasn't seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses
from drjax._base.pytrees import bind, pytree, static, take
from drjax._base.results import Info, Weights
from drjax._base.sampling import SUBSAMPLE_ROWS, as_key
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax._networks.adapters import Network
from drjax._networks.options import check_training, has_own_network
from drjax._networks.training import Progress, Training
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.weights._domains import label_domains, tame
from drjax.weights._estimate import Estimate, Estimator, estimate
from drjax.weights._evidence import held_out_strength
from drjax.weights._taper import taper

_STEPS_PER_CHECK = 10
_DECAY = 2.0  # on the built-in network's squared weights, beside the summed log loss


@pytree
class _Logit:
    """A network's score plus a line, whose slope is 0 beside the caller's own network."""

    network: Network
    slope: Array
    level: Array
    built_in: bool = static()

    def forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        x = tame(x) if self.built_in else x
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


def _stop_early(samples: Samples, key: Array, training: Training, folds: int) -> Estimate:
    domains, built_in = label_domains(samples, SUBSAMPLE_ROWS), training.network is None
    x, rows = domains.x, domains.rows
    # Each fold's rows are gathered, so that a check doesn't pass over the others.
    sides = [-(-len(own.x) // folds) * folds for own in (domains.source, domains.target)]
    slots = np.concatenate([np.arange(side).reshape(-1, folds) for side in sides]).T
    late = np.arange(slots.shape[1]) >= sides[0] // folds
    real = slots < np.where(late, len(domains.target.x), len(domains.source.x))
    positions = (real * (slots + late * len(domains.source.x))).astype(np.int32)

    def without(fold: tuple[Array, Array, Array]) -> tuple[_Logit, Array, Array]:
        key, held, real = fold
        start_key, batch_key, dropout = jax.random.split(key, 3)
        # Bounded units can't make a ratio explode at the edge of the data.
        first = training.initial(start_key, x.shape[1], 1, x.dtype, jnp.tanh)
        checked = rows._replace(signs=take(rows.signs, held), counts=take(rows.counts, held) * real)
        costs = rows.counts.at[held].multiply(1 - real.astype(x.dtype))
        batch = training.batches(costs / costs.sum(), batch_key)

        def logit(params: tuple[Any, Array, Array], state: Any) -> _Logit:
            return _Logit(replace(first, params=params[0], state=state), *params[1:], built_in)

        def objective(params: tuple[Any, Array, Array], state: Any, step: Array) -> tuple[Array, Any]:
            index, shares = batch(step)
            logits, state = logit(params, state).forward(take(x, index), jax.random.fold_in(dropout, step), True)
            size = sum((leaf**2).sum() for leaf in jax.tree.leaves(params[0])) if built_in else 0
            return shares @ losses.log(
                take(rows.signs, index), logits + rows.offset
            ) + _DECAY * size / costs.sum(), state

        def check(carry: tuple[Progress, Any], steps: Any) -> tuple[tuple[Progress, Any], None]:
            now = training.descend(objective, carry[0], steps)[0]
            logits = logit(now.params, now.state)(take(x, held))
            found = checked.log_loss(logits), (logit(now.params, now.state), logits, steps[-1] + 1)
            return (now, jax.tree.map(partial(lax.select, found[0] < carry[1][0]), found, carry[1])), None

        start = training.begin((first.params, jnp.zeros_like(x[0]), jnp.zeros((), x.dtype)), first.state)
        none: Any = jnp.full((), jnp.inf, x.dtype), (logit(start.params, start.state), 0 * checked.counts, np.int32(0))
        steps = np.arange(training.steps, dtype=np.int32).reshape(-1, _STEPS_PER_CHECK)
        return lax.scan(check, (start, none), steps)[0][1][1]

    members, logits, steps = lax.map(without, (jax.random.split(as_key(key), folds), positions, real))
    held_out = jnp.zeros_like(rows.counts).at[positions].add(logits * real)
    strength = held_out_strength(*domains.split(jax.nn.sigmoid(held_out)), domains.source, domains.target)
    function = taper(_Mean(members), samples.target_subsample)
    info = Info(steps.min() > 0, steps.max(), jnp.zeros((), x.dtype))
    return Estimate(function, info, {"steps": steps.mean(dtype=x.dtype)}, logarithmic=True, strength=strength)


def _configure(
    pair: Pair,
    folds: int,
    hidden: Sequence[int],
    network: Any,
    apply: Any,
    params: Any,
    optimizer: Any,
    learning_rate: Any,
    steps: int,
    batch_size: int,
) -> Estimator:
    options = {name: value for name, value in locals().items() if name not in ("pair", "folds")}
    options["steps"] = -(-count("steps", steps) // _STEPS_PER_CHECK) * _STEPS_PER_CHECK
    training = check_training(pair.checks, pair.number, (pair.width, pair.row_shape, pair.dtype), **options)
    core = bind(_stop_early, key=pair.key, training=training, folds=count("folds", folds, 2))
    built_in = training.network is None
    return Estimator("neural", core, "Lower the learning rate.", built_in, built_in, own_width=True)


@configured_by(_configure)
def neural(
    x_source: Any,
    x_target: Any,
    source_weight: Any = None,
    target_weight: Any = None,
    *,
    folds: int = 5,
    hidden: Sequence[int] = (32,),
    network: Any = None,
    apply: Callable[..., Array] | None = None,
    params: Any = None,
    optimizer: Any = None,
    learning_rate: Any = 0.02,
    steps: int = 200,
    batch_size: int = 256,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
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
    return estimate(_configure, **locals(), any_shape=has_own_network(locals()))
