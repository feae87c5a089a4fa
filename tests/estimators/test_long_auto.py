"""`auto` on a long table: more centres, and a column from boosted trees."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import drjax
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor, _stacking

RNG = np.random.default_rng(0)
X, TARGET = RNG.normal(size=(2, 2000, 4))
NOISE = RNG.normal(size=2000)


def test_the_centres_grow_with_the_rows():
    def truth(x):
        return np.sin(2 * x[:, 0] + 2 * x[:, 1]) * np.cos(2 * x[:, 2])

    grown, fixed = (drjax.learners.outcome(X, truth(X) + 0.1 * NOISE, centres=centres) for centres in (None, 128))
    errors = [np.mean((model(TARGET) - truth(TARGET)) ** 2) for model in (grown, fixed)]
    assert errors[0] < 0.8 * errors[1]


def test_trees_add_the_steps_that_kernels_miss_and_the_risk_holds(monkeypatch):
    def truth(x):
        return 2.0 * (np.floor(3 * x[:, 0]) % 2) + x[:, 1]

    y, target = truth(X) + 0.3 * NOISE, TARGET * [0.7, 1, 1, 1]
    source, frame = (pd.DataFrame(rows, columns=list("abcd")) for rows in (X, target))
    alone = DoublyRobustRegressor("auto").fit(source, y, X_target=frame)
    monkeypatch.setattr(_stacking, "LEAST_ROWS", 2000)
    model = DoublyRobustRegressor("auto").fit(source, y, X_target=frame)
    boosting = HistGradientBoostingRegressor(early_stopping=True, random_state=0).fit(source, y)
    error, *others = (0.09 + np.mean((fit.predict(frame) - truth(target)) ** 2) for fit in (model, alone, boosting))
    assert error < min(0.8 * others[0], others[1])
    assert model.risk_.lower < error < model.risk_.upper
    assert "outcome model: boosted trees" in model.summary()
    assert list(model.encoded_names_) == list("abcd")
    assert_allclose(model.weights_, alone.weights_, rtol=1e-4)
    assert_allclose(pickle.loads(pickle.dumps(model)).result_.model(frame.iloc[:, ::-1]), model.predict(frame))
    assert np.isfinite(model.predict_interval(frame[:5])).all()


@pytest.mark.parametrize("loss", ["squared", "poisson", "log"])
@pytest.mark.parametrize("grouped", [False, True])
def test_copies_and_groups_dont_leak_into_the_trees_scores(loss, grouped):
    units = np.repeat(np.arange(200), 10)
    x, y = X[units] + grouped * 1e-3 * TARGET, 1.0 * (NOISE[units] > 0)
    _, source = _stacking.stack(x, y, None, units if grouped else None, loss, None, None)
    assert abs(np.corrcoef(source[:, 0], y)[0, 1]) < 0.25


def test_a_single_event_leaves_the_trees_out():
    assert _stacking.stack(X, 1.0 * (np.arange(2000) == 0), None, None, "log", None, None) is None


def test_many_classes_get_a_column_each_even_if_one_has_a_single_row(monkeypatch):
    y, y_target = ((np.floor(5 * x[:, 0] + 0.1 * NOISE) % 3).astype(int) for x in (X, TARGET))
    y[0] = 3
    alone = DoublyRobustClassifier("auto").fit(X, y, X_target=TARGET)
    monkeypatch.setattr(_stacking, "LEAST_ROWS", 2000)
    model = DoublyRobustClassifier("auto").fit(X, y, X_target=TARGET)
    stacked, plain = (log_loss(y_target, fit.predict_proba(TARGET), labels=range(4)) for fit in (model, alone))
    assert stacked < 0.8 * plain
    assert model.risk_.lower < stacked < model.risk_.upper
    monkeypatch.setattr(_stacking, "MOST_CLASS_COLUMNS", 15)
    assert "boosted trees" not in DoublyRobustClassifier("auto").fit(X, y, X_target=TARGET).summary()


def test_the_trees_folds_follow_the_key_and_ignore_rows_of_no_weight():
    y, weights = X[:, 0] + NOISE, 1.0 * (np.arange(2000) < 1500)
    whole, other_key, trimmed = (
        _stacking.stack(X[:rows], y[:rows], weights[:rows], None, "squared", None, jax.random.key(seed))[1][:1500]
        for rows, seed in ((2000, 0), (2000, 1), (1500, 0))
    )
    assert_allclose(whole, trimmed)
    assert abs(whole - other_key).max() > 0.1


def test_trees_are_left_out_where_they_would_blur_a_smooth_fit(monkeypatch):
    y = np.sin(X[:, 0] + X[:, 1]) * X[:, 2] + 0.1 * NOISE
    alone = DoublyRobustRegressor("auto").fit(X, y, X_target=TARGET)
    monkeypatch.setattr(_stacking, "LEAST_ROWS", 2000)
    assert_allclose(DoublyRobustRegressor("auto").fit(X, y, X_target=TARGET).predict(TARGET), alone.predict(TARGET))
