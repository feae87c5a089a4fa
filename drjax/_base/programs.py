"""Compiled programs, of which drjax keeps a bounded number."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import jax

from drjax._base.pytrees import bind

# On a CPU, compiled code holds up to two memory mappings for every three equations. Linux ends a process at 65,530.
MAX_EQUATIONS = 45_000
_FIXED_COST = 20  # of the smallest program, in equations
# On a CPU, level 1 compiles a fifth sooner than the default, and its code runs as fast.
_LEVEL = "xla_backend_optimization_level"

_nothing = jax.jit(lambda: 0)  # gives a tracer inside the caller's trace
_programs: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
_lock = threading.Lock()


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation of a jaxpr, and of those nested in it."""
    for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        yield equation
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from equations(parameter)


def _compile(name: str, outermost: bool) -> Any:
    """A new jitted function, so that forgetting it frees its code and nothing else."""

    def program(core: Callable[..., Any], *args: Any) -> Any:
        if jax.default_backend() == "cpu":
            return core(*args)
        with jax.default_matmul_precision("highest"):  # accelerators default to fewer digits
            return core(*args)

    program.__name__ = name
    # Compiler options belong to the outermost program, and the caller's own flags come first.
    quickly = outermost and jax.default_backend() == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", "")
    return jax.jit(program, compiler_options={_LEVEL: 1} if quickly else None)


def run[T](core: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """`core(*args, **options)`, jitted. `args` are pytrees of arrays, and `options` are traced as `bind` has it."""
    args = bind(core, **options), *args
    leaves, structure = jax.tree.flatten(args)
    nested = isinstance(_nothing(), jax.core.Tracer)
    outermost = not nested and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    shapes = ((getattr(leaf, "shape", None), getattr(leaf, "dtype", None)) for leaf in leaves)
    signature = structure, outermost, nested, *shapes
    with _lock:
        known = _programs.get(signature)
        if known is not None:
            _programs.move_to_end(signature)
    if known is None:
        program = _compile(getattr(core, "__name__", "program"), outermost)
        # A nested program has no code of its own: it is compiled as a part of the one around it.
        known = program, _FIXED_COST + (0 if nested else sum(1 for _ in equations(program.trace(*args).jaxpr)))
        with _lock:
            _programs[signature] = known
            while len(_programs) > 1 and sum(size for _, size in _programs.values()) > MAX_EQUATIONS:
                _programs.popitem(last=False)[1][0].clear_cache()
    return known[0](*args)
