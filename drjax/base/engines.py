"""`ops`: the array operations that portable code is written in. They are JAX's, or NumPy's inside `on_numpy`.

It has the names that `numpy` and `jax.numpy` share, and those in the table below.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

_ON_NUMPY = ContextVar("on_numpy", default=False)
running_on_numpy = _ON_NUMPY.get


@contextlib.contextmanager
def on_numpy() -> Iterator[None]:
    token = _ON_NUMPY.set(True)
    try:
        # Like JAX, compute both sides of a `where` without complaint.
        with np.errstate(all="ignore"):
            yield
    finally:
        _ON_NUMPY.reset(token)


@custom_vmap
def _anywhere_in_batch(holds: jax.Array) -> jax.Array:
    return holds


_anywhere_in_batch.def_vmap(lambda _, __, holds: (_anywhere_in_batch(holds.any()), False))


def _refresh(stale: jax.Array, compute: Callable[[], Any], old: Any) -> Any:
    """`compute()` if `stale`, else `old`. Unlike `lax.cond`, under `vmap` it skips work that no element needs."""

    def computed() -> Any:
        return jax.tree.map(functools.partial(jnp.where, stale), compute(), old)

    return lax.cond(_anywhere_in_batch(stale), computed, lambda: old)


def _entries(tree: Any) -> Iterator[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return map(functools.partial(jax.tree.unflatten, structure), zip(*leaves, strict=True))


def stack_trees(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: ops.array(leaves), *trees)


def python_map(function: Callable[[Any], Any], inputs: Any) -> Any:
    """The same result as `jax.lax.map`, without tracing."""
    return stack_trees([function(entry) for entry in _entries(inputs)])


def _vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: python_map(lambda entries: function(*entries), inputs)


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any) -> tuple[Any, Any]:
    outputs = []
    for entry in _entries(inputs):
        state, output = step(state, entry)
        outputs.append(output)
    return state, stack_trees(outputs)


def _while_loop(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    while unfinished(state):
        state = step(state)
    return state


def _by_column(table: np.ndarray) -> np.ndarray:
    """The same table, laid out so that NumPy's inner loops run down its long columns and not along its short rows."""
    return np.asfortranarray(table) if table.ndim == 2 and table.shape[1] <= 32 else table


def _top_k(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    index = np.argsort(-values, stable=True)[:count]
    return values[index], index


def _log_softmax(values: np.ndarray) -> np.ndarray:
    values = values - values.max(axis=-1, keepdims=True)
    return values - np.log(np.exp(values).sum(axis=-1, keepdims=True))


# SciPy has the last four too, but without SIMD they take ten times as long.
_PAIRS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "map": (lax.map, python_map),
    "vmap": (jax.vmap, _vmap),
    "scan": (lax.scan, _scan),
    "while_loop": (lax.while_loop, _while_loop),
    "refresh": (_refresh, lambda stale, compute, old: compute() if stale else old),
    "stop_gradient": (lax.stop_gradient, lambda tree: tree),
    "custom_linear_solve": (lax.custom_linear_solve, lambda matvec, rhs, solve, *_, **__: solve(matvec, rhs)),
    "by_column": (lambda table: table, _by_column),
    "top_k": (lax.top_k, _top_k),
    "sigmoid": (jax.nn.sigmoid, lambda values: 1 / (1 + np.exp(-values))),
    "softplus": (jax.nn.softplus, lambda values: np.maximum(values, 0) + np.log1p(np.exp(-abs(values)))),
    "log_softmax": (jax.nn.log_softmax, _log_softmax),
    "softmax": (jax.nn.softmax, lambda values: np.exp(_log_softmax(values))),
}


class _Operations:
    def __getattribute__(self, name: str) -> Any:
        numpy = running_on_numpy()
        return _PAIRS[name][numpy] if name in _PAIRS else getattr(np if numpy else jnp, name)


ops: Any = _Operations()
