"""The warnings that an eager call gives."""

import os
import sys
import warnings

import jax
import numpy as np

from drjax._base.results import Info
from drjax._inputs.arrays import is_traced

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), jax.__file__))


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


class OverlapWarning(UserWarning):
    """The target, or a part of it, lies where the source has no rows, so no weights can correct the shift there."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's line, however deep in the package the cause was found."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def warn_unless_converged(method: str, info: Info, remedy: str) -> None:
    if not is_traced(info) and not np.all(np.asarray(info.converged)):
        progress = f"residual {np.max(np.asarray(info.residual)):.3g} after {np.max(np.asarray(info.steps))} steps"
        warn(f"{method} did not converge ({progress}). {remedy}", ConvergenceWarning)
