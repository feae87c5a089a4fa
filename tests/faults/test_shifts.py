"""Ordinary shifts that are easy to miss, and ordinary tables in which one is easy to invent."""

import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import drjax
from drjax import diagnostics, weights
from drjax.estimators import ImportanceWeights
from tests.samples import narrowed, share_effective

X, Y, TARGET, Y_TARGET = narrowed()


def flagged(rows, share, seed=0):
    """A source with a flag on that share of its rows, and a target that is all flagged. y = ∓x₀ by the flag."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(rows, 3)), rng.random(rows) < share])
    target = np.column_stack([rng.normal(size=(1000, 3)), np.ones(1000)])
    y, y_target = ((2 * own[:, 3] - 1) * own[:, 0] + 0.3 * rng.normal(size=len(own)) for own in (x, target))
    return x, y, target, y_target


@pytest.mark.parametrize(("rows", "share"), [(10_000, 0.1), (100_000, 0.01)])
def test_a_target_that_is_a_subgroup_gets_nearly_all_the_weight(rows, share):
    x, y, target, y_target = flagged(rows, share)
    result = drjax.fit(x, y, target)
    assert np.average(x[:, 3], weights=result.weights.values) > 0.98
    assert np.mean((result.model(target) - y_target) ** 2) < 0.1
    assert result.risk.lower < 0.09 < result.risk.upper


@pytest.mark.parametrize("key", range(4))
def test_a_rare_subgroup_is_inside_the_support_whatever_the_key(key):
    x, _, target, _ = flagged(100_000, 0.01)
    assert diagnostics.outside_support(x, target, key=np.array([0, key], np.uint32)) < 0.05


def test_the_classifier_converges_for_a_small_target_that_is_nearly_separable():
    rng = np.random.default_rng(0)

    def people(rows, flag, income):
        earns = rng.random((rows, 2)) < income
        return np.column_stack(
            [rng.random(rows) < flag, earns * rng.gamma(2, income, (rows, 2)), rng.normal(size=rows)]
        )

    source, target = people(16_000, 0.07, 0.9), people(185, 0.85, 0.3)
    pooled = StandardScaler().fit_transform(np.concatenate([source, target]))
    odds = np.exp(LogisticRegression().fit(pooled, np.arange(len(pooled)) >= 16_000).decision_function(pooled[:16_000]))
    found = np.average(source, axis=0, weights=weights.classifier(source, target).values)
    assert found == pytest.approx(np.average(source, axis=0, weights=odds), abs=0.05)


@pytest.mark.parametrize("estimator", [weights.auto, weights.classifier])
def test_a_failed_solve_is_not_called_no_shift_and_its_remedy_exists(estimator, monkeypatch):
    monkeypatch.setattr("drjax.solvers._evidence._TOLERANCE", -1.0)
    monkeypatch.setattr("drjax._base.programs._programs", type(drjax._base.programs._programs)())
    with pytest.warns(drjax.ConvergenceWarning, match="Try .*kmm") as caught:
        result = drjax.fit(X, Y, TARGET, weights=estimator)
    assert "max_steps" not in str(caught[0].message)
    assert "no shift" not in result.choice
    assert "did not converge" in result.choice


def test_a_mild_shift_gets_a_mild_correction_and_one_verdict(many_calls):
    removed = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, target = rng.normal(size=(500, 5)), rng.normal(size=(3000, 5)) + np.array([0.2, 0, 0, 0, 0])
        result = drjax.fit(x, x[:, 0] ** 2 + rng.normal(size=500), target)
        assert ("no shift was found" in str(result)) != ("Shift: yes" in str(result))
        assert share_effective(result.weights.values) > 0.8
        balance = result.diagnostics.balance
        removed.append(1 - balance.after[0] / balance.before[0])
    assert np.mean(removed) > 0.6


@pytest.mark.parametrize("name", ["auto", "classifier", "ulsif"])
def test_the_correction_has_no_cliff(name):
    source, target = np.random.default_rng(0).normal(size=(2, 600, 4))
    gaps = np.linspace(0, 0.6, 61)
    moved = [
        np.average(source[:, 0], weights=getattr(weights, name)(source, target + gap * np.eye(4)[0]).values)
        for gap in gaps
    ]
    assert moved[-1] - moved[0] > 0.25
    assert abs(np.diff(moved)).max() < 0.09


@pytest.mark.parametrize(("side", "value"), [("target", 999), ("target", 1e6), ("source", 999), ("source", -1e9)])
def test_one_wild_cell_hardly_moves_the_fit(side, value):
    x, target = X.copy(), TARGET.copy()
    (x if side == "source" else target)[0, 0] = value
    with nullcontext() if side == "source" else pytest.warns(drjax.OverlapWarning, match="column 0"):
        clean, result = drjax.fit(X, Y, TARGET), drjax.fit(x, Y, target)
    errors = [float(np.mean((own.model(TARGET) - Y_TARGET)[1:] ** 2)) for own in (clean, result)]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)
    if side == "source":
        assert result.risk.value == pytest.approx(float(clean.risk.value), rel=0.15)
    else:
        assert result.risk.upper > np.mean((result.model(target) - Y_TARGET) ** 2) > 2 * errors[0]
    assert ("Left out 1 source row" in result.choice) == (side == "source")


def test_large_cells_that_the_target_shares_are_kept():
    x, target = X.copy(), TARGET.copy()
    x[:6, 1], target[:6, 1] = 200, 200
    result = drjax.fit(x, Y + x[:, 1] - X[:, 1], target)
    assert result.selection.strays == 0
    assert result.model(target[:6]).mean() == pytest.approx(201, abs=2)


def test_many_categories_invent_no_shift():
    source, target = (
        pd.DataFrame(codes.astype(str)) for codes in np.random.default_rng(0).integers(1000, size=(2, 10_000, 5))
    )
    assert ImportanceWeights().fit(source, X_target=target).effective_sample_size_ >= 9000


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize(("rows", "times"), [(100, 2), (40, 10)])
def test_repeated_rows_leave_the_support_as_it_was(rows, times, jitter):
    rng = np.random.default_rng(0)
    source = np.repeat(rng.normal(size=(rows, 10)), times, 0) + jitter * rng.normal(size=(rows * times, 10))
    assert diagnostics.outside_support(source, rng.normal(size=(500, 10))) < 0.3


@pytest.mark.parametrize(("hollow", "columns", "order"), [(2, 20, 2), (3, 50, 2), (2, 30, np.inf), (4, 12, np.inf)])
def test_a_target_in_a_hollow_of_a_few_columns_is_flagged(hollow, columns, order):
    for seed in range(5):
        rows = np.random.default_rng(seed).normal(size=(8000, columns))
        inside = np.linalg.norm(rows[:, 5 : 5 + hollow], order, axis=1) < 1.1
        assert diagnostics.outside_support(rows[~inside][:1000], rows[inside][:500]) >= 0.8


def test_a_target_narrower_than_the_sources_spacing_is_not_a_hollow():
    target = TARGET.copy()
    target[:, :2] = 0.3
    assert diagnostics.outside_support(X, target) < 0.1


def test_the_overlap_warning_names_the_column():
    source, target = (pd.DataFrame(own, columns=list("abcd")) for own in (X, TARGET))
    with pytest.warns(drjax.OverlapWarning, match="column 'c'"):
        weights.auto(source, target.assign(c=target.c + 20))


def test_a_part_of_the_target_with_unseen_values_has_no_upper_limit_on_its_risk():
    x, target = np.column_stack([X, np.zeros(600)]), np.column_stack([TARGET, np.arange(600) < 150])
    with pytest.warns(drjax.OverlapWarning, match="column 4, about 25%"):
        assert drjax.fit(x, Y, target).risk.upper == np.inf
    with warnings.catch_warnings(action="error"):
        assert drjax.fit(x, Y, target[145:]).risk.upper < np.inf


@pytest.mark.parametrize("columns", [4, 16, 60])
def test_a_source_that_is_narrow_along_many_columns_at_once_leaves_the_target_outside(columns):
    rng = np.random.default_rng(columns)
    source, target = rng.normal(size=(2, 500, columns))
    along = rng.choice([-1, 1], columns) / columns**0.5
    source += np.outer(source @ along, along) * (0.4 - 1)
    target += np.outer(target @ along, along) * (1.5 - 1)
    beyond = np.mean((target @ along < (source @ along).min()) | (target @ along > (source @ along).max()))
    assert beyond > 0.3
    assert diagnostics.outside_support(source, target) == pytest.approx(beyond, abs=0.1)
