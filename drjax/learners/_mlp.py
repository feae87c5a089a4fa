"""A neural network trained with optax: a small built-in one, or the caller's own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax import losses
from drjax._base.arithmetic import normalized, safe_sqrt
from drjax._base.blocks import map_blocks
from drjax._base.pytrees import bind, pytree, take
from drjax._base.results import Info
from drjax._base.sampling import as_key
from drjax._inputs.checks import count
from drjax._inputs.model import Model
from drjax._inputs.options import configured_by
from drjax.learners._problem import Centring, Intercept, Method, Problem
from drjax.learners._train import Setup, train

_GRIDS = np.logspace(-4, -1, 3), np.logspace(-3, 0, 3)


def _initial_layers(key: Array, sizes: Sequence[int], dtype: Any) -> list[tuple[Array, Array]]:
    """LeCun's uniform weights, except that the last layer starts at zero."""
    layers, shapes = [], [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(sizes)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1).astype(dtype), ends[:-1])
    for index, (uniform, shape) in enumerate(zip(draws, shapes, strict=True)):
        uniform = uniform.reshape(shape) * (index < len(shapes) - 1)
        layers.append((uniform[:-1] * (3 / (shape[0] - 1)) ** 0.5, uniform[-1]))
    return layers


def _batches(problem: Problem, key: Array, size: int) -> Callable[[Array], tuple[Array, Array]]:
    """From a step to the positions and costs of its rows: one from each equal run of those that count."""
    if len(problem.x) <= size:
        return lambda _: (jnp.arange(len(problem.x)), problem.costs)
    present = problem.weights > 0
    (positions,), rows = jnp.nonzero(present, size=len(present)), present.sum(dtype=jnp.int32)
    stride = jnp.maximum(rows / np.float32(size), 1)

    def batch(step: Array) -> tuple[Array, Array]:
        jitter = jax.random.uniform(jax.random.fold_in(key, step), (size,), jnp.float32) * (stride > 1)
        ranks = ((jnp.arange(size, dtype=jnp.int32) + jitter) * stride).astype(jnp.int32)
        index = take(positions, jnp.minimum(ranks, rows - 1))
        return index, take(problem.costs, index) * stride * (jnp.arange(size) < rows)

    return batch


def _apply_layers(layers: list[tuple[Array, Array]], x: Array) -> Array:
    for matrix, bias in layers[:-1]:
        x = jax.nn.silu(x @ matrix + bias)
    return x @ layers[-1][0]


@pytree
class _Network:
    """level + scale · (apply(params, x) − apply(baseline, x)), where the baseline may be absent."""

    apply: Callable[[Any, Array], Array]
    params: Any
    baseline: Any
    level: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        def block(x: Array) -> Array:
            scores = self.apply(self.params, x)
            scores = scores if self.baseline is None else scores - self.apply(self.baseline, x)
            if scores.size != len(x) * self.level.size:
                raise ValueError(
                    f"apply gave shape {scores.shape}. Return one score per label for each of {len(x)} rows."
                )
            return self.level + self.scale * scores.reshape(len(x), *self.level.shape).astype(x.dtype)

        return map_blocks(block, x)


