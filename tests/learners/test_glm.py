from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import drjax
from drjax import losses
from drjax.learners import glm, svm
from tests.samples import labelled, narrowed

X, Y, W = labelled()
COUNTS = np.random.default_rng(0).poisson(np.exp(Y / 2))


def scores(model):
    return X @ np.asarray(model.coef, float) + float(model.intercept)


@pytest.mark.parametrize("scale", [1, 5000])
def test_poisson_reaches_scikit_learns_objective(scale):
    def objective(mean, coef):
        return mean_poisson_deviance(scale * COUNTS, mean, sample_weight=W) / 2 + 0.05 * coef @ coef

    reference = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-10).fit(X, scale * COUNTS, W)
    model = glm(X, scale * COUNTS, W, 0.1)
    best = objective(reference.predict(X), reference.coef_)
    assert objective(np.exp(scores(model)), np.asarray(model.coef, float)) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(("level", "scale"), [(0.5, 1), (0.9, 1e5), (0.05, 1e-4)])
def test_quantiles_reach_scikit_learns_objective(level, scale):
    loss = partial(mean_pinball_loss, scale * Y, alpha=level, sample_weight=W)
    best = loss(scale * QuantileRegressor(quantile=level, alpha=0).fit(X, Y, W).predict(X))
    assert loss(scores(glm(X, scale * Y, W, 0.0, loss="quantile", quantile=level))) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({"loss": "huber", "delta": 0.3}, lambda f: special.huber(0.3, COUNTS - f)),
        ({"loss": "poisson"}, lambda f: special.kl_div(COUNTS, np.exp(f))),
        ({"loss": lambda y, f: jnp.maximum(abs(y - f) - 0.5, 0)}, lambda f: np.maximum(abs(COUNTS - f) - 0.5, 0)),
    ],
)
def test_with_a_prior_it_reaches_a_general_solvers_objective(options, loss):
    def objective(change):
        return W @ loss(np.sin(X[:, 0]) + X @ change[:3] + change[3]) / 60 + 0.05 * change @ change

    model = glm(X, COUNTS, W, 0.1, lambda x: jnp.sin(x[:, 0]), **options)
    best = optimize.minimize(objective, np.zeros(4), method="Nelder-Mead", tol=1e-10, options={"maxfev": 20_000}).fun
    assert objective(np.append(model.coef, model.intercept).astype(float)) == pytest.approx(best, rel=1e-5)


def test_the_hinge_loss_gives_the_svm():
    assert_allclose(glm(X, Y > 0, W, 0.1, loss="hinge").coef, svm(X, Y > 0, W, 0.1).coef, atol=2e-3)


def test_cross_validation_scores_the_quantile_that_was_fitted():
    second = partial(glm, loss="quantile", quantile=0.9, penalty=0.1)
    found = drjax.cross_validate(drjax.doubly_robust(drjax.learners.ridge, second), X, Y, W)
    assert found.risk.value == pytest.approx(mean_pinball_loss(Y, found.scores, alpha=0.9, sample_weight=W), rel=1e-4)


def own_poisson(y, scores):
    """Without its constant, so that it is negative for large counts."""
    return jnp.exp(scores) - y * scores


def own_learner(x, y, **options):
    return glm(x, y, loss=own_poisson, **options)


@pytest.mark.parametrize(
    ("options", "loss"),
    [({"learner": "glm", "loss": "poisson"}, losses.poisson), ({"learner": own_learner}, own_poisson)],
)
def test_fit_gives_a_poisson_learner_whole_counts_and_reports_in_its_loss(options, loss):
    x, mean, x_target, target_mean = narrowed()
    y, y_target = np.random.default_rng(0).poisson(20 * np.exp(np.tanh([mean / 2, target_mean / 2])))
    result = drjax.fit(x, y, x_target, **options)
    corrected, unweighted = (loss(y_target, model(x_target)).mean() for model in (result.model, result.unweighted))
    assert result.risk.lower < corrected < result.risk.upper < result.risk.lower + 0.6 * abs(result.risk.value)
    assert corrected < unweighted - 0.2


def test_fit_tunes_a_quantile_alike_in_any_unit():
    x, y, x_target, y_target = narrowed()
    small, large = (drjax.fit(x, unit * y, x_target, "glm", loss="quantile", quantile=0.8) for unit in (1, 1e6))
    assert np.mean(y_target < small.model(x_target)) == pytest.approx(0.8, abs=0.08)
    assert_allclose(large.model(x_target) / 1e6, small.model(x_target), atol=0.03)
    assert "pinball" in str(small)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poison"}, "loss is 'poison'. Choose"),
        ({"loss": "poisson"}, "negative values"),
        ({"loss": "error"}, "isn't convex"),
        ({"loss": "quantile", "quantile": 90}, r"quantile is 90.*\(0, 1\)"),
        ({"loss": "huber", "quantile": 0.5}, "quantile has no effect"),
        ({"loss": lambda y, f: ((y - f) ** 2).mean()}, "one loss for each row"),
        ({"loss": lambda y, f: np.abs(np.asarray(y - f))}, "can't be traced"),
        ({"loss": lambda y, f: jnp.log1p((y - f) ** 2)}, "isn't convex"),
        ({"loss": lambda y, f: 1.0 * (y > f)}, "no slope"),
        ({"loss": lambda y, f: f - y * jnp.log(f)}, "NaN or infinite at a score of 0"),
    ],
)
def test_a_bad_loss_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        glm(X, Y, **options)


def test_quantile_levels_vmap():
    fitted = jax.vmap(lambda level: glm(X, Y, None, 0.0, loss="quantile", quantile=level))(jnp.array([0.2, 0.8]))
    assert_allclose(np.mean(fitted(X) > Y, axis=1), [0.2, 0.8], atol=0.07)
