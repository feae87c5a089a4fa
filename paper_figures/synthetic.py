"""The paper's Figures 1 and 3."""

import numpy as np
from matplotlib.figure import Figure

from drjax import plots, simulate
from experiments import store
from paper_figures import BLUE, FITS, GREEN, RED, SHARE, write


def figure_1() -> Figure:
    found = {name: np.array(values) for name, values in store.load("illustration").items()}
    figure = Figure(figsize=(7, 4.8))
    fits, densities = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    grid = found["grid"]
    for name, color in (("weighted", RED), ("unweighted", BLUE)):
        lines = fits.plot(grid, found[name].T, color=color, alpha=0.3, linewidth=0.8)
        lines[0].set_label(f"{name} fits to {len(lines)} samples")
    fits.plot(grid, found["truth"], color=GREEN, linewidth=2.5, label="truth")
    fits.scatter(
        found["x"],
        found["y"],
        s=12 + 5 * found["weights"],
        marker="x",
        color="black",
        linewidths=0.7,
        zorder=3,
        label="one sample, sized by weight",
    )
    fits.set(ylabel="$y$", ylim=(-2.2, 2.7), title="When the model is right, reweighting only adds variance")
    fits.legend(loc="upper left")
    for name, color in (("source", BLUE), ("target", RED)):
        densities.fill_between(grid, found[name], color=color, alpha=0.4, label=name)
    densities.set(xlabel="$x$", ylabel="density", xlim=(-3, 3), yticks=[])
    densities.legend(loc="upper left")
    return figure


def figure_3() -> Figure:
    readings = store.load("synthetic")
    figure = Figure(figsize=(5 * len(readings), 4.4))
    for ax, (name, found) in zip(figure.subplots(1, len(readings), squeeze=False)[0], readings.items(), strict=True):
        reading, shifts, widths = simulate.READINGS[name], np.array(found["shifts"]), np.array(found["widths"])
        share = np.array(found["effective_sample_size"]) / found["rows"]
        for baseline in ("weighted", "unweighted"):
            logs = np.log2(np.divide(found["doubly_robust"], found[baseline]))
            for kept, line, moves in (
                (np.isclose(widths, reading.width), "-", "moves"),
                (shifts == 0, "--", "shrinks"),
            ):
                label = f"over {baseline}, as the {reading.narrow} {moves}"
                plots.sweep(share[kept], logs[kept], ax, color=FITS[baseline]["color"], linestyle=line, label=label)
        ax.axhline(0, color="black", linestyle=":", linewidth=1)
        ax.yaxis.set_major_formatter(lambda log, _: f"{2**log:.2f}")
        model = {1: "straight line", 3: "cubic"}[reading.degree]
        ax.set(title=f"{name.replace('_', ' ').capitalize()} reading: narrow {reading.narrow}, {model}", xscale="log")
        ax.set(xlabel=SHARE, ylabel="the doubly robust fit's relative RMSE")
        ax.margins(y=0.3)
        ax.legend(loc="upper right")
    trials = len(found["weighted"][0])
    figure.supxlabel(f"Geometric means of {trials:,} trials per point, with 95% bands", fontsize="small")
    return figure


def draw() -> None:
    write(figure_1(), "figure1")
    write(figure_3(), "figure3")
