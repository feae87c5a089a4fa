"""Pictures of a shift and of what was done about it. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from drjax._fit.result import Fit
from drjax._inputs.arrays import Numbers, as_array
from drjax._inputs.checks import Checks, choice, normal_quantile
from drjax.diagnostics import Balance, Diagnostics
from drjax.simulate import SyntheticSweep
from drjax.simulate._study import METHOD, TRIAL, VALUE
from drjax.typing import WeightsLike
from drjax.weights import effective_sample_size

if TYPE_CHECKING:  # slow to import
    import pandas as pd
    from sklearn.base import BaseEstimator

__all__ = ["balance", "selection_path", "study", "sweep", "weights"]

_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _first_attribute(source: Any, *names: str) -> Any:
    return next((getattr(source, name) for name in names if hasattr(source, name)), source)


def weights(source: "WeightsLike | Fit | BaseEstimator", ax: Axes | None = None) -> Axes:
    """A histogram of the weights in an array, a `Weights`, a `Fit` or a fitted estimator."""
    checks = Checks()
    given = _first_attribute(source, "weights_", "weights")
    values = np.asarray(checks.weights(given, None, None))
    values = values[checks.mask(None, len(values), given)].ravel()
    ax = _axes(ax)
    ax.hist(values, bins=40, range=(0, max(1.05 * values.max(), 2)), log=True)
    ax.axvline(1, color="black", linestyle=":", label="no shift")
    ax.set(xlabel="weight", ylabel="source rows", ylim=(0.7, None))
    ax.set_title(f"{effective_sample_size(values):,.0f} effective rows of {len(values):,}")
    ax.legend()
    return ax


def balance(
    source: "Balance | Diagnostics | Fit | BaseEstimator", ax: Axes | None = None, *, columns: int = 20
) -> Axes:
    """Mean differences before and after weighting, in the `columns` that differ most.

    `source` is a `Balance`, `Diagnostics`, a `Fit` or a fitted estimator.
    """
    found = _first_attribute(_first_attribute(source, "diagnostics_", "diagnostics"), "balance")
    if not isinstance(found, Balance):
        raise ValueError("source has no balance to draw. Pass a fit or an estimator that was given a target.")
    shown = found.largest(columns)[::-1]
    before = np.asarray(found.before)[shown]
    after = np.asarray(found.after)[shown]
    heights = np.arange(len(shown))
    ax = _axes(ax)
    ax.axvspan(-0.1, 0.1, color="0.92", label="within 0.1")
    ax.hlines(heights, before, after, color="0.7")
    ax.plot(before, heights, "o", markerfacecolor="white", color="C1", label="before weighting")
    ax.plot(after, heights, "o", color="C0", label="after weighting")
    ax.set_yticks(heights, [str(found.columns[column]) for column in shown], **_AS_TEXT)
    ax.set(xlabel="target mean − source mean, in standard deviations", ylim=(-0.7, len(shown) - 0.3))
    ax.legend()
    return ax


def selection_path(source: "Fit | BaseEstimator", ax: Axes | None = None) -> Axes:
    """Each candidate's weighted held-out loss, with a disc whose area is its share of the model.

    `source` is a `Fit` or a fitted estimator.
    """
    chosen = _first_attribute(_first_attribute(source, "result_"), "selection")
    risks = np.asarray(chosen.risks)
    outcome_share = float(chosen.outcome_share) if chosen.nonlinear else 0.0
    shares = np.asarray(chosen.shares) * (1 - outcome_share)
    penalties = np.asarray(chosen.correction_penalties)
    ax = _axes(ax)
    ax.plot(penalties, risks[1:-1], ".-", color="C0", label=f"corrections ({shares[1:-1].sum():.0%} of the model)")
    ax.scatter(penalties, risks[1:-1], s=900 * shares[1:-1], color="C0", alpha=0.3)
    for index, name, color, side in ((0, "unweighted", "C1", penalties.max()), (-1, "weighted", "C2", penalties.min())):
        ax.axhline(risks[index], color=color, linestyle="--", label=f"{name} ({shares[index]:.0%})")
        ax.scatter(side, risks[index], s=900 * shares[index], color=color, alpha=0.3)
    if chosen.nonlinear:
        ax.plot([], [], " ", label=f"outcome model ({outcome_share:.0%})")
    ax.set(xscale="log" if penalties.min() > 0 else "linear", xlabel="penalty on the correction")
    ax.set_ylabel("weighted held-out loss")
    ax.margins(0.1)
    # Above the plot, where it can't hide the lines that run right across it.
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def _band(ax: Axes, x: ArrayLike, band: Numbers, **style: Any) -> Line2D:
    """A line through the middle of three rows, shaded between the other two."""
    style.setdefault("marker", ".")
    (line,) = ax.plot(x, band[1], **style)
    ax.fill_between(x, band[0], band[2], color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _limits(means: Numbers, influence: Numbers, level: float) -> Numbers:
    """The rows mean − z·se, mean and mean + z·se, where se = sd(influence) / √(trials − 1).

    `influence` is each trial's on each mean, as (means, trials). A failed trial leaves a gap.
    """
    trials = influence.shape[1]
    half_width = normal_quantile(level) * influence.std(axis=1) / max(trials - 1, 1) ** 0.5
    return means + np.outer([-1, 0, 1], half_width)


def sweep(
    x: ArrayLike | SyntheticSweep,
    values: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    **style: Any,
) -> Axes:
    """The mean over trials of `values`, of shape (settings, trials), with a confidence band for that mean.

    `x` has one value per setting, or one per trial, which are averaged. Given a `SyntheticSweep` alone, it draws the
    paper's Figure 3: the geometric mean of RMSE(doubly robust) / RMSE(weighted) against m_eff / m. `style` goes to the
    line.
    """
    ax = _axes(ax)
    ratios = hasattr(x, "doubly_robust")
    if ratios:
        errors = cast(SyntheticSweep, x)
        x = np.asarray(errors.effective_sample_size) / errors.rows
        values = np.log(np.divide(errors.doubly_robust, errors.weighted))
        ax.axhline(1, color="black", linestyle=":", linewidth=1)
        ax.set(xlabel="effective sample size / rows", ylabel="RMSE, doubly robust / weighted")
    x = as_array("x", x)
    values = as_array("values", values)
    if values.ndim != 2 or len(x) != len(values):
        raise ValueError(f"x and values have shapes {x.shape} and {values.shape}. Pass values as (settings, trials).")
    x = x.reshape(len(x), -1).mean(axis=1)
    band = _limits(values.mean(axis=1), values, level)[:, np.argsort(x)]
    _band(ax, np.sort(x), np.exp(band) if ratios else band, **style)
    return ax


def _draw_methods(
    ax: Axes, table: "pd.DataFrame", x: str, value: str, baseline: Hashable, level: float, colors: dict[Any, str]
) -> dict[Hashable, Line2D]:
    trials = table.pivot(index=[METHOD, x], columns=TRIAL, values=value).astype(float)
    numeric = table[x].dtype.kind in "iuf"
    settings = np.sort(table[x].unique()) if numeric else table[x].unique()
    places = settings if numeric else np.arange(len(settings))
    lines = {}
    for method in table[METHOD].unique():
        influence = trials.xs(method, level=0).reindex(list(settings)).to_numpy()
        means = influence.mean(axis=1)
        if baseline is not None:
            # The delta method for a ratio of paired means: trial i's influence on r = ā / b̄ is (aᵢ − r bᵢ) / b̄.
            paired = trials.xs(baseline, level=0).reindex(list(settings)).to_numpy()
            means = means / paired.mean(axis=1)
            influence = (influence - means[:, None] * paired) / paired.mean(axis=1, keepdims=True)
        style = {"color": "black", "linestyle": ":", "marker": ""} if method == baseline else {"color": colors[method]}
        lines[method] = _band(ax, places, _limits(means, influence, level), label=str(method), **style)
    if not numeric:
        ax.set_xticks(places, map(str, settings), **_AS_TEXT)
    ax.set_xlabel(x, **_AS_TEXT)
    return lines


def study(
    table: "pd.DataFrame",
    x: str | None = None,
    value: str | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
    *,
    baseline: Hashable | None = None,
    level: float = 0.95,
) -> Axes | Sequence[Axes] | np.ndarray:
    """Each method's mean over the trials of a `simulate.study` frame, with a confidence band for that mean.

    There is a panel for each combination of the other axes' values. One panel gives its axes, and several an array.

    Args:
        x: The axis to run along. The default is the last that varies.
        value: The column to draw. The default is the first.
        baseline: A method by whose mean the others' are divided. The bands then pair the trials.
    """
    columns = list(getattr(table, "columns", ()))
    if METHOD not in columns or TRIAL not in columns:
        raise ValueError(f"table has no columns {METHOD!r} and {TRIAL!r}. Pass a frame from drjax.simulate.study.")
    grid = columns[: columns.index(METHOD)]
    values = columns[columns.index(TRIAL) + 1 :]
    varying = [name for name in grid if table[name].nunique(dropna=False) > 1]
    x = x or (varying or grid or [TRIAL])[-1]
    value = value or (values or [VALUE])[0]
    methods = {method: f"C{index}" for index, method in enumerate(table[METHOD].unique())}
    choice("x", x, dict.fromkeys(grid))
    choice("value", value, dict.fromkeys(values))
    if baseline is not None:
        choice("baseline", baseline, methods)
    others = [name for name in varying if name != x]
    panels = list(table.groupby(others, sort=False, dropna=False)) if others else [((), table)]
    if ax is None:
        across = table[others[-1]].nunique(dropna=False) if others else 1
        down = -(-len(panels) // across)
        ax = plt.subplots(down, across, figsize=(2 + 3 * across, 3.6 * down), sharey=True, layout="constrained")[1]
    panel_axes = np.asarray(ax, object).ravel()
    if len(panel_axes) < len(panels):
        raise ValueError(
            f"The axes {others} make {len(panels)} panels. Pass as many axes, or select rows of the table."
        )
    lines: dict[Any, Any] = {}
    for panel, (setting, part) in zip(panel_axes, panels, strict=False):
        lines |= _draw_methods(panel, part, x, value, baseline, level, methods)
        panel.set_title(", ".join(f"{name} = {at}" for name, at in zip(others, setting, strict=True)), **_AS_TEXT)
    first = panel_axes[0]
    first.set_ylabel(value if baseline is None else f"{value} / that of {baseline}", **_AS_TEXT)
    for text in first.legend(lines.values(), map(str, lines)).get_texts():
        text.set(**_AS_TEXT)
    return ax
