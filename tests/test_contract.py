"""What every weight estimator and every learner promises, whatever its method."""

import functools
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from drjax import doubly_robust, fit, learners, weights
from drjax._base import programs
from tests.samples import directional_derivative, labelled, shifted

SOURCE, TARGET, _ = shifted(shift=2.0)
X, Y, W = labelled()
KEPT = np.arange(60) % 5 > 0


class Case(NamedTuple):
    """`run(x, other, setting, mask)` gives values and a status. `other` is the target, or labels and weights."""

    run: Callable
    x: np.ndarray
    other: np.ndarray
    setting: float


def estimator_case(estimator, name=None, setting=1.0, **options):
    def run(x, x_target, value, mask=None):
        given = options | ({name: value} if name else {})
        found = estimator(x, x_target, source_mask=mask, target_mask=mask, **given)
        return jnp.concatenate([found.values, found.ratio(TARGET[:60].astype(x.dtype))]), found.info

    return Case(run, SOURCE, TARGET, setting)


def wavy_prior(x):
    return jnp.sin(x[:, 0])


def learner_case(learner, y=Y, prior=wavy_prior, **options):
    def run(x, other, penalty, mask=None):
        labels = other[:, 0] if y is Y else jax.lax.stop_gradient(other[:, 0])
        model = learner(x, labels, other[:, 1] ** 2, penalty, prior, mask, **options)
        return model(X.astype(x.dtype)).ravel(), model.info

    return Case(run, X, np.stack([y, np.sqrt(W)], axis=1), 0.05)


ESTIMATORS = {
    "kmm": estimator_case(weights.kmm, "penalty", 0.01),
    "kmm_low_rank": estimator_case(weights.kmm, "upper", 5.0, rank=16),
    "kliep": estimator_case(weights.kliep, "tol", 1e-6),
    "prm": estimator_case(weights.prm, "penalty", 0.01, bandwidth=1.0),
    "ulsif": estimator_case(weights.ulsif, "relative", 0.1),
    "classifier": estimator_case(weights.classifier, "bandwidth", 2.0, kernel="gaussian", rank=16),
    "gaussian": estimator_case(weights.gaussian),
    "auto": estimator_case(weights.auto),
    "neural": estimator_case(weights.neural, "learning_rate", 0.02, steps=20, hidden=(8,), folds=2),
    "entropy": estimator_case(weights.entropy)._replace(other=0.4 * TARGET),
}
LEARNERS = {
    "ridge": learner_case(learners.ridge),
    "logistic": learner_case(learners.logistic, Y > 0),
    "multinomial": learner_case(learners.logistic, np.digitize(Y, [0, 1]), lambda x: jnp.sin(x), classes=3),
    "svm": learner_case(learners.svm, Y > 0),
    "kernel_svm": learner_case(learners.svm, Y > 0, kernel="gaussian"),
    "kernel_ridge": learner_case(learners.kernel_ridge),
    "nystrom_ridge": learner_case(learners.kernel_ridge, rank=16),
    "gaussian_process": learner_case(learners.gaussian_process, kernel="matern"),
    "tree": learner_case(learners.tree, max_depth=3, min_leaf=4),
    "mlp": learner_case(learners.mlp, steps=20, hidden=(8,)),
    "poisson": learner_case(lambda x, y, *rest: learners.glm(x, y**2, *rest)),
    "quantile": learner_case(learners.glm, loss="quantile", quantile=0.7),
    "doubly_robust": learner_case(doubly_robust(functools.partial(learners.ridge, penalty=0.1), learners.ridge)),
}


def run_auto(x, other, penalty, mask=None):
    result = fit(x, other[:, 0], X[::-1].astype(x.dtype), "auto", other[:, 1] ** 2 + 1, penalties=[penalty], mask=mask)
    return result.model(X.astype(x.dtype)), result.model.info


CASES = ESTIMATORS | LEARNERS | {"fit_auto": Case(run_auto, X, np.stack([Y, np.sqrt(W)], axis=1), 0.05)}
every_case = pytest.mark.parametrize("name", CASES)


