"""Rows that carry weights, or belong together."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor

import drjax
from drjax import diagnostics, weights
from drjax.estimators import DoublyRobustRegressor, ImportanceWeights
from tests.samples import narrowed

X, Y, TARGET, Y_TARGET = narrowed()


def test_uneven_weights_invent_no_shift():
    own = np.where(np.arange(1000) < 100, 30.0, 1.0)
    for seed in range(20):
        source, target = np.random.default_rng(seed).normal(size=(2, 1000, 20))
        found = ImportanceWeights().fit(source, sample_weight=own, X_target=target).weights_
        assert found[100:].sum() / found.sum() == pytest.approx(900 / 3900, abs=0.015)


def test_sample_weight_counts_once_everywhere():
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(5000, 1)), rng.normal(0.7, 1, (5000, 1))
    y, own = x[:, 0] ** 2, np.exp(0.7 * x[:, 0])
    found = weights.auto(x, target, source_weight=own)
    models = [
        drjax.fit(x, y, target, sample_weight=own).model,
        drjax.fit(x, y, target, weights=found).model,
        drjax.fit(x, y, target, weights=found, sample_weight=1e6 * own).model,
        DoublyRobustRegressor().fit(x, y, own, X_target=target).result_.model,
        drjax.learners.ridge(x, y, found, 1e-6),
    ]
    assert_allclose([model.coef[0] for model in models], 1.4, atol=0.2)


def test_target_weight_moves_the_target():
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(2, 5000, 1))
    y, own = x[:, 0] ** 2, np.exp(0.7 * target[:, 0])
    result = drjax.fit(x, y, target, target_weight=own)
    assert result.model.coef[0] == pytest.approx(1.4, abs=0.2)
    assert result.diagnostics.balance.before[0] == pytest.approx(0.7, abs=0.1)
    estimator = DoublyRobustRegressor().fit(x, y, X_target=target, target_weight=own)
    assert_allclose(estimator.predict(x), result.model(x), atol=1e-4)


def test_diagnostics_count_the_rows_own_weights():
    kept = X[:, 0] > -1
    weighted = DoublyRobustRegressor().fit(X, Y, 1.0 * kept, X_target=TARGET).diagnostics_
    deleted = DoublyRobustRegressor().fit(X[kept], Y[kept], X_target=TARGET).diagnostics_
    jax.tree.map(lambda *pair: assert_allclose(*pair, atol=2e-3, rtol=2e-3), weighted, deleted)

    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(100):
        x, target = rng.normal(size=(600, 4)), rng.normal(size=(600, 4)) + np.array([0.7, 0, 0, 0])
        p_values.append(diagnostics.shift_test(x, target, source_weight=np.exp(0.7 * x[:, 0])).p_value)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1
    assert diagnostics.shift_test(x, target).p_value < 0.01
    assert abs(diagnostics.balance(x, target, source_weight=np.exp(0.7 * x[:, 0])).before).max() < 0.2


@pytest.mark.parametrize("binary", [False, True])
def test_copies_of_the_rows_change_nothing(binary):
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(2, 300, 150))
    x, target = (x > 0, target > 0) if binary else (x, target)
    y, y_target = (own.mean(axis=1) * 12 + rng.normal(size=300) for own in (x, target))
    once = DoublyRobustRegressor().fit(x, y, X_target=target)
    twice = DoublyRobustRegressor().fit(np.tile(x, (2, 1)), np.tile(y, 2), X_target=target)
    assert_allclose(jax.tree.leaves(twice.risk_), jax.tree.leaves(once.risk_), rtol=0.1)
    lower, upper = twice.predict_interval(target).T
    assert np.mean((lower < y_target) & (y_target < upper)) == pytest.approx(0.9, abs=0.06)


def test_equal_rows_of_a_discrete_table_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    x, target = rng.integers(30, size=600), rng.integers(15, size=600)
    chance = rng.choice([0.1, 0.9], 30)
    result = drjax.fit(np.eye(30)[x], rng.random(600) < chance[x], np.eye(30)[target], "logistic")
    assert result.held_out.mask.sum() == 600
    assert result.source_risk == pytest.approx(0.35, abs=0.08)  # the labels' entropy is 0.325
    assert np.average(x < 15, weights=result.weights.values) > 0.9


def subjects(seed):
    """Eight similar rows for each of 75 subjects, who each have an effect of their own."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(75), 8)
    x = rng.normal(size=(75, 4))[groups] + 0.05 * rng.normal(size=(600, 4))
    return x, x[:, 0] + rng.normal(size=75)[groups] + 0.2 * rng.normal(size=600), groups


