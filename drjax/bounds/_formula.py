"""The argument checks that all bounds share."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax.numpy as jnp

from drjax.base.arrays import float_type, is_traced
from drjax.base.checks import Checks, as_array
from drjax.base.results import void_unless

P = ParamSpec("P")
T = TypeVar("T")
_POSITIVE = {"m", "m_eff", "delta", "penalty"}


def formula(function: Callable[P, T]) -> Callable[P, T]:
    """Hand `function` its keywords as checked arrays of one precision."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        checks = Checks()
        values = {name: as_array(name, value) for name, value in kwargs.items()}
        dtype = float_type(*(values[name] for name, value in kwargs.items() if hasattr(value, "dtype")))
        for name, value in values.items():
            wanted = "positive" if name in _POSITIVE else "non-negative"
            checks.require(value > 0 if name in _POSITIVE else value >= 0, f"{name} is out of range. Keep it {wanted}.")
        if "delta" in values:
            checks.require(values["delta"] < 1, "delta is 1 or more. Pass a probability, such as 0.05.")
        arrays: Any = {name: jnp.asarray(value, dtype) for name, value in values.items()}
        result = function(*args, **arrays)
        return void_unless(checks.valid, result) if is_traced(checks.valid) else result

    return checked
