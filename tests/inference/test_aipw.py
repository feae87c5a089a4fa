import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from drjax.inference import aipw

RNG = np.random.default_rng(0)
VALUES, ON_SOURCE = RNG.normal(size=(2, 60, 2))
ON_TARGET, WEIGHTS = RNG.normal(size=(40, 2)), RNG.exponential(size=60)


def test_with_equal_weights_it_is_welchs_interval():
    found = aipw(VALUES[:, 0], ON_SOURCE[:, 0], ON_TARGET[:, 0], level=0.9)
    welch = stats.ttest_ind(ON_TARGET[:, 0], (ON_SOURCE - VALUES)[:, 0], equal_var=False)
    assert_allclose([found.lower, found.upper], welch.confidence_interval(0.9), atol=1e-5)
    assert found.degrees_of_freedom == pytest.approx(welch.df, rel=1e-4)


def test_several_means_have_the_covariance_of_their_two_parts():
    found = aipw(VALUES, ON_SOURCE, ON_TARGET, model_deviation=[0.1, 0.2])
    expected = np.cov((VALUES - ON_SOURCE).T) / 60 + np.cov(ON_TARGET.T) / 40 + np.diag([0.01, 0.04])
    assert_allclose(found.covariance, expected, atol=1e-6)
    assert_allclose(found.stderr**2, np.diag(expected), atol=1e-6)


def test_a_rows_influence_is_the_derivative_in_its_log_weight():
    def estimate(weights):
        return ON_TARGET.mean(axis=0) + np.average(VALUES - ON_SOURCE, axis=0, weights=weights)

    found = aipw(VALUES, ON_SOURCE, ON_TARGET, WEIGHTS)
    derivatives = [(estimate(WEIGHTS * np.exp(1e-6 * row)) - estimate(WEIGHTS)) / 1e-6 for row in np.eye(60)]
    assert_allclose(found.value, estimate(WEIGHTS), atol=1e-6)
    assert_allclose(found.source_influence, derivatives, atol=1e-5)


def test_a_group_of_copies_counts_as_one_row():
    once = aipw(VALUES[:20], ON_SOURCE[:20], ON_TARGET)
    copies = (np.repeat(column[:20], 3, axis=0) for column in (VALUES, ON_SOURCE))
    assert_allclose(aipw(*copies, ON_TARGET, groups=np.arange(60) // 3).upper, once.upper, rtol=1e-5)


def test_masked_rows_are_as_if_deleted():
    kept = np.arange(60) < 50
    found = aipw(np.where(kept[:, None], VALUES, np.nan), ON_SOURCE, ON_TARGET, WEIGHTS, mask=kept)
    assert_allclose(found.upper, aipw(VALUES[:50], ON_SOURCE[:50], ON_TARGET, WEIGHTS[:50]).upper, rtol=1e-5)


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match=r"on_target has shape \(40,\)"):
        aipw(VALUES, ON_SOURCE, ON_TARGET[:, 0])
