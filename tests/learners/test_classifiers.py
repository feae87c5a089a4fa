import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from drjax.learners import logistic, svm
from tests.samples import gram, labelled

X, Y, W = labelled()
SIGNS = np.sign(Y)
DESIGN = np.column_stack([X, np.ones(60)])
LOSSES = {svm: lambda margins: np.maximum(1 - margins, 0), logistic: lambda margins: np.logaddexp(0, -margins)}


def objective(learner, scores, squared_norm, penalty):
    return np.mean(W * LOSSES[learner](SIGNS * np.asarray(scores, float))) + penalty / 2 * squared_norm


@pytest.mark.parametrize("penalty", [1e-4, 1e-2, 1.0])
@pytest.mark.parametrize("learner", [svm, logistic])
def test_linear_models_reach_scikit_learns_objective(learner, penalty):
    options = {"C": 1 / (60 * penalty), "tol": 1e-10}
    reference = (SVC(kernel="linear", **options) if learner is svm else LogisticRegression(**options)).fit(X, SIGNS, W)
    model = learner(X, SIGNS, W, penalty)
    expected = objective(learner, reference.decision_function(X), (reference.coef_**2).sum(), penalty)
    assert objective(learner, model(X), (model.coef**2).sum(), penalty) == pytest.approx(expected, rel=1e-4)
    assert_allclose(learner(X, SIGNS > 0, W, penalty)(X), model(X))
    assert_allclose(learner(X + 1e9, SIGNS, W, penalty)(X + 1e9), model(X), atol=2e-3)


def test_the_kernel_svm_reaches_scikit_learns_objective():
    reference = SVC(C=1 / 0.6, kernel="precomputed", tol=1e-10).fit(
        gram(X, X, 1.0)[W > 0][:, W > 0], SIGNS[W > 0], W[W > 0]
    )
    coef, support = reference.dual_coef_[0], X[W > 0][reference.support_]
    scores = gram(X, support, 1.0) @ coef + reference.intercept_
    expected = objective(svm, scores, coef @ gram(support, support, 1.0) @ coef, 0.01)
    model = svm(X, SIGNS, W, 0.01, kernel="gaussian", bandwidth=1.0)
    own, centres = np.asarray(model.function.coef, float), model.function.centres
    assert objective(svm, model(X), own @ gram(centres, centres, 1.0) @ own, 0.01) == pytest.approx(expected, rel=1e-4)


def test_many_classes_of_many_columns_reach_a_zero_gradient():
    rng = np.random.default_rng(0)
    y = rng.integers(60, size=500)
    x = rng.normal(size=(60, 200))[y] + 3 * rng.normal(size=(500, 200))
    model = logistic(x, y, penalty=0.1, classes=60)  # 12,060 unknowns, whose Hessian would take 580 MB
    errors = softmax(np.asarray(model(x), float), axis=1) - np.eye(60)[y]
    assert_allclose(x.T @ errors / 500, -0.1 * model.coef, atol=1e-4)
    assert_allclose(errors.mean(axis=0), 0, atol=1e-5)


def test_multinomial_logistic_matches_scikit_learn():
    classes = np.digitize(Y, [0, 1])
    logits = np.asarray(logistic(X, classes, W, 0.01, classes=3)(X))
    reference = LogisticRegression(C=1 / 0.6, tol=1e-10).fit(X, classes, W)
    assert_allclose(np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), reference.predict_proba(X), atol=1e-4)


def test_the_multiclass_svm_fits_each_class_against_the_rest():
    classes = np.digitize(Y, [0, 1])
    assert_allclose(svm(X, classes, W, 0.01, classes=3)(X)[:, 2], svm(X, classes == 2, W, 0.01)(X), atol=1e-3)


def wrong_prior(x):
    return 2 * x[:, 1] - 1


def test_logistic_with_a_prior_matches_a_general_solver():
    best = optimize.minimize(
        lambda c: objective(logistic, wrong_prior(X) + DESIGN @ c, c @ c, 0.05), np.zeros(4), tol=1e-10
    )
    assert_allclose(logistic(X, SIGNS, W, 0.05, wrong_prior)(X), wrong_prior(X) + DESIGN @ best.x, atol=1e-3)


def test_svm_with_a_prior_matches_a_general_solver():
    margins = optimize.LinearConstraint(np.hstack([SIGNS[:, None] * DESIGN, np.eye(60)]), 1 - SIGNS * wrong_prior(X))
    best = optimize.minimize(
        lambda z: W @ z[4:] / 60 + 0.025 * z[:4] @ z[:4],
        np.zeros(64),
        method="SLSQP",
        bounds=[(None, None)] * 4 + [(0, None)] * 60,
        constraints=margins,
        options={"ftol": 1e-12, "maxiter": 500},
    )
    model = svm(X, SIGNS, W, 0.05, wrong_prior)
    assert objective(svm, model(X), (model.coef**2).sum() + model.intercept**2, 0.05) == pytest.approx(
        best.fun, rel=1e-4
    )


@pytest.mark.parametrize("learner", [svm, logistic])
def test_one_class_separable_classes_and_raw_scales(learner):
    assert learner(X, np.ones(60), W, 0.01)(X).min() > 0.99
    assert learner(X, np.zeros(60), W, 0.01)(X).max() < -0.99
    assert np.array_equal(learner(X, X[:, 0] > 0, penalty=1e-6)(X) > 0, X[:, 0] > 0)
    assert_allclose(learner(X * 1e4, SIGNS, W, 1e6)(X * 1e4), learner(X, SIGNS, W, 0.01)(X), atol=1e-2)


@pytest.mark.parametrize("labels", [SIGNS + 2, np.arange(60) % 3 - 1, Y])
@pytest.mark.parametrize("learner", [svm, logistic])
def test_other_labels_are_refused(learner, labels):
    with pytest.raises(ValueError, match="binary labels"):
        learner(X, labels)
