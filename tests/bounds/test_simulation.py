"""Where a bound's assumptions hold and it says anything, it fails in at most δ of the trials."""

import numpy as np
import pytest

from drjax import bounds
from experiments.papers import bounds as experiment


def test_the_bounds_that_can_fail_hold():
    """The rest exceed the largest value that their quantity can take, so `test_values` checks only their formulas."""
    pairs, _ = experiment.simulate([0.25], trials=20, rows=1000)
    for name in ("weighted_deviation", "risk_difference", "embedding_deviation", "embedding_weighted_risk"):
        measured, bound = (np.asarray(own[0]) for own in pairs[name])
        assert bound.max() < experiment.LARGEST_LOSS, name
        assert abs(measured).max() > 0, name
        assert np.mean(measured <= bound) >= 1 - experiment.DELTA, name


def test_the_rademacher_bounds_hold_and_are_nearly_tight():
    rng = np.random.default_rng(0)
    rows, signs = rng.normal(size=(200, 20)), rng.choice([-1, 1], size=(4000, 200))
    prior = np.sin(rows[:, 0])
    ball, offset = 1.5 * np.linalg.norm(signs @ rows, axis=1) / 100, abs(signs @ prior) / 100
    sizes = {"m": 200, "nu": 1.5, "trace": (rows**2).sum()}
    assert 0.95 < ball.mean() / bounds.rademacher(**sizes) <= 1
    assert 0.9 < (ball + offset).mean() / bounds.translated_rademacher(**sizes, prior_norm=np.linalg.norm(prior)) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_lemma_6_and_the_metatheorem_hold_for_random_objectives(seed):
    rng, grid = np.random.default_rng(seed), np.linspace(-1, 1, 2001)
    true, estimate, fitted = (grid - rng.uniform(-0.5, 0.5, size=(3, 500, 1))) ** 2
    epsilon = abs(true - estimate).max(axis=1)
    distance = abs(grid[true.argmin(axis=1)] - grid[estimate.argmin(axis=1)])
    assert np.all(distance <= bounds.minimizer_distance(epsilon=epsilon, penalty=2.0) + 1e-3)
    by_fitted, by_estimate = (true[np.arange(500), own.argmin(axis=1)] for own in (fitted, estimate))
    limit = bounds.metatheorem(stability=np.maximum(by_fitted - by_estimate, 0), deviation=epsilon).total
    assert np.all(by_fitted - true.min(axis=1) <= limit)
