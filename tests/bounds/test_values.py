"""Each bound against the paper's formula, typed out here in full."""

import inspect
from math import log, sqrt

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from drjax import bounds, learners
from tests.samples import gram, labelled

m, m_eff, eta, gamma, nu, trace, lam, delta = 400, 90, 3, 0.02, 1.5, 380, 0.2, 0.05
kappa, L, rho, sigma, f0, epsilon, nu_dr = 1.2, 2, 0.7, 50, 11, 0.3, 0.4
ARGUMENTS = {
    "m": m, "m_eff": m_eff, "eta": eta, "gamma": gamma, "nu": nu, "trace": trace, "penalty": lam, "delta": delta,
    "kappa": kappa, "lipschitz": L, "rho": rho, "condition": sigma, "prior_norm": f0, "epsilon": epsilon,
    "nu_dr": nu_dr, "weight_error": 0.25, "stability": 0.5, "deviation": 0.125,
}  # fmt: skip
root = sqrt(trace)


def prm(k):
    return 2 * kappa**2 * L**2 / lam * (sqrt(eta * gamma) + eta * (8 / m * log(k / delta)) ** 0.25)


def kmm(k):
    return L**2 * kappa**3 * sqrt(sigma) / lam * sqrt((eta**2 + 1) / m) * (1 + sqrt(2 * log(k / delta)))


def embedding(k):
    tail = sqrt(2 * log(k / delta))
    return rho * kappa * (2 + tail) / sqrt(m_eff) + 2 * rho * kappa * sqrt(eta**2 + 1) * (1 + tail) / sqrt(m)


def chance(k):
    return sqrt(log(k / delta) / (2 * m))


NOT_FROM_THE_PAPER = {"BiasVariance", "Constants", "RidgeErrors", "Terms", "constants", "ridge_errors"}
EXPECTED = {
    "rademacher": 2 * nu * root / m,
    "unweighted_distance": sqrt(4 * L / lam * (2 * nu * root / m + 3 * chance(2))),
    "doubly_robust_radius": nu_dr + sqrt(4 * L / lam * (2 * nu * root / m + 3 * chance(6))),
    "weighted_deviation": eta * L * (2 * nu * root / m + 3 * chance(2) + f0 / m),
    "prm_stability": prm(2),
    "translated_rademacher": 2 * nu * root / m + 2 * sqrt(f0**2 / m**2),
    "risk_difference": 0.6,
    "minimizer_distance": sqrt(3),
    "weight_stability": 6.0,
    "prm_weight_error": sqrt(0.06) + 3 * sqrt(sqrt(0.02 * log(40))),
    "kmm_stability": kmm(2),
    "metatheorem": (0.5, 0.25),
    "unweighted_risk": (2 * L * epsilon, 4 * L * nu * root / m + 6 * L * chance(2)),
    "prm_weighted_risk": (prm(4), 2 * eta * L * (2 * nu * root / m + 3 * chance(4))),
    "prm_doubly_robust_risk": (prm(6), 2 * eta * L * (2 * nu * root / m + 3 * chance(6) + f0 / m)),
    "kmm_weighted_risk": (kmm(4), 4 * eta * L * nu * root / m + 6 * eta * L * chance(4)),
    "kmm_doubly_robust_risk": (kmm(6), 4 * eta * L * nu * root / m + 6 * eta * L * chance(6) + eta * L * f0 / m),
    "embedding_deviation": (embedding(2), 2 * L * nu * root / m + 3 * L * chance(2) + f0 / m),
    "embedding_weighted_risk": (2 * embedding(2), 4 * L * nu * root / m + 6 * L * chance(2)),
    "embedding_doubly_robust_risk": (2 * embedding(6), 4 * L * nu * root / m + 6 * L * chance(6) + L * f0 / m),
}


@pytest.mark.parametrize("name", sorted(set(bounds.__all__) - NOT_FROM_THE_PAPER))
def test_each_bound_matches_the_paper_and_vmaps(name):
    bound = getattr(bounds, name)
    arguments = {key: ARGUMENTS[key] for key in inspect.signature(bound).parameters}
    assert_allclose(bound(**arguments), EXPECTED[name], rtol=1e-5)
    batch = jax.jit(jax.vmap(bound))(**{key: np.array([value, -1.0]) for key, value in arguments.items()})
    assert_allclose(np.transpose(batch)[0], EXPECTED[name], rtol=1e-5)
    assert np.isnan(np.transpose(batch)[1]).all()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="delta"):
        bounds.prm_weight_error(m=10, eta=2, gamma=0.1, delta=1.5)
    with pytest.raises(ValueError, match="m is out of range"):
        bounds.prm_weight_error(m=0, eta=2, gamma=0.1, delta=0.1)


def test_constants_of_linear_and_kernel_problems():
    x, y, weights = labelled()

    def measure(learner, **options):
        prior = learner(x, y, None, 0.1, **options)
        models = prior, learner(x, y, weights, 0.1, **options), learner(x, y, weights, 0.1, prior, **options)
        return bounds.constants(x, weights, *models), models

    found, (prior, _, corrected) = measure(learners.ridge)
    assert_allclose(
        [found.trace, found.kappa**2, found.eta], [60 + (x**2).sum(), 1 + (x**2).sum(axis=1).max(), weights.max()], 1e-5
    )
    assert found.nu_dr == pytest.approx(
        np.hypot(np.linalg.norm(corrected.coef - prior.coef), corrected.intercept - prior.intercept)
    )
    assert found.condition == np.inf

    found, _ = measure(learners.kernel_ridge, bandwidth=0.3, fit_intercept=False)
    kernel = gram(x, x, 0.3)
    coef = np.linalg.solve(kernel + 6 * np.eye(60), y)
    expected = [60, 1, np.linalg.cond(kernel), np.sqrt(coef @ kernel @ coef), np.linalg.norm(kernel @ coef)]
    assert_allclose([found.trace, found.kappa, found.condition, found.nu_q, found.prior_norm], expected, rtol=1e-3)
