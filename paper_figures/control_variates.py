"""Kouw and Loog's figures: sampling variance, and the target risk of the selected penalty."""

import numpy as np
from matplotlib.figure import Figure

from experiments import store
from paper_figures import write

NAMES = {
    "importance_weighted": ("importance-weighted", "C0"),
    "control_variate": ("control variate", "C1"),
    "target": ("labelled target rows", "0.4"),
}


def variances() -> Figure:
    found = store.load("variances")
    figure = Figure(figsize=(10, 4.2))
    levels, ratios = figure.subplots(1, 2)
    deviations = found["deviations"]
    for name, formula in found["formula"].items():
        label, color = NAMES[name]
        levels.plot(deviations, formula, color=color, label=f"{label}, formula")
        levels.plot(deviations, found["simulated"][name], "o", color=color, markersize=4, label=f"{label}, simulated")
    levels.set(yscale="log", ylabel="mean squared error of the risk estimate", title="Sampling variance")
    for kind, style, label in (
        ("formula", "-", r"formula, with the best $\beta$"),
        ("simulated", "o", r"simulation, with $\beta$ estimated"),
    ):
        ratios.plot(
            deviations,
            np.divide(found[kind]["control_variate"], found[kind]["importance_weighted"]),
            style,
            color="C1",
            label=label,
        )
    ratios.axhspan(1, 1.6, color="0.92", label="the control variate loses")
    ratios.set(
        ylabel="control variate / importance-weighted",
        ylim=(0, 1.6),
        title=r"Source $\mathcal{N}(0, 1)$, 40 rows, true weights",
    )
    for ax in (levels, ratios):
        ax.set_xlabel("target's standard deviation")
        ax.legend(loc="lower right")
    return figure


def selections() -> Figure:
    found = store.load("selections")
    figure = Figure(figsize=(10, 7))
    settings = (("line", "1-D", "target's variance"), ("plane", "2-D", "source's variance"))
    for axes, (setting, title, xlabel) in zip(figure.subplots(2, 2), settings, strict=True):
        variances = found[setting]["variances"]
        for ax, (part, repeats) in zip(
            axes, (("all", "all repeats"), ("tenth", "the tenth with the most uneven weights")), strict=True
        ):
            best = np.array(found[setting][part].pop("best")[0])
            for name, (mean, stderr) in found[setting][part].items():
                label, color = NAMES[name]
                ax.plot(variances, mean - best, ".-", color=color, label=label)
                limits = mean - best + np.outer([-1.96, 1.96], stderr)
                ax.fill_between(variances, *limits, color=color, alpha=0.2, linewidth=0)
            ax.set(
                xscale="log", xlabel=xlabel, ylabel="target risk above the best penalty's", title=f"{title}, {repeats}"
            )
            ax.set_xticks(variances, [f"{variance:g}" for variance in variances])
            ax.minorticks_off()
    figure.axes[0].legend(title="selected by, with 95% bands")
    return figure


def draw() -> None:
    write(variances(), "variances")
    write(selections(), "selections")