def close(actual, expected, tolerance=5e-3):
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@every_case
def test_float32_under_jit_and_vmap_equals_eager_calls_and_a_bad_element_spoils_only_itself(name):
    run, x, other, setting = CASES[name]
    poisoned = x.copy()
    poisoned[3, 1] = np.nan
    batch, other = np.stack([x, poisoned, 0.9 * x]).astype(np.float32), other.astype(np.float32)

    values, info = jax.jit(jax.vmap(run, (0, None, None)))(batch, other, setting)

    assert values.dtype == np.float32
    assert info.converged.tolist() == [True, False, True]
    assert np.isnan(values[1]).all()
    for index in (0, 2):
        assert np.ptp(values[index]) > 0.1
        close(values[index], run(batch[index], other, setting)[0])


@every_case
def test_masking_equals_deleting(name):
    run, x, other, setting = CASES[name]
    masked = np.asarray(run(np.where(KEPT[:, None], x, np.nan), other, setting, KEPT)[0])
    if name in ESTIMATORS:
        assert not masked[:60][~KEPT].any()
        masked = masked[np.append(KEPT, np.ones(60, bool))]
    close(masked, run(x[KEPT], other[KEPT], setting)[0], 1e-4)


@every_case
def test_a_new_setting_or_a_similar_row_count_compiles_nothing(name, compilations, monkeypatch):
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    run, x, other, setting = CASES[name]
    run(x, other, setting)
    assert compilations  # so the count below can fail
    jnp.concatenate([jnp.ones(55), jnp.ones(60)]), wavy_prior(x[:55]), jnp.sin(x[:55])  # this file's own operations
    compilations.clear()
    run(x[:55], other[:55], 2 * setting)
    assert not compilations


@every_case
def test_gradients_match_finite_differences(name, x64):
    run, x, other, setting = CASES[name]
    setting = 1e-11 if name == "kliep" else setting
    rng = np.random.default_rng(1)
    directions = [rng.normal(size=x.shape), rng.normal(size=other.shape), 0.0 if name == "kliep" else setting]
    if name in LEARNERS and set(other[:, 0]) <= {0, 1, 2}:
        directions[1][:, 0] = 0
    if name == "tree":
        directions[0] *= 0  # its splits are constants, and so are the rows that they admit
        directions[1][W == 0] = 0
    projection = rng.normal(size=360)

    def total(step):
        moved = [start + step * direction for start, direction in zip((x, other, setting), directions, strict=True)]
        values = run(*moved)[0]
        return values @ projection[: len(values)]

    value_and_grad = jax.jit(jax.value_and_grad(total))
    value, gradient = value_and_grad(0.0)
    assert value.dtype == np.float64
    assert abs(gradient) > 1e-3
    assert_allclose(gradient, directional_derivative(lambda step: value_and_grad(step)[0], 0.0, 1.0, 1e-6), rtol=2e-3)


@every_case
def test_float32_stays_float32_under_x64(name, x64):
    run, x, other, setting = CASES[name]
    values, info = jax.eval_shape(run, x.astype(np.float32), other.astype(np.float32), setting)
    assert values.dtype == info.residual.dtype == np.float32


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"doubly_robust"}))
def test_a_huge_penalty_returns_the_prior(name):
    run, x, other, _ = CASES[name]
    close(run(x, other, 1e9)[0], np.sin(X).ravel() if name == "multinomial" else np.sin(X[:, 0]), 1e-4)


@pytest.mark.parametrize("learner", [learners.ridge, learners.kernel_ridge, learners.tree])
def test_models_survive_pickling(learner):
    model = learner(X, Y, W, 0.05, learners.ridge(X, Y))
    assert_allclose(pickle.loads(pickle.dumps(model))(X), model(X))


def test_the_whole_chain_runs_under_jit_vmap_and_grad(x64):
    def target_loss(bandwidth):
        found = weights.kmm(SOURCE, TARGET, bandwidth, penalty=0.01)
        prior = learners.ridge(SOURCE, SOURCE[:, 0] ** 2, penalty=0.1)
        model = learners.ridge(SOURCE, SOURCE[:, 0] ** 2, found.values, 0.1, prior)
        return ((model(TARGET) - TARGET[:, 0] ** 2) ** 2).mean()

    losses, gradients = jax.jit(jax.vmap(jax.value_and_grad(target_loss)))(1.5 + jnp.array([-1e-4, 0, 1e-4]))
    assert_allclose(gradients[1], (losses[2] - losses[0]) / 2e-4, rtol=1e-3)
