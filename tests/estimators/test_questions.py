"""An existing model's score, a mean from raw frames, the caller's classifier, and sets for each class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import drjax
from drjax.estimators import DoublyRobustClassifier, DoublyRobustRegressor, evaluate, target_mean
from tests.samples import narrowed

KINDS = np.array(["ant", "bee", "fly"])


def population(seed, shift=0.0, width=1.0, rows=600):
    """A frame with text; and real, binary and three-class labels that are harder to tell where `a` is large."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(shift, width, rows), rng.normal(size=rows)
    frame = pd.DataFrame({"a": a, "b": b, "town": rng.choice(["north", "south"], rows)})
    signal = 4 * b * np.tanh(1.2 - a) + (frame["town"] == "north")
    three = (np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    real = signal + rng.normal(size=rows)
    return frame, {
        "real": real,
        "binary": np.where(signal > rng.logistic(size=rows), "yes", "no"),
        "three": KINDS[three],
    }


(TRAINING, TRAINING_Y), (X, Y), (TARGET, TARGET_Y) = population(0), population(1), population(2, 0.8, 0.5)


def pipeline(last):
    columns = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["a", "b"]))
    return make_pipeline(columns, last)


@pytest.mark.parametrize(
    ("labels", "metric", "scorer"),
    [
        ("real", "squared_error", "neg_mean_squared_error"),
        ("real", "absolute_error", "neg_mean_absolute_error"),
        ("binary", "accuracy", "accuracy"),
        ("binary", "log_loss", "neg_log_loss"),
        ("binary", "roc_auc", "roc_auc"),
        ("three", "brier", "neg_brier_score"),
        ("three", "roc_auc", "roc_auc_ovr"),
    ],
)
def test_evaluate_finds_the_targets_score_and_reports_scikit_learns_on_the_source(labels, metric, scorer):
    model = pipeline(LinearRegression() if labels == "real" else LogisticRegression()).fit(TRAINING, TRAINING_Y[labels])
    found = evaluate(model, X, Y[labels], X_target=TARGET[["town", "b", "a"]], metric=metric)
    large, large_y = population(3, 0.8, 0.5, 50_000)
    source, truth = (abs(metrics.get_scorer(scorer)(model, *own)) for own in ((X, Y[labels]), (large, large_y[labels])))
    assert found.source == pytest.approx(source)
    assert found.lower < truth < found.upper < found.lower + 0.6 * truth
    assert abs(found.value - truth) < abs(source - truth)


def test_evaluate_takes_a_drjax_model_survey_weights_and_groups():
    x, y, x_target, y_target = narrowed()
    model, own = drjax.learners.logistic(*narrowed(1)[:1], narrowed(1)[1] > 1, penalty=0.01), 1.0 + (x[:, 1] > 0)
    found = evaluate(
        model, x, y > 1, x_target, sample_weight=own, target_weight=x_target[:, 1] > 0, groups=np.arange(600) // 2
    )
    assert found.source == pytest.approx(np.average((model(x) > 0) == (y > 1), weights=own))
    assert found.lower < np.mean(((model(x_target) > 0) == (y_target > 1))[x_target[:, 1] > 0]) < found.upper


def test_without_overlap_the_intervals_admit_it():
    model = pipeline(LogisticRegression()).fit(TRAINING, TRAINING_Y["binary"])
    for metric in ("accuracy", "roc_auc"):
        with pytest.warns(drjax.OverlapWarning):
            found = evaluate(model, X, Y["binary"], TARGET.assign(a=TARGET["a"] + 20), metric)
        assert_allclose([found.lower, found.upper], [0, 1], atol=1e-6)
    with pytest.warns(drjax.OverlapWarning):
        assert target_mean(X, Y["real"], TARGET.assign(town="east")).lower == -np.inf


def test_a_mean_from_raw_frames_keeps_the_digits_of_far_labels():
    found = target_mean(X, 1e9 + X["a"] ** 2, X_target=TARGET)
    assert found.lower < 1e9 + (TARGET["a"] ** 2).mean() < found.upper < found.lower + 0.2


