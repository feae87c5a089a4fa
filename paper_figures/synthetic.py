"""The paper's Figures 1 and 3."""

import numpy as np
from matplotlib.figure import Figure

from drjax import plots, simulate
from experiments import store
from paper_figures import write


def figure_1() -> Figure:
    found = {name: np.array(values) for name, values in store.load("illustration").items()}
    figure = Figure(figsize=(7, 4.8), layout="constrained")
    fits, densities = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    grid = found["grid"]
    for name, color in (("weighted", "C3"), ("unweighted", "C0")):
        lines = fits.plot(grid, found[name].T, color=color, alpha=0.3, linewidth=0.8)
        lines[0].set_label(f"{name} fits to {len(lines)} samples")
    fits.plot(grid, found["truth"], color="C2", linewidth=2.5, label="truth")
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
    fits.set(ylabel="y", ylim=(-2.2, 2.7), title="When the model is right, reweighting only adds variance")
    fits.legend(loc="upper left")
    for name, color in (("source", "C0"), ("target", "C3")):
        densities.fill_between(grid, found[name], color=color, alpha=0.4, label=name)
    densities.set(xlabel="x", ylabel="density", xlim=(-3, 3), yticks=[])
    densities.legend(loc="upper left")
    return figure


def figure_3() -> Figure:
    readings = store.load("synthetic")
    figure = Figure(figsize=(5 * len(readings), 4), layout="constrained")
    for ax, (name, found) in zip(
        figure.subplots(1, len(readings), squeeze=False, sharey=True)[0], readings.items(), strict=True
    ):
        reading, shifts = simulate.READINGS[name], np.array(found.pop("shifts"))
        paper_width, rows = np.isclose(found.pop("widths"), reading.width), found.pop("rows")
        for kept, label in (
            (paper_width, f"width {reading.width:.2g}, shift 0 to {shifts.max():g}"),
            (shifts == 0, f"shift 0, width {reading.width:.2g} to 1"),
        ):
            part = {field: np.array(values)[kept] for field, values in found.items()}
            plots.sweep(simulate.SyntheticSweep(**part, rows=rows), ax=ax, label=label)
        model = {1: "straight line", 3: "cubic"}[reading.degree]
        ax.set(title=f"{name.replace('_', ' ').capitalize()} reading: narrow {reading.narrow}, {model}", xscale="log")
        ax.legend(loc="best")
        ax.label_outer()
    figure.supxlabel(
        f"Geometric means of {len(found['weighted'][0]):,} trials per point, with 95% bands", fontsize="small"
    )
    return figure


def draw() -> None:
    write(figure_1(), "figure1")
    write(figure_3(), "figure3")
