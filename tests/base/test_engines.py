"""Portable code gives the same answers on NumPy as compiled, and compiles nothing there."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax.base.engines import on_numpy, ops
from tests.samples import curved

X, Y, X_TARGET, _ = curved(200)
VALUES = np.array([-200, -20, -1, 0, 3, 3, 90], np.float32)


@pytest.mark.parametrize("name", ["sigmoid", "softplus", "softmax", "log_softmax"])
def test_numpys_functions_match_jaxs_far_into_the_tails(name):
    with on_numpy():
        found = getattr(ops, name)(VALUES)
    assert isinstance(found, np.ndarray)
    assert_allclose(found, getattr(jax.nn, name)(VALUES), rtol=1e-5, atol=1e-35)


@pytest.mark.parametrize("stale", [[False, False], [True, False]])
def test_refresh_under_vmap_works_only_if_some_element_needs_it(stale):
    calls = []

    def compute():
        jax.debug.callback(lambda: calls.append(1))
        return jnp.ones(())

    found = jax.vmap(lambda flag: ops.refresh(flag, compute, jnp.zeros(())))(jnp.array(stale))
    assert found.tolist() == stale
    assert len(calls) == any(stale)


def test_a_default_fit_its_summary_and_its_predictions_compile_nothing(compilations):
    x, y, x_target = (np.array(rows[:123]) for rows in (X, Y, X_TARGET))
    for rows in (x, y, x_target):
        rows.flags.writeable = False
    result = drjax.fit(x, y, x_target)
    found = result.model(x), result.model(x[0]), result.model.coef, result.weights.ratio(x), result.risk.value
    assert "Shift: yes" in str(result)
    assert all(isinstance(array, jax.Array) and array.dtype == np.float32 for array in found)
    assert not compilations


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (np.stack([Y, X[:, 2]], axis=1), {"weights": "ulsif", "fit_intercept": False, "penalties": (0.0, 0.1)}),
    ],
)
def test_fit_is_the_same_on_both_engines(y, options):
    def summary(x, y, x_target):
        result = drjax.fit(x, y, x_target, **options)
        return result.model(x), result.weighted.coef, result.risk, result.selection.shares, result.diagnostics

    data = [rows.astype(np.float32) for rows in (X, y, X_TARGET)]
    jax.tree.map(functools.partial(assert_allclose, rtol=5e-3, atol=2e-3), summary(*data), jax.jit(summary)(*data))


def test_a_whole_grid_at_once_equals_one_penalty_at_a_time():
    def own(x, y, weights=None, penalty=1.0, prior=None, mask=None):
        return drjax.learners.ridge(x, y, weights, penalty, prior, mask)

    at_once, one_by_one = (drjax.fit(X, Y, X_TARGET, learner) for learner in ("ridge", own))
    assert_allclose(at_once.selection.risks, one_by_one.selection.risks, rtol=1e-3)
    assert_allclose(at_once.model(X_TARGET), one_by_one.model(X_TARGET), atol=1e-3)


def test_float32_stays_float32_on_numpy_under_x64(x64):
    result = drjax.fit(*(rows.astype(np.float32) for rows in (X, Y, X_TARGET)))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(result) if leaf.dtype.kind == "f"} == {"float32"}


def test_features_and_learners_may_hold_jax_keys():
    def project(x, key):
        return x @ jax.random.orthogonal(key, 3)

    def own(x, y, key, **options):
        return drjax.learners.ridge(x, y, features=functools.partial(project, key=key), **options)

    key = jax.random.key(0)
    features = functools.partial(project, key=key)
    inside = drjax.fit(X, Y, X_TARGET, features=features)
    outside = drjax.fit(features(X), Y, features(X_TARGET), weights=inside.weights)
    assert_allclose(inside.model(X), outside.model(features(X)), atol=1e-4)
    # Ridge doesn't notice a rotation of the columns that it is handed.
    rotated = drjax.fit(X, Y, X_TARGET, functools.partial(own, key=key))
    assert_allclose(rotated.unweighted(X), drjax.fit(X, Y, X_TARGET).unweighted(X), atol=1e-3)
