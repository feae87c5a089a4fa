"""From a checked pair of samples and its weights to what the stages take."""

from typing import Any

import numpy as np

from drjax._fit.trial import Data
from drjax._inputs.arrays import Numbers, is_traced, pad
from drjax._inputs.checks import count
from drjax._preprocessing.pair import Pair
from drjax.folds import check_codes, check_folds


def read_folds(pair: Pair, folds: Any, groups: Any) -> tuple[int, Numbers | None]:
    """The number of folds, and each row's fold if the caller gave them. It also gives `pair` its groups."""
    pair.groups = None if groups is None else check_codes("groups", groups, pair.rows, pair.source.mask)
    if np.ndim(folds) == 0:
        units = pair.rows if pair.groups is None or is_traced(pair.groups) else int(pair.groups.max()) + 1
        if units < 2:
            raise ValueError("groups has only one group. Pass at least two, so that one can be held out.")
        return min(count("folds", folds, 2), units), None
    marks, mask = check_folds(pair.checks, folds, pair.rows), pair.source.mask
    message = "folds must hold out each row exactly once in fit. Pass one fold number per row."
    pair.checks.require((marks.sum(axis=0) == 1) | (False if mask is None else ~mask), message)
    return len(marks), marks.argmax(axis=0).astype(np.int32)


def gather(pair: Pair, tables: list[Any], y: Numbers, ratio: Any, fold: Numbers | None = None) -> Data:
    """`tables` are the padded source and target."""
    rows = len(tables[0][0])
    y, ratio = (pad(own, rows, dtype=pair.dtype) for own in (y, pair.checks.array("weights", ratio)))
    fold, groups = (None if own is None else pad(own, rows) for own in (fold, pair.groups))
    return pair.checks.place(Data(tables[0], tables[1], y, ratio, fold, groups, pair.draws))
