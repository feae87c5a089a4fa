"""The outcome model, and all that is built on it."""

import pickle
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, Ridge

import drjax
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor
from tests.samples import curved

X, Y, X_TARGET, Y_TARGET = curved()
RATIO = np.exp(X[:, 0] ** 2 / 2 - (X[:, 0] - 1) ** 2 / 0.32) / 0.4


def error(model, x=X_TARGET, y=Y_TARGET):
    return float(np.mean((model(x) - y) ** 2))


def test_auto_nearly_reaches_the_noise_and_knows_its_risk():
    result = drjax.fit(X, Y, X_TARGET, "auto")
    assert error(result.model) < 0.105
    assert result.risk.lower < error(result.model) < result.risk.upper < 0.25
    assert "nonlinear outcome model" in str(result)
    assert_allclose(pickle.loads(pickle.dumps(result)).model(X), result.model(X))
    assert_allclose(DoublyRobustRegressor("auto").fit(X, Y, X_target=X_TARGET).predict(X), result.model(X), atol=1e-5)
    several = drjax.fit(X, np.c_[Y, X[:, 2] ** 2], X_TARGET, "auto").model
    assert error(several, y=np.c_[Y_TARGET, X_TARGET[:, 2] ** 2]) < 0.07


def test_labels_with_almost_no_noise_get_a_useful_interval():
    rng = np.random.default_rng(0)
    x, x_target = np.concatenate([rng.lognormal(0, 0.5, (2, 500, 3)), np.eye(12)[rng.integers(12, size=(2, 500))]], 2)
    y, y_target = (own[:, 0] / own[:, 1] * own[:, 2] + 0.01 * rng.normal(size=500) for own in (x, x_target))
    result = drjax.fit(x, y, x_target, "auto")
    assert result.risk.upper < 20 * error(result.model, x_target, y_target)


