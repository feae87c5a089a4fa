import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from drjax import OverlapWarning
from drjax.estimators import DoublyRobustRegressor
from drjax.estimators._frames import FrameEncoder


def table(seed, age):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": pd.array(rng.normal(age, 10, 250).round(), "Int64"),
            "city": rng.choice(["Oslo", "Lima", None], 250),
            "member": rng.random(250) < 0.4,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3600, 250), "s"),
        }
    )
    y = frame.age.to_numpy(float) / 10 + 2 * (frame.city == "Oslo").to_numpy(float) + frame.joined.dt.minute / 60
    frame.loc[::17, "age"] = pd.NA
    return frame, y.to_numpy()


def as_polars(frame):
    return pl.DataFrame(
        {name: [None if pd.isna(cell) else cell for cell in column.tolist()] for name, column in frame.items()}
    )


SOURCE, Y = table(0, 40)
TARGET, Y_TARGET = table(1, 50)


@pytest.fixture(scope="module")
def model():
    return DoublyRobustRegressor().fit(SOURCE, Y, X_target=TARGET)


def test_raw_frames_are_learned_and_described_in_their_own_names(model):
    known = TARGET.age.notna()
    assert np.std(model.predict(TARGET)[known] - Y_TARGET[known]) < 0.15
    assert model.diagnostics_.balance.columns[model.diagnostics_.balance.largest(1)[0]] == "age"
    assert set(model.diagnostics_.balance.columns) >= {"age missing", "city=Oslo", "city=missing", "joined"}
    assert list(model.feature_names_in_) == list(SOURCE)


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda frame: as_polars(frame).with_columns(pl.col("city").cast(pl.Categorical)),
        lambda frame: frame.astype({"city": "category", "age": float, "member": "boolean"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes().set_index(np.arange(250) % 7),
        lambda frame: frame.assign(joined=frame.joined.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    ],
)
def test_other_forms_of_the_same_table_give_the_same_model(model, convert):
    target = convert(TARGET[list(TARGET)[::-1]])
    other = DoublyRobustRegressor().fit(convert(SOURCE), pd.Series(Y), X_target=target)
    assert_allclose(other.predict(target), model.predict(TARGET), atol=1e-4)
    assert_allclose(model.predict(target), model.predict(TARGET), atol=1e-4)


def test_unseen_categories_and_newly_missing_cells_are_predicted(model):
    with pytest.warns(OverlapWarning, match="'Pune' in column 'city'"):
        assert np.isfinite(model.predict(TARGET.assign(city="Pune", member=None, joined=pd.NaT))).all()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (TARGET.drop(columns="city"), r"lacks the source's columns \['city'\]"),
        (TARGET.assign(extra=1), r"extra columns \['extra'\]"),
        (TARGET.assign(age="old"), "column 'age' isn't of the same kind"),
        (TARGET.assign(age=np.inf), "column 'age' has infinite"),
        (TARGET.assign(age=TARGET.joined), "column 'age' isn't of the same kind"),
        (TARGET[:0], "is empty"),
    ],
)
def test_bad_frames_are_named(model, frame, message):
    with pytest.raises(ValueError, match=message):
        model.predict(frame)
    with pytest.raises(ValueError, match=f"X_target.*{message}"):
        DoublyRobustRegressor().fit(SOURCE, Y, X_target=frame)


def test_rarer_kinds_of_column():
    frame = pd.DataFrame(
        {
            "day": [datetime.date(1970, 1, day) for day in (1, 2, 3, 4)],
            "month": pd.period_range("1970-01", periods=4, freq="M"),
            "clock": [datetime.time(hour) for hour in range(4)],
            "wait": pd.to_timedelta([0, 1, 2, 3], "min"),
            "price": [decimal.Decimal(text) for text in ("0", "1.5", "2", "3")],
            "code": pd.Categorical([7, 7, 8, 8]),
            "id": list("abcd"),
        }
    )
    encoder = FrameEncoder(X=frame)
    assert encoder.names[-3:] == ("code=7", "code=8", "id=other")
    assert_allclose(encoder.transform("X", frame.assign(code=7.0))[1], [86400, 31 * 86400, 3600, 60, 1.5, 1, 0, 1])
