"""Folds, as booleans of shape (folds, rows) that mark each fold's held-out rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, is_traced
from drjax.base.checks import Checks, as_array, count
from drjax.base.engines import ops
from drjax.base.sampling import deal, draw, seed_of

__all__ = ["grouped", "plain", "stratified"]


def deal_folds(mask: Array, folds: int, seed: Array) -> Array:
    """Folds of equal size over the kept rows."""
    ranks = ops.cumsum(mask, dtype=np.int32) - 1
    return mask & (deal(draw(seed, 2), ranks, folds) == ops.arange(folds)[:, None])


def check_fold_count(folds: Any, rows: int, unit: str = "rows") -> int:
    folds = count("folds", folds, 2)
    if folds > rows:
        raise ValueError(f"folds is {folds} but there are only {rows} {unit}. Use fewer folds.")
    return folds


def _codes(name: str, labels: Any) -> Array:
    """Equal integers for equal labels. Concrete labels may be anything that sorts."""
    if is_traced(labels):
        labels = Checks.per_row(name, labels, None)
        return jnp.unique(labels, return_inverse=True, size=len(labels))[1]
    labels = np.asarray(labels)
    if labels.ndim != 1 or (labels != labels).any():
        raise ValueError(f"{name} has missing values or shape {labels.shape}. Pass one label per row.")
    return np.unique(labels, return_inverse=True)[1]


def plain(rows: int, folds: int = 5, *, key: Any = None) -> jax.Array:
    """Random folds whose sizes differ by at most one."""
    return deal_folds(jnp.ones(count("rows", rows), bool), check_fold_count(folds, rows), seed_of(key))


def stratified(y: Any, folds: int = 5, *, key: Any = None) -> jax.Array:
    """Folds that share out each class of `y` evenly."""
    codes = _codes("y", y)
    folds = check_fold_count(folds, len(codes))
    ranks = jnp.argsort(jnp.lexsort((draw(seed_of(key), jnp.arange(len(codes))), codes)))
    return ranks % folds == jnp.arange(folds)[:, None]


def grouped(groups: Any, folds: int = 5, *, key: Any = None) -> jax.Array:
    """Folds that keep each group's rows together, with about equal numbers of rows."""
    codes = _codes("groups", groups)
    folds = check_fold_count(folds, len(codes) if is_traced(codes) else codes.max() + 1, "groups")
    sizes = jnp.bincount(codes, length=len(codes))
    ranks = jnp.argsort(jnp.lexsort((draw(seed_of(key), jnp.arange(len(codes))), -sizes)))
    # Largest first, back and forth across the folds.
    turn = ranks % (2 * folds)
    return jnp.minimum(turn, 2 * folds - 1 - turn)[codes] == jnp.arange(folds)[:, None]


def check_folds(checks: Checks, folds: Any, rows: int) -> Array:
    """The caller's own folds as masks: given as masks already, or as one fold number per row."""
    folds = as_array("folds", folds)
    if folds.shape == (rows,) and not is_traced(folds):
        folds = np.unique(folds)[:, None] == folds
    if folds.ndim != 2 or folds.shape[1] != rows or folds.dtype != bool:
        raise ValueError(
            f"folds has shape {folds.shape} and type {folds.dtype}. Pass a number of folds, booleans of shape "
            f"(folds, {rows}) that mark the held-out rows, or (outside jit) one fold number per row."
        )
    checks.require(folds.any(axis=1) & ~folds.all(axis=1), "folds has a fold that holds out no rows or all. Fix it.")
    return folds