@pytest.mark.parametrize(
    ("last", "labels", "metric", "message"),
    [
        (LogisticRegression(), Y["binary"], "f1", "metric is 'f1'. Choose"),
        (LogisticRegression(), Y["binary"], "squared_error", "fitted is a classifier"),
        (LogisticRegression(), Y["binary"] == "yes", "accuracy", "none of the model's classes"),
        (RidgeClassifier(), Y["binary"], "log_loss", "no predict_proba"),
    ],
)
def test_a_question_that_does_not_suit_the_model_is_named(last, labels, metric, message):
    with pytest.raises(ValueError, match=message):
        evaluate(pipeline(last).fit(TRAINING, TRAINING_Y["binary"]), X, labels, TARGET, metric)


@pytest.mark.parametrize("labels", ["binary", "three"])
def test_the_callers_pipeline_is_itself_without_a_target_and_better_with_one(labels):
    own = pipeline(LogisticRegression())
    plain, corrected = (DoublyRobustClassifier(own).fit(X, Y[labels], X_target=rows) for rows in (None, TARGET))
    assert_allclose(plain.predict_proba(TARGET), own.fit(X, Y[labels]).predict_proba(TARGET), atol=2e-3)
    before, after = (metrics.log_loss(TARGET_Y[labels], model.predict_proba(TARGET)) for model in (plain, corrected))
    assert corrected.risk_.lower < after < min(0.97 * before, corrected.risk_.upper)
    assert set(corrected.predict(TARGET)) == set(Y[labels])
    assert "standardscaler__a" in corrected.summary()
    assert list(corrected.feature_names_in_) == list(X)


def test_a_pipelines_selection_is_refitted_in_each_fold():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 120)), rng.normal(size=100)
    model = DoublyRobustRegressor(make_pipeline(SelectKBest(lambda x, y: abs(y @ x), k=15), LinearRegression()))
    assert model.fit(x, y).risk_.value > y.var()


def test_a_pipeline_sees_only_real_rows_in_their_own_units():
    own = make_pipeline(FunctionTransformer(np.log), LinearRegression())
    x = pd.DataFrame({"size": np.exp(X["a"]), "year": 20_000 + X["b"]})
    expected = own.fit(x, Y["real"]).predict(x[:7])
    assert_allclose(DoublyRobustRegressor(own).fit(x, Y["real"]).predict(x[:7]), expected, atol=1e-3)


def test_a_classifier_without_sample_weight_is_refused_and_one_with_margins_is_not():
    with pytest.raises(ValueError, match=r"KNeighborsClassifier.*takes sample_weight"):
        DoublyRobustClassifier(pipeline(KNeighborsClassifier())).fit(X, Y["binary"], X_target=TARGET)
    lonely = np.where(np.arange(600) == 0, "maybe", Y["binary"])
    model = DoublyRobustClassifier(RidgeClassifier()).fit(X, lonely, X_target=TARGET)
    assert model.risk_.lower < np.mean(model.predict(TARGET) != TARGET_Y["binary"]) < model.risk_.upper


def test_sets_cover_a_rare_class_too():
    def draw(seed, shift, rows):
        rng = np.random.default_rng(seed)
        x = rng.normal(shift, 1, (rows, 2))
        return x, rng.random(rows) < expit(x[:, 0] - 3)

    x_target, rare = draw(0, 0.3, 8000)
    model = DoublyRobustClassifier(weights="gaussian").fit(*draw(1, 0, 2000), X_target=x_target[:2000])
    by_class, on_average = model.predict_set(x_target), model.predict_set(x_target, per_class=False)
    assert_allclose([by_class[~rare, 0].mean(), by_class[rare, 1].mean()], 0.9, atol=0.05)
    assert on_average[rare, 1].mean() < 0.3


@pytest.mark.parametrize("rows", [5, 15])
def test_sets_cover_a_class_of_a_few_rows(rows):
    def draw(rng, members):
        y = np.arange(600) < members
        return rng.normal(size=(600, 2)) + 2 * y[:, None], y

    covered = []
    for rng in map(np.random.default_rng, range(20)):
        model = DoublyRobustClassifier().fit(*draw(rng, rows))
        covered.append(model.predict_set(draw(rng, 600)[0])[:, 1].mean())
    assert np.mean(covered) >= 0.9


def test_a_poisson_regressor_predicts_means():
    counts = np.random.default_rng(0).poisson(50 * np.exp(X["b"] / 3))
    model = DoublyRobustRegressor("glm").fit(X, counts, X_target=TARGET)
    assert_allclose(model.predict(TARGET), 50 * np.exp(TARGET["b"] / 3), rtol=0.08)
