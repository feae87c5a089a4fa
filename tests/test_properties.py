"""What every estimate owes, on drawn columns that are skewed, sparse, collinear, or hold a rare far subgroup."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import drjax

pytestmark = [
    pytest.mark.filterwarnings("ignore::drjax.OverlapWarning"),
    pytest.mark.parametrize("kind", ["skewed", "sparse", "collinear", "subgroup"]),
]
SEEDS = range(2)


def columns(kind, rng, rows, shift):
    """The first column is of that kind, and the last is moved by `shift`."""
    x = rng.normal(size=(rows, 4))
    if kind == "skewed":
        x[:, 0] = np.exp(1.5 * x[:, 0])
    elif kind == "sparse":
        x[:, 0] = rng.exponential(5, rows) * (rng.random(rows) < 0.05)
    elif kind == "collinear":
        x[:, 0] = x[:, 1] + 0.01 * x[:, 0]
    else:
        x[:, 0] += 30 * (np.arange(rows) % 50 == 1)
    x[:, 3] += shift
    return x


def draw(kind, seed, rows=600):
    """Both samples, a linear truth, and labels with noise of deviation 0.5."""
    rng = np.random.default_rng(seed)
    x, x_target = columns(kind, rng, rows, 0), columns(kind, rng, rows, 0.5)
    coef = rng.choice([-1, 1], 4) * rng.uniform(0.5, 2, 4)
    if kind == "collinear":
        coef[:2] += [100, -100]
    return x, x @ coef + 0.5 * rng.normal(size=rows), x_target, lambda rows: rows @ coef


def width(found):
    return float(found.upper - found.lower)


def test_every_row_counts(kind):
    for seed in SEEDS:
        x, y, x_target, truth = draw(kind, seed)
        far = x_target.copy()
        far[: 1 + 16 * seed, 2] = 60
        moved = drjax.target_mean(x, y, far).value - drjax.target_mean(x, y, x_target).value
        assert float(moved) == pytest.approx(truth(far).mean() - truth(x_target).mean(), rel=0.1)


def test_a_linear_truth_is_fitted_as_well_as_by_least_squares(kind):
    errors = []
    for seed in SEEDS:
        x, y, x_target, truth = draw(kind, seed)
        line = LinearRegression().fit(x, y).predict
        models = line, drjax.fit(x, y, x_target).model, drjax.fit(x, y, x_target, "auto").model
        errors.append([0.25 + np.mean((model(x_target) - truth(x_target)) ** 2) for model in models])
        assert drjax.target_mean(x, y, x_target).value == pytest.approx(line(x_target).mean(), abs=0.03)
    least_squares, *ours = np.mean(errors, axis=0)
    assert max(ours) < 1.02 * least_squares


def test_the_right_weights_remove_a_bias_that_no_model_of_the_columns_can(kind):
    for rows, trials in ((600, 8), (60_000, 1)):
        errors = []
        for seed in range(trials):
            x, y, x_target, truth = draw(kind, seed, rows)
            hidden = np.random.default_rng(100 + seed).normal(size=rows)
            found = drjax.target_mean(x, y + hidden, x_target, np.exp(0.7 * hidden + 0.5 * x[:, 3]))
            errors.append(found.value - truth(x_target).mean() - 0.7)
        assert abs(np.mean(errors)) < 3 * np.sqrt(5 / (rows * trials))  # the errors' variance is about 4 / rows
    assert found.stderr < 1.2 * np.sqrt((4 + truth(x_target).var()) / rows)  # and the interval shrinks to match


def test_ignorance_widens_the_interval(kind):
    for seed in SEEDS:
        x, y, x_target, truth = draw(kind, seed)
        y = y - truth(x) + np.tanh(x[:, 2])
        widths = []
        for distance in (0, 6, 60):
            x_target[:15, 2] = distance
            widths.append([width(drjax.target_mean(x, y, x_target)), width(drjax.fit(x, y, x_target).risk)])
        assert (np.diff(widths, axis=0) > 0).all()

        events = [1.0 * (np.arange(600) < number) for number in (60, 6)]
        relative = [width(found := drjax.target_mean(x, labels, x)) / found.value for labels in events]
        assert relative[1] > 2 * relative[0]


def test_one_more_row_copy_or_column_changes_little(kind):
    for seed in SEEDS:
        x, y, x_target, _ = draw(kind, seed)
        y = y + 0.5 * x[:, 3] ** 2
        rng, rows = np.random.default_rng(seed), np.append(np.arange(600), 0)
        wider = [np.c_[table, rng.normal(size=600)] for table in (x, x_target)]
        tables = (x, y, x_target), (x[:-1], y[:-1], x_target), (x[rows], y[rows], x_target), (wider[0], y, wider[1])
        results = [drjax.fit(*table, "auto") for table in tables]
        predictions = [result.model(table[2]) for result, table in zip(results, tables, strict=True)]
        means = [drjax.target_mean(*table) for table in tables]
        for other in range(1, 4):
            assert abs(predictions[other] - predictions[0]).mean() < 0.05  # a tenth of the noise
            assert abs(means[other].value - means[0].value) < 0.25 * means[0].stderr
            assert abs(results[other].risk.value - results[0].risk.value) < results[0].risk.stderr
        assert_allclose(drjax.fit(x, y, x_target, "auto", level=0.5).model(x_target), predictions[0])


@pytest.mark.parametrize("learner", ["ridge", "auto"])
def test_a_stray_cell_is_judged_by_the_labels(kind, learner):
    for seed in SEEDS:
        x, y, x_target, truth = draw(kind, seed)
        clean = drjax.fit(x, y, x_target, learner).model(x_target)

        mistyped = x.copy()
        mistyped[0, 2] = 999
        assert abs(drjax.fit(mistyped, y, x_target, learner).model(x_target) - clean).mean() < 0.05

        subgroup = x.copy()
        subgroup[:6, 2] += 40
        model = drjax.fit(subgroup, y + truth(subgroup) - truth(x), x_target, learner).model
        assert_allclose(model(subgroup[:6]), truth(subgroup[:6]), atol=1.5)

        far = x_target.copy()
        far[0, 2] = 999
        with pytest.warns(drjax.OverlapWarning, match="column 2"):
            assert abs(drjax.fit(x, y, far, learner).model(x_target) - clean).mean() < 0.05
