"""Folds, as booleans of shape (folds, rows) that mark each fold's held-out rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.cross_fitting import FOLDS
from drjax._base.programs import run
from drjax._base.sampling import as_key
from drjax._inputs.arrays import Numbers, as_array, is_traced, on_host, pad, padded_rows, trim
from drjax._inputs.checks import Checks, check_key, count
from drjax._inputs.tables import Table
from drjax.typing import Key, Vector

__all__ = ["grouped", "plain", "stratified"]


def _uniform(key: Array, rows: int) -> Array:
    return jax.random.uniform(as_key(key), (rows,), jnp.float32)


def _marked(fold: Array, folds: int) -> Array:
    return fold == jnp.arange(folds)[:, None]


def _deal_folds(mask: Array, key: Array, folds: int) -> Array:
    """Folds of equal size over the kept rows: each run of `folds` rows gives one to each, from a random start."""
    ranks = jnp.cumsum(mask, dtype=jnp.int32) - 1
    starts = (_uniform(key, len(mask) // folds + 1) * folds).astype(jnp.int32)
    return mask & _marked((ranks + starts[ranks // folds]) % folds, folds)


def _stratified(codes: Array, mask: Array, key: Array, folds: int) -> Array:
    return _marked(jnp.argsort(jnp.lexsort((_uniform(key, len(codes)), codes, ~mask))) % folds, folds)


def _group_folds(codes: Array, mask: Array, key: Array, folds: int) -> Array:
    """Each row's fold. The groups are dealt largest first, back and forth across the folds."""
    sizes = jnp.bincount(codes, mask.astype(jnp.int32), length=len(codes))
    turn = jnp.argsort(jnp.lexsort((_uniform(key, len(codes)), -sizes))) % (2 * folds)
    return jnp.minimum(turn, 2 * folds - 1 - turn).astype(jnp.int32)[codes]


def _grouped(codes: Array, mask: Array, key: Array, folds: int) -> Array:
    return _marked(_group_folds(codes, mask, key, folds), folds)


def check_fold_count(folds: Any, rows: int, unit: str = "rows") -> int:
    folds = count("folds", folds, 2)
    if folds > rows:
        raise ValueError(f"folds is {folds} but there are only {rows} {unit}. Use fewer folds.")
    return folds


def check_codes(name: str, labels: Any, rows: int | None = None, mask: Numbers | None = None) -> Numbers:
    """The integers from 0 up, equal for equal labels. Concrete labels may be anything that sorts."""
    if not on_host(labels):
        checks = Checks()
        labels = checks.per_row(name, labels, rows)
        labels = checks.finite(name, labels if mask is None else jnp.where(mask, labels, labels[mask.argmax()]))
        return jnp.unique(labels, return_inverse=True, size=len(labels))[1].astype(jnp.int32)
    labels = np.asarray(labels)
    if labels.ndim != 1 or rows not in (None, len(labels)):
        raise ValueError(f"{name} has shape {labels.shape}. Pass one label per row.")
    kept, codes = slice(None) if mask is None or is_traced(mask) else np.asarray(mask), np.zeros(len(labels), np.int32)
    try:
        if (labels[kept] != labels[kept]).any():
            raise TypeError("NaN")
        codes[kept] = np.unique(labels[kept], return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"{name} has missing values or mixed kinds ({error}). Pass one label per row.") from None
    return codes


def check_groups(groups: Vector, rows: int, mask: Numbers | None) -> tuple[Numbers, int]:
    """The groups' codes, and the most folds that they allow."""
    codes = check_codes("groups", groups, rows, mask)
    most = rows if is_traced(codes) else int(codes.max()) + 1
    if most < 2:
        raise ValueError("groups has only one group. Pass at least two, so that one can be held out.")
    return codes, most


def fold_groups(codes: Numbers, table: Table, key: Array, folds: int) -> Numbers:
    """Each row's fold, for the checked groups of a `table`."""
    rows = padded_rows(codes)
    kept = table.padded_weight(rows, np.float32) > 0
    return as_array("folds", trim(run(_group_folds, pad(codes, rows), kept, key, folds=folds), len(codes)))


def _split(core: Any, codes: Numbers, key: Any, folds: int) -> Array:
    rows = padded_rows(codes)
    return trim(
        run(core, pad(codes, rows), np.arange(rows) < len(codes), check_key(key), folds=folds), len(codes), axis=1
    )


def plain(rows: int, folds: int = FOLDS, *, key: Key | None = None) -> Array:
    """Random folds whose sizes differ by at most one."""
    mask = np.ones(count("rows", rows), bool)
    return trim(
        run(_deal_folds, pad(mask, padded_rows(mask)), check_key(key), folds=check_fold_count(folds, rows)),
        rows,
        axis=1,
    )


def stratified(y: Vector, folds: int = FOLDS, *, key: Key | None = None) -> Array:
    """Folds that share out each class of `y` evenly."""
    codes = check_codes("y", y)
    return _split(_stratified, codes, key, check_fold_count(folds, len(codes)))


def grouped(groups: Vector, folds: int = FOLDS, *, key: Key | None = None) -> Array:
    """Folds that keep each group's rows together, with about equal numbers of rows."""
    codes = check_codes("groups", groups)
    folds = check_fold_count(folds, len(codes) if is_traced(codes) else int(codes.max()) + 1, "groups")
    return _split(_grouped, codes, key, folds)


def check_folds(checks: Checks, folds: Any, rows: int) -> Numbers:
    """The caller's own folds as masks: given as masks already, or as one fold number per row."""
    folds = checks.array("folds", folds)
    if folds.shape == (rows,) and not is_traced(folds):
        with jax.ensure_compile_time_eval():
            codes = check_codes("folds", folds)
            folds = codes == np.arange(int(codes.max()) + 1)[:, None]
    if folds.ndim != 2 or folds.shape[1] != rows or folds.dtype != bool:
        raise ValueError(
            f"folds has shape {folds.shape} and type {folds.dtype}. Pass a number of folds, booleans of shape "
            f"(folds, {rows}) that mark the held-out rows, or (outside jit) one fold number per row."
        )
    checks.require(folds.any(axis=1) & ~folds.all(axis=1), "folds has a fold that holds out no rows or all. Fix it.")
    return folds
