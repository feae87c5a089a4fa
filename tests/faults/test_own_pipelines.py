"""The caller's estimator sees the caller's frame, is refitted whole in each fold, and behaves as it does alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import drjax
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor, _foreign
from tests.samples import narrowed

X, Y, TARGET, Y_TARGET = narrowed()
SOURCE_FRAME, TARGET_FRAME = (pd.DataFrame(rows, columns=list("abcd")) for rows in (X, TARGET))


def one_hot(columns):
    return make_column_transformer((OneHotEncoder(sparse_output=False), columns), remainder="passthrough")


def test_integer_columns_stay_integers_and_a_rare_code_is_no_error():
    codes = np.append(np.arange(599) % 6, 9)
    frame = SOURCE_FRAME[["a", "b", "c"]].assign(code=codes)
    y = np.sin(2.0 * codes) + 0.01 * X[:, 3]
    own = make_pipeline(one_hot(make_column_selector(dtype_include="int64")), Ridge(1e-3))
    model = DoublyRobustRegressor(own).fit(frame, y, X_target=frame[frame["a"] > -1])
    assert model.score(frame, y) > 0.99
    assert_allclose(
        DoublyRobustRegressor(own).fit(frame, y).predict(frame), own.fit(frame, y).predict(frame), atol=1e-4
    )


def test_a_selection_beside_a_text_column_is_refitted_in_each_fold():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 120))).add_prefix("x").assign(town=rng.choice(["north", "south"], 100))
    y = rng.normal(size=100)
    first = make_column_transformer(
        (OneHotEncoder(), ["town"]), (SelectKBest(f_regression, k=15), list(frame.columns[:-1]))
    )
    model = DoublyRobustRegressor(make_pipeline(first, LinearRegression())).fit(frame, y)
    assert model.risk_.value > y.var()


MEMBERS = [("line", LogisticRegression()), ("bayes", GaussianNB())]
SEARCH = GridSearchCV(make_pipeline(StandardScaler(), GaussianNB()), {"gaussiannb__var_smoothing": [1e-9, 1]}, cv=2)


@pytest.mark.parametrize("own", [VotingClassifier(MEMBERS, voting="soft"), StackingClassifier(MEMBERS, cv=2), SEARCH])
def test_an_estimator_of_estimators_works(own):
    model = DoublyRobustClassifier(own).fit(SOURCE_FRAME, Y > 1, X_target=TARGET_FRAME)
    alone = clone(own).fit(SOURCE_FRAME, Y > 1).predict_proba(TARGET_FRAME)[:, 1]
    unweighted = 1 / (1 + np.exp(-model.result_.unweighted(TARGET_FRAME)))
    assert abs(unweighted - alone).mean() < 0.03  # inner folds depend on the rows' order
    assert model.score(TARGET_FRAME, Y_TARGET > 1) > np.mean((alone > 0.5) == (Y_TARGET > 1)) - 0.01


def test_a_constraint_may_name_a_column():
    own = HistGradientBoostingRegressor(max_iter=10, monotonic_cst={"a": 1})
    model = DoublyRobustRegressor(own).fit(SOURCE_FRAME, Y, X_target=TARGET_FRAME)
    along = pd.DataFrame({"d": 0.0, "c": 0.0, "b": 0.0, "a": np.linspace(-2, 2, 20)})
    assert (np.diff(model.predict(along)) >= -1e-6).all()


def test_a_pickle_of_steps_that_took_centred_numbers_still_predicts():
    line = LinearRegression().fit(SOURCE_FRAME, Y)
    stored = _foreign._Fitted([line], None)
    vars(stored).update(columns=tuple("abcd"), origin=np.full(4, 5.0))
    assert_allclose(pickle.loads(pickle.dumps(stored))(X - 5), line.predict(SOURCE_FRAME))


def test_fit_hands_its_own_rows_to_the_callers_learner():
    def by_name(x, y, weights, penalty, mask, prior=None):
        slope = np.average((y / x["size"])[np.asarray(mask)], weights=np.asarray(weights)[np.asarray(mask)])
        return lambda rows: slope * rows["size"].to_numpy()

    source, target = (pd.DataFrame({"name": "text", "size": np.exp(rows[:, 0])}) for rows in (X, TARGET))
    options = {"jit": False, "standardize": False, "penalties": [0.0], "correction_penalties": [0.0]}
    result = drjax.fit(X, 3 * source["size"], TARGET, by_name, learner_rows=(source, target), **options)
    assert_allclose(result.model(target), 3 * target["size"], rtol=1e-4)
    with pytest.raises(ValueError, match="600 and 600 rows"):
        drjax.fit(X, Y, TARGET, by_name, learner_rows=(source, target[:5]), **options)
    with pytest.raises(ValueError, match="jit=False"):
        drjax.fit(X, Y, TARGET, learner_rows=(source, target))
