"""Draws saved results. Run `python -m paper_figures <name>…` after the experiment of that name."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

OUTPUT = Path(__file__).parent / "output"
# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
FITS = {
    "unweighted": {"color": BLUE, "label": "unweighted"},
    "weighted": {"color": RED, "label": "weighted"},
    "doubly_robust": {"color": GREEN, "label": "doubly robust"},
}
SHARE = r"$m_\mathrm{eff} \,/\, m$"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[BLUE, RED, GREEN, ORANGE]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.family": "STIXGeneral",
    "font.size": 12,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "mathtext.fontset": "stix",
    "pdf.fonttype": 42,
}


def write(figure: Figure, name: str) -> None:
    """With no dates in the files, so that they change only with the figure."""
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / f"{name}.png", dpi=110, metadata={"Software": None})
    figure.savefig(OUTPUT / f"{name}.pdf", metadata={"Creator": None, "Producer": None, "CreationDate": None})
    print(f"wrote {OUTPUT / name}.png and .pdf")
