"""Centres are drawn by the rows' contents, so a fit to a moving encoder's output jumps unless they are pinned."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax.learners import outcome
from tests.samples import curved

X, Y, TARGET, Y_TARGET = curved()
START, DIRECTION = np.random.default_rng(0).normal(size=(2, X.shape[1], X.shape[1]))
CENTRES = np.arange(128)


def largest_jump(**pinned):
    def loss(step):
        x, target = (np.tanh(rows @ (START + step * DIRECTION) / 2) for rows in (X, TARGET))
        return np.mean((drjax.fit(x, Y, target, "auto", **pinned).model(target) - Y_TARGET) ** 2)

    return abs(np.diff([loss(step) for step in 1e-4 * np.arange(40)], 2)).max()


def test_with_the_choices_pinned_the_loss_follows_an_encoder_smoothly(x64):
    weights = drjax.weights.auto(X, TARGET)
    pinned = largest_jump(centres=CENTRES, weights=weights, folds=np.arange(len(X)) % 5, penalties=[0.01])
    assert pinned < 1e-6
    assert largest_jump() > 1e-4


def test_the_centres_are_the_rows_asked_for_under_jit_too():
    positions = np.arange(300, 0, -3)
    model = outcome(X, Y, centres=positions)
    assert np.corrcoef(model.function.basis.centres[:, 0], X[positions, 0])[0, 1] > 0.99999
    traced = jax.jit(lambda positions: outcome(X, Y, centres=positions)(TARGET))(positions)
    assert_allclose(traced, model(TARGET), atol=2e-3)


@pytest.mark.parametrize("centres", [[0, len(X)], [-1], [0.5], [], np.ones(len(X), bool), X[:5], 0, "many"])
def test_anything_else_is_refused(centres):
    with pytest.raises(ValueError, match="centres"):
        drjax.fit(X, Y, TARGET, "auto", centres=centres)
