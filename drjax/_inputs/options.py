"""How `fit` reads a public method's options without calling it."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def configured_by(configure: Callable[..., Any], **in_fit: dict[str, Any]) -> Callable[[F], F]:
    """Mark a public method with the function that checks its own options, which are that function's keywords.

    A learner may also have `defaults_in_fit`, and options that hold `in_corrections`.
    """

    def mark(function: F) -> F:
        vars(function).update({"configure": configure, "defaults_in_fit": {}, "in_corrections": {}} | in_fit)
        return function

    return mark


def is_built_in(function: Any) -> bool:
    # `functools.wraps` copies the mark to the caller's own wrapper.
    return inspect.isfunction(function) and hasattr(function, "configure") and not hasattr(function, "__wrapped__")


def methods_of(package: ModuleType) -> dict[str, Any]:
    return {name: member for name in package.__all__ if is_built_in(member := getattr(package, name))}


def own_options(function: Any) -> list[str]:
    return list(inspect.signature(function.configure).parameters)[1:]


def configure(function: Any, checked: Any, options: dict[str, Any]) -> Any:
    """The method that `function` would run on `checked` input, with these options and its defaults for the rest."""
    defaults = inspect.signature(function).parameters
    own = own_options(function)
    for name in options.keys() - own:
        raise ValueError(f"Neither fit nor {function.__name__} has an option {name!r}. Check its spelling.")
    return function.configure(checked, **{name: options.get(name, defaults[name].default) for name in own})