def test_groups_keep_a_forest_from_recognising_its_subjects():
    forest, found = RandomForestRegressor(15, random_state=0), []
    for seed in range(4):
        (x, y, groups), (target, y_target, _) = subjects(seed), subjects(100 + seed)
        model = DoublyRobustRegressor(forest).fit(x, y, X_target=target, groups=groups.astype(str))
        lower, upper = model.predict_interval(target).T
        error = np.mean((model.predict(target) - y_target) ** 2)
        found.append(
            [model.risk_.value / error, np.mean((lower < y_target) & (y_target < upper)), model.effective_sample_size_]
        )
    ratio, coverage, size = np.mean(found, axis=0)
    assert 0.75 < ratio < 1.33
    assert coverage > 0.83
    assert size > 500


def test_groups_widen_the_interval_and_folds_can_be_given():
    (x, y, groups), target = subjects(0), subjects(1)[0]
    grouped = drjax.fit(x, y, None, groups=groups)
    assert grouped.risk.stderr > 2 * grouped.risk.value * (2 / 600) ** 0.5  # twice that of independent rows
    assert jax.jit(drjax.fit)(x, y, None, groups=7 * groups).risk.value == pytest.approx(
        float(grouped.risk.value), rel=1e-3
    )
    by_number, by_mask = (
        drjax.fit(x, y, target, folds=own) for own in (groups % 3, groups % 3 == np.arange(3)[:, None])
    )
    assert by_number.source_risk == by_mask.source_risk
    result = drjax.fit(x, y, None, folds=groups % 3, penalties=[0.0])
    expected = drjax.cross_validate(
        lambda *rows, **own: drjax.learners.ridge(*rows, penalty=0.0, **own), x, y, folds=groups % 3
    )
    held = jax.device_get(result.held_out)
    assert_allclose(held.scores[held.mask], np.asarray(expected.scores)[held.index[held.mask]], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.zeros(600)}, "only one group"),
        ({"groups": np.arange(5)}, "groups has shape"),
        ({"groups": np.where(Y > 0, 1, np.nan)}, "groups has missing"),
        ({"folds": np.arange(600) % 3 == np.arange(2)[:, None]}, "exactly once"),
        ({"target_weight": -np.ones(600)}, "target_weight has negative"),
        ({"weights": lambda x, target: np.ones(600), "sample_weight": np.exp(Y / 9)}, "takes no source_weight"),
    ],
)
def test_bad_groups_folds_and_weights_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        drjax.fit(X, Y, TARGET, **options)


@pytest.mark.parametrize(
    "transform",
    [
        lambda w: weights.flatten(w, 1.0),
        lambda w: weights.flatten(w, 0.0),
        weights.truncate,
        weights.pareto_smooth,
        weights.pareto_tail_index,
        lambda w: weights.clip(w, 1.5),
        lambda w: drjax.risk.importance_weighted(Y[: len(w.values)] ** 2, w).value,
    ],
)
def test_transforms_of_masked_weights_equal_those_of_deleted_rows(transform):
    masked, deleted = weights.gaussian(X, TARGET, source_mask=np.arange(600) < 50), weights.gaussian(X[:50], TARGET)
    *results, expected = (
        np.atleast_1d(getattr(own, "values", own))
        for own in (transform(masked), jax.jit(transform)(masked), transform(deleted))
    )
    for found in results:
        assert_allclose(found[:50], expected, rtol=2e-3, atol=1e-5)
        assert not found[50:].any()


@pytest.mark.parametrize("largest", [0.02, 0.06, 0.3])
def test_a_few_distinct_weights_have_a_light_tail(largest):
    values = np.random.default_rng(0).choice([0.65, 1.43, 3.0], 1000, p=[0.7 - largest, 0.3, largest])
    assert weights.pareto_tail_index(values) < 0.5
    assert not diagnostics.diagnose(X, TARGET, values[:600]).heavy_tail


def test_smoothing_leaves_bounded_weights_among_zeros_nearly_alone():
    values = np.append(np.zeros(940), np.random.default_rng(0).uniform(10, 24, 60))
    assert weights.pareto_tail_index(values) < 0.5
    assert_allclose(weights.pareto_smooth(values), values / values.mean(), rtol=0.05)


def test_a_subgroups_weights_have_a_light_tail():
    values = np.random.default_rng(0).lognormal(0, 0.15, 1000) * np.where(np.arange(1000) < 30, 100, 1)
    assert weights.pareto_tail_index(values) < 0.5
    assert_allclose(weights.pareto_smooth(values), values / values.mean(), rtol=1e-5)


def test_copies_dont_leak_through_cross_validation():
    noise = np.random.default_rng(0).normal(size=100)
    once, twice = (
        drjax.cross_validate(drjax.learners.tree, np.tile(X[:100], (n, 1)), np.tile(noise, n)).risk for n in (1, 2)
    )
    assert once.value > 1.3
    assert_allclose(jax.tree.leaves(twice), jax.tree.leaves(once), rtol=0.05)


def test_labels_that_a_discrete_table_fixes_are_learned():
    codes = np.random.default_rng(0).integers(30, size=600)
    x, y = np.eye(30)[codes], np.sin(codes)
    assert_allclose(drjax.fit(x, y, None).model(x), y, atol=0.01)
