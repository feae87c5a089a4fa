"""What every estimator and learner promises about the rows' own weights, the labels' units, and a wild row."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax import learners
from drjax._inputs.options import methods_of
from tests.samples import narrowed

X, Y, TARGET, _ = (own[:200] for own in narrowed())
TIMES = np.arange(200) % 3
ESTIMATORS = methods_of(drjax.weights)
REGRESSORS = {
    "ridge": {},
    "kernel_ridge": {},
    "gaussian_process": {},
    "tree": {"max_depth": 3},
    "mlp": {"steps": 40, "hidden": (8,), "batch_size": 512},
}
LEARNERS = REGRESSORS | {"logistic": {}, "svm": {}, "glm": {}}
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@every_estimator
def test_a_weight_of_0_deletes_a_row_and_2_repeats_it(estimator):
    kept, holes = TIMES > 0, np.where(TIMES[:, None] > 0, 1, np.nan)
    deleted = estimator(X[kept], TARGET[kept])
    zeroed = estimator(X * holes, TARGET * holes, source_weight=1.0 * kept, target_weight=5.0 * kept)
    assert_allclose(np.asarray(zeroed.values)[kept], deleted.values, atol=2e-3)
    assert not np.asarray(zeroed.values)[~kept].any()

    weighted = estimator(X, TARGET, source_weight=TIMES, target_weight=TIMES)
    repeated = estimator(np.repeat(X, TIMES, 0), np.repeat(TARGET, TIMES, 0))
    assert np.average(weighted.values, weights=TIMES) == pytest.approx(1, abs=1e-5)
    ratio, same, other = (np.asarray(own.ratio(X) / own.ratio(X).mean()) for own in (weighted, repeated, deleted))
    assert rms(ratio - same) < 0.03 < rms(ratio - other)


@every_estimator
def test_weights_that_already_reach_the_target_leave_little_to_do(estimator):
    own = np.exp(X[:, 0] ** 2 / 2 - (X[:, 0] - 0.8) ** 2 / 0.5)
    found = jax.jit(estimator)(X, TARGET, source_weight=own).values
    assert np.average((found - 1) ** 2, weights=own) < 0.05


@every_estimator
@pytest.mark.parametrize("side", [0, 1])
def test_one_wild_cell_hardly_moves_the_other_rows_weights(estimator, side):
    samples = [own.copy() for own in narrowed()[::2]]
    keys = [jax.random.key(seed) for seed in range(8)]
    clean = np.array([estimator(*samples, key=key).values for key in keys])
    samples[side][0, 0] = 1e6
    found = np.array([estimator(*samples, key=key).values for key in keys])
    # Under any one key, a near-tie between two bandwidths may fall the other way.
    assert rms((found - clean).mean(axis=0)[1:]) < max(0.2 * clean.std(), rms(clean[1] - clean[0]))
    assert side or found[:, 0].max() < 2


def train(name, x, y, weights=None, penalty=0.01):
    return getattr(learners, name)(x, y if name in REGRESSORS else y > 1, weights, penalty, **LEARNERS[name])


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learners_weight_of_0_deletes_a_row_and_2_repeats_it(name):
    # The objective is a mean over the rows, so the weights are scaled to keep theirs at 1.
    weighted, repeated = (
        train(name, X, Y, TIMES / TIMES.mean()),
        train(name, np.repeat(X, TIMES, 0), np.repeat(Y, TIMES)),
    )
    assert_allclose(weighted(TARGET), repeated(TARGET), atol=5e-3)


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize(("scale", "offset"), [(1e8, 3e8), (1e-8, 0)])
def test_a_learner_carries_the_labels_units(name, scale, offset):
    penalty = 0.01 * (scale**2 if name == "tree" else 1)  # a leaf's price is in the loss's units
    assert_allclose(
        (train(name, X, scale * Y + offset, None, penalty)(TARGET) - offset) / scale,
        train(name, X, Y)(TARGET),
        atol=5e-3,
    )


@pytest.mark.parametrize("name", ["kernel_ridge", "gaussian_process"])
def test_one_wild_cell_hardly_moves_a_kernel(name):
    x = X.copy()
    x[0, 0] = 1e9
    assert rms(train(name, x, Y, None, 1e-3)(TARGET) - train(name, X, Y, None, 1e-3)(TARGET)) < 0.05 * Y.std()


@pytest.mark.parametrize("name", [*LEARNERS, "auto"])
def test_fit_keeps_all_of_these_promises(name):
    real, options = name in REGRESSORS or name == "auto", {} if name == "tree" else LEARNERS.get(name, {})
    fit, y = partial(drjax.fit, learner=name, **options), Y if real else Y > 1
    plain = fit(X, y, TARGET)
    if real:
        scaled = fit(X, 1e6 * Y + 4e6, TARGET)
        assert_allclose(scaled.model(TARGET) / 1e6 - 4, plain.model(TARGET), atol=0.02)
        assert_allclose(np.array(jax.tree.leaves(scaled.risk)) / 1e12, jax.tree.leaves(plain.risk), rtol=0.02)

    weighted = fit(X, y, TARGET, sample_weight=TIMES, target_weight=TIMES)
    repeated = fit(np.repeat(X, TIMES, 0), np.repeat(y, TIMES), np.repeat(TARGET, TIMES, 0))
    assert rms(weighted.model(TARGET) - repeated.model(TARGET)) < 0.08 * np.std(plain.model(TARGET))
    assert weighted.risk.value == pytest.approx(float(repeated.risk.value), abs=0.3 * float(repeated.risk.stderr))

    x, target = np.r_[X, [[1e6, 0, 0, 0]]], np.r_[TARGET, [[0, -1e6, 0, 0]]]
    with pytest.warns(drjax.OverlapWarning, match="column 1"):
        wild = fit(x, np.append(y, y[0]), target)
    other_folds = fit(X, y, TARGET, key=jax.random.key(1))
    by_cells, by_chance = (rms(result.model(TARGET) - plain.model(TARGET)) for result in (wild, other_folds))
    assert wild.selection.strays == 1
    assert by_cells < max(0.2 * np.std(plain.model(TARGET)), 1.5 * by_chance)
