import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from drjax import weights

HEAVY = np.random.default_rng(0).pareto(1.5, 400) * (np.arange(400) % 9 > 0)
TRANSFORMS = [weights.flatten, weights.truncate, weights.pareto_smooth, lambda w: weights.clip(w, 3.0)]


def test_effective_sample_size_by_hand_and_at_any_scale():
    assert weights.effective_sample_size([1.0, 2.0, 3.0]) == pytest.approx(36 / 14)
    assert jax.jit(weights.effective_sample_size)(np.full(5, 1e-30)) == pytest.approx(5)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_keep_order_zeros_and_mean_and_work_under_jit(transform):
    values = np.asarray(transform(HEAVY))
    assert values.mean() == pytest.approx(1, abs=1e-5)
    assert np.all(np.diff(values[HEAVY.argsort()]) >= 0)
    assert not values[HEAVY == 0].any()
    assert_allclose(jax.jit(transform)(HEAVY), values, rtol=2e-3)
    assert_allclose(transform(np.ones(400)), 1, rtol=1e-6)


@pytest.mark.parametrize("transform", [*TRANSFORMS, weights.effective_sample_size])
@pytest.mark.parametrize(("bad", "message"), [([1, -1], "negative"), ([0, 0], "all zero"), ([1, np.nan], "NaN")])
def test_bad_weights_are_named(transform, bad, message):
    with pytest.raises(ValueError, match=f"weights.*{message}"):
        transform(bad)


def test_flatten_truncate_and_clip_by_hand():
    assert_allclose(weights.flatten([1.0, 9.0]), [0.5, 1.5])
    assert_allclose(weights.flatten([0.0, 9.0], 0.0), [1, 1])
    assert_allclose(weights.truncate([0.0, 0.5, 0.5, 3.0]), np.array([0, 0.5, 0.5, 2]) / 0.75)
    assert weights.clip(HEAVY, 3.0).max() == 3


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_tail_index_recovers_a_generalised_pareto_shape(shape):
    draws = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert weights.pareto_tail_index(draws) == pytest.approx(shape, abs=0.1)


def test_pareto_smoothing_changes_only_the_tail():
    ratios = np.asarray(weights.pareto_smooth(HEAVY + 1)) / (HEAVY + 1)
    changed = ~np.isclose(ratios, np.median(ratios), rtol=1e-5)
    assert 50 < changed.sum() <= 60
    assert HEAVY[changed].min() >= np.sort(HEAVY)[-60]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_of_weights_keeps_a_ratio_that_agrees_with_its_values(transform):
    rows, own = np.log(HEAVY + 0.1), 1.0 + np.arange(400) % 3
    found = transform(weights.given(np.exp, rows))
    assert_allclose(found.values, transform(HEAVY + 0.1), rtol=1e-4)
    assert_allclose(found.ratio(rows), found.values, rtol=1e-4)
    assert np.average(transform(weights.given(np.exp, rows, own)).values, weights=own) == pytest.approx(1, abs=1e-5)


def test_given_weights_and_truncation_can_keep_their_scale():
    found = weights.truncate(
        weights.given(jax.numpy.exp, np.log([1.0, 2.0, 9.0]), normalize=False), 3.0, normalize=False
    )
    assert_allclose(found.values, [1, 2, 3], rtol=1e-6)
    assert_allclose(jax.jit(lambda found: found.ratio(np.log([0.5, 7.0])))(found), [0.5, 3], rtol=1e-6)
    with pytest.raises(ValueError, match="given as an array"):
        weights.given([1.0, 3.0]).ratio([0.0])
