"""The argument checks that all bounds share."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from drjax._inputs.arrays import float_type
from drjax._inputs.checks import Checks

_POSITIVE = {"m", "m_eff", "delta", "penalty"}


def formula[T](function: Callable[..., T]) -> Callable[..., T]:
    """Hand `function` its keywords as checked arrays of one precision."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> T:
        checks = Checks()
        values = {name: checks.array(name, value) for name, value in kwargs.items()}
        dtype = float_type(*(values[name] for name, value in kwargs.items() if hasattr(value, "dtype")))
        for name, value in values.items():
            wanted = "positive" if name in _POSITIVE else "non-negative"
            checks.require(value > 0 if name in _POSITIVE else value >= 0, f"{name} is out of range. Keep it {wanted}.")
        if "delta" in values:
            checks.require(values["delta"] < 1, "delta is 1 or more. Pass a probability, such as 0.05.")
        arrays: Any = checks.place({name: jnp.asarray(value, dtype) for name, value in values.items()})
        return checks.void(function(*args, **arrays))

    return checked
