"""The outcome model of more than two classes, which share one factorisation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import drjax
from drjax._outcome.many_classes import refit_classes
from drjax.learners import outcome
from drjax.solvers._evidence import Likelihood
from drjax.solvers._shared_evidence import SharedPosterior, laplace_posterior

RNG = np.random.default_rng(0)
FEATURES = np.c_[RNG.normal(size=(800, 20)), np.ones(800)]
# The classes run from common to rare.
LABELS = np.eye(4)[(FEATURES[:, :4] + [3, 2, 0, -1] + RNG.gumbel(size=(800, 4))).argmax(axis=1)].T
PRIOR_VARIANCE = np.full(21, 2.0)


def test_each_classes_coefficients_are_those_of_its_own_logistic_regression(x64):
    likelihood = Likelihood(jnp.array(LABELS), jnp.ones(800), 0.0, "logistic")
    found = SharedPosterior(jnp.zeros((4, 21)), None, None, PRIOR_VARIANCE[None])
    for _ in range(4):  # each call stops within a posterior deviation, and takes at least one step
        found = jax.jit(refit_classes)(FEATURES, likelihood, found)
    exact = [LogisticRegression(alpha=0.5, fit_intercept=False, tol=1e-10).fit(FEATURES, y).coef_[0] for y in LABELS]
    assert_allclose(found.coef, exact, atol=1e-3)


def test_each_classes_variance_is_near_that_from_its_own_hessian(x64):
    coef = np.array([LogisticRegression(alpha=0.5, fit_intercept=False).fit(FEATURES, y).coef_[0] for y in LABELS])
    curvatures = expit(coef @ FEATURES.T) * expit(-coef @ FEATURES.T)
    covariances = np.linalg.inv((FEATURES.T * curvatures[:, None]) @ FEATURES + np.diag(1 / PRIOR_VARIANCE))
    exact = np.einsum("if,kfg,ig->ik", FEATURES, covariances, FEATURES)
    posterior = laplace_posterior(*map(jnp.array, (FEATURES, coef, curvatures, PRIOR_VARIANCE)))
    found = posterior.variance(FEATURES)
    assert exact[:, 3].mean() > 5 * exact[:, 0].mean()
    assert_allclose(np.median(np.sqrt(found / exact), axis=0), 1, atol=0.3)
    assert_allclose((posterior.whiten(FEATURES[[0] * 4]) ** 2).sum(axis=1), found[0])


def test_their_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(2, 600, 4)), 3 * rng.normal(size=(4, 3))
    y = (x[0] @ slopes + rng.gumbel(size=(600, 3))).argmax(axis=1)
    truth = jax.nn.log_softmax(x[1] @ slopes)
    found = outcome(x[0], y, classes=3)(x[1])
    divergences = [
        (np.exp(truth) * (truth - jax.nn.log_softmax(scale * found))).sum(1).mean() for scale in (0.7, 1, 1.4)
    ]
    assert divergences[1] == min(divergences) < 0.03


def test_labels_of_pure_noise_dont_leak_into_the_held_out_logits_and_the_model_is_small():
    x, y = RNG.normal(size=(600, 100)), RNG.integers(30, size=600)
    model = outcome(x, y, classes=30)
    assert drjax.losses.log(y, model.held_out).mean() == pytest.approx(np.log(30) + 0.05, abs=0.1)
    features = model.function.posterior.coef.shape[1]
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) < 3 * features**2  # 30 covariances would be ten times that


@pytest.mark.parametrize("penalties", [np.logspace(-3, 1, 9), [0.1, 0.01, 0.01, 1e-3, 10, 0.3]])
def test_the_line_along_any_grid_is_that_of_a_fit_on_its_own(penalties):
    x, y = FEATURES[:, :20], LABELS.argmax(axis=0)
    result = drjax.fit(x, y, None, "logistic", classes=4, penalties=penalties, standardize=False)
    alone = LogisticRegression(alpha=800 * float(result.selection.unweighted_penalty), tol=1e-8).fit(x, y)
    assert_allclose(jax.nn.softmax(result.unweighted(x)), alone.predict_proba(x), atol=3e-3)
