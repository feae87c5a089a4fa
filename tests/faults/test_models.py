"""Labels, losses and sizes for which a model or its risk is easy to get wrong."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import GammaRegressor, LinearRegression, PoissonRegressor, RidgeCV

import drjax
from drjax import learners, losses
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor
from tests.samples import narrowed

X, Y, TARGET, Y_TARGET = narrowed()
RIDGE = partial(learners.ridge, penalty=0.01)


def test_a_loss_given_as_a_function_is_in_the_callers_units():
    def own(y, scores):
        return (y - scores) ** 2

    fit = partial(drjax.fit, X, 100 * Y + 5, TARGET, selection="reweighting")  # no labels are imputed for an own loss
    named, *others = (fit(loss=loss) for loss in ("squared", losses.squared, own))
    for result in others:
        assert_allclose(jax.tree.leaves(result.risk), jax.tree.leaves(named.risk), rtol=1e-4)
        assert "on the target" in str(result)
    assert named.risk.value == pytest.approx(np.mean((named.model(TARGET) - 100 * Y_TARGET - 5) ** 2), rel=0.25)


def test_an_own_loss_may_be_negative_or_undefined_for_negative_labels():
    y, y_target = np.exp(Y / 3), np.exp(Y_TARGET / 3)

    def own(y, scores):
        return jnp.log(y) ** 2 + (y - scores) ** 2 - 10

    result = drjax.fit(X, y, TARGET, loss=own)
    assert result.risk.lower < own(y_target, result.model(TARGET)).mean() < result.risk.upper < -8
    assert result.selection.shares[0] < 0.5


@pytest.mark.parametrize("method", [partial(drjax.fit, x_target=TARGET), partial(drjax.cross_validate, RIDGE), RIDGE])
@pytest.mark.parametrize("labels", [Y + 1e9, Y * 1e20, Y * 1e-20])
def test_labels_that_float32_cant_hold_are_refused_with_a_remedy(method, labels):
    with pytest.raises(ValueError, match=r"float32 lacks the precision.*jax_enable_x64"):
        method(X, labels)


def test_in_float64_they_give_the_shifted_result(x64):
    plain, moved = (drjax.cross_validate(RIDGE, X, labels).risk.value for labels in (Y, Y + 1e9))
    assert moved == pytest.approx(float(plain), rel=1e-5)


@pytest.mark.parametrize("scale", [1e10, 1e-10])
@pytest.mark.parametrize(
    "options", [{}, {"estimator": "control_variate"}, {"estimator": "augmented", "x_target": TARGET}]
)
def test_cross_validation_carries_the_labels_scale(scale, options):
    plain, scaled = (drjax.cross_validate(RIDGE, X, own * Y, np.exp(X[:, 0] / 2), **options).risk for own in (1, scale))
    assert_allclose(np.array(jax.tree.leaves(scaled), float) / scale**2, jax.tree.leaves(plain), rtol=1e-3)


def test_the_penalty_is_chosen_for_all_the_rows(many_calls):
    rng = np.random.default_rng(0)
    x, coef = rng.standard_normal((400_000, 50), np.float32), 0.004 * rng.normal(size=50)
    y = x @ coef + rng.normal(size=len(x))
    reference = RidgeCV(np.logspace(2, 7, 11)).fit(x, y).coef_
    assert ((drjax.fit(x, y, x[:1000]).model.coef - coef) ** 2).sum() < 1.3 * ((reference - coef) ** 2).sum()


def test_and_so_is_a_classifiers():
    rng = np.random.default_rng(1)
    x, coef = rng.standard_normal((200_000, 10), np.float32), 0.015 * rng.normal(size=10)
    y = x @ coef + rng.logistic(size=len(x)) > 0
    assert ((drjax.fit(x, y, None, "logistic").model.coef - coef) ** 2).sum() < 0.3 * (coef**2).sum()


def test_an_svm_with_four_rows_of_one_class_is_not_a_constant():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y, y_target = np.arange(250) < 4, np.arange(250) < 100
        x, target = (rng.normal(size=(250, 4)) + 1.6 * labels[:, None] for labels in (y, y_target))
        model = drjax.fit(x, y, None, "svm").unweighted
        assert np.mean((model(target) > 0) != y_target) < 0.35


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_with_no_penalty_has_the_least_norm(fit_intercept):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 60)) + 0.5, rng.normal(size=30)
    expected = LinearRegression(fit_intercept=fit_intercept).fit(x, y).coef_
    ridge = partial(learners.ridge, fit_intercept=fit_intercept)
    path = learners.ridge_path(x, y, penalties=[0.0, 1.0], fit_intercept=fit_intercept)
    for coef in (
        ridge(x, y, penalty=0.0).coef,
        jax.jit(ridge)(x, y, penalty=0.0).coef,
        ridge(x, y, penalty=1e-12).coef,
        path.coef[0],
    ):
        assert_allclose(coef, expected, atol=5e-3)


def test_a_column_of_ones_can_stand_in_for_the_intercept():
    model = learners.ridge(np.column_stack([X, np.ones(600)]), Y, penalty=0.0, fit_intercept=False)
    assert_allclose(model(np.column_stack([X, np.ones(600)])), LinearRegression().fit(X, Y).predict(X), atol=1e-3)


def test_a_row_far_from_the_source_has_no_finite_interval_and_keeps_every_class():
    rows = np.array([[100, 100, 100, 100], [0, 0, -50, 0], [0.8, 0, 0, 0]])
    for target in (TARGET, None):
        widths = np.ptp(DoublyRobustRegressor().fit(X, Y, X_target=target).predict_interval(rows), axis=1)
        assert np.isinf(widths).tolist() == [True, True, False]
    assert DoublyRobustClassifier().fit(X, Y > 1, X_target=TARGET).predict_set(rows[:2]).all()


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize(
    "base",
    [
        PoissonRegressor(alpha=1e-3),
        GammaRegressor(alpha=1e-3),
        HistGradientBoostingRegressor(loss="poisson", max_iter=10),
    ],
)
def test_regressors_of_positive_labels_work(base, offset):
    y, y_target = (offset + 1 + np.random.default_rng(0).poisson(1 + 3 * own[:, 0] ** 2) for own in (X, TARGET))
    predictions = DoublyRobustRegressor(base).fit(X, y, X_target=TARGET).predict(TARGET)
    assert predictions.min() > 0
    assert np.mean((predictions - y_target) ** 2) < 1.02 * np.mean((base.fit(X, y).predict(TARGET) - y_target) ** 2)


@pytest.mark.parametrize("scale", [1e12, 1e-9, 1e-15])
def test_the_callers_regressor_carries_the_labels_scale(scale):
    plain, scaled = (DoublyRobustRegressor(LinearRegression()).fit(X, own * Y, X_target=TARGET) for own in (1, scale))
    assert_allclose(scaled.predict(TARGET) / scale, plain.predict(TARGET), atol=1e-3)
    assert_allclose(np.array(jax.tree.leaves(scaled.risk_)) / scale**2, jax.tree.leaves(plain.risk_), rtol=1e-2)


def test_the_key_reaches_an_estimator_given_as_a_function():
    def own(x, target, key=None):
        return drjax.weights.ulsif(x, target, key=key)

    by_name, *others = (
        drjax.fit(X, Y, TARGET, weights=given, key=jax.random.key(3)) for given in ("ulsif", drjax.weights.ulsif, own)
    )
    for result in others:
        assert_allclose(result.weights.values, by_name.weights.values)
    assert not np.allclose(drjax.weights.ulsif(X, TARGET).values, by_name.weights.values)


def test_integers_and_booleans_count_as_floats():
    assert losses.squared(np.uint8([200]), np.uint8([100])) == 10_000
    assert losses.absolute(np.uint8([100]), np.uint8([200])) == 100
    assert losses.hinge([0], np.uint8([2])) == 3
    for encode in (lambda x: np.clip(30 * x + 128, 0, 255).astype(np.uint8), lambda x: x > 0.5):
        x, target = encode(X), encode(TARGET)
        found, expected = (
            drjax.cross_validate(RIDGE, x.astype(kind), Y, estimator="augmented", x_target=target.astype(kind), jit=jit)
            for kind, jit in ((x.dtype, False), (float, True))
        )
        assert found.risk.value == pytest.approx(float(expected.risk.value), rel=1e-3)
