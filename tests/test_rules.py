"""Cases that need a rule or a term of the variance. `experiments.accuracy.ablation` takes those out in turn."""

import numpy as np
import pytest

import drjax
from tests.faults.test_rare_rows import covers, draw, excess_error
from tests.samples import curved, share_effective

pytestmark = pytest.mark.filterwarnings("ignore::drjax.OverlapWarning")


def test_a_far_code_leaves_its_columns_scale():
    _, x, x_target, noise = draw()
    y = np.sin(2 * x[:, 0]) + 0.3 * noise
    x[:10, 0] = 9999
    assert excess_error(drjax.fit(x, y, x_target, "auto").model, x_target, np.sin(2 * x_target[:, 0])) < 0.02


def test_many_unshifted_columns_cost_no_effective_rows():
    samples = np.random.default_rng(0).normal(size=(4, 2, 500, 60))
    assert np.mean([share_effective(drjax.weights.auto(*pair).values) for pair in samples]) > 0.97


def test_a_source_row_far_past_the_target_gets_little_weight():
    _, x, x_target, _ = draw()
    x_target[:, 0] += 1
    x[0, 0] = 12
    assert drjax.weights.auto(x, x_target).values[0] < 10


def test_the_means_of_a_long_table_are_balanced():
    _, x, x_target, _ = draw(rows=100_000)
    x_target += 0.03
    gaps = drjax.weights.auto(x, x_target).values @ x / len(x) - x_target.mean(axis=0)
    assert abs(gaps).max() < 0.01


def test_idle_columns_cost_little():
    rng = np.random.default_rng(0)
    x, x_target = rng.normal(size=(2, 800, 12))
    model = drjax.fit(x, x[:, 0] * x[:, 1] + 0.3 * rng.normal(size=800), x_target, "auto").model
    assert excess_error(model, x_target, x_target[:, 0] * x_target[:, 1]) < 0.08


def test_a_curve_is_not_followed_along_its_line():
    _, x, x_target, noise = draw()
    x_target[:, 0] = 30
    model = drjax.learners.outcome(x, np.tanh(2 * x[:, 0]) + 0.1 * noise)
    assert abs(model(x_target).mean() - 1) < 3


def test_a_logit_is_not_trusted_off_the_plane_of_collinear_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1)) + 0.001 * rng.normal(size=(600, 4))
    model = drjax.learners.outcome(x, 2000 * (x[:, 0] - x[:, 1]) + rng.logistic(size=600) > 0, classes=2)
    assert np.polyfit(x[:, 0] - x[:, 1], model(x), 1)[0] == pytest.approx(2000, rel=0.2)
    assert abs(model(rng.uniform(-1, 1, (600, 4)))).max() < 5  # the line itself reaches 4,000


def test_the_model_follows_the_weights_without_a_jump():
    _, x, x_target, noise = draw()
    y, x_target = 0.1 * x[:, 0] ** 2 + noise, x_target + np.eye(4)[0]
    fits = (
        drjax.fit(x, y, x_target, weights=np.exp(tilt * x[:, 0]), selection="reweighting")
        for tilt in np.linspace(0.1, 0.6, 11)
    )
    shares = np.array([result.selection.shares for result in fits])
    assert abs(np.diff(shares[:, :-1], axis=0)).max() < 0.2


def test_a_far_target_row_does_not_steer_the_line():
    x, y, x_target, _ = curved()
    far = x_target.copy()
    far[0, 0] = 999
    assert excess_error(drjax.fit(x, y, far).model, x_target, drjax.fit(x, y, x_target).model(x_target)) < 0.01


def test_one_huge_weight_does_not_decide_the_mean():
    _, x, x_target, noise = draw()
    noise[0] = 3
    assert abs(drjax.target_mean(x, noise, x_target, np.append(800, np.ones(799))).value) < 0.3


def test_an_unbalanced_mean_has_the_slopes_error():
    """The weights go the wrong way, and leave a gap of 1 in each of 4 columns. Their own mean square is e."""
    _, x, x_target, noise = draw()
    found = drjax.target_mean(x, 0.3 * x.sum(axis=1) + noise, x_target + 0.5, np.exp(-0.5 * x.sum(axis=1)))
    assert 1 < found.stderr / np.sqrt((np.e + 4) / 800) < 1.3


def test_a_few_far_rows_may_follow_another_slope():
    _, x, x_target, noise = draw()
    x_target[:30, 0] = 16
    assert covers(drjax.target_mean(x, x[:, 0] + 0.3 * noise, x_target), np.minimum(x_target[:, 0], 4).mean())


def test_rows_in_a_gap_may_have_other_labels():
    _, x, x_target, noise = draw()
    for rows in (x, x_target):
        rows[:, 0] += 1.5 * np.sign(rows[:, 0])
    x_target[:300, 0] = 0
    assert covers(drjax.target_mean(x, noise, x_target), 300 / 800)  # if the gap's labels are one deviation higher


def test_a_risk_holds_a_small_targets_measured_loss():
    def coverage(seed):
        rng, x, x_target, noise = draw(seed)
        result, x_target = drjax.fit(x, x[:, 0] + noise, x_target[:40]), x_target[:40]
        measured = np.mean((np.asarray(result.model(x_target)) - x_target[:, 0] - rng.normal(size=(200, 40))) ** 2, 1)
        return np.mean((result.risk.lower <= measured) & (measured <= result.risk.upper))

    assert np.mean([coverage(seed) for seed in range(8)]) >= 0.92


def test_a_grouped_target_has_fewer_independent_rows():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    x, x_target = rng.normal(size=(2, 40, 4))[:, groups] + 0.1 * rng.normal(size=(2, 800, 4))
    found = drjax.target_mean(x, 3 * x[:, 0] + rng.normal(size=800), x_target, groups=groups)
    assert found.stderr == pytest.approx(3 * x_target[:, 0].std() / 40**0.5, rel=0.15)
