import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from drjax import risk

RNG = np.random.default_rng(0)
LOSSES, WEIGHTS = RNG.exponential(size=(2, 50))
ESTIMATORS = [risk.importance_weighted, risk.self_normalized, risk.control_variate]


def weights_to(x, deviation):
    return stats.norm.pdf(x, scale=deviation) / stats.norm.pdf(x)


def test_values_and_intervals_by_hand():
    plain = risk.importance_weighted(LOSSES, WEIGHTS, level=0.9)
    assert plain.stderr == pytest.approx(stats.sem(LOSSES * WEIGHTS))
    assert_allclose([plain.lower, plain.upper], stats.norm.interval(0.9, np.mean(LOSSES * WEIGHTS), plain.stderr), 1e-6)
    assert risk.self_normalized(LOSSES, 7 * WEIGHTS).value == pytest.approx(np.average(LOSSES, weights=WEIGHTS))
    line = stats.linregress(WEIGHTS - 1, LOSSES * WEIGHTS)
    assert risk.control_variate(LOSSES, WEIGHTS).value == pytest.approx(line.intercept)
    assert risk.control_variate(LOSSES, WEIGHTS, 2.0).value == pytest.approx(
        np.mean(LOSSES * WEIGHTS - 2 * (WEIGHTS - 1))
    )
    assert risk.control_variate(LOSSES, np.ones(50)).value == pytest.approx(LOSSES.mean())


def test_the_augmented_estimate_needs_only_a_right_loss_model():
    source, target = RNG.normal(size=50), RNG.normal(2, 1, size=80)
    found = risk.augmented(source**2, WEIGHTS, source**2, target**2)
    assert found.value == pytest.approx(np.mean(target**2))
    assert found.stderr == pytest.approx(stats.sem(target**2))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_masking_equals_deleting_and_a_bad_element_gives_nan(estimator):
    kept = np.arange(50) % 3 > 0
    batch = jax.jit(jax.vmap(lambda weights: estimator(LOSSES, weights, mask=kept)))(np.stack([WEIGHTS, -WEIGHTS]))
    expected = estimator(LOSSES[kept], WEIGHTS[kept])
    assert_allclose([batch.value[0], batch.stderr[0]], [expected.value, expected.stderr], rtol=1e-5)
    assert np.isnan(batch.value[1])
    with pytest.raises(ValueError, match="weights has negative"):
        estimator(LOSSES, -WEIGHTS)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_intervals_cover(estimator):
    x = np.random.default_rng(1).normal(size=(2000, 300))
    found = jax.jit(jax.vmap(estimator))(1 + x**2, weights_to(x, 0.7))
    assert np.mean((found.lower < 1.49) & (found.upper > 1.49)) == pytest.approx(0.95, abs=0.02)


def test_the_variance_formulas_match_closed_forms_and_simulation():
    nodes, masses = np.polynomial.hermite_e.hermegauss(150)
    quadrature = {"losses": 1 + nodes**2, "weights": weights_to(nodes, 0.5), "n": 40, "probabilities": masses}
    assert risk.target_variance(1 + (0.5 * nodes) ** 2, 40, probabilities=masses) == pytest.approx(2 * 0.5**4 / 40)

    x = np.random.default_rng(2).normal(size=(20_000, 40))
    plain, controlled = (
        np.mean((jax.jit(jax.vmap(estimator))(1 + x**2, weights_to(x, 0.5)).value - 1.25) ** 2)
        for estimator in (risk.importance_weighted, risk.control_variate)
    )
    assert plain == pytest.approx(float(risk.importance_weighted_variance(**quadrature)), rel=0.04)
    assert 1 < controlled / risk.control_variate_variance(**quadrature) < 1.15  # estimating β costs a little
    given = jax.jit(jax.vmap(lambda x: risk.control_variate(1 + x**2, jnp.exp(-1.5 * x**2) * 2, 1.0).value))(x)
    assert given.var() == pytest.approx(float(risk.control_variate_variance(**quadrature, beta=1.0)), rel=0.04)
    assert controlled < plain / 5


def test_the_variance_formulas_take_a_quadrature_whose_weights_overflow_float32():
    nodes, masses = np.polynomial.hermite_e.hermegauss(200)
    weights = np.exp(nodes**2 / 2 * (1 - 1 / 1.2**2)) / 1.2
    assert weights.max() > 1e40
    expected = 1 / (1.2 * (2 - 1.2**2) ** 0.5) - 1  # Var(w) between two centred normals
    assert risk.importance_weighted_variance(np.ones(200), weights, 1, probabilities=masses) == pytest.approx(
        expected, rel=1e-4
    )
