"""Covariate shift correction in JAX. Start with `drjax.fit`.

Its main parts also work on their own: `weights.auto`, `learners.outcome`, `aggregate`, `impute` and `inference.aipw`.
"""

import importlib
from types import ModuleType

from drjax import (
    bounds,
    conformal,
    diagnostics,
    folds,
    inference,
    kernels,
    learners,
    losses,
    risk,
    simulate,
    solvers,
    weights,
)
from drjax._base.results import Info, Risk, Weights
from drjax._fit.aggregation import aggregate
from drjax._fit.augmented_fit import augmented_fit
from drjax._fit.fitting import fit
from drjax._fit.imputation import impute
from drjax._fit.result import Fit, Selection
from drjax._fit.target_mean import target_mean
from drjax._inputs.model import Model
from drjax._inputs.warnings import ConvergenceWarning, OverlapWarning
from drjax._validation.cross_validation import CrossValidation, Search, cross_validate, search
from drjax._validation.doubly_robust import doubly_robust
from drjax.weights import effective_sample_size

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "Info",
    "Model",
    "OverlapWarning",
    "Risk",
    "Search",
    "Selection",
    "Weights",
    "aggregate",
    "augmented_fit",
    "bounds",
    "conformal",
    "cross_validate",
    "diagnostics",
    "doubly_robust",
    "effective_sample_size",
    "fit",
    "folds",
    "impute",
    "inference",
    "kernels",
    "learners",
    "losses",
    "risk",
    "search",
    "simulate",
    "solvers",
    "target_mean",
    "weights",
]


def __getattr__(name: str) -> ModuleType:
    # These two import scikit-learn and matplotlib, so they wait until they are used.
    if name in ("estimators", "plots"):
        return importlib.import_module(f"drjax.{name}")
    raise AttributeError(f"module 'drjax' has no attribute {name!r}")
