"""Draws saved results. Run `python -m paper_figures <name>…` after the experiment of that name."""

from pathlib import Path

from matplotlib.figure import Figure

OUTPUT = Path(__file__).parent / "output"


def write(figure: Figure, name: str) -> None:
    OUTPUT.mkdir(exist_ok=True)
    figure.savefig(OUTPUT / f"{name}.png", dpi=110, metadata={"Software": None})
    print(f"wrote {OUTPUT / name}.png")
