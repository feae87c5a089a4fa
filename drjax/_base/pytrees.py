"""Frozen dataclasses and functions as pytrees, so that both can cross `jit` and `vmap`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

ARRAYS = jax.Array, np.ndarray, np.generic


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field of a `pytree` as part of its structure, not its data."""
    return dataclasses.field(default=default, metadata={"static": True})


def optional() -> Any:
    """Mark a field of a `pytree` that is None unless it is given."""
    return dataclasses.field(default=None)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that JAX treats as a container."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


@pytree
class _Static:
    value: Any = static()


def is_instance(node: Any, module: str) -> bool:
    """Whether `node` is a `Module` of a library that drjax doesn't depend on, and so never imports."""
    return isinstance(node, getattr(sys.modules.get(module), "Module", ()))


@pytree
class Bound:
    """A function with keywords. Arrays and floats in either are traced; all else is static."""

    contents: tuple[Any, dict[str, Any]]

    def unpack(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        return jax.tree.map(
            lambda node: node.value if isinstance(node, _Static) else node,
            self.contents,
            is_leaf=lambda node: isinstance(node, _Static | Bound),
        )

    def __call__(self, *args: Any, **options: Any) -> Any:
        function, bound = self.unpack()
        return function(*args, **(bound | options))


def _is_whole(node: Any) -> bool:
    # An Equinox module's Python floats are its settings, which it may branch on, and which mustn't be trained.
    return isinstance(node, Bound) or is_instance(node, "equinox")


def _wrap(leaf: Any) -> Any:
    if isinstance(leaf, float | Bound):
        return leaf
    if _is_keyword_partial(leaf):
        return bind(leaf)
    return jax.tree.map(lambda part: part if isinstance(part, ARRAYS) else _Static(part), leaf)


def _is_keyword_partial(function: Any) -> bool:
    return type(function) is functools.partial and not function.args


def bind(function: Any, /, **options: Any) -> Bound:
    """Like `functools.partial`, but a new array or float among the options doesn't recompile."""
    if isinstance(function, Bound):
        function, earlier = function.unpack()
        options = earlier | options
    elif _is_keyword_partial(function):
        return bind(function.func, **(function.keywords | options))
    return Bound(jax.tree.map(_wrap, (function, options), is_leaf=_is_whole))


def take[T](tree: T, index: Any) -> T:
    """The entries at a non-negative `index` of a pytree whose leaves are stacked along their first axis."""

    def entry(leaf: Any) -> Any:
        if not isinstance(index, jax.Array):
            return leaf[index]
        if leaf.dtype == object:
            return leaf[np.asarray(index)]
        return jnp.asarray(leaf).at[index].get(wrap_negative_indices=False)

    return jax.tree.map(entry, tree)


def stack[T](trees: Sequence[T]) -> T:
    """Undoes `take`. Leaves that JAX can't hold, such as an untraceable model, go into arrays of objects."""

    def stacked(*leaves: Any) -> Any:
        numeric = isinstance(leaves[0], ARRAYS) and leaves[0].dtype != object
        return jnp.stack(leaves) if numeric else np.array(leaves, object)

    return jax.tree.map(stacked, *trees)
