"""`learners.outcome` on its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from drjax._outcome.model import missed_variance
from drjax.learners import outcome
from tests.samples import curved, directional_derivative, labelled

X, Y, X_TARGET, Y_TARGET = curved()


def test_its_predictions_are_those_of_the_gaussian_process_on_its_features(x64):
    x, y, _ = labelled()
    model = outcome(x, y)
    fitted = model.function
    features = np.asarray(
        fitted.basis(fitted.scaler(np.pad(x - model.inputs.origin.coarse[:3], [(0, 0), (0, len(fitted.low) - 3)])))
    )
    gram = features * np.asarray(fitted.posterior.prior_variance[0]) @ features.T
    noise = float(fitted.posterior.noise[0])
    missed = np.asarray(missed_variance(fitted.basis, fitted.posterior, features))[:, 0]

    def predict(row, kept):
        gains = np.linalg.solve(gram[kept][:, kept] + noise * np.eye(kept.sum()), gram[kept, row])
        variance = gram[row, row] - gains @ gram[kept, row] + missed[row]
        return y.mean() + gains @ (y[kept] - y.mean()), y.var() * variance

    rows = np.arange(60)
    assert_allclose(np.c_[model(x), model.variance(x)], [predict(row, rows >= 0) for row in rows], atol=1e-6)
    assert_allclose(model.held_out, [predict(row, rows != row)[0] for row in rows], atol=1e-6)
    assert model.noise == pytest.approx(0.49, rel=0.5)


def test_it_finds_the_noise_and_the_columns_that_matter():
    model = outcome(X, Y)
    assert model.noise == pytest.approx(0.09, rel=0.2)
    assert np.median(abs(model.held_out - Y)) == pytest.approx(0.3 * 0.674, rel=0.15)
    assert model.relevance[2] < 0.1 < min(model.relevance[:2])
    errors = (model(X_TARGET) - Y_TARGET) / np.sqrt(model.variance(X_TARGET) + model.noise)
    assert errors.std() == pytest.approx(1, abs=0.15)


def test_a_group_is_held_out_whole():
    rng = np.random.default_rng(0)
    groups = np.arange(500) // 20
    x, y = X[groups] + 0.01 * rng.normal(size=X.shape), rng.normal(size=25)[groups] + 0.01 * rng.normal(size=500)
    by_row, by_group = (np.mean((outcome(x, y, groups=given).held_out - y) ** 2) for given in (None, groups))
    assert by_row < 0.1 * y.var() < 0.7 * y.var() < by_group


def test_it_corrects_a_prior_and_a_huge_penalty_returns_it():
    def prior(x):
        return x[:, 0] ** 2

    assert_allclose(outcome(X, Y, penalty=1e9, prior=prior)(X_TARGET), prior(X_TARGET), atol=1e-5)
    assert np.mean((outcome(X, Y, prior=prior)(X_TARGET) - Y_TARGET) ** 2) < 0.1


def test_it_works_under_jit_vmap_and_grad(x64):
    x, y, _ = labelled()

    def prediction(y):
        return outcome(x, y)(x[:1] + 0.1)[0]

    labels, direction = np.stack([y, y + x[:, 2]]), np.cos(np.arange(60))
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(prediction)))(jnp.asarray(labels))
    assert_allclose(values, [prediction(y) for y in labels], rtol=1e-5)
    assert gradients[0] @ direction == pytest.approx(directional_derivative(prediction, y, direction), rel=1e-3)
