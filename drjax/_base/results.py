"""What the methods return."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from drjax._base.pytrees import pytree


@pytree
class Info:
    """A solver's status: whether it `converged`, the `steps` it took, and the `residual` it compared with `tol`."""

    converged: Array
    steps: Array
    residual: Array


def closed_form(solution: Array, batch: tuple[int, ...] = ()) -> Info:
    """The status of a direct solve, or of a `batch` of them."""
    finite = jnp.isfinite(solution).reshape(*batch, -1).all(axis=-1)
    return Info(finite, jnp.zeros(batch, jnp.int32), jnp.zeros(batch, solution.dtype))


def worst(info: Info, counted: Array | bool = True) -> Info:
    """One status for a batch of solves, or for those of them that are `counted`."""
    steps, residual = (jnp.where(counted, part, 0).max() for part in (info.steps, info.residual))
    return Info(jnp.where(counted, info.converged, True).all(), steps, residual)


@pytree
class Weights:
    """An estimate of target density over source density.

    Passed as `weights`, it stands for `values` times `source_weight`, and its masked-out rows are left out.

    Attributes:
        values: The ratio at each source row: non-negative, with mean 1 under `source_weight`, and 0 on rows left out.
        ratio: A function that gives the same ratio, on the same scale, at new rows.
        info: The solver's status.
        outside: The estimated share of the target that lies outside the source's support.
        settings: What the estimator chose or was given, such as `bandwidth` and `penalty`.
        source_weight: The source rows' own weights, with mean 1, and 0 on rows left out. None if all count equally.
        shifted: The estimator's verdict. False if the weights can't move any mean by as much as its standard error.
    """

    values: Array
    ratio: Callable[[Any], Array]
    info: Info
    outside: Array
    settings: dict[str, Array]
    source_weight: Array | None = None
    shifted: Array | None = None


@pytree
class Risk:
    """An estimate of expected loss: its `value`, its `stderr`, and an interval from `lower` to `upper`."""

    value: Array
    stderr: Array
    lower: Array
    upper: Array
