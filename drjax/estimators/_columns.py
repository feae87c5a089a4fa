"""One column of a data frame as numbers or as category names. Text is never read as a number or a date."""

import datetime
import numbers
from typing import Any

import numpy as np
import pandas as pd

NUMBERS = "numbers"
DATES = "dates"
DURATIONS = "durations"
TIMES = "times"
TEXT = "text"
_TYPES: dict[str, tuple[type, ...]] = {
    DURATIONS: (datetime.timedelta, np.timedelta64),
    NUMBERS: (numbers.Number, np.bool_),
    DATES: (datetime.date, np.datetime64, pd.Period),
    TIMES: (datetime.time,),
}
_FEW_LEVELS = 20  # up to which categories lose nothing that numbers would have told


class BadColumn(ValueError):
    """The reader adds the table's and the column's names."""


def _kind_of_type(cell_type: type) -> str:
    return next((kind for kind, types in _TYPES.items() if issubclass(cell_type, types)), TEXT)


def cell_kinds(cells: pd.Series) -> pd.Series:
    """The kind of each of the cells, none of which is missing. A typed column needs only its first."""
    types = (cells if cells.dtype == object else cells[:1]).astype(object).map(type)
    return types.map({cell_type: _kind_of_type(cell_type) for cell_type in types.unique()})


def _refuse_numbers_in_text(cells: pd.Series) -> None:
    """One mistyped cell makes a file's reader take a whole column as text. Whole numbers alone may well be codes."""
    levels = pd.Series(cells.unique(), dtype=object)
    values = pd.to_numeric(levels, errors="coerce")
    odd = levels[values.isna()] if values.isna().any() else levels[values % 1 != 0]
    if values.notna().sum() > _FEW_LEVELS and values.notna().mean() > 0.5 and len(odd):
        raise BadColumn(
            f"holds numbers as text, and the value {odd.iloc[0]!r}. Convert it with pandas.to_numeric, or make it "
            "categorical if they are codes."
        )


def find_kind(column: pd.Series) -> str:
    """The kind of most of its cells. Categories count as text."""
    cells = column.dropna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return TEXT
    kind = cell_kinds(cells).mode().iloc[0] if len(cells) else NUMBERS
    if kind == TEXT:
        _refuse_numbers_in_text(cells)
    return kind


def _seconds(durations: pd.Series) -> np.ndarray:
    return pd.to_timedelta(durations).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)


def read_numbers(column: pd.Series, kind: str) -> np.ndarray:
    """With dates, times and durations in seconds, and NaN for missing cells."""
    column = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    present = column.notna().to_numpy()
    values = np.full(len(column), np.nan)
    cells = column[present]
    if len(cells) == 0:
        return values
    others = np.flatnonzero(cell_kinds(cells) != kind)
    if len(others):
        raise BadColumn(
            f"isn't of the same kind as the source's {kind}: it has the value {cells.iloc[others[0]]!r}. Convert "
            "it, or make it a missing cell."
        )
    if kind == DATES:
        dates = cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells
        cells = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    elif kind == TIMES:
        cells = cells.map(str)
    values[present] = cells.to_numpy(dtype=float) if kind == NUMBERS else _seconds(cells)
    if np.isinf(values).any():
        raise BadColumn("has infinite values. Replace them, for instance by NaN.")
    return values


def _level_name(value: Any) -> str | None:
    # A missing cell elsewhere in the column turns the code 1 into 1.0.
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    return str(int(value)) if whole else " ".join(str(value).split()) or None  # type: ignore[call-overload]


class Levels:
    """The source's categories. Another spelling of one, in its spaces or its capitals, is that category."""

    def __init__(self, source: pd.Series) -> None:
        values = source.dropna().unique()
        self.known = {_level_name(value) for value in values}
        self.kinds = {_kind_of_type(type(value)) for value in values}
        self.spellings: dict[str, list[str]] = {}
        for name in sorted(filter(None, self.known)):
            self.spellings.setdefault(name.casefold(), []).append(name)

    def _match(self, value: Any) -> str | None:
        name = _level_name(value)
        if name is None or name in self.known:
            return name
        matches = self.spellings.get(name.casefold(), [name])
        if len(matches) > 1:
            raise BadColumn(f"has the value {value!r}, which could be any of the source's {matches}. Respell it.")
        if matches[0] not in self.known and self.kinds and _kind_of_type(type(value)) not in self.kinds:
            raise BadColumn(
                f"isn't of the same kind as the source's {' and '.join(sorted(self.kinds))}: it has the value "
                f"{value!r}, which matches none of them. Convert it."
            )
        return matches[0]

    def read(self, column: pd.Series) -> np.ndarray:
        """Each cell's name, with None for a missing one."""
        codes, values = pd.factorize(column)
        return np.array([*map(self._match, values.tolist()), None], dtype=object)[codes]
