"""Input checks. A concrete bad value raises; a traced one clears a flag that later turns the result to NaN."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, blank, float_type, is_traced, namespace, on_host, to_device
from drjax.base.engines import ops, running_on_numpy
from drjax.base.results import Weights
from drjax.base.sharding import auto_sharded

T = TypeVar("T")
Columns = tuple[Any, ...] | None
MAX_COLUMNS = 10_000


def as_array(name: str, value: Any) -> Array:
    """A NumPy array of real numbers, or the JAX array itself if it is traced or sharded."""
    if running_on_numpy() and isinstance(value, np.ndarray):
        return value
    if isinstance(value, list | tuple) and is_traced(value):
        value = ops.asarray(value)
    if value is None:
        raise ValueError(f"{name} is None. Pass an array.")
    if on_host(value):
        if hasattr(value, "toarray"):
            raise ValueError(f"{name} is a sparse matrix. Pass {name}.toarray().")
        try:
            value = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
            if value.dtype.kind in "mM":
                value = (value - np.zeros((), value.dtype)) / np.timedelta64(1, "s")
            elif value.dtype.kind in "OSUV":
                value = value.astype(np.float32 if jnp.issubdtype(value.dtype, jnp.floating) else np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} is not an array of numbers ({error}). Encode it, or use drjax.estimators, which takes "
                "text, categories, dates and missing cells."
            ) from None
    if value.dtype.kind == "c":
        raise ValueError(f"{name} is complex. Pass real numbers.")
    return auto_sharded(name, value)


def column_names(table: Any) -> Columns:
    return tuple(table.columns) if hasattr(table, "columns") else None


def align_columns(name: str, table: Any, columns: Columns) -> Any:
    """Put a data frame's columns in the source's order. Arrays pass through."""
    found = column_names(table)
    if columns is None or found is None or found == columns:
        return table
    faults = {
        "lacks the source's columns": [column for column in columns if column not in found],
        "has extra columns": [column for column in found if column not in columns],
    }
    if any(faults.values()):
        described = " and ".join(f"{fault} {names}" for fault, names in faults.items() if names)
        raise ValueError(f"{name} {described}. Give it the same columns as the source.")
    return table[list(columns)]


def choice(name: str, value: Any, options: Mapping[Any, T]) -> T:
    if not isinstance(value, str | float | int) or value not in options:
        raise ValueError(f"{name} is {value!r}. Choose one of {', '.join(map(repr, options))}.")
    return options[value]


def count(name: str, value: Any, at_least: int = 1) -> int:
    """A size that fixes shapes, so it can't be traced."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < at_least:
        raise ValueError(f"{name} is {value!r}. Pass a Python integer of at least {at_least} (static under jit).")
    return int(value)


def limit_rows(method: str, rows: int, limit: int, remedy: str) -> None:
    if rows > limit:
        raise ValueError(f"{method} holds a dense matrix and takes at most {limit:,} rows, not {rows:,}. {remedy}")


def limit_columns(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {columns:,} columns, and a columns × columns matrix allows at most {MAX_COLUMNS:,}. "
            "Select or project them first."
        )


