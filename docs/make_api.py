"""Writes api.md from the docstrings: `python -m docs.make_api`. A test checks that the page is up to date."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = (
    "weights learners inference risk conformal diagnostics folds losses kernels solvers bounds simulate "
    "estimators plots"
)


def _signature(member: Any) -> str:
    parameters = (own for own in inspect.signature(member).parameters.values() if own.name != "self")
    return str(inspect.Signature([own.replace(annotation=inspect.Parameter.empty) for own in parameters]))


def _entry(name: str, member: Any) -> Iterator[str]:
    takes_arguments = inspect.isfunction(member) or hasattr(member, "_read_samples")
    yield f"### `{name}`"
    text = (f"{name}{_signature(member)}\n\n" if takes_arguments else "") + (inspect.getdoc(member) or "")
    yield f"```text\n{text.strip()}\n```"
    if inspect.isclass(member):
        ours = {
            key: value
            for base in member.__mro__[::-1]
            if base.__module__.startswith("drjax")
            for key, value in vars(base).items()
        }
        for key, value in ours.items():
            function = value.fget if isinstance(value, property) else value
            if not key.startswith(("_", "set_")) and inspect.isfunction(function) and function.__doc__:
                called = key if isinstance(value, property) else key + _signature(function)
                yield f"- `{called}`: {' '.join(function.__doc__.split())}"


def render() -> str:
    package = importlib.import_module("drjax")
    parts = ["# API reference", "Generated from the docstrings by `python -m docs.make_api`."]
    for title, module in [("drjax", package), *((f"drjax.{name}", getattr(package, name)) for name in MODULES.split())]:
        parts += [f"## `{title}`", inspect.getdoc(module) or ""]
        for name in module.__all__:
            if callable(member := getattr(module, name)):
                parts += _entry(name, member)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