def test_auto_is_nearly_the_linear_model_where_the_source_says_nothing():
    y = X.sum(axis=1) + np.sin(2 * X[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=500)
    with pytest.warns(drjax.OverlapWarning):
        result = drjax.fit(X, y, X_TARGET + 30, "auto")
    assert_allclose(result.model(X_TARGET + 30), result.unweighted(X_TARGET + 30), rtol=0.05)
    assert result.risk.upper == np.inf


@pytest.mark.parametrize("edges", [[1], [0.5, 2]])
def test_auto_classifies_better_than_logistic_regression(edges):
    y, y_target = (np.digitize(own, edges) for own in (Y, Y_TARGET))
    auto, linear = (DoublyRobustClassifier(name).fit(X, y, X_target=X_TARGET) for name in ("auto", "logistic"))
    found, *others = (
        float(drjax.losses.log(y_target, own(X_TARGET)).mean())
        for own in (auto.decision_function, linear.result_.unweighted)
    )
    assert found < 0.6 * others[0]
    assert auto.risk_.lower < found < auto.risk_.upper


def test_auto_keeps_learning_past_the_subsample():
    x, y, x_target, _ = curved(60_000)
    truth = x_target[:500, 0] ** 2 + x_target[:500, 1]
    whole, part = (drjax.fit(x[:rows], y[:rows], None, "auto").model for rows in (60_000, 16_000))
    assert error(whole, x_target[:500], truth) < 0.7 * error(part, x_target[:500], truth)


def test_imputation_finds_the_targets_best_line_with_useless_weights():
    best = Ridge(1e-6).fit(X_TARGET, X_TARGET[:, 0] ** 2 + X_TARGET[:, 1]).coef_
    imputed, reweighted = (
        drjax.fit(X, Y, X_TARGET, weights=np.ones(500), selection=rule) for rule in ("evidence", "reweighting")
    )
    assert_allclose(imputed.model.coef, best, atol=0.1)
    assert abs(reweighted.model.coef - best).max() > 1
    assert "imputed" in imputed.choice
    assert "imputed" not in reweighted.choice


@pytest.mark.parametrize("learner", ["kernel_ridge", "gaussian_process"])
def test_kernels_do_not_fall_far_behind_a_line_past_the_source(learner):
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, x_target = 0.4 * rng.normal(size=(200, 3)), 1 + rng.normal(size=(200, 3))
        y, y_target = (own.sum(axis=1) + 0.3 * np.tanh(own[:, 0]) + 0.3 * rng.normal(size=200) for own in (x, x_target))
        with warnings.catch_warnings(action="ignore", category=drjax.OverlapWarning):
            results = drjax.fit(x, y, x_target, learner), drjax.fit(x, y, x_target)
        errors.append([error(own, x_target, y_target) for own in (results[0].model, results[1].unweighted)])
    kernel, line = np.mean(errors, axis=0)
    assert kernel < 1.5 * line


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_the_augmented_fit_solves_its_estimating_equation(classes):
    rng, shape = np.random.default_rng(0), (500, 3) if classes == 3 else (500,)
    y = Y if classes is None else np.digitize(Y, [0.5, 2][: classes - 1])
    link = {None: lambda scores: scores, 2: special.expit, 3: partial(special.softmax, axis=1)}[classes]
    on_source, on_target = link(rng.normal(size=shape)), link(rng.normal(size=shape))
    design, target_design = (np.c_[own, np.ones(500)] for own in (X, X_TARGET))
    pull = design.T * RATIO / RATIO.mean() @ ((np.eye(3)[y] if classes == 3 else y) - on_source)

    def equation(flat):
        coef = flat.reshape(4, *shape[1:])
        return (
            (target_design.T @ (on_target - link(target_design @ coef)) + pull) / 500
            - (coef.T * [0.1, 0.1, 0.1, 1e-6]).T
        ).ravel()

    expected = optimize.fsolve(equation, np.zeros(pull.size)).reshape(4, *shape[1:])
    given = {"classes": classes, "source_predictions": on_source, "target_predictions": on_target}
    model = drjax.augmented_fit(X, y, X_TARGET, RATIO, 0.1, **given)
    assert_allclose(model.coef, expected[:3], atol=1e-3)
    assert_allclose(link(np.asarray(X @ model.coef + model.intercept)), link(design @ expected), atol=2e-3)


def test_the_augmented_fit_is_right_if_either_half_is():
    best = Ridge(1e-6).fit(X_TARGET, Y_TARGET).coef_
    nothing = {"source_predictions": X[:, 1] + 1, "target_predictions": X_TARGET[:, 1] + 1}
    assert_allclose(jax.jit(drjax.augmented_fit)(X, Y, X_TARGET, np.ones(500)).coef, best, atol=0.15)
    assert_allclose(drjax.augmented_fit(X, Y, X_TARGET, RATIO, **nothing).coef, best, atol=0.3)
    assert abs(drjax.augmented_fit(X, Y, X_TARGET, np.ones(500), **nothing).coef - best).max() > 1
    chances = special.expit(drjax.augmented_fit(X, Y > 1, X_TARGET, classes=2)(X_TARGET))
    assert abs(chances - LogisticRegression().fit(X_TARGET, Y_TARGET > 1).predict_proba(X_TARGET)[:, 1]).mean() < 0.06


@pytest.mark.parametrize("classes", [False, True])
def test_pseudo_labels_estimate_each_settings_target_loss_without_weights(classes):
    learner, loss = (
        (drjax.learners.logistic, drjax.losses.log) if classes else (drjax.learners.ridge, drjax.losses.squared)
    )
    y, y_target = (own > 1 if classes else own for own in (Y, Y_TARGET))
    penalties = [1e-3, 0.3, 30.0]
    found = drjax.search(
        learner, X, y, None, {"penalty": penalties}, estimator="pseudo_label", x_target=X_TARGET, folds=2
    )
    truth = [float(loss(y_target, learner(X, y, penalty=own)(X_TARGET)).mean()) for own in penalties]
    assert_allclose(found.risk.value, truth, rtol=0.2)
    assert found.best["penalty"] == penalties[np.argmin(truth)]


def test_search_takes_the_callers_own_risk_estimator():
    def weighted_median(losses, weights):
        return np.quantile(np.asarray(losses), 0.5, weights=weights, method="inverted_cdf")

    def doubled(losses, weights, mask):
        return drjax.risk.self_normalized(2 * losses, weights, mask=mask)

    ridge, kept = partial(drjax.learners.ridge, penalty=0.1), np.arange(500) % 9 > 0
    found = drjax.search(drjax.learners.ridge, X, Y, RATIO, {"penalty": [0.1, 10.0]}, estimator=weighted_median)
    assert found.risk.value[0] == pytest.approx(
        weighted_median(drjax.cross_validate(ridge, X, Y, RATIO).losses, RATIO), rel=1e-4
    )
    own, named = (
        jax.jit(partial(drjax.cross_validate, ridge, estimator=own))(X, Y, RATIO, mask=kept).risk
        for own in (doubled, "self_normalized")
    )
    assert_allclose(jax.tree.leaves(own), 2 * jnp.array(jax.tree.leaves(named)), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(drjax.fit, learner="auto", kernel="gaussian"), "option 'kernel'"),
        (partial(drjax.fit, learner="auto", selection="paper"), "no meaning"),
        (partial(drjax.fit, learner="auto", classes=2), "binary labels"),
        (partial(drjax.augmented_fit, source_predictions=Y), "go together"),
        (partial(drjax.augmented_fit, source_predictions=Y, target_predictions=Y[:9]), "target_predictions has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(X, Y, X_TARGET)