class Checks:
    """Checks the arguments of one call. `valid` collects the outcomes that are only known under a trace."""

    def __init__(self) -> None:
        self.valid: Array = np.True_

    def require(self, holds: Array, message: str) -> None:
        holds = holds.all() if holds.ndim else holds
        if is_traced(holds):
            self.valid = holds & self.valid
        elif not holds:
            raise ValueError(message)

    def finite(self, name: str, array: Array, mask: Array | None = None) -> Array:
        """`array`, with its masked-out rows zeroed: they may hold anything."""
        array = blank(array, mask)
        finite = namespace(array).isfinite(array)
        holds = finite.all()
        where = f", first at index {np.argwhere(~finite)[0].tolist()}" if on_host(array) and not holds else ""
        self.require(holds, f"{name} has NaN or infinite values{where}. Drop or impute them.")
        return array

    def mask(self, name: str, mask: Any, rows: int, at_least: int = 1) -> Array | None:
        if mask is None:
            return None
        mask = self.per_row(name, mask, rows)
        if mask.dtype != bool:
            self.require((mask == 0) | (mask == 1), f"{name} has values other than 0 and 1. Pass booleans.")
            mask = mask != 0
        self.require(mask.sum() >= at_least, f"{name} keeps too few rows. Keep at least {at_least}.")
        return mask

    def rows(
        self, name: str, x: Any, mask: Any = None, *, at_least: int = 1, mask_name: str = "mask"
    ) -> tuple[Array, Array | None]:
        """A table of shape (rows, columns), and its mask. A vector is one column."""
        x = as_array(name, x)
        if x.ndim not in (1, 2):
            raise ValueError(f"{name} has shape {x.shape}. Pass (rows, columns), and vmap over any batch axis.")
        x = x[:, None] if x.ndim == 1 else x
        if x.size == 0:
            raise ValueError(f"{name} is empty, with shape {x.shape}. Pass at least {at_least} row(s) and one column.")
        if len(x) < at_least:
            raise ValueError(f"{name} has only {len(x)} row(s). Pass at least {at_least}.")
        mask = self.mask(mask_name, mask, len(x), at_least)
        return self.finite(name, x, mask), mask

    def samples(
        self,
        x_source: Any,
        x_target: Any,
        source_mask: Any = None,
        target_mask: Any = None,
        names: Iterable[str] = ("x_source", "x_target"),
    ) -> tuple[tuple[Array, Array | None], tuple[Array, Array | None]]:
        """Two tables with the same columns, each with its mask."""
        source_name, target_name = names
        x_target = align_columns(target_name, x_target, column_names(x_source))
        source = self.rows(source_name, x_source, source_mask, at_least=2, mask_name="source_mask")
        target = self.rows(target_name, x_target, target_mask, at_least=2, mask_name="target_mask")
        if source[0].shape[1] != target[0].shape[1]:
            raise ValueError(
                f"{source_name} has {source[0].shape[1]} columns but {target_name} has {target[0].shape[1]}. "
                "Give both the same columns."
            )
        limit_columns(source_name, source[0].shape[1])
        return source, target

    def vector(self, name: str, values: Any, rows: int | None = None, mask: Array | None = None) -> Array:
        return self.finite(name, self.per_row(name, values, rows), mask)

    def weights(self, weights: Any, rows: int | None = None, mask: Array | None = None, name: str = "weights") -> Array:
        """Non-negative weights, zero on masked-out rows. None means all ones."""
        if weights is None and rows is not None:
            return blank(np.ones(rows, np.float32), mask)
        weights = self.vector(name, weights.values if isinstance(weights, Weights) else weights, rows, mask)
        self.require(weights.min() >= 0, f"{name} has negative values. Pass non-negative weights.")
        self.require(weights.max() > 0, f"{name} are all zero. Give at least one row a positive weight.")
        return weights

    def labels(self, y: Any, rows: int, mask: Array | None = None, classes: int | None = None) -> Array:
        """Real labels, one or several per row; or with `classes`, the integers 0 to classes − 1."""
        y = as_array("y", y)
        if classes is None:
            if y.ndim not in (1, 2) or len(y) != rows or y.size == 0:
                raise ValueError(f"y has shape {y.shape} but x has {rows} rows. Pass one label per row.")
            return self.finite("y", y, mask)
        y = self.vector("y", y, rows, mask)
        if classes == 2:
            zero_or_one = ((y == 0) | (y == 1)).all()
            self.require(
                zero_or_one | ((abs(1 * y) == 1) | (False if mask is None else ~mask)).all(),
                "y must hold the binary labels -1/+1 or 0/1. Recode it, pass classes= for more classes, "
                "or use drjax.estimators.DoublyRobustClassifier, which takes any labels.",
            )
            return y > 0
        self.require((y >= 0) & (y < classes) & (y % 1 == 0), f"y must hold integers 0 to {classes - 1}. Recode it.")
        return y

    def number(
        self,
        name: str,
        value: Any,
        dtype: Any,
        *,
        above: float | None = None,
        at_least: float | None = None,
        below: float = np.inf,
        at_most: float | None = None,
        ndim: int = 0,
    ) -> Array:
        """A traced setting within its limits, or a vector of them if `ndim` is 1. None passes through."""
        if value is None:
            return None
        value = as_array(name, value)
        if value.ndim != ndim or value.size == 0:
            wanted = "one number, and vmap to try several" if ndim == 0 else "a non-empty vector"
            raise ValueError(f"{name} has shape {value.shape}. Pass {wanted}.")
        low = above if above is not None else at_least if at_least is not None else -np.inf
        fits_low = value > low if at_least is None else value >= low
        fits_high = value < below if at_most is None else value <= at_most
        fits = fits_low & fits_high
        if is_traced(fits):
            self.require(fits, name)
        elif not fits.all():
            interval = f"{'(' if at_least is None else '['}{low:g}, {below if at_most is None else at_most:g}"
            raise ValueError(f"{name} is {value}. Keep it in {interval}{')' if at_most is None else ']'}.")
        return value.astype(dtype)

    def result(self, value: Array, *inputs: Array) -> jax.Array:
        """`value` as a JAX array in the precision of `inputs`, or NaN if a traced check failed."""
        if is_traced(self.valid):
            value = ops.where(self.valid, value, np.nan)
        return to_device(value, float_type(*inputs))

    @staticmethod
    def per_row(name: str, values: Any, rows: int | None) -> Array:
        values = as_array(name, values)
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        if values.ndim != 1 or rows not in (None, len(values)):
            raise ValueError(f"{name} has shape {values.shape}. Pass one value per row, of shape ({rows or 'rows'},).")
        if len(values) == 0:
            raise ValueError(f"{name} is empty. Pass at least one value.")
        return values
