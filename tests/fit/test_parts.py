"""`aggregate` and `impute` on their own, and the manual's page that rebuilds `fit` from public calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression, Ridge

import drjax
from tests.samples import directional_derivative, labelled
from tests.test_docs import ROOT, examples

X, Y, WEIGHTS = labelled()
CANDIDATES = np.stack([X[:, 0] - X[:, 1] + share * X[:, 0] ** 2 for share in (0.3, 0.45, 0.6)])
ON_TARGET = CANDIDATES[:, ::3]


def test_the_rebuilt_defaults_agree_with_fit():
    names = {}
    for example in examples(ROOT / "docs" / "rebuild.md"):
        exec(example, names)
    x, y, x_target = names["x"], names["y"], names["x_target"]
    for rebuilt, learner in (("linear_default", "ridge"), ("auto", "auto")):
        result = drjax.fit(x, y, x_target, learner)
        assert abs(result.model(x_target) - result.unweighted(x_target)).mean() > 0.2
        assert_allclose(names[rebuilt](x, y, x_target)(x_target), result.model(x_target), atol=2e-3)
    assert names["mean"].value == pytest.approx(float(drjax.target_mean(x, y, x_target).value), abs=1e-3)


@pytest.mark.parametrize(("temperature", "prior_precision"), [(1.5, 10.0), (4.0, 0.0)])
def test_shares_are_the_stated_posterior(temperature, prior_precision):
    risks = np.average((CANDIDATES - Y) ** 2, axis=1, weights=WEIGHTS)
    distances = np.mean((ON_TARGET - ON_TARGET[0]) ** 2, axis=1)
    effective = WEIGHTS.sum() ** 2 / (WEIGHTS**2).sum()
    expected = special.softmax(-(effective * risks / temperature + prior_precision * distances) / (2 * risks.min()))
    found = drjax.aggregate(Y, CANDIDATES, ON_TARGET, WEIGHTS, temperature=temperature, prior_precision=prior_precision)
    assert_allclose(found, expected, atol=2e-3)


def test_imputing_real_labels_is_ridge_on_the_priors_residuals():
    found = drjax.impute(lambda x: x[:, 0], X, Y, WEIGHTS, prior_rows=2.0)
    design = np.c_[X, np.ones(60)]
    expected = Ridge(2.0 * 4, fit_intercept=False).fit(design, Y - X[:, 0], WEIGHTS)
    assert_allclose(found(X), X[:, 0] + expected.predict(design), atol=1e-4)


def test_imputing_classes_is_logistic_regression_on_their_chances():
    found = drjax.impute(lambda x: 0 * x[:, 0], X, Y, classes=2)
    design, chances = np.c_[X, np.ones(60)], special.expit(Y)
    expected = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8)
    expected.fit(np.tile(design, (2, 1)), np.repeat([1, 0], 60), np.append(chances, 1 - chances))
    assert_allclose(found(X), expected.decision_function(design), atol=1e-3)


@pytest.mark.parametrize(
    "part",
    [
        lambda y: drjax.aggregate(y, CANDIDATES, ON_TARGET, WEIGHTS)[0],
        lambda y: drjax.impute(lambda x: x[:, 0], X, y, WEIGHTS)(X)[0],
        lambda y: drjax.inference.aipw(y, CANDIDATES[0], ON_TARGET[0], WEIGHTS).upper,
    ],
    ids=["aggregate", "impute", "aipw"],
)
def test_each_part_works_under_jit_vmap_and_grad(part, x64):
    labels, direction = np.stack([Y, Y + 0.1 * X[:, 2]]), np.cos(np.arange(60))
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(part)))(jnp.asarray(labels))
    assert_allclose(values, [part(y) for y in labels], rtol=1e-6)
    assert gradients[0] @ direction == pytest.approx(directional_derivative(part, Y, direction), rel=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: drjax.aggregate(Y, Y), "candidates, rows"),
        (lambda: drjax.aggregate(Y, CANDIDATES, ON_TARGET[:2]), "same candidates"),
        (lambda: drjax.aggregate(Y, CANDIDATES, temperature=0), "temperature"),
        (lambda: drjax.impute(np.zeros_like, X, X, classes=2), "one logit per row"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
