import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

from drjax import plots
from drjax.simulate import study


def generate(key, rows, shift):
    return shift + jax.random.normal(key, (rows,))


def summary(sample):
    return {"size": len(sample), "mean": sample.mean()}


def doubled(sample):
    return {"mean": 2 * sample.mean()}


GRID = {"shift": [0.0, 10.0], "rows": [4, 100]}
METHODS = {"_plain $": summary, "doubled": doubled}


def test_every_method_sees_the_same_sample_of_each_shape_and_more_trials_compile_nothing(compilations):
    fresh = METHODS | {"doubled": lambda sample: doubled(sample)}  # so that no other test has compiled it
    table = study(None, generate, fresh, GRID, 400)
    assert compilations
    assert list(table) == ["shift", "rows", "method", "trial", "size", "mean"]
    plain, twice = (table[table["method"] == name].reset_index() for name in METHODS)
    assert_allclose(twice["mean"], 2 * plain["mean"])
    assert (plain["size"] == plain["rows"]).all()
    assert twice["size"].isna().all()
    errors = ((plain["mean"] - plain["shift"]) * plain["rows"] ** 0.5).to_numpy().reshape(4, 400)
    assert_allclose(np.cov(errors), np.eye(4), atol=0.2)

    compilations.clear()
    fewer = study(None, generate, fresh, GRID, 3)
    assert not compilations
    pd.testing.assert_frame_equal(fewer, table[table["trial"] < 3].reset_index(drop=True))


def test_an_axis_of_floats_can_set_a_shape_if_it_is_static():
    def sized(key, share):
        return jnp.ones(int(10 * share))

    with pytest.raises(ValueError, match=r"\['share'\].*static="):
        study(None, sized, {"sum": jnp.sum}, {"share": [0.2, 0.5]})
    assert list(study(None, sized, {"sum": jnp.sum}, {"share": [0.2, 0.5]}, 1, static=["share"])["value"]) == [2, 5]


@pytest.mark.parametrize(
    ("methods", "grid", "message"),
    [
        (METHODS, GRID | {"rows": []}, r"grid\['rows'\] is \[\]"),
        (METHODS, GRID | {"rows": 5}, "Pass a list"),
        (METHODS, GRID | {"rows": [5, 5]}, "each once"),
        (METHODS, GRID | {"trial": [1]}, "axis named 'trial'"),
        (METHODS, GRID | {"size": [1]}, "unexpected keyword argument 'size'"),
        (METHODS, {"rows": [5]}, "missing a required argument: 'shift'"),
        ([summary], GRID, "methods must map names"),
        ({"all": jnp.sin}, GRID, r"'all' gave shape \(4,\)"),
        ({"own": lambda sample: {"rows": 1}}, GRID, "'own' gave 'rows'"),
    ],
)
def test_a_bad_grid_or_method_is_named(methods, grid, message):
    with pytest.raises(ValueError, match=message):
        study(None, generate, methods, grid)


def test_the_plot_has_a_panel_for_each_other_setting_and_pairs_its_ratios():
    table = study(None, generate, METHODS, GRID, 400)
    small, large = plots.study(table, "shift", "mean")
    assert large.get_title() == "rows = 100"
    assert [text.get_text() for text in small.get_legend().get_texts()] == list(METHODS)
    assert_allclose(large.lines[1].get_xydata(), [[0, 0], [10, 20]], atol=0.05)
    assert np.ptp(small.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx(10 + 2 * 1.96 / 40, abs=0.1)
    paired = plots.study(table[table["rows"] == 4], value="mean", baseline="_plain $")
    assert_allclose(paired.collections[1].get_paths()[0].vertices[:, 1], 2)
    paired.figure.canvas.draw()
    plt.close("all")


def test_a_cells_draws_dont_depend_on_the_other_cells():
    few, more = (
        study(None, generate, METHODS, {"rows": rows, "shift": shifts}, 3).set_index(["rows", "shift"]).sort_index()
        for rows, shifts in (([4, 100], [0, 10]), ([4, 7, 100], [0, 5.5, 10]))
    )
    for cell in few.index.unique():
        assert_allclose(more.loc[cell, "mean"], few.loc[cell, "mean"], rtol=1e-6)


def test_a_scikit_learn_method_runs_on_the_same_draws_without_jit():
    methods = {"mean": lambda sample: StandardScaler().fit(sample[:, None]).mean_[0]}
    with pytest.raises(ValueError, match="jit=False"):
        study(None, generate, methods, GRID, 3)
    looped, traced = (
        study(None, generate, methods, GRID, 3, jit=False),
        study(None, generate, {"mean": jnp.mean}, GRID, 3),
    )
    pd.testing.assert_frame_equal(looped, traced, atol=1e-5)
