"""The scatter plot of the paper's Figure 4: ours beside the published values."""

import numpy as np
from matplotlib.figure import Figure

from experiments import store
from paper_figures import write


def draw() -> None:
    found = store.load("table")
    figure = Figure(figsize=(10, 5.2))
    ours, theirs = figure.subplots(1, 2, sharex=True, sharey=True)
    (weighted, weighted_error), (corrected, corrected_error) = store.column(found.values(), "ratios").transpose(1, 2, 0)
    ours.errorbar(
        weighted,
        corrected,
        corrected_error,
        weighted_error,
        "o",
        color="C1",
        ecolor="0.6",
        markersize=4,
        label="a data set",
    )
    theirs.plot(*store.column(found.values(), "published").T, "o", color="C0", markersize=4, label="a data set")
    farthest = np.argsort(-np.hypot(weighted - 1, corrected - 1))[:2]
    for index, height in zip(farthest, (-11, 4), strict=True):  # by turns below and above, to part neighbours
        ours.annotate(
            list(found)[index],
            (weighted[index], corrected[index]),
            (4, height),
            textcoords="offset points",
            fontsize="small",
        )
    for ax, title in ((ours, "drjax, with standard errors"), (theirs, "As published")):
        ax.axhline(1, color="black", linewidth=0.7)
        ax.axvline(1, color="black", linewidth=0.7)
        ax.axline((1, 1), slope=1, color="black", linestyle=":", linewidth=0.7, label="the two are equal")
        ax.set(xlabel="weighted / unweighted error", ylabel="doubly robust / unweighted error", title=title)
        ax.label_outer()
        ax.legend(loc="upper left")
    write(figure, "figure4")
