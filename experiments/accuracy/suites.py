"""Three suites of shifted problems. A: the paper's narrow source. B: a narrowed target. C: natural shifts."""

from collections.abc import Callable

import numpy as np

from drjax.estimators._frames import FrameEncoder
from experiments import datasets, protocols
from experiments.accuracy import natural_shifts
from experiments.protocols import ROWS

NATURAL_ROWS = 1000
Trials = Callable[[int], protocols.Trial]


def halves(suite: str) -> dict[str, list[str]]:
    """Alternate data sets. Both halves have been looked at in designing the methods."""
    names = list(natural_shifts.SHIFTS) if suite == "C" else datasets.NAMES
    return {"held-out": names[1::2], "development": names[::2], "all": names}


def _natural(name: str) -> tuple[Trials, bool]:
    shift = natural_shifts.SHIFTS[name]
    source, y, target, y_target = shift.load()
    encoder, classes = FrameEncoder(X=source, X_target=target), shift.kind == "class"
    tables = encoder.transform("X", source), encoder.transform("X_target", target)
    labels = [np.where(own == y.iloc[0], 1.0, -1.0) if classes else own.to_numpy(float) for own in (y, y_target)]

    def trial(number: int) -> protocols.Trial:
        rng = np.random.default_rng(number)
        rows, target_rows = (rng.permutation(len(own))[: min(NATURAL_ROWS, len(own) * 4 // 5)] for own in tables)
        split = protocols.Split(tables[0][rows], labels[0][rows], tables[1][target_rows], labels[1][target_rows])
        return protocols.Trial(split, NATURAL_ROWS)

    return trial, classes


def trials_of(catalogue: datasets.Catalogue, suite: str, name: str) -> tuple[Trials, bool]:
    """A function from a trial's number to that trial, and whether the labels are classes."""
    if suite == "C":
        return _natural(name)
    x, y = catalogue.load(name)
    classes = name in datasets.CLASSIFICATION
    if suite == "B":
        means = protocols.narrow_target_means(x, y)
        return lambda number: protocols.Trial(protocols.narrow_target(x, y, number), ROWS, means[number % 2]), classes
    alpha = protocols.paper_alpha(x)
    return lambda number: protocols.Trial(protocols.narrow_source(x, y, alpha, number), ROWS, y.mean()), classes
