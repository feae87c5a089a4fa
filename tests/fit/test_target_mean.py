import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from tests.samples import narrowed

X, Y, TARGET, _ = narrowed()
MEAN = 0.8**2 + 0.5**2


def parts(found):
    return np.array(jax.tree.leaves(found))


def test_the_interval_covers_the_populations_mean_and_is_no_wider_than_it_needs():
    found = np.array([parts(drjax.target_mean(*narrowed(seed)[:3])) for seed in range(20)])
    value, stderr, lower, upper = found.T
    assert np.mean((lower < MEAN) & (upper > MEAN)) >= 0.9
    # The mean of 600 target labels would have a standard error of 0.057.
    assert max(stderr.mean(), np.sqrt(np.mean((value - MEAN) ** 2))) < 0.08


def test_right_weights_mend_an_outcome_model_that_sees_nothing():
    hidden = np.exp(X[:, 0] ** 2 / 2 - (X[:, 0] - 0.8) ** 2 / 0.5)
    y = X[:, 0] + 0.1 * X[:, 1]
    noise = np.random.default_rng(1).normal(size=(2, 600, 4))
    assert drjax.target_mean(noise[0], y, noise[1], hidden).value == pytest.approx(0.8, abs=0.08)


def test_a_right_outcome_model_mends_uniform_weights():
    assert drjax.target_mean(X, X[:, 0], TARGET, np.ones(600)).value == pytest.approx(TARGET[:, 0].mean(), abs=0.01)


def test_under_jit_and_vmap_it_carries_the_labels_units_and_a_bad_element_spoils_only_itself():
    labels = np.stack([Y, 1000 * Y - 50, np.where(np.arange(600) == 3, np.nan, Y)])[:, :100]
    found = parts(jax.jit(jax.vmap(lambda y: drjax.target_mean(X[:100], y, TARGET[:100], "gaussian")))(labels))
    assert_allclose(found[:, 0], parts(drjax.target_mean(X[:100], Y[:100], TARGET[:100], "gaussian")), rtol=2e-3)
    assert_allclose(found[:, 1], 1000 * found[:, 0] - [50, 0, 50, 50], rtol=2e-3)
    assert np.isnan(found[:, 2]).all()


def test_survey_weights_define_the_target_and_groups_widen_the_interval():
    own = 1.0 * (TARGET[:, 1] > 0)
    expected = np.average(TARGET[:, 0] ** 2 + TARGET[:, 1], weights=own)
    assert drjax.target_mean(X, Y, TARGET, target_weight=own).value == pytest.approx(expected, abs=0.07)
    groups = np.arange(600) // 30
    y = np.random.default_rng(0).normal(size=20)[groups] + 0.1 * Y
    assert drjax.target_mean(X, y, TARGET, groups=groups).stderr > 2.5 * drjax.target_mean(X, y, TARGET).stderr


def test_a_rare_outcome_stays_a_proportion_and_no_overlap_is_admitted():
    rare = drjax.target_mean(X, X[:, 0] < -2.3, TARGET)
    assert 0 <= rare.lower <= rare.value < rare.upper < 0.05
    for y, limits in ((Y, [-np.inf, np.inf]), (Y > 1, [0, 1])):
        with pytest.warns(drjax.OverlapWarning):
            found = drjax.target_mean(X, y, TARGET + 20)
        assert_allclose([found.lower, found.upper], limits, atol=1e-6)
