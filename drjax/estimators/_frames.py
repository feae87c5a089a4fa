"""Data frames to numbers: one-hot categories, dates as seconds, and missing cells imputed and flagged."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from drjax._inputs.tables import align_columns, column_names
from drjax.estimators._columns import TEXT, BadColumn, Levels, find_kind, read_numbers

MAX_CATEGORIES = 100
# With so many rows alone in their category, as in a column of names, a new category is an ordinary event.
_OPEN_ROWS = 5
_OPEN_SHARE = 0.02


class Encoded(NamedTuple):
    """The numbers, the rows that hold a value unlike any in the source, and that value and its column, in words."""

    x: np.ndarray
    new: np.ndarray
    example: str


class _Numeric:
    def __init__(self, name: Any, kind: str, columns: list[np.ndarray]) -> None:
        values = np.concatenate(columns)
        self.kind = kind
        self.flagged = np.isnan(values).any()
        self.source_has_gaps = np.isnan(columns[0]).any()
        self.median = 0.0 if np.isnan(values).all() else np.nanmedian(values)
        self.names = [name, f"{name} missing"][: 1 + self.flagged]

    def encode(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        values = read_numbers(column, self.kind)
        missing = np.isnan(values)
        imputed = np.where(missing, self.median, values)
        encoded = np.stack([imputed, missing] if self.flagged else [imputed], axis=1)
        return encoded, missing & ~self.source_has_gaps


class _Categorical:
    def __init__(self, name: Any, levels: Levels, columns: list[np.ndarray]) -> None:
        self.levels = levels
        self.in_source = Counter(columns[0])
        frequencies = Counter(np.concatenate(columns))
        alone = sum(times == 1 for times in self.in_source.values())
        self.open = alone >= max(_OPEN_ROWS, _OPEN_SHARE * len(columns[0]))
        # Ties are broken by name. The order of the rows would favour the source's categories, and so invent a shift.
        common = [level for level in frequencies if frequencies[level] > 1]
        common.sort(key=lambda level: (-frequencies[level], level or ""))
        if len(common) < len(frequencies) or len(common) > MAX_CATEGORIES:
            common = common[: MAX_CATEGORIES - 1]  # the last column is for all the others
        common.sort(key=lambda level: (level is None, level))
        self.positions = {level: index for index, level in enumerate(common)}
        self.names = [f"{name}={'missing' if level is None else level}" for level in self.positions]
        self.names += [f"{name}=other"] * (len(common) < len(frequencies))

    def encode(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        cells = self.levels.read(column)
        positions = np.array([self.positions.get(level, len(self.positions)) for level in cells])
        new = np.array([not self.open and level not in self.in_source for level in cells])
        return positions[:, None] == np.arange(len(self.names)), new


def as_pandas(name: str, table: Any, columns: tuple[Any, ...]) -> pd.DataFrame:
    if column_names(name, table) is None:
        array = np.asarray(table, dtype=object)
        if array.shape[1:] != (len(columns),):
            raise ValueError(f"{name} has shape {array.shape}. Pass a frame with the columns {list(columns)}.")
        return pd.DataFrame(array, columns=list(columns))
    table = align_columns(name, table, columns)
    if len(table) == 0 or not columns:
        raise ValueError(f"{name} is empty. Pass at least one row and one column.")
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "column_names"):
        return table.to_pandas()
    # polars needs pyarrow for `to_pandas`.
    categorical = [column for column in columns if str(table[column].dtype).startswith(("Categorical", "Enum"))]
    return pd.DataFrame({column: table[column].to_numpy() for column in columns}).astype(
        dict.fromkeys(categorical, "category")
    )


@contextmanager
def _naming(table: str, column: Any) -> Iterator[None]:
    try:
        yield
    except BadColumn as error:
        raise ValueError(f"{table}'s column {column!r} {error}") from None


def _learn(column: Any, tables: dict[str, pd.Series]) -> _Numeric | _Categorical:
    """The column's kind is that in the first table where it has any values."""
    first = next((name for name, cells in tables.items() if cells.notna().any()), next(iter(tables)))
    known = tables[first]
    with _naming(first, column):
        kind = find_kind(known)
    levels = Levels(known if kind == TEXT else known[:0])
    columns = []
    for name, cells in tables.items():
        with _naming(name, column):
            columns.append(levels.read(cells) if kind == TEXT else read_numbers(cells, kind))
    return _Categorical(column, levels, columns) if kind == TEXT else _Numeric(column, kind, columns)


class FrameEncoder:
    """Learns each column's kind from the source, and the categories and medians from all the frames it is given."""

    def __init__(self, **frames: Any) -> None:
        self.columns = column_names(*next(iter(frames.items()))) or ()
        tables = {name: as_pandas(name, frame, self.columns) for name, frame in frames.items()}
        self.encoders = {
            column: _learn(column, {name: table[column] for name, table in tables.items()}) for column in self.columns
        }
        names: list[Any] = []
        for name in (name for encoder in self.encoders.values() for name in encoder.names):
            names.append(f"{name} ({len(names)})" if name in names else name)
        self.names = tuple(names)

    def encode(self, name: str, frame: Any) -> Encoded:
        table = as_pandas(name, frame, self.columns)
        parts = []
        new = []
        for column, encoder in self.encoders.items():
            with _naming(name, column):
                part, unknown = encoder.encode(table[column])
            parts.append(part)
            new.append(unknown)
        worst = int(np.sum(new, axis=1).argmax())
        value = table[self.columns[worst]].iloc[new[worst].argmax()]
        return Encoded(
            np.concatenate(parts, axis=1, dtype=float),
            np.any(new, axis=0),
            f"{value!r} in column {self.columns[worst]!r}",
        )

    def transform(self, name: str, frame: Any) -> np.ndarray:
        return self.encode(name, frame).x
