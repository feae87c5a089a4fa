"""Data frames to numbers: one-hot categories, dates as seconds, and missing cells imputed and flagged."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from drjax.base.checks import align_columns

MAX_CATEGORIES = 100
_MISSING = "missing"
Reader = Callable[[pd.Series], np.ndarray]


def _as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM" and column.notna().any():
        raise ValueError("dates are not numbers")
    if column.dtype.kind not in "biuf":
        column = pd.to_numeric(column.astype(object).where(column.notna(), np.nan))
    return column.to_numpy(dtype=float, na_value=np.nan)


def _as_dates(column: pd.Series) -> np.ndarray:
    dates = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    if dates.dtype.kind in "iuf" and dates.notna().any():
        raise ValueError("numbers are not dates")
    return _as_durations(pd.to_datetime(dates, utc=True, format="ISO8601") - pd.Timestamp(0, unit="s", tz="UTC"))


def _as_durations(column: pd.Series) -> np.ndarray:
    return pd.to_timedelta(column).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)


def _as_times(column: pd.Series) -> np.ndarray:
    return _as_durations(column.map(str, na_action="ignore"))


def _category_name(value: Any) -> str:
    # A missing cell elsewhere in the column turns the code 1 into 1.0.
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    return str(int(value)) if whole else str(value)  # type: ignore[call-overload]


def _as_categories(column: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(column)
    return np.array([*map(_category_name, values), None], dtype=object)[codes]


_READERS: dict[str, Reader] = {
    **dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"), _as_numbers),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), _as_dates),
    **dict.fromkeys(("timedelta64", "timedelta"), _as_durations),
    "time": _as_times,
}


def _as_pandas(name: str, table: Any, columns: tuple[Any, ...]) -> pd.DataFrame:
    if not hasattr(table, "columns"):
        array = np.asarray(table, dtype=object)
        if array.shape[1:] != (len(columns),):
            raise ValueError(f"{name} has shape {array.shape}. Pass a frame with the columns {list(columns)}.")
        return pd.DataFrame(array, columns=list(columns))
    table = align_columns(name, table, columns)
    if len(table) == 0 or not columns:
        raise ValueError(f"{name} is empty. Pass at least one row and one column.")
    if len(set(columns)) < len(columns):
        raise ValueError(f"{name} repeats a column name in {list(columns)}. Give each column its own.")
    return (
        table
        if isinstance(table, pd.DataFrame)
        else pd.DataFrame({column: table[column].to_numpy() for column in columns})
    )


class FrameEncoder:
    """Learns each column's kind from the source, and the categories and medians from all the frames it is given."""

    def __init__(self, **frames: Any) -> None:
        first = next(iter(frames.values()))
        self.columns = tuple(first.columns)
        tables = [_as_pandas(name, frame, self.columns) for name, frame in frames.items()]
        self.readers: dict[Any, Reader] = {}
        for column in self.columns:
            known = next((table[column] for table in tables if table[column].notna().any()), tables[0][column])
            self.readers[column] = _READERS.get(pd.api.types.infer_dtype(known), _as_categories)

        self.transformers: dict[Any, Any] = {}
        names: list[Any] = []
        for column, reader in self.readers.items():
            values = np.concatenate(
                [self._read(name, table, column) for name, table in zip(frames, tables, strict=True)]
            )
            if reader is _as_categories:
                transformer = OneHotEncoder(
                    sparse_output=False,
                    handle_unknown="infrequent_if_exist",
                    min_frequency=2,
                    max_categories=MAX_CATEGORIES,
                ).fit(values)
                rare = transformer.infrequent_categories_[0]
                common = [value for value in transformer.categories_[0] if rare is None or value not in set(rare)]
                names += [f"{column}={_MISSING if value is None else value}" for value in common]
                names += [] if rare is None else [f"{column}=other"]
            else:
                transformer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True).fit(values)
                names += [column, f"{column} {_MISSING}"][: 1 + len(transformer.indicator_.features_)]
            self.transformers[column] = transformer
        self.names = tuple(names)

    def _read(self, name: str, table: pd.DataFrame, column: Any) -> np.ndarray:
        try:
            values = self.readers[column](table[column])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name}'s column {column!r} isn't of the same kind as the source's ({error}). Convert it."
            ) from None
        if values.dtype.kind == "f" and np.isinf(values).any():
            raise ValueError(f"{name}'s column {column!r} has infinite values. Replace them, for instance by NaN.")
        return values[:, None]

    def transform(self, name: str, frame: Any) -> np.ndarray:
        table = _as_pandas(name, frame, self.columns)
        parts = [
            np.asarray(transformer.transform(self._read(name, table, column)))
            for column, transformer in self.transformers.items()
        ]
        return np.concatenate(parts, axis=1)
