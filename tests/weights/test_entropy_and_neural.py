import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from drjax import weights
from tests.samples import shifted

SOURCE, TARGET, _ = shifted(shift=0.8)
FRAME = pd.DataFrame(SOURCE, columns=["age", "pay", "size"])


def test_entropy_matches_a_general_solver():
    balanced = optimize.LinearConstraint(np.c_[SOURCE, np.ones(60)].T / 60, *[np.append(TARGET.mean(axis=0), 1)] * 2)
    expected = optimize.minimize(
        lambda w: special.xlogy(w, w).mean(), np.ones(60), constraints=balanced, bounds=[(1e-9, None)] * 60, tol=1e-13
    ).x
    assert_allclose(weights.entropy(SOURCE, TARGET).values, expected, atol=2e-3)


def test_entropy_balances_heavy_tails_and_a_category_that_the_target_lacks():
    rng = np.random.default_rng(0)
    source, target = (
        np.c_[rng.lognormal(shift, 1.5, 1000), np.eye(3)[rng.integers(kinds, size=1000)]]
        for shift, kinds in ((0, 3), (0.3, 2))
    )
    found = np.asarray(weights.entropy(source, target).values, float)
    assert_allclose(found @ source / 1000, target.mean(axis=0), atol=1e-4)


def test_known_means_stand_for_rows_and_are_matched_by_name():
    means = dict(zip(FRAME, TARGET.mean(axis=0), strict=True))
    found = weights.entropy(FRAME, target_means=dict(reversed(means.items())))
    assert_allclose(found.values, weights.entropy(SOURCE, TARGET).values, rtol=1e-3)
    assert_allclose(found.ratio(FRAME), found.values, rtol=1e-4)


def test_means_out_of_reach_are_refused_by_name_or_give_nan_under_a_trace():
    for mean in (3.5, 1e6):
        with pytest.raises(ValueError, match=r"column 'pay'.*outside the source's range"):
            weights.entropy(FRAME, target_means=[0, mean, 0])
    with pytest.raises(ValueError, match=r"column '(age|pay)'.*conflicts"):
        weights.entropy(FRAME.assign(pay=FRAME["age"]), target_means=[0.5, -0.5, 0])
    with pytest.raises(ValueError, match="either x_target or target_means"):
        weights.entropy(FRAME)
    found = jax.vmap(lambda means: weights.entropy(SOURCE, target_means=means))(jnp.array([[0, 0.5, 0], [0, 9, 0]]))
    assert found.info.converged.tolist() == [True, False]
    assert np.isnan(found.values).all(axis=1).tolist() == [False, True]


def test_neural_recovers_a_gaussian_ratio_and_stops_before_it_overfits():
    source, target, truth = shifted(1000, 5, 1.0)
    found = weights.neural(source, target)
    assert np.std(found.values - truth) < 0.4 * np.std(truth)
    assert found.settings["steps"] < 150
    assert_allclose(weights.neural(source, source).values, 1, atol=0.05)


def test_neural_takes_the_callers_network_on_rows_of_any_shape():
    source, target, truth = shifted(500, 4, 1.0)
    own = {"apply": lambda params, x: (x * params).sum(axis=(1, 2)), "params": jnp.zeros((2, 2))}
    found = weights.neural(source.reshape(-1, 2, 2), target.reshape(-1, 2, 2), **own)
    assert np.std(found.values - truth) < 0.4 * np.std(truth)
    assert_allclose(found.ratio(source.reshape(-1, 2, 2)), found.values, rtol=1e-4)
