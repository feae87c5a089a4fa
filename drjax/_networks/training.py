"""The built-in network, batches of the rows that count, and optax's steps."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.pytrees import bind, pytree, static, take
from drjax._networks.adapters import Adapter, adapt

# From the parameters, the state and the step's number to the objective and the next state.
Objective = Callable[[Any, Any, Array], tuple[Array, Any]]


def _apply_layers(layers: list[tuple[Array, Array]], x: Array, activation: Callable[[Array], Array]) -> Array:
    for matrix, bias in layers[:-1]:
        x = activation(x @ matrix + bias)
    return x @ layers[-1][0]


class Progress(NamedTuple):
    params: Any
    state: Any
    optimizer_state: Any


@pytree
class Training:
    """`network` is the caller's own, if there is one."""

    network: Adapter | None
    learning_rate: Array
    optimizer: Any = static()
    hidden: tuple[int, ...] = static()
    steps: int = static()
    batch_size: int = static()

    def initial(self, key: Array, inputs: int, outputs: int, dtype: Any, activation: Any = jax.nn.silu) -> Adapter:
        """The built-in network has LeCun's weights, uniform on ±√(3 / inputs), except that its last layer is zero."""
        if self.network is not None:
            return self.network
        # Each layer's last row is its bias.
        shapes = [(rows + 1, columns) for rows, columns in itertools.pairwise((inputs, *self.hidden, outputs))]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1).astype(dtype), ends[:-1])
        layers = []
        for index, (uniform, shape) in enumerate(zip(draws, shapes, strict=True)):
            uniform = uniform.reshape(shape) * (index < len(shapes) - 1)
            layers.append((uniform[:-1] * (3 / (shape[0] - 1)) ** 0.5, uniform[-1]))
        return adapt(layers, bind(_apply_layers, activation=activation))

    def batches(self, costs: Array, key: Array) -> Callable[[Array], tuple[Array, Array]]:
        """From a step to the positions and costs of its rows: one from each equal run of those that have a cost.

        A row's cost is multiplied by the run's length, so that the batch's weighted sum estimates that of all the rows.
        A caller's network may normalise its batch, so that is filled up with real rows, which then cost nothing.
        """
        size = self.batch_size
        if len(costs) <= size and self.network is None:
            return lambda _: (jnp.arange(len(costs)), costs)
        present = costs > 0
        (positions,) = jnp.nonzero(present, size=len(present))
        rows = present.sum(dtype=jnp.int32)
        stride = jnp.maximum(rows / np.float32(size), 1)

        def batch(step: Array) -> tuple[Array, Array]:
            jitter = jax.random.uniform(jax.random.fold_in(key, step), (size,), jnp.float32) * (stride > 1)
            ranks = ((jnp.arange(size, dtype=jnp.int32) + jitter) * stride).astype(jnp.int32)
            index = take(positions, ranks % jnp.maximum(rows, 1))
            return index, take(costs, index) * stride * (jnp.arange(size) < rows)

        return batch

    def _optimizer(self) -> Any:
        import optax  # slow to import, and only needed here

        if self.optimizer is not None:
            return self.optimizer
        decay = optax.cosine_decay_schedule(1.0, self.steps)
        rate = self.learning_rate
        return optax.adam(lambda step: rate * decay(step).astype(rate.dtype), eps_root=1e-10)

    def begin(self, params: Any, state: Any) -> Progress:
        return Progress(params, state, self._optimizer().init(params))

    def descend(self, objective: Objective, start: Progress, steps: Array) -> tuple[Progress, Array]:
        """Take the steps with these numbers. Also gives the last gradient's norm."""
        import optax

        optimizer = self._optimizer()

        def update(now: Progress, step: Array) -> tuple[Progress, Array]:
            gradient, state = jax.grad(objective, has_aux=True)(now.params, now.state, step)
            updates, optimizer_state = optimizer.update(gradient, now.optimizer_state, now.params)
            norm = optax.tree.norm(lax.stop_gradient(gradient))
            return Progress(optax.apply_updates(now.params, updates), state, optimizer_state), norm

        end, norms = lax.scan(update, start, steps)
        return end, norms[-1]