def _descend(
    problem: Problem,
    penalty: Array,
    apply: Any,
    params: Any,
    hidden: tuple[int, ...],
    regression: bool,
    optimizer: Any,
    learning_rate: Array,
    steps: int,
    batch_size: int,
) -> tuple[_Network, Info]:
    import optax  # slow to import, and only needed here

    dtype, free = problem.x.dtype, problem.intercept is Intercept.FREE
    key = as_key(problem.key)
    labels = problem.y - problem.offset if regression else problem.y
    level, scale, baseline = jnp.zeros(problem.offset.shape[1:], dtype), jnp.ones((), dtype), None
    if regression and free:
        level = problem.costs @ labels / problem.costs.sum()
    if apply is None:
        apply, params = _apply_layers, _initial_layers(key, (problem.x.shape[1], *hidden, level.size), dtype)
        if regression:
            scale = safe_sqrt(
                (normalized(problem.weights) @ (labels - level) ** 2).mean() + jnp.finfo(dtype).tiny ** 0.8
            )
    elif not free:
        baseline = params
    # Steps are taken in units that shrink with the penalty, so that a huge one leaves the prior untouched.
    unit = lax.rsqrt(1 + penalty)

    def network(change: Any) -> _Network:
        moved = jax.tree.map(lambda start, step: start + (unit * step).astype(start.dtype), params, change[0])
        lift: Any = {Intercept.FREE: 1, Intercept.PENALIZED: unit, Intercept.NONE: 0}[problem.intercept]
        return _Network(bind(apply), moved, baseline, level + lift * scale * change[1], scale)

    batch = _batches(problem, key, batch_size)

    def objective(change: Any, step: Array) -> Array:
        index, costs = batch(step)
        scores, y = network(change)(take(problem.x, index)), take(labels, index)
        if regression:
            per_row = level.size * losses.squared(y / scale, scores / scale) / 2
        else:
            per_row = losses.log(y, scores + take(problem.offset, index))
        size = sum((leaf**2).sum() for leaf in jax.tree.leaves(change[0] if free else change))
        return costs @ per_row + penalty * unit**2 * size / 2

    if optimizer is None:
        decay = optax.cosine_decay_schedule(1.0, steps)
        optimizer = optax.adam(lambda step: learning_rate * decay(step).astype(dtype), eps_root=1e-10)

    def update(state: tuple[Any, Any], step: Array) -> tuple[tuple[Any, Any], Array]:
        change, memory = state
        gradient = jax.grad(objective)(change, step)
        updates, memory = optimizer.update(gradient, memory, change)
        return (optax.apply_updates(change, updates), memory), optax.tree.norm(lax.stop_gradient(gradient))

    start = jax.tree.map(jnp.zeros_like, (params, level))
    (change, _), norms = lax.scan(update, (start, optimizer.init(start)), jnp.arange(steps))
    return network(change), Info(jnp.isfinite(norms[-1]), jnp.int32(steps), norms[-1].astype(dtype))


def _configure(
    setup: Setup,
    classes: int | None,
    hidden: Sequence[int],
    apply: Any,
    params: Any,
    optimizer: Any,
    learning_rate: Any,
    steps: int,
    batch_size: int,
) -> Method:
    if (apply is None) != (params is None):
        raise ValueError("apply and params go together. Pass both, or neither for the built-in network.")
    solve = bind(
        _descend,
        apply=apply,
        params=params,
        hidden=tuple(count("hidden", width) for width in hidden),
        regression=classes is None,
        optimizer=optimizer,
        learning_rate=setup.number("learning_rate", learning_rate, above=0),
        steps=count("steps", steps),
        batch_size=count("batch_size", batch_size),
    )
    return Method(
        "mlp",
        solve,
        "squared" if classes is None else "log",
        _GRIDS,
        Centring.STANDARDIZED if apply is None else Centring.NONE,
        classes=None if classes is None else count("classes", classes, 2),
        own_width=True,
        remedy="Lower the learning rate.",
    )


@configured_by(_configure)
def mlp(
    x: Any,
    y: Any,
    weights: Any = None,
    penalty: Any = 1e-3,
    prior: Any = None,
    mask: Any = None,
    fit_intercept: bool = True,
    *,
    classes: int | None = None,
    hidden: Sequence[int] = (32, 32),
    apply: Callable[[Any, Array], Array] | None = None,
    params: Any = None,
    optimizer: Any = None,
    learning_rate: Any = 0.02,
    steps: int = 300,
    batch_size: int = 256,
    key: Any = None,
) -> Model:
    """A network trained for a fixed number of steps on mean(w · loss) + penalty/2 · ‖θ − θ₀‖², from θ₀.

    With a prior, the network's output at θ₀ is subtracted, so training starts from the prior. `info.residual` is the
    last gradient's norm, and `info.converged` only says that training didn't diverge.

    Args:
        classes: None for the squared loss, or the number of classes for the log loss, with labels as in `logistic`.
        hidden: The widths of the built-in network, which standardises its inputs and real labels.
        apply, params: Your own network in its place, called as `apply(params, x)` on the rows as they are.
        optimizer: An optax optimiser. The default is Adam, with `learning_rate` decaying to zero along a cosine.
    """
    return train(_configure, **locals())
