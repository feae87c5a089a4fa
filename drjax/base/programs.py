"""Running a method's numerical part: compiled, or on NumPy where compiling would take longer than the work.

Portable code uses `ops` in place of `jax.numpy`, and calls none of the caller's functions. On either engine it sees
the same padded arrays, and a bad value turns its result to NaN instead of raising. NumPy's `+=` works in place, so
portable code keeps it for arrays that it has just made.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from drjax.base.arrays import on_host
from drjax.base.engines import on_numpy, running_on_numpy

T = TypeVar("T")
_MAPPINGS, _MAPPING_LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def _make_room() -> None:
    """Forget compiled programs before Linux kills the process for them.

    On a CPU every kernel holds three memory mappings, so `fit` could use up the usual 65,530 in some thirty shapes.
    """
    if _MAPPING_LIMIT.exists() and _MAPPINGS.read_bytes().count(b"\n") > 0.75 * int(_MAPPING_LIMIT.read_text()):
        jax.clear_caches()


def _run_on_numpy(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    args = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, args)
    arrays = (leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f")
    dtype = np.result_type(*arrays)
    with on_numpy():
        results = jax.tree.map(np.asarray, function(*args))
        # NumPy widens float32 wherever it meets an integer array.
        results = jax.tree.map(lambda leaf: np.asarray(leaf, dtype) if leaf.dtype.kind == "f" else leaf, results)
    return jax.device_put(results)


def program(function: Callable[..., T]) -> Callable[..., T]:
    """`function` of pytrees, jitted with full-precision matrix products, which GPUs don't use by default.

    A call with `portable=True` runs on NumPy instead if its arguments are concrete and the device is a CPU.
    """

    @jax.jit
    @functools.wraps(function)
    def compiled(*args: Any) -> T:
        _make_room()
        with jax.default_matmul_precision("highest"):
            return function(*args)

    def run(*args: Any, portable: bool = False) -> T:
        if running_on_numpy():
            return function(*args)
        if portable and jax.default_backend() == "cpu" and all(map(on_host, jax.tree.leaves(args))):
            return _run_on_numpy(function, args)
        return compiled(*args)

    return run


@program
def call(function: Callable[..., T], *args: Any) -> T:
    """Run a callable pytree as a program."""
    return function(*args)
