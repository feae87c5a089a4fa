"""The three plots of the manual's walk-through, on the data that its first example makes."""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from drjax import plots
from drjax.estimators import DoublyRobustRegressor
from paper_figures import write

PAGE = Path(__file__).parent.parent / "docs" / "walkthrough.md"


def draw() -> None:
    names: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0], names)
    model = DoublyRobustRegressor().fit(names["X_source"], names["y_source"], X_target=names["X_target"])
    figure = Figure(figsize=(14, 4.2))
    for plot, ax in zip((plots.weights, plots.balance, plots.selection_path), figure.subplots(1, 3), strict=True):
        plot(model, ax)
    write(figure, "walkthrough")
