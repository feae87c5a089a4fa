"""Tables and models as people have them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import drjax
from drjax import estimators, plots
from tests.samples import narrowed

X, Y, TARGET, Y_TARGET = narrowed()


def test_a_column_may_have_the_name_of_a_method():
    source, target = (
        pd.DataFrame(rows, columns=["collect", "column_names", "toarray", "to_frame"]) for rows in (X, TARGET)
    )
    expected = drjax.fit(X, Y, TARGET).model(TARGET)
    shuffled = target.iloc[:, ::-1]
    assert_allclose(drjax.fit(source, Y, shuffled).model(shuffled), expected, atol=1e-4)
    assert_allclose(
        estimators.DoublyRobustRegressor().fit(source, Y, X_target=shuffled).predict(shuffled), expected, atol=1e-4
    )


@pytest.mark.parametrize("metric", ["accuracy", "log_loss"])
def test_a_function_may_give_probabilities_or_logits(metric):
    model = LogisticRegression().fit(TARGET, Y_TARGET > 1)
    expected = estimators.evaluate(model, X, Y > 1, TARGET, metric)
    for function in (model.predict_proba, lambda rows: model.predict_proba(rows)[:, 1], model.decision_function):
        found = estimators.evaluate(function, X, Y > 1, TARGET, metric)
        assert (found.value, found.source) == pytest.approx((expected.value, expected.source), rel=1e-3)


def test_a_poisson_model_is_scored_on_its_means():
    counts, target_counts = np.random.default_rng(0).poisson(20 * np.exp([X[:, 0] / 3, TARGET[:, 0] / 3]))
    model = drjax.learners.glm(X, counts, penalty=1e-4)
    found = estimators.evaluate(model, X, counts, TARGET)
    assert found.source == pytest.approx(np.mean((np.exp(model(X)) - counts) ** 2), rel=1e-4)
    assert found.lower < np.mean((np.exp(model(TARGET)) - target_counts) ** 2) < found.upper


def test_text_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match="y == 'yes'"):
        estimators.target_mean(X, np.where(Y > 1, "yes", "no"), TARGET)
    frame = pd.DataFrame({"age": X[:, 0], "town": np.where(Y > 1, "north", "south")})
    with pytest.raises(ValueError, match="get_dummies"):
        drjax.augmented_fit(frame, Y, frame)


def test_equal_means_dont_pass_for_equal_spreads():
    target = np.c_[0.3 * X[::-1, :1], TARGET[:, 1:3], np.ones(600)]
    source = np.c_[X[:, :3], np.ones(600)]
    weights = drjax.weights.entropy(source, target)
    found = drjax.diagnostics.diagnose(source, target, weights)
    weighted = np.cov(source[:, :3].T, aweights=weights.values, ddof=0).diagonal() ** 0.5
    assert_allclose(found.balance.spread_after, [*target[:, :3].std(axis=0) / weighted, 1], rtol=1e-3)
    assert "Spreads differ most in x0: the target's standard deviation is 0.30 " in str(found)


def test_the_selection_path_shows_the_outcome_models_share():
    result = drjax.fit(X, Y, TARGET, "auto")
    share = float(result.selection.outcome_share)
    labels = plots.selection_path(result).get_legend_handles_labels()[1]
    plt.close("all")
    assert share > 0.8
    assert {f"outcome model ({share:.0%})", f"unweighted ({1 - share:.0%})"} <= set(labels)


def test_linear_estimators_have_named_coefficients():
    source, target = (
        pd.DataFrame({"age": rows[:, 1], "town": np.where(rows[:, 2] > 0, "n", "s")}) for rows in (X, TARGET)
    )
    encoded = pd.get_dummies(target, prefix_sep="=").astype(float)
    regressor = estimators.DoublyRobustRegressor().fit(source, Y + 1e6, X_target=target)
    classifier = estimators.DoublyRobustClassifier().fit(source, Y > 1, X_target=target)
    assert list(regressor.encoded_names_) == list(classifier.encoded_names_) == list(encoded)
    assert_allclose(encoded @ regressor.coef_ + regressor.intercept_, regressor.predict(target), rtol=0, atol=1e-4)
    assert_allclose(
        encoded @ classifier.coef_[0] + classifier.intercept_, classifier.decision_function(target), atol=1e-4
    )
    assert not hasattr(estimators.DoublyRobustRegressor("auto").fit(X, Y), "coef_")


def test_rows_of_no_weight_get_no_blame():
    source = pd.DataFrame({"age": X[:, 0], "town": "north", "job": "nurse"})
    rows = np.arange(600)
    target = source.assign(town=np.where(rows < 300, "south", "north"), job=np.where(rows >= 560, "cook", "nurse"))
    with pytest.warns(drjax.OverlapWarning) as caught:
        estimators.ImportanceWeights().fit(source, X_target=target, target_weight=1.0 * (rows >= 300))
    assert "'cook' in column 'job'" in str(caught[0].message)
    assert not [warning for warning in caught if "town" in str(warning.message)]


def test_coefficients_have_a_row_for_each_of_several_classes():
    model = estimators.DoublyRobustClassifier().fit(X, np.digitize(Y, [0.5, 2]), X_target=TARGET)
    assert_allclose(TARGET @ model.coef_.T + model.intercept_, model.decision_function(TARGET), atol=1e-4)


def test_autos_summary_names_the_relevant_columns():
    source, target = (pd.DataFrame(rows, columns=["dose", "age", "noise", "more noise"]) for rows in (X, TARGET))
    model = estimators.DoublyRobustRegressor("auto").fit(source, Y, X_target=target)
    relevance = model.result_.selection.relevance
    assert relevance.shape == (4,)
    assert relevance[:2].sum() > 0.9
    assert f"outcome model: dose {relevance[0]:.0%}, age {relevance[1]:.0%}" in model.summary()
