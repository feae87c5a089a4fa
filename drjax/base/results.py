"""What the methods return, and the warnings that an eager call gives."""

import os
import sys
import warnings
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from drjax.base.arrays import Array, is_floating, is_traced, safe_divide
from drjax.base.engines import ops
from drjax.base.pytrees import pytree

T = TypeVar("T")
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), jax.__file__))


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


class OverlapWarning(UserWarning):
    """The target lies where the source has no rows, so no weights can correct the shift."""


@pytree
class Info:
    """A solver's status: whether it `converged`, the `steps` it took, and the `residual` it compared with `tol`."""

    converged: Array
    steps: Array
    residual: Array


def closed_form(solution: Array, batch: tuple[int, ...] = ()) -> Info:
    """The status of a direct solve, or of a `batch` of them."""
    finite = ops.isfinite(solution).reshape(*batch, -1).all(axis=-1)
    return Info(finite, ops.zeros(batch, np.int32), ops.zeros(batch, solution.dtype))


def worst(info: Info) -> Info:
    """One status for a batch of solves."""
    return Info(info.converged.all(), info.steps.max(), info.residual.max())


@pytree
class Weights:
    """An estimate of target density over source density.

    Attributes:
        values: One weight per source row: non-negative, with mean 1.
        ratio: A function that gives the same ratio, on the same scale, at new rows.
        info: The solver's status.
        outside: The estimated share of the target that lies outside the source's support.
        settings: What the estimator chose or was given, such as `bandwidth` and `penalty`.
    """

    values: Array
    ratio: Callable[[Array], Array]
    info: Info
    outside: Array
    settings: dict[str, Array]


@pytree
class Risk:
    """An estimate of expected loss: its `value`, its `stderr`, and an interval from `lower` to `upper`."""

    value: Array
    stderr: Array
    lower: Array
    upper: Array


def effective_rows(weights: Array) -> Array:
    """(Σw)² / Σw² of weights that are already checked."""
    relative = safe_divide(weights, weights.max())
    return safe_divide(relative.sum() ** 2, (relative**2).sum())


def void_unless(valid: Array, tree: T) -> T:
    """NaN for every float and False for every flag in `tree`, unless `valid`."""
    if valid is np.True_:
        return tree

    def void(leaf: Array) -> Array:
        leaf = ops.asarray(leaf)
        if leaf.dtype == bool:
            return leaf & valid
        return ops.where(valid, leaf, np.nan) if is_floating(leaf) else leaf

    return jax.tree.map(void, tree)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's line, however deep in the package the cause was found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unless_converged(method: str, info: Info, remedy: str = "Raise max_steps, tol or the penalty.") -> None:
    if not is_traced(info) and not np.all(np.asarray(info.converged)):
        progress = f"residual {np.max(np.asarray(info.residual)):.3g} after {np.max(np.asarray(info.steps))} steps"
        warn(f"{method} did not converge ({progress}). {remedy}", ConvergenceWarning)
