import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from drjax import conformal


@pytest.mark.parametrize("seed", range(5))
def test_the_quantile_matches_numpys_weighted_quantile(seed):
    scores, weights, new = np.random.default_rng(seed).exponential(size=(3, 30)) * [[1], [1], [3]]
    expected = [
        np.quantile(np.append(scores, np.inf), 0.85, weights=np.append(weights, own), method="inverted_cdf")
        for own in new
    ]
    assert_allclose(conformal.quantile(scores, weights, new, 0.15), expected, rtol=1e-6)
    assert_allclose(jax.jit(conformal.quantile)(scores, weights, new, 0.15), expected, rtol=1e-6)


@pytest.mark.parametrize("double", [False, True])
def test_the_compiled_quantile_orders_tied_and_negative_scores(double):
    rng = np.random.default_rng(0)
    scores, weights, new = rng.normal(size=200).round(1), rng.exponential(size=200), rng.exponential(20, size=9)
    with jax.enable_x64(double):
        for alpha in (0.1, 0.5, 0.9):
            expected = [
                np.quantile(np.append(scores, np.inf), 1 - alpha, weights=np.append(weights, w), method="inverted_cdf")
                for w in new
            ]
            assert_allclose(jax.jit(conformal.quantile)(scores, weights, new, alpha), expected, rtol=1e-6)


def test_the_gradient_falls_on_the_chosen_scores():
    gradient = jax.grad(lambda scores: conformal.quantile(scores, np.ones(5), 1.0, alpha=0.4))
    assert_allclose(gradient(np.array([3.0, -1.0, 5.0, 0.0, 2.0])), [1, 0, 0, 0, 0])
    assert gradient(np.array([3.0, -1.0, 5.0, 0.0, 3.0]))[np.array([0, 4])].sum() == 1


@pytest.mark.parametrize("rows", [9, 19, 99])
def test_uniform_weights_give_the_usual_rank_even_at_exact_ties(rows):
    for quantile in (conformal.quantile, jax.jit(conformal.quantile)):
        assert quantile(np.arange(1.0, rows + 1), np.ones(rows), 1.0) == 9 * (rows + 1) // 10


def test_intervals_cover_under_shift_only_with_weights():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(1000, 200)), rng.normal(0.8, 1, size=(1000, 20))
    residuals, labels = (np.exp(rows / 2) * rng.normal(size=rows.shape) for rows in (x, new))

    def coverage(slope):
        lower, upper = jax.vmap(conformal.intervals)(residuals, np.exp(slope * x), 0 * new, np.exp(slope * new))
        return np.mean((lower <= labels) & (labels <= upper))

    assert 0.89 < coverage(0.8) < 0.93
    assert coverage(0.0) < 0.85


def test_sets_cover_under_shift():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=5000), rng.normal(0.8, 1, size=5000)
    chances, new_chances = (special.softmax(rows[:, None] * [-2, 0, 2], axis=1) for rows in (x, new))
    y, new_y = ((table.cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1) for table in (chances, new_chances))
    sets = conformal.sets(chances, y, np.exp(0.8 * x), new_chances, np.exp(0.8 * new))
    assert sets[np.arange(5000), new_y].mean() == pytest.approx(0.9, abs=0.02)
    assert sets.sum(axis=1).mean() < 2


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="alpha"):
        conformal.quantile([1.0, 2.0], [1.0, 1.0], [1.0], alpha=1.5)
    with pytest.raises(ValueError, match="new_weights has negative"):
        conformal.quantile([1.0, 2.0], [1.0, 1.0], [-1.0])
    with pytest.raises(ValueError, match="softmax"):
        conformal.sets([2.0, -1.0], [0, 1], [1.0, 1.0], [0.5], [1.0])


def test_each_classs_coverage_is_nominal_under_a_shift():
    def covered(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal([[0], [0.4]], 1, (2, 3000))
        chances = 1 / (1 + np.exp(-np.stack([0 * x, 2 * x, x - 3], axis=-1)))
        chances /= chances.sum(axis=-1, keepdims=True)
        y, ratio = (rng.random((2, 3000, 1)) > chances.cumsum(axis=-1)).sum(axis=-1), np.exp(0.4 * x)
        sets = np.asarray(conformal.sets(chances[0], y[0], ratio[0], chances[1], ratio[1]))
        return [sets[y[1] == own, own].mean() for own in range(3)]

    assert_allclose(np.mean([covered(seed) for seed in range(40)], axis=0), 0.9, atol=0.015)
