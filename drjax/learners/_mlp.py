"""A neural network trained with optax: a small built-in one, or the caller's own."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from drjax import losses
from drjax.base.arrays import Array, safe_sqrt, shares
from drjax.base.blocks import map_blocks
from drjax.base.checks import count
from drjax.base.model import Model
from drjax.base.pytrees import bind, pytree
from drjax.base.results import Info
from drjax.base.sampling import draw, pilot
from drjax.learners._pipeline import Intercept, Problem, Request


def _initial_layers(seed: Array, sizes: Sequence[int], dtype: Any) -> list[tuple[Array, Array]]:
    """LeCun's uniform weights, except that the last layer starts at zero."""
    layers = []
    for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        uniform = draw(draw(seed, index), jnp.arange((inputs + 1) * outputs)).astype(dtype) / 2.0**31 - 1
        uniform = uniform.reshape(inputs + 1, outputs) * (index < len(sizes) - 2)
        layers.append((uniform[:-1] * (3 / inputs) ** 0.5, uniform[-1]))
    return layers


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


def _train(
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
    level, scale, baseline = jnp.zeros(problem.offset.shape[1:], dtype), jnp.ones((), dtype), None
    if regression and free:
        level = problem.costs @ problem.y / problem.costs.sum()
    if apply is None:
        apply, params = _apply_layers, _initial_layers(problem.seed, (problem.x.shape[1], *hidden, level.size), dtype)
        if regression:
            scale = safe_sqrt((shares(problem.mask, dtype) @ (problem.y - level) ** 2).mean()) + 1e-12
    elif not free:
        baseline = params
    # Steps are taken in units that shrink with the penalty, so that a huge one leaves the prior untouched.
    unit = lax.rsqrt(1 + penalty)

    def network(change: Any) -> _Network:
        moved = jax.tree.map(lambda start, step: start + (unit * step).astype(start.dtype), params, change[0])
        lift: Array = {Intercept.FREE: 1, Intercept.PENALIZED: unit, Intercept.NONE: 0}[problem.intercept]
        return _Network(bind(apply), moved, baseline, level + lift * scale * change[1], scale)

    rows = pilot(problem.x, problem.mask, problem.seed, len(problem.x))

    def objective(change: Any, step: Array) -> Array:
        batch = rows.thin(batch_size, draw(problem.seed, step))
        scores, y = network(change)(batch.x), problem.y[batch.index]
        if regression:
            per_row = level.size * losses.squared(y / scale, scores / scale) / 2
        else:
            per_row = losses.log(y, scores + problem.offset[batch.index])
        size = sum((leaf**2).sum() for leaf in jax.tree.leaves(change[0] if free else change))
        return (batch.shares * problem.weights[batch.index]) @ per_row + penalty * unit**2 * size / 2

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
    if (apply is None) != (params is None):
        raise ValueError("apply and params go together. Pass both, or neither for the built-in network.")
    classes = None if classes is None else count("classes", classes, 2)
    request = Request(x, y, weights, prior, mask, fit_intercept, classes=classes, key=key)
    return request.run(
        "mlp",
        _train,
        request.scaler(centre=apply is None, scale=True),
        Model,
        "squared" if classes is None else "log",
        penalty=request.number("penalty", penalty, at_least=0),
        apply=apply,
        params=params,
        hidden=tuple(count("hidden", width) for width in hidden),
        regression=classes is None,
        optimizer=optimizer,
        learning_rate=request.number("learning_rate", learning_rate, above=0),
        steps=count("steps", steps),
        batch_size=count("batch_size", batch_size),
    )
