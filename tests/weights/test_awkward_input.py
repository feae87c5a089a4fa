"""Inputs that are known to break other packages, through every estimator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import drjax
from drjax._inputs.options import methods_of
from tests.samples import share_effective, shifted

ESTIMATORS = methods_of(drjax.weights)
SOURCE, TARGET, _ = shifted(500, 3, 1.0)


@pytest.fixture(params=ESTIMATORS, scope="module")
def estimator(request):
    return ESTIMATORS[request.param]


def test_the_same_array_gives_weights_of_one(estimator):
    assert_allclose(estimator(SOURCE, SOURCE).values, 1, atol=0.05)


def test_two_samples_of_one_distribution_keep_their_effective_size(estimator):
    shares = [share_effective(estimator(*shifted(500, 3, 0.0, seed)[:2]).values) for seed in range(20)]
    assert min(shares) >= 0.9


def test_weights_follow_a_shift_in_the_mean(estimator):
    source, target, _ = shifted(500, 3, 0.0)
    found = estimator(source, target + np.array([1, 0, 0]))
    values = np.asarray(found.values)
    assert values.min() >= 0
    assert values.mean() == pytest.approx(1, abs=1e-5)
    assert np.all(np.diff([part.mean() for part in np.split(values[source[:, 0].argsort()], 4)]) > 0)
    assert np.mean(values * source[:, 0]) == pytest.approx(1, abs=0.3)
    assert np.corrcoef(found.ratio(source), values)[0, 1] > 0.98


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1, 1e9), (1e-6, 0), (1e25, 1e27)])
def test_a_columns_units_dont_matter(estimator, scale, offset):
    source, target = (x * [scale, 1, 1] + [offset, 0, 0] for x in (SOURCE, TARGET))
    plain, rescaled = estimator(SOURCE, TARGET), estimator(source, target)
    assert_allclose(rescaled.values, plain.values, rtol=0.01, atol=0.01)
    assert_allclose(rescaled.ratio(target), plain.ratio(TARGET), rtol=0.01, atol=0.01)


def test_row_order_doesnt_matter_and_runs_repeat(estimator):
    order = np.random.default_rng(0).permutation(500)
    values = np.asarray(estimator(SOURCE, TARGET).values)
    assert_array_equal(estimator(SOURCE, TARGET).values, values)
    assert_allclose(estimator(SOURCE[order], TARGET[::-1]).values, values[order], rtol=0.01, atol=0.01)


def test_constant_columns_duplicates_integers_and_booleans(estimator):
    def table(x):
        return np.stack([np.round(2 * x[:, 0]), x[:, 1] > 0.5, np.full(len(x), 7)], axis=1).astype(int)

    source, target = table(SOURCE), table(TARGET[:460])
    values = np.asarray(estimator(source, target).values)
    gap = target.mean(axis=0) - source.mean(axis=0)
    assert np.linalg.norm(target.mean(axis=0) - values @ source / 500) < 0.5 * np.linalg.norm(gap)


def test_one_far_row_doesnt_take_over(estimator):
    source = SOURCE.copy()
    source[0] = 30
    values = np.asarray(estimator(source, TARGET).values)
    assert values[0] < (10 if estimator is drjax.weights.entropy else 5)  # exact balance has a use for that row
    assert share_effective(values) > 0.2


@pytest.mark.parametrize("distance", [10, 200, 1e6])
def test_disjoint_supports_give_finite_weights_and_a_warning(estimator, distance):
    if estimator is drjax.weights.entropy:
        with pytest.raises(ValueError, match="No weights reach"):
            estimator(SOURCE, TARGET + distance)
        return
    with pytest.warns(drjax.OverlapWarning, match="overlap"):
        found = estimator(SOURCE, TARGET + distance)
    assert np.isfinite(found.values).all()
    assert found.values.mean() == pytest.approx(1, abs=1e-4)
    assert np.isfinite(found.ratio(TARGET + distance)).all()


def test_ratio_gives_one_non_negative_value_per_new_row(estimator):
    ratio = estimator(SOURCE, TARGET).ratio(20 * TARGET[:470])
    assert ratio.shape == (470,)
    assert np.isfinite(ratio).all()
    assert ratio.min() >= 0


def test_frames_are_matched_by_name(estimator):
    source, target = (pd.DataFrame(x, columns=list("abc")) for x in (SOURCE, TARGET))
    found = estimator(source, target[list("cab")])
    assert_allclose(found.values, estimator(SOURCE, TARGET).values, rtol=1e-3, atol=1e-3)
    assert_allclose(found.ratio(target[list("bca")]), found.ratio(TARGET))


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (np.where(SOURCE > 2, np.nan, SOURCE), TARGET, "x_source has NaN"),
        (SOURCE, np.where(TARGET > 2, np.inf, TARGET), "x_target has NaN or infinite"),
        (SOURCE[:0], TARGET, "x_source is empty"),
        (SOURCE, TARGET[:1], "x_target has only 1 row"),
        (SOURCE, TARGET[:, :2], "3 columns but x_target has 2"),
        (SOURCE[None], TARGET, "x_source has shape"),
        ([["a"], ["b"]], TARGET, "x_source is not an array of numbers"),
        (pd.DataFrame(SOURCE, columns=list("abc")), pd.DataFrame(TARGET, columns=list("abd")), r"\['c'\].*\['d'\]"),
    ],
)
def test_bad_samples_are_named(estimator, source, target, message):
    with pytest.raises(ValueError, match=message):
        estimator(source, target)


@pytest.mark.parametrize("name", ["auto", "kmm", "kliep", "gaussian"])
def test_500_columns(name):
    source, target, _ = shifted(250, 500, 0.0)
    assert share_effective(ESTIMATORS[name](source, target).values) >= 0.9
    values = np.asarray(ESTIMATORS[name](source, target + 0.08).values)
    assert values @ source.mean(axis=1) / 250 > source.mean()


def test_a_vector_is_one_column():
    source, target = SOURCE[:, 0], TARGET[:, 0]
    found = drjax.weights.gaussian(source, target)
    assert_array_equal(found.values, drjax.weights.gaussian(source[:, None], target[:, None]).values)
    assert found.ratio(target).shape == (500,)
