"""Rare subgroups, skewed and collinear columns, rare events and uneven weights, each with its right answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler

import drjax
from drjax import estimators
from tests.samples import curved

pytestmark = pytest.mark.filterwarnings("ignore::drjax.OverlapWarning")


def draw(seed=0, rows=800):
    rng = np.random.default_rng(seed)
    x, x_target = rng.normal(size=(2, rows, 4))
    return rng, x, x_target, rng.normal(size=rows)


def covers(found, truth):
    return bool(found.lower <= truth <= found.upper)


def excess_error(model, x, truth):
    return float(np.mean((model(x) - truth) ** 2))


@pytest.mark.parametrize("rows", [31, 33])
def test_a_far_subgroup_of_the_target_counts_in_its_mean(rows):
    rng, x, x_target, noise = draw()
    x_target[:rows, 0] = rng.normal(40, 3, rows)
    with pytest.warns(drjax.OverlapWarning, match="column 0"):
        found = drjax.target_mean(x, x[:, 0] + x[:, 1] + 0.3 * noise, x_target)
    assert found.value == pytest.approx(x_target[:, :2].sum(axis=1).mean(), abs=0.05)


def test_a_far_subgroup_of_the_target_counts_in_the_risk():
    rng, x, x_target, noise = draw()
    x_target[:24, 0] = rng.normal(40, 3, 24)
    y, truth = np.minimum(x[:, 0], 4) + noise, np.minimum(x_target[:, 0], 4)
    result, line = drjax.fit(x, y, x_target), drjax.learners.ridge(x, y, penalty=1e-3)
    for model, risk in ((result.model, result.risk), (line, estimators.evaluate(line, x, y, x_target))):
        assert 25 < 1 + excess_error(model, x_target, truth) < risk.upper


def test_a_far_subgroup_of_the_source_is_learnt():
    rng, x, x_target, noise = draw()
    x_target = x_target[:40]
    x[:8, 0], x_target[:2, 0] = rng.normal(50, 1, 8), rng.normal(50, 1, 2)
    source_truth, truth = (rows[:, 1] + 100 * (rows[:, 0] > 20) for rows in (x, x_target))
    result = drjax.fit(x, source_truth + noise, x_target, "auto")
    assert excess_error(result.model, x_target, truth) < 0.3
    assert covers(result.risk, 1 + excess_error(result.model, x_target, truth))


def test_a_skewed_column_leaves_the_line_straight():
    errors, covered = [], []
    for seed in range(20):
        _, x, x_target, noise = draw(seed)
        x[:, 0], x_target[:, 0] = np.exp(2 * x[:, 0]), np.exp(2 * (x_target[:, 0] + 0.7))
        found = drjax.target_mean(x, x[:, 0] + x[:, 1] + 0.3 * noise, x_target)
        errors.append(found.value - x_target[:, :2].sum(axis=1).mean())
        covered.append(covers(found, np.exp(3.4)))
    assert np.abs(errors).max() < 0.2
    assert np.mean(covered) >= 0.75  # least squares covers 86%, as the target's own mean is so skewed


def test_sparse_pixels_keep_their_scale():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = x[order], y[order]
    scaled = StandardScaler().fit(x[:800]).transform(x)
    plain = drjax.learners.logistic(scaled[:800], y[:800], penalty=1e-3, classes=10)
    result = drjax.fit(x[:800], y[:800], x[800:], "auto", classes=10, penalties=[1e-3])
    scores = plain(scaled[800:]), result.unweighted(x[800:]), result.model(x[800:])
    reference, unweighted, auto = (drjax.losses.log(y[800:], logits).mean() for logits in scores)
    assert max(unweighted, auto) < 1.1 * reference


@pytest.mark.parametrize("learner", ["ridge", "auto"])
def test_a_small_difference_of_large_columns_is_found(learner):
    rng, x, x_target, noise = draw()
    for rows in (x, x_target):
        rows[:, 0] = rng.uniform(0, 8760, 800)
        rows[:, 1] = rows[:, 0] + rng.gamma(4, size=800)
    result = drjax.fit(x, 10 * (x[:, 1] - x[:, 0]) + noise, x_target, learner)
    assert excess_error(result.model, x_target, 10 * (x_target[:, 1] - x_target[:, 0])) < 0.05
    assert_allclose(result.unweighted.coef[:2], [-10, 10], rtol=0.01)


def bias_and_coverage(estimates, truth):
    return np.mean([found.value for found in estimates]) - truth, np.mean([covers(found, truth) for found in estimates])


def test_weights_that_carry_a_hidden_column_remove_its_bias():
    def estimate(seed):
        rng, x, x_target, noise = draw(seed, 500)
        hidden = rng.normal(size=500)
        return drjax.target_mean(x, 0.25 * hidden + noise, x_target, np.exp(hidden - 0.5))

    bias, coverage = bias_and_coverage([estimate(seed) for seed in range(80)], 0.25)
    assert abs(bias) < 0.025
    assert coverage >= 0.9


def test_a_curved_truth_under_a_strong_shift_is_covered():
    def estimate(seed):
        _, x, x_target, noise = draw(seed, 300)
        x_target[:, :2] += 1.06
        total = x[:, 0] + x[:, 1]
        return drjax.target_mean(x, total**2 / 2 + noise, x_target, np.exp(1.06 * total - 1.06**2))

    assert bias_and_coverage([estimate(seed) for seed in range(80)], 1 + 2.12**2 / 2)[1] >= 0.9


def test_no_events_give_wilsons_limit_and_a_count_is_never_negative():
    _, x, x_target, _ = draw(rows=600)
    none = drjax.target_mean(x, np.zeros(600), x_target)
    assert (none.lower, none.upper) == pytest.approx((0, 1.96**2 / (600 + 1.96**2)), abs=3e-4)
    assert drjax.target_mean(x, np.append([1, 3], np.zeros(598)), x_target).lower >= 0


def test_five_events_in_a_long_table_are_all_seen():
    rng, x, x_target, _ = draw(rows=100_000)
    found = drjax.target_mean(x, 1.0 * (rng.permutation(100_000) < 5), x_target)
    assert (found.lower, found.upper) == pytest.approx((2.1e-5, 1.2e-4), rel=0.2)


def test_a_few_heavy_rows_of_a_long_target_count():
    rng, x, x_target, noise = draw(rows=100_000)
    heavy = rng.permutation(100_000) < 20
    x_target[heavy, 0] = rng.normal(2, 0.1, 20)
    found = drjax.target_mean(x, x[:, 0] + noise, x_target, target_weight=np.where(heavy, 5000, 1))
    assert found.value == pytest.approx(1, abs=0.05)


def test_every_row_of_a_long_table_narrows_the_interval():
    _, x, x_target, noise = draw(rows=100_000)
    x_target[:, 0] += 0.5
    found = drjax.target_mean(x, x[:, 0] + 2 * x[:, 1] + noise, x_target)
    assert covers(found, 0.5)
    assert found.upper - found.lower < 2 * 0.018


def test_a_case_control_sample_gives_a_narrow_interval():
    _, x, x_target, _ = draw()
    cases = np.arange(800) < 400
    found = drjax.target_mean(x, 1.0 * cases, x_target, sample_weight=np.where(cases, 0.01, 0.99))
    assert 0.007 < found.lower < 0.01 < found.upper < 0.014


def test_any_number_of_copies_counts_as_one_row():
    _, x, x_target, noise = draw()
    x, y = x[:24], (x[:, 0] + noise)[:24]
    risks = [drjax.fit(np.repeat(x, times, 0), np.repeat(y, times), x_target, "auto").risk for times in (1, 32, 33)]
    assert all(covers(risk, 1.5) and 1 < risk.value < 2 for risk in risks)
    assert_allclose(risks[1].value, risks[2].value, rtol=0.01)
    assert_allclose(risks[1].value, risks[0].value, rtol=0.02)
    assert np.std(drjax.weights.auto(np.repeat(x, 32, 0), x_target).values) < 0.15  # there is no shift


@pytest.mark.parametrize("columns", [1, 3])
def test_equal_rows_of_a_yes_no_table_are_not_copies(columns):
    rng = np.random.default_rng(0)
    x, x_target = rng.random((2, 800, columns)) < np.array([0.3, 0.5])[:, None, None]
    found = drjax.target_mean(1.0 * x, 1.0 * (rng.random(800) < 0.3 + 0.4 * x[:, 0]), 1.0 * x_target)
    assert drjax.weights.auto(1.0 * x, 1.0 * x_target).values @ x[:, 0] / 800 == pytest.approx(0.5, abs=0.04)
    assert covers(found, 0.5)
    assert found.stderr == pytest.approx(0.021, rel=0.2)


def test_kmm_leaves_little_on_a_cluster_that_the_target_lacks():
    def left(seed):
        rng = np.random.default_rng(seed)
        far = rng.random(64) < 0.3
        x = np.where(far, rng.normal(3, 1, 64), rng.normal(0, 0.3, 64))
        return drjax.weights.kmm(x, rng.normal(0, 0.3, 32)).values @ far / 64

    assert np.mean([left(seed) for seed in range(8)]) < 0.05


def test_passing_the_default_grid_changes_nothing():
    x, y, x_target, _ = curved()
    grid = np.append([1e-9, 1e-7], np.logspace(-5, 2, 15))
    default, given = (drjax.fit(x, y, x_target, weights=np.ones(500), penalties=grid) for grid in (None, grid))
    assert_allclose(given.model(x_target), default.model(x_target), atol=1e-5)
