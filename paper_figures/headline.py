"""The three fits' errors, their exact theory and their bounds, on one axis of effective sample size."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from drjax import plots
from experiments import store
from experiments.papers.headline import LARGEST_LOSS, NOISE, RIPPLES
from paper_figures import FITS, SHARE, write

_TITLES = {"right": "Right model: $y = x^3 - x$", "wrong": r"Slightly wrong model: $y = x^3 - x + 0.15\,\sin 3x$"}
_THEOREMS = (2, 3, 4)


def draw() -> None:
    found = {name: np.array(values) for name, values in store.load("headline").items()}
    share, trials = found["share"].mean(axis=1), found["share"].shape[1]
    figure = Figure(figsize=(10.5, 8.6))
    panels = figure.subplots(3, 2, sharex=True, sharey="row", height_ratios=[2, 3.4, 2])
    for column, name in enumerate(RIPPLES):
        above, middle, below = panels[:, column]
        measured, exact, bound = (
            found[part][:, :, column].transpose(2, 0, 1) for part in ("measured", "exact", "bound")
        )
        for index, (fit, style) in enumerate(FITS.items()):
            low, median, high = np.quantile(bound[index], [0.25, 0.5, 0.75], axis=1)
            above.plot(share, median, "--", color=style["color"], label=f"Theorem {_THEOREMS[index]}: {style['label']}")
            above.fill_between(share, low, high, color=style["color"], alpha=0.15, linewidth=0)
            plots.sweep(share, measured[index], middle, color=style["color"], linestyle="", marker="o", markersize=4)
            middle.plot(share, exact[index].mean(axis=1), **style)
            if fit != "doubly_robust":
                errors = NOISE**2 / 2 + measured[[2, index]]
                ratio, stderr = np.transpose([store.ratio_of_means(*own) for own in errors.swapaxes(0, 1)])
                below.plot(share, ratio**0.5, ".-", color=style["color"], label=f"doubly robust / {fit}")
                limits = (ratio + np.outer([-1.96, 1.96], stderr)) ** 0.5
                below.fill_between(share, *limits, color=style["color"], alpha=0.2, linewidth=0)
        above.axhline(LARGEST_LOSS, color="black", linestyle=":", linewidth=1, label="the largest possible loss")
        above.set(yscale="log", title=_TITLES[name])
        middle.set(xscale="log", yscale="log")
        below.axhline(1, color="black", linestyle=":", linewidth=1)
        below.set_xlabel(f"effective sample size, {SHARE}")

    for ax, label in zip(
        panels[:, 0], ("bound on the excess loss", "excess target loss", "ratio of RMSEs"), strict=True
    ):
        ax.set_ylabel(label)
    kinds = [
        Line2D([], [], color="0.3", label="exact bias$^2$ + variance"),
        Line2D([], [], color="0.3", marker="o", markersize=4, linestyle="", label=f"simulated, {trials:,} trials"),
        Patch(color="0.85", label="95% interval of the mean"),
    ]
    panels[1, 0].legend(handles=[*panels[1, 0].get_legend_handles_labels()[0], *kinds], loc="upper right")
    panels[2, 0].legend(loc="upper right")
    quartiles = Patch(color="0.85", label="quartiles")
    figure.legend(
        handles=[*panels[0, 0].get_legend_handles_labels()[0], quartiles], loc="outside upper center", ncols=5
    )
    write(figure, "headline")
