"""Counts and other amounts: a model of the mean's logarithm, and intervals that follow the noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance

import drjax
from drjax.estimators import DoublyRobustRegressor
from tests.samples import narrowed

pytestmark = pytest.mark.filterwarnings("ignore::drjax.OverlapWarning")
X, Y, TARGET, _ = narrowed()
POISSON = {"loss": "poisson"}


def visits(seed, spending):
    """Overdispersed counts that grow with the logarithm of a very skewed column."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 4))
    x[:, 0] = np.exp(1.3 * x[:, 0] + spending)
    return x, rng.poisson((0.3 + 2 * x[:, 0] ** 0.6) * rng.gamma(4, 0.25, 600))


def test_the_outcome_model_finds_a_curved_logarithm_and_the_dispersion():
    mean = 20 * np.exp(np.sin(2 * X[:, 0]))
    model = drjax.learners.outcome(X, 3 * np.random.default_rng(0).poisson(mean / 3), **POISSON)
    assert np.sqrt(np.mean((model(X) - np.log(mean)) ** 2)) < 0.15  # the best line is 0.7 away
    assert model.noise == pytest.approx(3, rel=0.15)
    assert model.loss == "poisson"
    with pytest.raises(ValueError, match="negative"):
        drjax.learners.outcome(X, Y, **POISSON)


@pytest.mark.parametrize(("learner", "most"), [("glm", 2), ("auto", 1.3)])
def test_a_skewed_column_gives_no_absurd_mean_and_the_risk_holds(learner, most):
    for seed in range(3):
        (x, y), (target, y_target) = visits(seed, 0), visits(10 + seed, 0.7)
        model = DoublyRobustRegressor(learner, learner_options=POISSON).fit(x, y, X_target=target)
        deviance = mean_poisson_deviance(y_target, model.predict(target))
        assert deviance < most * mean_poisson_deviance(y_target, 0.3 + 2 * target[:, 0] ** 0.6)
        assert deviance < mean_poisson_deviance(y_target, np.full(600, y.mean()))
        assert model.risk_.lower < deviance / 2 < model.risk_.upper


@pytest.mark.parametrize("learner", ["glm", "auto"])
def test_a_log_linear_truth_is_followed_past_the_largest_label(learner):
    y = np.random.default_rng(0).poisson(50 * np.exp(X[:, 1] / 2))
    row = np.array([[0, X[:, 1].max() + 2, 0, 0]])
    result = drjax.fit(X, y, TARGET, learner, **POISSON)
    assert_allclose(result.model(row), np.log(50) + row[0, 1] / 2, atol=0.1)
    assert np.exp(result.model(row)) > 2 * y.max()
    assert result.unweighted.coef[1] == pytest.approx(0.5, abs=0.02)


def test_no_events_give_a_mean_near_zero():
    result = drjax.fit(X, np.zeros(600), TARGET, "auto", **POISSON)
    assert (np.exp(result.model(TARGET)) < 0.02).all()


@pytest.mark.parametrize(("options", "least"), [(None, 0.8), (POISSON, 0.85)])
def test_intervals_cover_each_fifth_of_the_predictions_and_are_never_negative(options, least):
    covered = []
    for seed in range(4):
        (x, y), (target, y_target) = visits(seed, 0), visits(10 + seed, 0.3)
        model = DoublyRobustRegressor("auto", learner_options=options).fit(x, y, X_target=target)
        lower, upper = model.predict_interval(target).T
        fifths = np.split(np.argsort(model.predict(target)), 5)
        covered.append([np.mean(((lower <= y_target) & (y_target <= upper))[rows]) for rows in fifths])
        assert lower.min() == 0
        assert np.median((upper - lower)[fifths[-1]]) > 2 * np.median((upper - lower)[fifths[0]])
    assert np.mean(covered, axis=0).min() >= least


def test_even_noise_gets_even_intervals():
    widths = np.ptp(DoublyRobustRegressor("auto").fit(X, Y).predict_interval(X), axis=1)
    assert np.quantile(widths, 0.95) < 1.3 * np.quantile(widths, 0.05)
