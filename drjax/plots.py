"""Pictures of a shift and of what was done about it. Each function draws on `ax`, or on new axes, and returns them."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from drjax._inputs.arrays import as_array
from drjax._inputs.checks import Checks, normal_quantile
from drjax.diagnostics import Balance
from drjax.weights import effective_sample_size

__all__ = ["balance", "selection_path", "sweep", "weights"]


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _first_attribute(source: Any, *names: str) -> Any:
    return next((getattr(source, name) for name in names if hasattr(source, name)), source)


def weights(source: Any, ax: Axes | None = None) -> Axes:
    """A histogram of the weights in an array, a `Weights`, a `Fit` or a fitted estimator."""
    checks, given = Checks(), _first_attribute(source, "weights_", "weights")
    values = np.asarray(checks.weights(given, None, None))
    values = values[checks.mask(None, len(values), given)].ravel()
    ax = _axes(ax)
    ax.hist(values, bins=40, range=(0, max(1.05 * values.max(), 2)), log=True)
    ax.axvline(1, color="black", linestyle=":", label="no shift")
    ax.set(xlabel="weight", ylabel="source rows", ylim=(0.7, None))
    ax.set_title(f"{effective_sample_size(values):,.0f} effective rows of {len(values):,}")
    ax.legend()
    return ax


def balance(source: Any, ax: Axes | None = None, *, columns: int = 20) -> Axes:
    """Mean differences before and after weighting, in the `columns` that differ most.

    `source` is a `Balance`, `Diagnostics`, a `Fit` or a fitted estimator.
    """
    found = _first_attribute(_first_attribute(source, "diagnostics_", "diagnostics"), "balance")
    if not isinstance(found, Balance):
        raise ValueError("source has no balance to draw. Pass a fit or an estimator that was given a target.")
    shown = found.largest(columns)[::-1]
    before, after, heights = np.asarray(found.before)[shown], np.asarray(found.after)[shown], np.arange(len(shown))
    ax = _axes(ax)
    ax.axvspan(-0.1, 0.1, color="0.92", label="within 0.1")
    ax.hlines(heights, before, after, color="0.7")
    ax.plot(before, heights, "o", markerfacecolor="white", color="C1", label="before weighting")
    ax.plot(after, heights, "o", color="C0", label="after weighting")
    ax.set_yticks(heights, [str(found.columns[column]) for column in shown], parse_math=False, usetex=False)
    ax.set(xlabel="target mean − source mean, in standard deviations", ylim=(-0.7, len(shown) - 0.3))
    ax.legend()
    return ax


def selection_path(source: Any, ax: Axes | None = None) -> Axes:
    """Each candidate's weighted held-out loss, with a disc whose area is its share of the model.

    `source` is a `Fit` or a fitted estimator.
    """
    chosen = _first_attribute(_first_attribute(source, "result_"), "selection")
    risks, shares, penalties = (np.asarray(part) for part in (chosen.risks, chosen.shares, chosen.correction_penalties))
    ax = _axes(ax)
    ax.plot(penalties, risks[1:-1], ".-", color="C0", label=f"corrections ({shares[1:-1].sum():.0%} of the model)")
    ax.scatter(penalties, risks[1:-1], s=900 * shares[1:-1], color="C0", alpha=0.3)
    for index, name, color, side in ((0, "unweighted", "C1", penalties.max()), (-1, "weighted", "C2", penalties.min())):
        ax.axhline(risks[index], color=color, linestyle="--", label=f"{name} ({shares[index]:.0%})")
        ax.scatter(side, risks[index], s=900 * shares[index], color=color, alpha=0.3)
    ax.set(xscale="log" if penalties.min() > 0 else "linear", xlabel="penalty on the correction")
    ax.set_ylabel("weighted held-out loss")
    ax.margins(0.1)
    ax.legend()
    return ax


def sweep(x: Any, values: Any = None, ax: Axes | None = None, *, level: float = 0.95, **style: Any) -> Axes:
    """The mean over trials of `values`, of shape (settings, trials), with a confidence band for that mean.

    `x` has one value per setting, or one per trial, which are averaged. Given a `SyntheticSweep` alone, it draws the
    paper's Figure 3: the geometric mean of RMSE(doubly robust) / RMSE(weighted) against m_eff / m. `style` goes to the
    line.
    """
    ax, ratios = _axes(ax), hasattr(x, "doubly_robust")
    if ratios:
        x, values = np.asarray(x.effective_sample_size) / x.rows, np.log(np.divide(x.doubly_robust, x.weighted))
        ax.axhline(1, color="black", linestyle=":", linewidth=1)
        ax.set(xlabel="effective sample size / rows", ylabel="RMSE, doubly robust / weighted")
    x, values = as_array("x", x), as_array("values", values)
    if values.ndim != 2 or len(x) != len(values):
        raise ValueError(f"x and values have shapes {x.shape} and {values.shape}. Pass values as (settings, trials).")
    x = x.reshape(len(x), -1).mean(axis=1)
    order, trials = np.argsort(x), values.shape[1]
    reach = normal_quantile(level) * values.std(axis=1) / np.sqrt(max(trials - 1, 1))
    band = (values.mean(axis=1) + np.outer([-1, 0, 1], reach))[:, order]
    low, mean, high = np.exp(band) if ratios else band
    style.setdefault("marker", ".")
    (line,) = ax.plot(x[order], mean, **style)
    ax.fill_between(x[order], low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return ax
