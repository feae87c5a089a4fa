import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import drjax
from drjax.estimators import (
    DoublyRobustClassifier,
    DoublyRobustRegressor,
    ImportanceWeights,
    ShiftPipeline,
    shift_scorer,
)
from tests.samples import curved, share_effective, shifted

X, Y, X_TARGET, Y_TARGET = curved()


@pytest.fixture(scope="module")
def regressor():
    return DoublyRobustRegressor().fit(X, Y, X_target=X_TARGET)


def test_the_regressor_is_fit_with_attributes(regressor):
    result = drjax.fit(X, Y, X_TARGET)
    assert_allclose(regressor.predict(X_TARGET), result.model(X_TARGET), atol=1e-5)
    assert_allclose(regressor.weights_, result.weights.values, rtol=1e-5)
    assert regressor.effective_sample_size_ == pytest.approx(500 * share_effective(regressor.weights_))
    assert regressor.risk_.value == pytest.approx(float(result.risk.value), rel=1e-4)
    assert result.choice in regressor.summary()
    assert_allclose(DoublyRobustRegressor().fit(X, Y).predict(X), result.unweighted(X), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict_interval(X), regressor.predict_interval(X))


def test_prediction_intervals_cover_the_target():
    covered = []
    for seed in range(10):
        x, y, x_target, y_target = curved(seed=seed)
        lower, upper = DoublyRobustRegressor().fit(x, y, X_target=x_target).predict_interval(x_target, alpha=0.2).T
        covered.append((lower <= y_target) & (y_target <= upper))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.04)


def test_labels_with_a_large_offset_keep_their_digits(regressor):
    shifted = DoublyRobustRegressor().fit(X, Y + 1.7e9, X_target=X_TARGET)
    assert_allclose(shifted.predict(X_TARGET) - 1.7e9, regressor.predict(X_TARGET), atol=1e-3)


def test_sample_weights_of_zero_delete_rows_and_others_are_not_counted_twice():
    kept = np.arange(500) % 20 > 0
    weighted = DoublyRobustRegressor().fit(X, np.where(kept, Y, 1e3), kept, X_target=X_TARGET)
    deleted = DoublyRobustRegressor().fit(X[kept], Y[kept], X_target=X_TARGET)
    assert_allclose(weighted.predict(X_TARGET), deleted.predict(X_TARGET), atol=1e-3)
    tilted = ImportanceWeights().fit(X, sample_weight=np.exp(0.5 * X[:, 1]), X_target=X_TARGET)
    assert np.mean(tilted.weights_ * X[:, 1]) == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize(
    "names", [np.array([-1, 0, 1]), np.array(["low", "mid", "top"], object), np.array([False, True])]
)
def test_the_classifier_keeps_any_labels_and_gains(names):
    y, y_target = (names[np.digitize(labels, [1, 2][: len(names) - 1])] for labels in (Y, Y_TARGET))
    model = DoublyRobustClassifier().fit(X, y, X_target=X_TARGET)
    assert_array_equal(model.classes_, names)
    assert np.mean(model.predict(X_TARGET) == y_target) > 0.75
    loss = log_loss(y_target, model.predict_proba(X_TARGET))
    assert (
        model.risk_.lower
        < loss
        < min(model.risk_.upper, log_loss(y_target, DoublyRobustClassifier().fit(X, y).predict_proba(X_TARGET)))
    )
    assert model.predict_set(X_TARGET)[y_target[:, None] == names].mean() == pytest.approx(0.9, abs=0.06)


def test_the_svm_gives_calibrated_probabilities():
    model = DoublyRobustClassifier("svm").fit(X, Y > 1, X_target=X_TARGET)
    chances = model.predict_proba(X_TARGET)
    assert chances.max(axis=1).mean() == pytest.approx(model.score(X_TARGET, Y_TARGET > 1), abs=0.06)


def test_the_target_goes_through_a_pipelines_transformers(regressor):
    def steps():
        return [
            ("stretch", FunctionTransformer(lambda x: 9 * x + 50)),
            ("scale", StandardScaler()),
            ("model", DoublyRobustRegressor()),
        ]

    own = ShiftPipeline(steps()).fit(X, Y, X_target=X_TARGET)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = Pipeline(steps(), transform_input=["X_target"])
        routed[-1].set_fit_request(X_target=True)
        routed.fit(X, Y, X_target=X_TARGET)
    for pipeline in (own, routed):
        assert_allclose(pipeline.predict(X_TARGET), regressor.predict(X_TARGET), atol=1e-3)
    assert_allclose(own.predict_interval(X_TARGET), regressor.predict_interval(X_TARGET), atol=1e-2)


def test_grid_search_with_the_shift_scorer_prefers_the_corrected_model():
    def ignore(x_source, x_target):
        return drjax.weights.gaussian(x_source, x_target, shrinkage=1.0)

    pipeline = ShiftPipeline([("scale", StandardScaler()), ("model", DoublyRobustRegressor())])
    rows = np.arange(500)
    folds = [(rows[rows % 10 != fold], rows[rows % 10 == fold]) for fold in range(3)]
    found = GridSearchCV(pipeline, {"model__weights": [ignore, "auto"]}, scoring=shift_scorer(X, X_TARGET), cv=folds)
    assert found.fit(X, Y, X_target=X_TARGET[:490]).best_params_ == {"model__weights": "auto"}


def test_the_weights_reach_the_score():
    model, weights = Ridge().fit(X, Y), ImportanceWeights().fit(X, X_target=X_TARGET).weights_
    expected = mean_squared_error(Y, model.predict(X), sample_weight=weights)
    assert shift_scorer(X, X_TARGET)(model, X, Y) == pytest.approx(-expected, rel=1e-4)


@pytest.mark.parametrize(
    ("base", "most"), [(LinearRegression(), 0.4), (HistGradientBoostingRegressor(max_iter=10, max_depth=2), 0.8)]
)
def test_any_weighted_regressor_can_be_the_learner(base, most):
    model = DoublyRobustRegressor(base).fit(X, Y, X_target=X_TARGET)
    plain = sklearn.clone(base).fit(X.astype(np.float32), Y)
    assert_allclose(model.result_.unweighted(X), plain.predict(X.astype(np.float32)), atol=1e-3)
    errors = [mean_squared_error(Y_TARGET, fitted.predict(X_TARGET)) for fitted in (model, plain)]
    assert errors[0] < most * errors[1]
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (DoublyRobustRegressor(KNeighborsRegressor()), {}, "sample_weight"),
        (DoublyRobustRegressor("svm"), {}, "DoublyRobustClassifier"),
        (DoublyRobustClassifier("ridge"), {}, "learner is 'ridge'"),
        (DoublyRobustRegressor(), {"X_target": X[:1]}, "X_target has only 1 row"),
        (DoublyRobustRegressor(), {"X_target": X[:, :2]}, "X_target has 2"),
        (DoublyRobustRegressor(), {"X_target": X * np.nan}, "X_target has NaN"),
        (DoublyRobustRegressor(), {"sample_weight": -np.ones(500)}, "sample_weight has negative"),
    ],
)
def test_bad_input_is_named(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, **data)


def test_a_pickle_holds_the_diagnostics_but_not_the_rows():
    source, target, _ = shifted(2000, 8)
    stored = pickle.dumps(ImportanceWeights().fit(source, X_target=target))
    assert source[0].tobytes() not in stored
    assert target[0].tobytes() not in stored
    assert pickle.loads(stored).diagnostics_.shift.p_value < 0.01
