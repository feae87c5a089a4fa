"""The boundary for a source and a target: checked, centred and padded once, whatever is asked of them."""

from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from drjax._base.programs import run
from drjax._base.results import Weights
from drjax._base.sampling import Draws, draw
from drjax._inputs.arrays import COARSE_ROWS, Numbers, float_type, is_traced, pad, padded_columns, padded_rows
from drjax._inputs.checks import Checks, check_key, limit_columns
from drjax._inputs.tables import Columns, Origin, Table, column_names, find_origin, flatten_rows, zero_origin
from drjax._inputs.warnings import OverlapWarning, warn
from drjax._preprocessing.overlap import NO_OVERLAP, UNSEEN_SHARE, Overlap
from drjax._preprocessing.samples import Prepared, prepare

_NAMED_COLUMNS = 5


class Pair:
    """Two checked tables with the same columns. `names` are the arguments', for error messages."""

    def __init__(
        self,
        x_source: Any,
        x_target: Any,
        source_mask: Any = None,
        target_mask: Any = None,
        source_weight: Any = None,
        target_weight: Any = None,
        key: Any = None,
        names: tuple[str, str, str] = ("x_source", "x_target", "source_mask source_weight"),
        any_shape: bool = False,
    ) -> None:
        x_source, self.row_shape = flatten_rows(x_source) if any_shape else (x_source, ())
        x_target = flatten_rows(x_target, self.row_shape)[0] if any_shape else x_target
        self.checks = checks = Checks()
        self.columns: Columns = column_names(names[0], x_source)
        self.source = checks.table(names[0], x_source, source_mask, source_weight, at_least=2, names=names[2])
        self.target = checks.like(
            names[1],
            x_target,
            names[0],
            x_source,
            target_mask,
            target_weight,
            at_least=2,
            names="target_mask target_weight",
        )
        self.rows: int = len(self.source.x)
        self.width: int = self.source.x.shape[1]
        limit_columns(names[0], self.width)
        self.dtype, self.key = float_type(self.source.x, self.target.x), check_key(key)
        self.groups: Numbers | None = None
        self._padded: dict[tuple[Any, ...], Any] = {}

    @classmethod
    def labelled(
        cls,
        x: Any,
        x_target: Any,
        mask: Any,
        target_mask: Any,
        sample_weight: Any,
        target_weight: Any,
        key: Any,
        weights: Any,
        any_shape: bool = False,
    ) -> Self:
        """With the names that `fit` uses. A `Weights` brings the `sample_weight` that it was estimated under."""
        if isinstance(weights, Weights) and sample_weight is None:
            sample_weight = weights.source_weight
        names = "x", "x_target", "mask sample_weight"
        return cls(x, x_target, mask, target_mask, sample_weight, target_weight, key, names, any_shape)

    @cached_property
    def draws(self) -> Draws:
        return run(draw, self.checks.place(self.key))

    def number(self, name: str, value: Any, **limits: Any) -> Any:
        return self.checks.number(name, value, self.dtype, **limits)

    def candidates(self, name: str, value: Any, **limits: Any) -> Any:
        """A setting that is one number or a vector of numbers to choose from, as a vector."""
        if value is None:
            return None
        several = isinstance(value, list | tuple) or np.ndim(value) > 0
        return self.number(name, value, ndim=int(several), **limits).reshape(-1)

    def padded(self, *, centred: bool = True, own_width: bool = False, dense: bool = False) -> tuple[Origin, list[Any]]:
        """The origin, and each table's rows and weights as a core takes them."""
        settings = centred, own_width, dense
        if settings not in self._padded:
            origin = find_origin(self.source, self.dtype) if centred else zero_origin(self.width, self.dtype)
            self._padded[settings] = origin, pad_tables(self.source, self.target, origin, own_width, dense)
        return self._padded[settings]

    def prepare(
        self, *, standardize: bool = True, centred: bool = True, leeway: float = 1.0, **padding: bool
    ) -> tuple[Origin, Prepared]:
        origin, (source, target) = self.padded(centred=centred or standardize, **padding)
        groups = None if self.groups is None else pad(self.groups, len(source[0]))
        arguments = self.checks.place((source, target, groups, self.draws, self.dtype.type(leeway)))
        return origin, run(prepare, *arguments, standardize=bool(standardize), centred=centred or standardize)


def pad_tables(source: Table, target: Table, origin: Origin, own_width: bool, dense: bool) -> list[Any]:
    """Small tables get one shape, so that the two row counts don't multiply the programs."""
    columns = source.x.shape[1] if own_width else padded_columns(source.x, target.x)
    shared = padded_rows(source.x, target.x)
    together = (
        shared <= COARSE_ROWS and not dense and all(isinstance(table.x, np.ndarray) for table in (source, target))
    )
    sizes = [(table, shared if together else padded_rows(table.x, dense=dense)) for table in (source, target)]
    return [
        (origin.subtract(table, rows, columns), table.padded_weight(rows, origin.coarse.dtype)) for table, rows in sizes
    ]


def warn_about_overlap(overlap: Overlap, columns: Columns) -> None:
    if is_traced(overlap):
        return
    outside, by_column, unseen = jax.device_get(overlap)

    def name(shares: np.ndarray) -> str:
        return f"column {int(shares.argmax()) if columns is None else columns[shares.argmax()]!r}"

    if outside >= NO_OVERLAP:
        culprit = (
            f"{name(by_column)}, which separates" if by_column.max() > outside / 2 else "the columns that separate"
        )
        warn(
            f"Source and target barely overlap: about {outside:.0%} of the target lies outside the source's support, "
            f"where no weights can correct the shift. Label some target rows, or drop {culprit} the two.",
            OverlapWarning,
        )
    elif unseen.max() >= UNSEEN_SHARE:
        warn(
            f"Source and target overlap only in part: in {name(unseen)}, about {unseen.max():.0%} of the target has "
            "values unlike any in the source. The error there can't be estimated, so label some such rows.",
            OverlapWarning,
        )


def warn_about_far_rows(counts: Numbers, overlap: Overlap, columns: Columns) -> None:
    """`counts` are each column's far cells in the target. A lack of overlap has a warning of its own."""
    if is_traced(counts, overlap):
        return
    counts, overlap = jax.device_get((counts, overlap))
    if counts.any() and overlap.covered:
        far = np.flatnonzero(counts)[:_NAMED_COLUMNS]
        names = ", ".join(
            f"{counts[column]:,} in column {int(column) if columns is None else columns[column]!r}" for column in far
        )
        warn(
            f"Some of the target's cells lie far beyond the source: {names}. Their rows count in every average, and "
            "widen its interval. If they are mistakes, correct them or leave those rows out.",
            OverlapWarning,
        )
