import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from drjax.bounds import ridge_errors
from drjax.learners import ridge
from tests.samples import labelled

X, MEAN, W = labelled()
TARGET, TARGET_MEAN, _ = labelled(seed=1)
NOISE = 0.5 + abs(X[:, 0])
DRAWS = 20_000


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_exact_errors_match_a_simulation_within_its_standard_error(fit_intercept):
    def predictions(y):
        prior = ridge(X, y, None, 0.1, fit_intercept=fit_intercept)
        others = (ridge(X, y, W, *own, fit_intercept=fit_intercept) for own in ((0.03, None), (0.5, prior)))
        return [model(TARGET) for model in (prior, *others)]

    labels = MEAN + NOISE * np.random.default_rng(0).normal(size=(DRAWS, 60))
    exact = ridge_errors(
        X, MEAN, TARGET, TARGET_MEAN, W, NOISE, 0.1, 0.5, weighted_penalty=0.03, fit_intercept=fit_intercept
    )
    for found, theory in zip(jax.device_get(jax.jit(jax.vmap(predictions))(labels)), exact, strict=True):
        for centre, expected in ((TARGET_MEAN, theory.total), (found.mean(axis=0), theory.variance)):
            errors = np.mean((found - centre) ** 2, axis=1, dtype=float)
            assert abs(errors.mean() - expected) < 3 * errors.std() / DRAWS**0.5 < 0.1 * theory.variance


def test_it_vmaps_and_a_huge_correction_penalty_gives_the_unweighted_fits_errors():
    found = jax.vmap(lambda penalty: ridge_errors(X, MEAN, TARGET, TARGET_MEAN, W, 1.0, 0.1, penalty))(
        np.array([0.01, 1e7])
    )
    assert found.doubly_robust.variance[0] > 1.5 * found.unweighted.variance[0]
    assert_allclose(np.array(found.doubly_robust)[:, 1], np.array(found.unweighted)[:, 1], rtol=1e-4)
