"""More columns than rows, as embeddings have."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

import drjax
from drjax.learners import logistic, ridge, ridge_path
from tests.samples import directional_derivative, labelled, share_effective, shifted

X, Y, W = labelled(50, 150)
NEW = labelled(50, 150, seed=1)[0]


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_linear_learners_match_scikit_learn(fit_intercept):
    expected = Ridge(50 * 0.1, fit_intercept=fit_intercept).fit(X, Y, W).predict(NEW)
    assert_allclose(ridge(X, Y, W, 0.1, fit_intercept=fit_intercept)(NEW), expected, atol=1e-3)
    assert_allclose(ridge_path(X, Y, W, [0.1, 1.0], fit_intercept=fit_intercept)(NEW)[0], expected, atol=1e-3)
    reference = LogisticRegression(C=1 / 5, fit_intercept=fit_intercept, tol=1e-9).fit(X, Y > 0, W)
    assert_allclose(logistic(X, Y > 0, W, 0.1, fit_intercept=fit_intercept).coef, reference.coef_[0], atol=1e-4)


def test_gradients_follow_the_rows_out_of_their_span(x64):
    direction = np.random.default_rng(0).normal(size=X.shape)
    total = jax.jit(jax.value_and_grad(lambda step: ridge(X + step * direction, Y, W, 0.1, mask=W > 0)(NEW).sum()))
    assert_allclose(total(0.0)[1], directional_derivative(lambda step: total(step)[0], 0.0, 1.0), rtol=1e-5)


def test_auto_finds_a_shift_that_is_spread_over_all_the_columns_and_invents_none():
    source, target, truth = shifted(2000, 200, 1.0)
    assert np.std(drjax.weights.auto(source, target).values - truth) < 0.75 * np.std(truth)
    for seed in range(3):
        assert share_effective(drjax.weights.auto(*shifted(2000, 200, 0.0, seed)[:2]).values) > 0.9


@pytest.mark.parametrize("levels", [60, 95, 500])
def test_many_categories_beside_one_shifted_column_keep_the_effective_size(levels):
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, levels + 1)

    def draw(rows, shift):
        codes = rng.choice(levels, (2, rows), p=chances / chances.sum())
        return np.column_stack([rng.normal(shift, 1, rows), *np.eye(levels)[codes]])

    source, target = draw(1000, 0), draw(2000, 0.5)
    values = drjax.weights.auto(source, target).values
    assert share_effective(values) > 0.7 * share_effective(np.exp(0.5 * source[:, 0]))
    assert np.average(source[:, 0], weights=values) == pytest.approx(target[:, 0].mean(), abs=0.05)


def test_fit_on_embeddings_learns_a_curve_and_knows_its_error():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(2, 120, 3)) + np.array([0, 0.3])[:, None, None]
    x, x_target = hidden @ rng.normal(size=(3, 300)) + 0.3 * rng.normal(size=(2, 120, 300))
    y, y_target = hidden[..., 0] ** 2 + hidden[..., 1] + 0.3 * rng.normal(size=(2, 120))
    result = drjax.fit(x, y, x_target, "auto")
    error, linear = (np.mean((model(x_target) - y_target) ** 2) for model in (result.model, result.unweighted))
    assert result.risk.lower < error < min(result.risk.upper, 0.5 * linear)
