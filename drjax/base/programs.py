"""Running a method's numerical part as one compiled program."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_MAPPINGS, _MAPPING_LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


def _make_room() -> None:
    """Forget compiled programs before Linux kills the process for them.

    On a CPU every kernel holds three memory mappings, so `fit` would use up the usual 65,530 in some thirty shapes.
    """
    if _MAPPING_LIMIT.exists() and _MAPPINGS.read_bytes().count(b"\n") > 0.75 * int(_MAPPING_LIMIT.read_text()):
        jax.clear_caches()


def program(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit` with full-precision matrix products, which GPUs don't use by default."""

    @functools.wraps(function)
    def traced(*args: Any) -> T:
        _make_room()
        with jax.default_matmul_precision("highest"):
            return function(*args)

    return jax.jit(traced)


@program
def call(function: Callable[..., T], *args: Any) -> T:
    """Run a callable pytree, compiled once for its structure and its arguments' shapes."""
    return function(*args)
