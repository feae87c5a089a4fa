"""The bounds beside the measured excess risk, and how they move with m and with ν′/ν_p."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from drjax import plots
from experiments import store
from experiments.papers.bounds import LARGEST_LOSS
from paper_figures import SHARE, write

STYLES: dict[str, dict[str, Any]] = {
    "prm_weighted_risk": {"color": "C0", "linestyle": "--", "label": "PRM, weighted (Theorem 3)"},
    "prm_doubly_robust_risk": {"color": "C0", "label": "PRM, doubly robust (Theorem 4)"},
    "embedding_weighted_risk": {"color": "C1", "linestyle": "--", "label": "KMM, weighted (Theorem 8)"},
    "embedding_doubly_robust_risk": {"color": "C1", "label": "KMM, doubly robust (Theorem 9)"},
}


def draw() -> None:
    found = store.load("bounds")
    figure = Figure(figsize=(13, 5.2))
    sweep, by_size, by_radius = axes = figure.subplots(1, 3, sharey=True)
    share = np.mean(found["share"], axis=1)
    for name, style in STYLES.items():
        measured, bound = np.array(found["pairs"][name])
        plots.sweep(share, bound, sweep, marker="", **style)
        dots: dict[str, Any] = {
            "marker": "o",
            "markersize": 4,
            "markerfacecolor": "white" if "linestyle" in style else style["color"],
        }
        label = style["label"].split(" (")[0] + ", measured"
        plots.sweep(share, abs(measured), sweep, **style | dots | {"label": label})
        by_size.plot(found["sizes"], found["by_size"][name], **(style | {"label": None}))
        by_radius.plot(found["radii"], found["by_radius"][name], **(style | {"label": None}))
    sweep.set(xlabel=SHARE, ylabel="size of the excess target risk", title=f"$m$ = {found['rows']:,}, with 95% bands")
    by_size.set(xscale="log", xlabel="rows, $m$", title=r"With $\nu'$ from Lemma 1")
    by_radius.set(xscale="log", xlabel=r"$\nu' / \nu_p$", title=r"$m = 10^6$, with $\nu'$ set freely")
    for ax in axes:
        ax.axhspan(LARGEST_LOSS, 1e4, color="0.92", label="vacuous: above the largest loss, ½" if ax is sweep else None)
        ax.set(yscale="log", ylim=(1e-5, 1e4))
    figure.legend(loc="outside lower center", ncols=5)
    write(figure, "bounds")
