"""Tables as people have them: each gives the clean result, or an error that names the column and the value."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import drjax
from drjax.estimators import DoublyRobustRegressor, ImportanceWeights, ShiftPipeline, shift_scorer
from tests.samples import narrowed

X, Y, X_TARGET, _ = narrowed()


def people(x, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": x[:, 0],
            "price": x[:, 1].round(2),
            "city": rng.choice(["Rome", "Oslo"], len(x)),
            "zip": rng.choice(["02134", "10001"], len(x)),
            "wait": pd.to_timedelta(x[:, 2] + 9, "min"),
        }
    )


SOURCE, TARGET = people(X, 0), people(X_TARGET, 1)
LABELS = Y + 2 * (SOURCE.city == "Rome") + (SOURCE.zip == "02134")


@pytest.fixture(scope="module")
def model():
    return DoublyRobustRegressor().fit(SOURCE, LABELS, X_target=TARGET)


def with_cell(frame, column, value, kind=object):
    cells = frame[column].astype(kind).to_numpy(object, copy=True)
    cells[3] = value
    return frame.assign(**{column: cells})


@pytest.mark.parametrize("spelling", ["rome", "Rome ", " ROME"])
def test_other_spellings_of_a_category_are_that_category(model, spelling):
    target = TARGET.replace({"city": {"Rome": spelling}})
    assert_allclose(model.predict_interval(target), model.predict_interval(TARGET))
    assert_allclose(DoublyRobustRegressor().fit(SOURCE, LABELS, X_target=target).predict(TARGET), model.predict(TARGET))


def test_categories_that_differ_in_capitals_within_the_source_stay_apart():
    source = SOURCE.replace({"city": {"Rome": "Aa", "Oslo": "aa"}})
    fitted = DoublyRobustRegressor().fit(source, LABELS)
    assert np.mean(
        fitted.predict(source.assign(city="Aa")) - fitted.predict(source.assign(city="aa"))
    ) == pytest.approx(2, abs=0.3)
    with pytest.raises(ValueError, match=r"'city' has the value 'AA'"):
        fitted.predict(source.assign(city="AA"))


@pytest.mark.parametrize(("column", "value"), [("city", "Pune"), ("city", None), ("age", np.nan)])
def test_a_new_value_warns_and_gets_an_infinite_interval(model, column, value):
    with pytest.warns(drjax.OverlapWarning, match=f"1 row.*column '{column}'"):
        widths = np.ptp(model.predict_interval(with_cell(TARGET, column, value)), axis=1)
    assert np.flatnonzero(np.isinf(widths)).tolist() == [3]


def test_new_names_in_a_column_of_names_are_ordinary():
    source, target = (
        frame.assign(name=[f"{side} {row}" for row in range(600)]) for frame, side in ((SOURCE, "a"), (TARGET, "b"))
    )
    assert np.isfinite(DoublyRobustRegressor().fit(source, LABELS, X_target=target).predict_interval(target)).all()


@pytest.mark.parametrize("levels", [1, 15])
def test_a_quarter_of_the_target_in_new_levels_is_named_and_the_risk_admits_it(levels):
    target = TARGET.assign(
        city=np.where(np.arange(600) < 150, [f"new {row % levels}" for row in range(600)], TARGET.city)
    )
    with pytest.warns(drjax.OverlapWarning, match="city"):
        assert DoublyRobustRegressor().fit(SOURCE, LABELS, X_target=target).risk_.upper == np.inf


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (with_cell(SOURCE, "price", "?"), r"'price'.*'\?'"),
        (with_cell(SOURCE, "price", "?", str), r"'price'.*'\?'"),
        (SOURCE.astype({"price": str}), "'price' holds numbers as text"),
        (with_cell(SOURCE, "wait", "n/a"), "'wait'.*'n/a'"),
        (SOURCE.rename(columns={"zip": "age"}), r"repeats a column name: \['age'\]"),
        (pl.from_pandas(SOURCE).lazy(), r"lazy frame.*collect\(\)"),
    ],
)
def test_a_stray_cell_or_a_bad_table_is_named_in_the_source_and_in_the_target(frame, message):
    with pytest.raises(ValueError, match=f"^X.*{message}"):
        DoublyRobustRegressor().fit(frame, LABELS, X_target=TARGET)
    with pytest.raises(ValueError, match=r"^X_target.*('price'|'wait'|'age'|lazy)"):
        DoublyRobustRegressor().fit(SOURCE, LABELS, X_target=frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [(TARGET.astype({"zip": int}), "'zip'.*value 2134"), (TARGET.assign(wait=9.5), r"'wait'.*durations.*9\.5")],
)
def test_a_column_of_another_kind_is_named(model, frame, message):
    with pytest.raises(ValueError, match=message):
        model.predict(frame)
    with pytest.raises(ValueError, match=message):
        DoublyRobustRegressor().fit(SOURCE, LABELS, X_target=frame)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda frame: frame.assign(
            price=pd.Series([Decimal(str(own)) if own else None for own in frame.price]).fillna(0)
        ),
    ],
)
def test_other_forms_give_the_clean_result(model, convert):
    assert (SOURCE.price == 0).any()
    target = convert(TARGET[list(TARGET)[::-1]])
    other = DoublyRobustRegressor().fit(convert(SOURCE), LABELS, X_target=target)
    assert_allclose(other.predict(target), model.predict(TARGET), atol=1e-4)


def test_the_functional_layer_matches_a_row_and_any_frame_by_name():
    source, target = (pd.DataFrame(own, columns=list("abcd")) for own in (X, X_TARGET))
    result, backwards = drjax.fit(source, Y, target), target[list("dcba")]
    expected = np.asarray(result.model(X_TARGET))
    assert result.model(backwards.iloc[0]) == pytest.approx(expected[0])
    assert result.model(pd.Series(X_TARGET[0])) == pytest.approx(expected[0])
    arrow = drjax.fit(pa.Table.from_pandas(source), Y, pa.Table.from_pandas(backwards))
    assert_allclose(arrow.model(pl.from_pandas(backwards)), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"lacks the source's columns \['a'\]"):
        result.model(backwards.iloc[0].rename({"a": "e"}))
    with pytest.raises(ValueError, match="x_target repeats a column name"):
        drjax.fit(source, Y, target[list("abcdd")])


def steps():
    return [("scale", StandardScaler()), ("model", DoublyRobustRegressor())]


def test_a_target_that_would_skip_a_pipelines_transformers_is_refused():
    with pytest.raises(ValueError, match="ShiftPipeline"):
        Pipeline(steps()).fit(X, Y, model__X_target=X_TARGET)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps())
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            pipeline.fit(X, Y, X_target=X_TARGET)
        pipeline[-1].set_fit_request(X_target=True)
        with pytest.raises(ValueError, match="transform_input"):
            pipeline.fit(X, Y, X_target=X_TARGET)
    assert Pipeline(steps()[1:]).fit(X, Y, model__X_target=X_TARGET)[-1].choice_.startswith("Blended")


def test_a_step_of_a_pipeline_may_make_its_own_target():
    class Reweighted(Ridge):
        def fit(self, X, y):
            self.weights_ = ImportanceWeights().fit(X, X_target=X[X[:, 0] > 0]).weights_
            return super().fit(X, y, self.weights_)

    weights = Pipeline([steps()[0], ("model", Reweighted())]).fit(X, Y)[-1].weights_
    assert np.average(X[:, 0] > 0, weights=weights) > 0.75


def test_a_shift_pipeline_refuses_unknown_keywords_and_may_end_in_passthrough():
    with pytest.raises(ValueError, match="X_taget"):
        ShiftPipeline(steps()[1:]).fit(X, Y, X_taget=X_TARGET)
    pipeline = ShiftPipeline([steps()[0], ("model", "passthrough")]).fit(X, Y, X_target=X_TARGET)
    assert_allclose(pipeline.transform(X), StandardScaler().fit_transform(X))


def test_the_shift_scorer_counts_sample_weight_once():
    fitted, tilt, kept = Ridge().fit(X, Y), np.exp(0.5 * X[:, 1]), np.arange(600) % 4 > 0
    labels = np.where(X[:, 1] > 0, Y, fitted.predict(X))
    scorer, told = shift_scorer(X, X_TARGET), shift_scorer(X, X_TARGET, sample_weight=tilt)
    for own in (scorer, told):
        assert own(fitted, X, labels, sample_weight=tilt) == pytest.approx(scorer(fitted, X, labels), rel=0.18)

    def search(y, scoring, **own):
        return GridSearchCV(Ridge(), {"alpha": [1.0]}, scoring=scoring, refit=False).fit(X, y, **own).cv_results_

    spoilt = np.where(kept, Y, 50)
    assert search(spoilt, scorer, sample_weight=1.0 * kept)["mean_test_score"] > -2
    assert search(spoilt, {"shift": scorer, "r2": "r2"}, sample_weight=1.0 * kept)["mean_test_shift"] > -2
    assert ImportanceWeights().fit(X, sample_weight=kept, X_target=X_TARGET).weights_[~kept].max() == 0
