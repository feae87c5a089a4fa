"""Past 16,384 rows, Newton's steps use a sketch of the Hessian. The answers must stay those of the exact problems."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.svm import LinearSVC

from drjax import learners, losses, weights

ROWS, PENALTY = 20_000, 1e-5
rng = np.random.default_rng(0)
# Correlated columns in unequal units, and categories so rare that a subsample would miss some.
MEASURED = (rng.normal(size=(ROWS, 6)) + 2 * rng.normal(size=(ROWS, 1))) * [0.1, 0.3, 1, 1, 1, 3]
X = np.column_stack([MEASURED, np.eye(11)[rng.permutation(np.minimum(np.arange(ROWS) // 2, 10))][:, :10]])
SCORES = X[:, :6] @ [3, -1, 0.5, 0, -0.5, 0.1]
SIGNS, W = np.sign(SCORES + rng.logistic(size=ROWS)), rng.exponential(size=ROWS)


def test_logistic_regression_matches_scikit_learn():
    reference = LogisticRegression(C=1 / (ROWS * PENALTY), solver="newton-cholesky", tol=1e-10).fit(X, SIGNS, W)
    assert_allclose(learners.logistic(X, SIGNS, W, PENALTY)(X), reference.decision_function(X), atol=0.01)


def test_poisson_regression_matches_scikit_learn():
    counts = np.random.default_rng(1).poisson(np.exp(SCORES / 2))
    reference = PoissonRegressor(alpha=PENALTY / W.mean(), solver="newton-cholesky", tol=1e-10).fit(X, counts, W)
    assert_allclose(learners.glm(X, counts, W, PENALTY)(X), np.log(reference.predict(X)), atol=0.01)


def test_the_svm_matches_liblinear():
    def objective(coef):
        return np.mean(W * np.maximum(1 - SIGNS * (X @ coef), 0)) + 1e-2 / 2 * coef @ coef

    reference = LinearSVC(C=1 / (ROWS * 1e-2), loss="hinge", fit_intercept=False, tol=1e-6, max_iter=100_000)
    found = np.asarray(learners.svm(X, SIGNS, W, 1e-2, fit_intercept=False).coef, float)
    assert objective(found) == pytest.approx(objective(reference.fit(X, SIGNS, W).coef_[0]), rel=3e-5)


def test_the_svms_gradient_matches_finite_differences(x64):
    total = jax.jit(jax.value_and_grad(lambda penalty: learners.svm(X, SIGNS, W, penalty, tol=1e-5).coef[0]))
    assert_allclose(total(1e-2)[1], (total(1.05e-2)[0] - total(0.95e-2)[0]) / 1e-3, rtol=0.1)


def test_entropy_balances_every_column():
    goal = np.average(X, axis=0, weights=W * np.exp(SCORES / 2))
    found = np.average(X, axis=0, weights=np.asarray(weights.entropy(X, target_means=goal).values, float))
    assert_allclose((found - goal) / X.std(axis=0), 0, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_mislabelled_rows_outside_the_subsample_dont_derail_the_outcome_model(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3 * ROWS, 2))
    y = np.digitize(np.hypot(*x.T) + 0.03 * rng.normal(size=len(x)), [1, 1.5][: classes - 1])
    y[np.argsort(-np.hypot(*x.T))[:30:10]] = 0
    model = learners.outcome(x[: 2 * ROWS], y[: 2 * ROWS], classes=classes, centres=32)
    held_out, new = losses.log(y[: 2 * ROWS], model.held_out), losses.log(y[2 * ROWS :], model(x[2 * ROWS :]))
    assert max(held_out.mean(), new.mean()) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_nor_do_large_counts_where_none_are_expected(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2 * ROWS, 2))
    truth = 3 - 2 * (x**2).sum(axis=1)
    y = rng.poisson(np.exp(truth))
    y[np.argsort(truth)[:30:5]] = 30
    model = learners.outcome(x, y, loss="poisson", centres=32)
    best = losses.poisson(y, truth).mean()
    assert losses.poisson(y, model(x)).mean() < 1.1 * best
    assert losses.poisson(y, model.held_out).mean() < 1.5 * best
