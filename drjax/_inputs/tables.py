"""Tables on their way to a core: matched by column name, and centred before a cast can cost them their digits."""

import math
from collections import Counter
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from drjax._base.pytrees import pytree
from drjax._inputs.arrays import Numbers, aligned_zeros, blank, namespace, ones, pad

Columns = tuple[Any, ...] | None
_ORIGIN_ROWS = 63
_FAR = 1e3  # an offset of this many deviations takes up half of float32's digits


class Table(NamedTuple):
    """Checked rows, with the weights that say how much each counts. None means equally, and 0 means absent."""

    x: Numbers
    weight: Numbers | None = None

    @property
    def mask(self) -> Numbers | None:
        return None if self.weight is None else self.weight > 0

    def padded_weight(self, rows: int, dtype: Any) -> Any:
        return pad(ones(self.x, dtype) if self.weight is None else self.weight, rows, dtype=dtype)


def flatten_rows(x: Any, row_shape: tuple[int, ...] | None = None) -> tuple[Any, tuple[int, ...]]:
    """Rows that are images or sequences as a table, and their own shape, which is () for the rows of a table."""
    shape = x.shape[1:] if getattr(x, "ndim", 2) > 2 else ()
    if row_shape not in (None, shape):
        raise ValueError(f"The target's rows have shape {shape or 'of a table'}, not {row_shape}. Pass the same shape.")
    return x.reshape(x.shape[0], math.prod(shape)) if shape else x, shape


def shape_rows(x: Any, row_shape: tuple[int, ...]) -> Any:
    """Undoes `flatten_rows`."""
    return x.reshape(x.shape[0], *row_shape) if row_shape else x


def column_names(name: str, table: Any) -> Columns:
    """A data frame's column names, or None for an array."""
    # Methods are looked up on the type, since pandas also gives each column as an attribute.
    if hasattr(type(table), "collect"):
        raise ValueError(f"{name} is a lazy frame. Pass {name}.collect().")
    names = table.column_names if hasattr(type(table), "column_names") else getattr(table, "columns", None)
    if names is None:
        return None
    repeated = [column for column, times in Counter(names).items() if times > 1]
    if repeated:
        raise ValueError(f"{name} repeats a column name: {repeated}. Give each column its own.")
    return tuple(names)


def align_columns(name: str, table: Any, columns: Columns) -> Any:
    """Put a data frame's columns, or the cells of one of its rows, in the source's order. Arrays pass through."""
    found = column_names(name, table)
    if found is None and columns is not None and len(columns) > 1 and hasattr(table, "keys"):
        found = tuple(table.keys())
        # A row that was built from bare numbers has only positions for labels.
        found = None if found == tuple(range(len(found))) and set(found) != set(columns) else found
    if columns is None or found is None:
        return table
    faults = {
        "lacks the source's columns": [column for column in columns if column not in found],
        "has extra columns": [column for column in found if column not in columns],
    }
    if any(faults.values()):
        described = " and ".join(f"{fault} {names}" for fault, names in faults.items() if names)
        raise ValueError(f"{name} {described}. Give it the same columns as the source.")
    if isinstance(table, dict):
        return np.transpose([table[column] for column in columns])
    if found == columns:
        return table
    return table.select(list(columns)) if hasattr(type(table), "column_names") else table[list(columns)]


@pytree
class Origin:
    """A point near the rows, as a sum of two floats, so that float32 holds 14 of its digits."""

    coarse: Numbers
    fine: Numbers

    def subtract(self, table: Table, rows: int, columns: int) -> Any:
        """The rows less this point, padded to that shape."""
        x = table.x
        dtype = self.coarse.dtype
        if namespace(*table, self.coarse) is jnp:
            coarse = x.astype(dtype)
            fine = (x - coarse).astype(dtype) if isinstance(x, np.ndarray) and x.dtype != bool else 0
            return pad(blank((coarse - jnp.asarray(self.coarse)) + (fine - self.fine), table.mask), rows, columns)
        padded = aligned_zeros((rows, columns), dtype)
        moved = padded[: len(x), : x.shape[1]]
        try:
            with np.errstate(over="raise"):
                np.subtract(x, np.asarray(self.coarse, float) + np.asarray(self.fine), out=moved, casting="unsafe")
        except FloatingPointError:
            raise ValueError(f"The rows hold values too large for {dtype}. Rescale them, or enable x64.") from None
        if table.weight is not None:
            moved[np.asarray(table.weight) <= 0] = 0
        return padded

    def point(self, columns: int) -> Any:
        return pad(self.coarse + self.fine, columns)


def zero_origin(columns: int, dtype: Any) -> Origin:
    return Origin(np.zeros(columns, dtype), np.zeros(columns, dtype))


def find_origin(table: Table, dtype: Any, *, only_far: bool = False) -> Origin:
    """The median of a few rows. Arrays that are not on the host have the digits that they have, and are left alone.

    With `only_far`, so are the columns that have digits to spare.
    """
    if namespace(*table) is jnp:
        return zero_origin(table.x.shape[1], dtype)
    kept = np.arange(len(table.x)) if table.weight is None else np.flatnonzero(table.weight)
    rows = np.sort(np.asarray(table.x)[kept[:: -(-len(kept) // _ORIGIN_ROWS)]].astype(float), axis=0)
    middle = np.clip(rows[len(rows) // 2], -np.finfo(dtype).max, np.finfo(dtype).max)
    if only_far:
        spread = rows[len(rows) * 5 // 6] - rows[len(rows) // 6]
        middle = middle * (abs(middle) > _FAR * np.where(spread > 0, spread / 2, 1))
    coarse = middle.astype(dtype)
    fine = (middle - coarse).astype(dtype)
    return Origin(coarse, fine)


def take_rows(table: Any, index: Any) -> Any:
    """Of an array, or of a pandas or polars frame."""
    return table.iloc[index] if hasattr(type(table), "iloc") else table[index]
