import inspect
import re
from pathlib import Path

import drjax
from drjax import estimators, plots


def test_under_a_tenth_of_public_parameters_are_untyped():
    modules = [drjax, estimators, plots, *filter(inspect.ismodule, (getattr(drjax, name) for name in drjax.__all__))]
    public = {
        value
        for module in modules
        for name in getattr(module, "__all__", dir(module))
        if not name.startswith("_") and inspect.isfunction(value := getattr(module, name))
    }
    annotations = [
        parameter.annotation for function in public for parameter in inspect.signature(function).parameters.values()
    ]
    untyped = [
        kind for kind in annotations if kind is inspect.Parameter.empty or re.match(r"(typing\.)?Any\b", str(kind))
    ]
    assert len(annotations) > 500
    assert len(untyped) < 0.1 * len(annotations)


def test_nothing_reads_its_own_local_variables():
    assert not [path for path in Path(drjax.__file__).parent.rglob("*.py") if "locals()" in path.read_text("utf-8")]
