import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from drjax import diagnostics
from tests.samples import gram, share_effective, shifted

SOURCE, TARGET, RATIO = shifted(500, 3, 1.0)


def test_the_shift_test_keeps_its_level_and_finds_a_shift():
    p_values = np.array([diagnostics.shift_test(*shifted(shift=0.0, seed=seed)[:2]).p_value for seed in range(1000)])
    assert 0.03 <= np.mean(p_values <= 0.05) <= 0.07
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.03)
    source, target, _ = shifted()
    found = diagnostics.shift_test(source, target)
    assert found.p_value == pytest.approx(1 / 500)
    pooled = np.concatenate([source, target])
    pooled /= pooled.std(axis=0)
    signs = np.repeat([1, -1], 60) / 60
    assert found.statistic == pytest.approx(signs @ gram(pooled, pooled, np.median(pdist(pooled))) @ signs, rel=0.1)


def test_balance_by_hand():
    found = diagnostics.balance(SOURCE, TARGET, RATIO)
    spread = np.sqrt((SOURCE.var(axis=0) + TARGET.var(axis=0)) / 2)
    assert_allclose(found.before, (TARGET.mean(axis=0) - SOURCE.mean(axis=0)) / spread, atol=1e-5)
    assert_allclose(found.after, (TARGET.mean(axis=0) - np.average(SOURCE, axis=0, weights=RATIO)) / spread, atol=1e-5)


def disjoint(kind, columns, seed):
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(2, 500, columns))
    if kind == "touching":
        source[:, 0], target[:, 0] = rng.random(500), 1 + rng.random(500)
    elif kind == "between":
        source[:, 0] += rng.choice([-8, 8], 500)
    elif kind == "category":
        source[:, 0], target[:, 0] = 0, 1
    elif kind == "diagonal":
        source[:, 1], target[:, 1] = source[:, 0] + 0.02 + 0.1 * rng.random(500), target[:, 0] - 0.1 * rng.random(500)
    elif kind == "ring":
        source[:, :3] *= 8 / np.linalg.norm(source[:, :3], axis=1, keepdims=True)
    return source, target


@pytest.mark.parametrize(
    ("kind", "columns"), [*itertools.product(["touching", "between", "category", "diagonal"], [3, 50]), ("ring", 3)]
)
def test_disjoint_supports_are_flagged(kind, columns):
    assert min(diagnostics.outside_support(*disjoint(kind, columns, seed)) for seed in range(10)) >= 0.8


@pytest.mark.parametrize("columns", [3, 50])
def test_overlapping_supports_are_not(columns):
    assert max(diagnostics.outside_support(*shifted(500, columns, 1.0, seed)[:2]) for seed in range(10)) < 0.3


def test_the_summary_speaks_in_column_names_and_states_the_assumption():
    frames = [pd.DataFrame(x, columns=["age", "height", "{cost}"]) for x in (SOURCE, TARGET)]
    found = diagnostics.diagnose(*frames, RATIO)
    assert found.effective_sample_size == pytest.approx(500 * share_effective(RATIO))
    assert found.largest_share == pytest.approx(RATIO.max() / RATIO.sum())
    assert not found.no_overlap
    for phrase in ("Shift: yes", "{cost}", "p(y | x)"):
        assert phrase in str(found)
    traced = jax.jit(diagnostics.diagnose)(SOURCE, TARGET, RATIO)
    assert traced.tail_index == pytest.approx(float(found.tail_index), abs=1e-3)


def test_balance_ignores_units_and_measures_a_column_that_is_constant_in_each_sample():
    source, target, weights = shifted()
    plain = diagnostics.balance(source, target, weights)
    moved = diagnostics.balance(1e-6 * source + 1e3, 1e-6 * target + 1e3, weights)
    huge = jax.jit(diagnostics.balance)(1e25 * source, 1e25 * target, weights)
    for found in (moved, huge):
        assert_allclose([found.before, found.after], [plain.before, plain.after], atol=1e-4)
    assert diagnostics.balance([[0, 7], [0, 7]], [[5, 7], [5, 7]]).before.tolist() == [2, 0]
