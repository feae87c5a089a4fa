"""One interface to a function with its parameters, a Flax NNX module, and an Equinox module."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.pytrees import ARRAYS, Bound, bind, is_instance, pytree, static
from drjax._inputs.tables import shape_rows


def _call(function: Callable[..., Any], *args: Any, training: bool, only_required: bool = False, **random: Any) -> Any:
    """With those of the usual keywords for the mode and for randomness that `function` names."""
    offered = random | {"train": training, "training": training, "deterministic": not training}
    named = list(inspect.signature(function.__call__ if is_module(function) else function).parameters.values())  # type: ignore[operator]
    unfilled = named[len(args) :]
    wanted = [parameter.name for parameter in unfilled if parameter.default is parameter.empty or not only_required]
    return function(*args, **{name: offered[name] for name in wanted if name in offered})


@pytree
class Adapter:
    """`params` are trained, and `state`, such as running statistics, is carried from step to step."""

    params: Any
    state: Any
    structure: Any
    apply: Bound | None
    row_shape: tuple[int, ...] = static(default=())

    def original(self) -> Any:
        """In the form that the caller gave, and in evaluation mode."""
        raise NotImplementedError

    def _forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        raise NotImplementedError

    def _call_apply(self, model: Any, x: Array, key: Array, training: bool) -> Array:
        assert self.apply is not None
        function, options = self.apply.unpack()
        return _call(partial(function, **options), model, x, training=training, only_required=True, key=key)

    def forward(self, x: Array, key: Array, training: bool = True) -> tuple[Array, Self]:
        """The scores, and the network with its next state."""
        scores, state = self._forward(shape_rows(x, self.row_shape), key, training)
        return scores, replace(self, state=state)

    def __call__(self, x: Array) -> Array:
        return self.forward(x, jax.random.key(0), training=False)[0]


@pytree
class _Untrained:
    """A pytree's leaves, less its floating arrays: the other `arrays`, and `constants` such as functions."""

    arrays: list[Any]
    constants: tuple[Any, ...] = static()
    shape: Any = static()

    def combine(self, params: list[Any]) -> Any:
        leaves = zip(params, self.arrays, self.constants, strict=True)
        return self.shape.unflatten(next(leaf for leaf in candidates if leaf is not None) for candidates in leaves)


def _partition(tree: Any) -> tuple[list[Any], _Untrained]:
    leaves, shape = jax.tree.flatten(tree)
    params: list[Any] = [None] * len(leaves)
    arrays: list[Any] = [None] * len(leaves)
    constants: list[Any] = [None] * len(leaves)
    for index, leaf in enumerate(leaves):
        if not isinstance(leaf, ARRAYS):
            constants[index] = leaf
        elif jnp.issubdtype(leaf.dtype, jnp.floating):
            params[index] = leaf
        else:
            arrays[index] = leaf
    return params, _Untrained(arrays, tuple(constants), shape)


@pytree
class _Function(Adapter):
    def original(self) -> Any:
        return self.structure.combine(self.params)

    def _forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        return self._call_apply(self.original(), x, key, training), None


@pytree
class _Flax(Adapter):
    def original(self) -> Any:
        model = sys.modules["flax.nnx"].merge(self.structure, self.params, self.state, copy=True)
        model.eval()
        return model

    def _forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        nnx = sys.modules["flax.nnx"]
        model = self.original()
        if training:
            model.train()
        if self.apply is None:
            scores = _call(model, x, training=training, rngs=nnx.Rngs(key))
        else:
            scores = self._call_apply(model, x, key, training)
        return scores, nnx.split(model, nnx.Param, ...)[2]


@pytree
class _Equinox(Adapter):
    def _model(self, training: bool) -> Any:
        return sys.modules["equinox"].nn.inference_mode(self.structure.combine(self.params), not training)

    def original(self) -> Any:
        return self._model(False) if self.state is None else (self._model(False), self.state)

    def _forward(self, x: Array, key: Array, training: bool) -> tuple[Array, Any]:
        model = self._model(training)
        state = [] if self.state is None else [self.state]
        if self.apply is not None:
            return self._call_apply(model, x, key, training), self.state

        def on_rows(x: Array, key: Array) -> Any:
            found = _call(model, x, *state, training=training, key=key)
            return found if state else (found, None)

        norms = _layers(model, sys.modules["equinox"].nn.BatchNorm)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(x.shape[0]))
        try:
            return jax.vmap(on_rows, out_axes=(0, None), axis_name=norms[0].axis_name if norms else None)(x, keys)
        except IndexError:
            # Equinox's layers take one row, but this module is written for a table.
            return on_rows(x, key)


def _layers(model: Any, kind: type) -> list[Any]:
    return [node for node in jax.tree.leaves(model, lambda node: isinstance(node, kind)) if isinstance(node, kind)]


def is_module(given: Any) -> bool:
    """A Flax NNX or Equinox module, or the (module, state) of Equinox's `make_with_state`."""
    if isinstance(given, tuple):
        return len(given) == 2 and isinstance(given[1], getattr(sys.modules.get("equinox.nn"), "State", ()))
    return is_instance(given, "flax.nnx") or is_instance(given, "equinox")


def adapt(given: Any, apply: Any = None, row_shape: tuple[int, ...] = ()) -> Adapter:
    """`given` is a module, or the parameters of `apply`. Flat rows are reshaped to `row_shape`."""
    bound = None if apply is None else bind(apply)
    if not is_module(given):
        floats = jax.tree.map(lambda leaf: np.float64(leaf) if type(leaf) is float else leaf, given)
        params, structure = _partition(floats)
        return _Function(params, None, structure, bound, row_shape)
    if is_instance(given, "flax.nnx"):
        nnx = sys.modules["flax.nnx"]
        graph, params, state = nnx.split(given, nnx.Param, ...)
        return _Flax(params, state, graph, bound, row_shape)
    layers = sys.modules["equinox"].nn
    model, state = given if isinstance(given, tuple) else (given, None)
    if state is None and _layers(model, layers.StateIndex):
        try:
            state = layers.State(model)
        except ValueError:
            raise ValueError("This Equinox module has lost its state. Pass the pair (module, state).") from None
    params, structure = _partition(model)
    return _Equinox(params, state, structure, bound, row_shape)


@pytree
class _Predictor:
    network: Adapter

    @property
    def params(self) -> Any:
        return self.network.original()

    def __call__(self, x: Any) -> Array:
        scores = self.network(jnp.asarray(x))
        return scores[:, 0] if scores.shape[1:] == (1,) else scores


def as_model(fitted: Any) -> Any:
    """What a caller's learner returned, as a function of a table whose scores don't depend on the batch."""
    if is_module(fitted):
        return _Predictor(adapt(fitted))
    if not callable(fitted):
        raise ValueError(f"The learner returned a {type(fitted).__name__}. Return a model that can be called on rows.")
    return fitted
