"""drjax's programs are few, and it bounds them without touching the caller's."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax._base import programs
from tests.samples import curved


def test_old_programs_are_forgotten_and_the_callers_are_not(monkeypatch, compilations):
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    monkeypatch.setattr(programs, "MAX_EQUATIONS", 100)
    own, x = jax.jit(lambda x: 2 * x + 1), np.ones(3, np.float32)
    own(x)

    def powers(*exponents):
        compilations.clear()
        for exponent in exponents:
            assert_allclose(programs.run(jnp.linalg.matrix_power, np.diag(2 * x), n=exponent)[0, 0], 2**exponent)
        return len(compilations)

    assert powers(*range(2, 10)) >= 8
    assert len(programs._programs) <= 4
    assert powers(9, 8) == 0
    assert powers(2) == 1
    compilations.clear()
    own(x)
    assert not compilations


def test_a_nested_program_counts_once(monkeypatch, compilations):
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    monkeypatch.setattr(programs, "MAX_EQUATIONS", 300)

    def inner(x):
        for _ in range(100):
            x = jnp.cos(x)
        return x

    def outer(x):
        return programs.run(inner, x)

    samples = np.ones(2, np.float32), np.ones(3, np.float32)
    for x in samples:
        programs.run(outer, x)
    assert compilations
    compilations.clear()
    for x in samples:
        assert_allclose(programs.run(outer, x), 0.739085, rtol=1e-5)
    assert not compilations


@pytest.mark.parametrize("learner", ["ridge", "auto"])
def test_a_new_table_of_similar_shape_compiles_nothing(learner, compilations):
    x, y, x_target, _ = curved()
    str(result := drjax.fit(x, y, x_target, learner)), result.model(x), result.unweighted.coef
    compilations.clear()
    result = drjax.fit(np.tile(x[:300], 3), y[:300], np.tile(x_target[:100], 3), learner)
    str(result), result.model(np.tile(x[:400], 3)), result.unweighted.coef
    assert not compilations
    drjax.fit(x[:, :1], y, x_target[:, :1], learner, folds=2 + len(learner))
    assert compilations


def test_float32_stays_float32_under_x64(x64):
    x, y, x_target, _ = (own.astype(np.float32) for own in curved(60))
    for options in ({}, {"learner": "auto", "classes": 2}, {"learner": "kernel_ridge", "groups": np.arange(60) // 2}):
        result = jax.eval_shape(lambda *rows, options=options: drjax.fit(*rows, **options), x, 1 * (y > 1), x_target)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(result) if leaf.dtype.kind == "f"} == {"float32"}
