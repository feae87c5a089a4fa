import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax import plots
from tests.samples import curved, shifted


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    plt.close(figure)


def test_the_histogram_counts_every_row(ax):
    assert plots.weights(shifted()[2], ax) is ax
    assert sum(bar.get_height() for bar in ax.patches) == 60


def test_column_names_stay_text(ax):
    source, target, ratio = shifted()
    names = ["cost in $ or $\\frac", "_b", "c"]
    found = drjax.diagnostics.balance(pd.DataFrame(source, columns=names), target, ratio)
    plots.balance(found, ax).figure.canvas.draw()
    shown = [names.index(label.get_text()) for label in ax.get_yticklabels()]
    assert_allclose(ax.lines[0].get_xdata(), np.asarray(found.before)[shown])
    assert_allclose(ax.lines[1].get_xdata(), np.asarray(found.after)[shown])


def test_the_selection_path_shows_every_candidate(ax):
    result = drjax.fit(*curved()[:3])
    path, unweighted, weighted = plots.selection_path(result, ax).lines
    assert_allclose([unweighted.get_ydata()[0], *path.get_ydata(), weighted.get_ydata()[0]], result.selection.risks)


def test_the_band_is_a_confidence_interval_for_the_mean(ax):
    plots.sweep([2.0, 1.0], np.array([[1.0, 3.0], [5.0, 5.0]]), ax, label="mine")
    assert_allclose(ax.lines[0].get_xydata(), [[1, 5], [2, 2]])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(2 - 1.96, abs=1e-3)
