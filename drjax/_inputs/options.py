"""The dataclass behind each public method, by which `fit` reads the method's options without calling it."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar


@dataclasses.dataclass(frozen=True)
class Settings[Checked, Configured](ABC):
    """A method's options, as the caller gave them. Each field is a keyword of its function, which has the default.

    Attributes:
        defaults_in_fit: Options that replace a learner's defaults in `fit`.
        in_corrections: Options that hold, whatever the caller gave, where `fit` trains a learner to correct a prior.
    """

    defaults_in_fit: ClassVar[dict[str, Any]] = {}
    in_corrections: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def configure(self, checked: Checked, /) -> Configured:
        """Check the options against the `checked` input, and bind them to the method's core."""


_SETTINGS: dict[Callable[..., Any], type[Settings[Any, Any]]] = {}


def configured_by[F: Callable[..., Any]](settings: type[Settings[Any, Any]]) -> Callable[[F], F]:
    """Register a public function as built in, with the dataclass of its options."""

    def register(function: F) -> F:
        _SETTINGS[function] = settings
        return function

    return register


def is_built_in(function: Any) -> bool:
    # A caller's callable object may be unhashable, but a plain function never is.
    return inspect.isfunction(function) and function in _SETTINGS


def settings_class(function: Any) -> type[Settings[Any, Any]]:
    return _SETTINGS[function]


def methods_of(package: ModuleType) -> dict[str, Any]:
    return {name: member for name in package.__all__ if is_built_in(member := getattr(package, name))}


def own_options(function: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(settings_class(function))]


def configure(function: Any, checked: Any, options: dict[str, Any]) -> Any:
    """The method that `function` would run on `checked` input, with these options and its defaults for the rest."""
    names = own_options(function)
    for name in options.keys() - names:
        raise ValueError(f"Neither fit nor {function.__name__} has an option {name!r}. Check its spelling.")
    parameters = inspect.signature(function).parameters
    defaults = {name: parameters[name].default for name in names}
    return settings_class(function)(**(defaults | options)).configure(checked)
