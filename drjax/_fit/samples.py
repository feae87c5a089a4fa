"""From a checked pair of tables and their weights to the samples that the outcome model and the learners take."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from drjax._base.programs import run
from drjax._base.sampling import Sample
from drjax._inputs.arrays import Numbers, pad
from drjax._inputs.checks import count
from drjax._inputs.tables import take_rows
from drjax._preprocessing.labelled import Preparation, Source, Subsampled, prepare_source, prepare_target
from drjax._preprocessing.overlap import Overlap
from drjax._preprocessing.pair import Pair, warn_about_far_rows
from drjax.folds import check_folds, check_groups, fold_groups


class Folds(NamedTuple):
    """Their `number`, and each row's fold if the caller's folds or groups decide it."""

    number: int
    of_row: Numbers | None

    @property
    def held_together(self) -> int | None:
        """The number, if rows must be held out by the fold and not one by one."""
        return None if self.of_row is None else self.number


def read_folds(pair: Pair, folds: Any, groups: Any) -> Folds:
    """It also gives `pair` its groups."""
    mask = pair.source.mask
    if groups is not None:
        pair.groups, most = check_groups(groups, pair.rows, mask)
    if np.ndim(folds) > 0:
        marks = check_folds(pair.checks, folds, pair.rows)
        message = "folds must hold out each row exactly once in fit. Pass one fold number per row."
        pair.checks.require((marks.sum(axis=0) == 1) | (False if mask is None else ~mask), message)
        return Folds(len(marks), marks.argmax(axis=0).astype(np.int32))
    if pair.groups is None:
        return Folds(min(count("folds", folds, 2), pair.rows), None)
    number = min(count("folds", folds, 2), most)
    return Folds(number, fold_groups(pair.groups, pair.source, pair.key, number))


def prepare_samples(
    pair: Pair,
    tables: list[tuple[Array, Array]],
    y: Numbers,
    ratio: Any,
    overlap: Overlap,
    folds: Folds,
    classes: int | None,
    standardize: tuple[bool, bool] = (True, True),
    *,
    source_is_target: bool = False,
    mapped: bool = False,
) -> tuple[Source, Subsampled, Preparation]:
    """`tables` are the padded source and target. `standardize` is for the columns, and for the labels.

    `mapped` says that the tables hold features of the caller's columns.
    """
    (x, weights), (x_target, target_weights) = tables
    y, ratio = (pad(values, len(x), dtype=pair.dtype) for values in (y, pair.checks.array("weights", ratio)))
    fold: Any = None if folds.of_row is None else pad(folds.of_row, len(x))
    groups = None if pair.groups is None else pad(pair.groups, len(x))
    given, given_target, draws = pair.checks.place(
        (Sample(x, weights, y=y, ratio=ratio, fold=fold, groups=groups), Sample(x_target, target_weights), pair.draws)
    )
    source, preparation = run(prepare_source, given, draws, np.array(standardize), folds=folds.number, classes=classes)
    if source_is_target:
        given_target = Sample(given_target.x, run(_without, given_target.weights, preparation.strays))
    target, far_cells = run(prepare_target, given_target, draws, preparation.scaler, source)
    warn_about_far_rows(far_cells, overlap, None if mapped else pair.columns)
    return source, target, preparation


def with_own_rows[S: Subsampled](sample: S, table: Any) -> S:
    """The `sample` with the caller's own `table` in place of its numbers. Padding repeats the table's last row."""
    rows, subsample = (
        replace(part, x=take_rows(table, np.minimum(np.asarray(part.index), table.shape[0] - 1)))
        for part in (sample.rows, sample.subsample)
    )
    return replace(sample, rows=rows, subsample=subsample)


def _without(weights: Array, left_out: Array) -> Array:
    return weights * ~left_out
