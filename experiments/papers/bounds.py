"""The paper's bounds beside what they bound, in a setting where their assumptions hold.

The source is uniform on [−1, 1] and the target is tilted by exp(tilt · x), so the weights are bounded. Models are
linear in φ = (1, x) / √2, so κ = 1. The loss is min(½ (y − f)², ½), so L = 1. No fit comes near that cap, so each is
a ridge fit.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import drjax
from drjax import bounds, kernels, learners, weights
from experiments import store

DELTA, PENALTY, CORRECTION_PENALTY, NOISE = 0.05, 0.1, 0.3, 0.2
LARGEST_LOSS = 0.5
NODES, MASSES = np.polynomial.legendre.leggauss(32)
TILTS = [0.25, 0.5, 1.0, 1.5, 2.5, 4.0, 7.0, 12.0]
_CIRCLE = np.stack([np.cos(angles := np.linspace(0, 2 * np.pi, 64)), np.sin(angles)])
Pair = tuple[Any, Any]  # what was measured, and its bound


def features(x: Any) -> jax.Array:
    return jnp.stack([jnp.ones_like(x), x], axis=1) / 2**0.5


def mean_label(x: Any) -> Any:
    return 0.05 + 0.15 * x + 0.1 * x**2


def ratio(x: Any, tilt: Any) -> jax.Array:
    return tilt * jnp.exp(tilt * x) / jnp.sinh(tilt)


def loss(residuals: jax.Array) -> jax.Array:
    return jnp.minimum(residuals**2, 1) / 2


def risk(coef: jax.Array, tilt: Any) -> jax.Array:
    """The target risk of each column of `coef`, by quadrature over x and the uniform noise."""
    residuals = (mean_label(NODES) - (features(NODES) @ coef).T)[..., None] + NOISE * NODES
    return loss(residuals) @ MASSES @ (MASSES * ratio(NODES, tilt)) / 4


def loss_norm(coef: jax.Array) -> jax.Array:
    """ρ: the largest norm of the uncapped expected loss, a quartic, in the space of the kernel ((1 + xx′) / 2)⁴."""

    def norm(coef: jax.Array) -> jax.Array:
        residual = jnp.array([0.05, 0.15, 0.1]) - jnp.append(coef, 0) / 2**0.5
        quartic = jnp.convolve(residual, residual).at[0].add(NOISE**2 / 3) / 2
        return jnp.sqrt(16 * quartic**2 @ np.array([1 / math.comb(4, power) for power in range(5)]))

    return jax.vmap(norm, 1)(coef).max()


def quartic_kernel(x: jax.Array, y: jax.Array) -> jax.Array:
    return kernels.polynomial(x, y, degree=4) / 16


def generate(key: jax.Array, tilt: Any, rows: int) -> tuple[Any, ...]:
    x, noise, quantiles = jax.random.uniform(key, (3, rows), minval=-1)
    x_target = 1 + jnp.log1p((1 - quantiles) / 2 * jnp.expm1(-2 * tilt)) / tilt
    return x, mean_label(x) + NOISE * noise, x_target, tilt


def theorems(
    shared: dict[str, Any], m_eff: Any, nu_p: Any, nu_prime: Any, prior_norm: Any, rhos: Pair
) -> dict[str, Any]:
    """The four bounds of the figure: Theorems 3, 4, 8 and 9."""
    gamma = weights.prm_penalty(shared["m"])
    corrected = shared | {"nu": nu_prime, "prior_norm": prior_norm}
    return {
        "prm_weighted_risk": bounds.prm_weighted_risk(**shared, gamma=gamma, nu=nu_p, penalty=PENALTY).total,
        "prm_doubly_robust_risk": bounds.prm_doubly_robust_risk(
            **corrected, gamma=gamma, penalty=CORRECTION_PENALTY
        ).total,
        "embedding_weighted_risk": bounds.embedding_weighted_risk(**shared, m_eff=m_eff, rho=rhos[0], nu=nu_p).total,
        "embedding_doubly_robust_risk": bounds.embedding_doubly_robust_risk(
            **corrected, m_eff=m_eff, rho=rhos[1]
        ).total,
    }


def measure(trial: tuple[Any, ...]) -> tuple[dict[str, Pair], dict[str, Any]]:
    """Each probabilistic bound with the quantity that it bounds, and the problem's constants."""
    x, y, x_target, tilt = trial
    m, rows, eta, true = len(x), features(x), ratio(1.0, tilt), ratio(x, tilt)
    gamma = weights.prm_penalty(m)
    prm = weights.prm(x, x_target, bandwidth=1.0, penalty=gamma, basis=20, standardize=False).values
    kmm = weights.kmm(
        x, x_target, upper=eta, penalty=0.0, rank=None, standardize=False, tol=1e-2, kernel=quartic_kernel
    ).values

    fit = partial(learners.ridge, penalty=PENALTY, fit_intercept=False)
    population = [fit(features(NODES), mean_label(NODES), 16 * MASSES * own).coef for own in (1, ratio(NODES, tilt))]
    prior = fit(rows, y)
    by_prm, by_kmm, by_truth = (fit(rows, y, own) for own in (prm, kmm, true))
    prm_corrected, kmm_corrected = (fit(rows, y, own, prior=prior, penalty=CORRECTION_PENALTY) for own in (prm, kmm))

    found = bounds.constants(rows, kmm, prior, by_kmm, kmm_corrected)
    nu_q, nu_p = (
        jnp.maximum(own, jnp.linalg.norm(best)) for own, best in zip((found.nu_q, found.nu_p), population, strict=True)
    )
    nu_dr = jnp.linalg.norm(population[1] - population[0])
    sizes = {"m": m, "trace": found.trace, "delta": DELTA}
    shared = sizes | {"eta": eta}
    nu_prime = bounds.doubly_robust_radius(nu_dr=nu_dr, nu=nu_q, penalty=PENALTY, **sizes)
    ball, corrected_ball = nu_p * _CIRCLE, prior.coef[:, None] + nu_prime * _CIRCLE
    rhos = loss_norm(ball), loss_norm(corrected_ball)
    main = theorems(shared, found.m_eff, nu_p, nu_prime, found.prior_norm, rhos)

    def excess(model: Any, reference: Any = population[1]) -> jax.Array:
        return risk(model.coef, tilt) - risk(reference, tilt)

    def deviation(own: jax.Array) -> jax.Array:
        return abs(own @ loss(y[:, None] - rows @ ball) / m - risk(ball, tilt)).max()

    # K is singular here, which makes Lemma 9 infinite. A condition number of 1 is its strictest reading.
    stable = {"m": m, "eta": eta, "delta": DELTA, "penalty": PENALTY}
    by_stability = shared | {"condition": 1.0}
    epsilon = MASSES @ abs(ratio(NODES, tilt) - 1) / 2
    weight_error = abs(prm - true).mean()
    pairs = {
        "prm_weighted_risk": (excess(by_prm), main["prm_weighted_risk"]),
        "prm_doubly_robust_risk": (excess(prm_corrected), main["prm_doubly_robust_risk"]),
        "embedding_weighted_risk": (excess(by_kmm), main["embedding_weighted_risk"]),
        "embedding_doubly_robust_risk": (excess(kmm_corrected), main["embedding_doubly_robust_risk"]),
        "kmm_weighted_risk": (excess(by_kmm), bounds.kmm_weighted_risk(**by_stability, nu=nu_p, penalty=PENALTY).total),
        "kmm_doubly_robust_risk": (
            excess(kmm_corrected),
            bounds.kmm_doubly_robust_risk(
                **by_stability, nu=nu_prime, prior_norm=found.prior_norm, penalty=CORRECTION_PENALTY
            ).total,
        ),
        "unweighted_risk": (
            excess(prior, population[0]),
            bounds.unweighted_risk(**sizes, nu=nu_q, epsilon=epsilon).total,
        ),
        "unweighted_distance": (
            jnp.linalg.norm(prior.coef - population[0]),
            bounds.unweighted_distance(**sizes, nu=nu_q, penalty=PENALTY),
        ),
        "doubly_robust_radius": (jnp.linalg.norm(prior.coef - population[1]), nu_prime),
        "weighted_deviation": (deviation(true), bounds.weighted_deviation(**shared, nu=nu_p)),
        "embedding_deviation": (
            deviation(kmm),
            bounds.embedding_deviation(**shared, m_eff=found.m_eff, rho=rhos[0], nu=nu_p, prior_norm=0.0).total,
        ),
        "prm_stability": (abs(excess(by_prm, by_truth.coef)), bounds.prm_stability(**stable, gamma=gamma)),
        "kmm_stability": (abs(excess(by_kmm, by_truth.coef)), bounds.kmm_stability(**stable, condition=1.0)),
        "weight_stability": (
            jnp.linalg.norm(by_prm.coef - by_truth.coef),
            bounds.weight_stability(weight_error=weight_error, penalty=PENALTY),
        ),
        "prm_weight_error": (weight_error, bounds.prm_weight_error(m=m, eta=eta, gamma=gamma, delta=DELTA)),
        "risk_difference": (abs(risk(ball, tilt) - risk(ball, 1e-4)).max(), bounds.risk_difference(epsilon=epsilon)),
    }
    names = {"share": found.m_eff / m, "eta": eta, "nu_q": nu_q, "nu_p": nu_p, "nu_dr": nu_dr, "nu_prime": nu_prime}
    return pairs, names | {"trace": found.trace / m, "prior_norm": found.prior_norm / m**0.5, "rho": rhos[0]}


def simulate(tilts: Any, trials: int, rows: int) -> Any:
    return drjax.simulate.sweep(jax.random.key(0), partial(generate, rows=rows), measure, tilts, trials)


def extrapolate(typical: dict[str, float], m: Any, nu_prime: Any = None) -> dict[str, Any]:
    """The four bounds for one problem's constants at other sizes, or with another ν′."""
    sizes = {"m": m, "trace": typical["trace"] * m, "delta": DELTA}
    if nu_prime is None:
        nu_prime = bounds.doubly_robust_radius(nu_dr=typical["nu_dr"], nu=typical["nu_q"], penalty=PENALTY, **sizes)
    centre = learners.ridge(features(NODES), mean_label(NODES), 16 * MASSES, PENALTY, fit_intercept=False).coef
    rho = jax.vmap(lambda radius: loss_norm(centre[:, None] + radius * _CIRCLE))(nu_prime)
    shared = sizes | {"eta": typical["eta"]}
    return theorems(
        shared, typical["share"] * m, typical["nu_p"], nu_prime, typical["prior_norm"] * m**0.5, (typical["rho"], rho)
    )


def main() -> None:
    rows = 1000
    pairs, constants = simulate(TILTS, 200, rows)
    typical = {name: float(values[TILTS.index(1.5)].mean()) for name, values in constants.items()}
    sizes, radii = np.logspace(2, 14, 49), np.logspace(-2, 1.5, 36)
    by_radius = extrapolate(typical, np.full(len(radii), 1e6), radii * typical["nu_p"])
    result = {"rows": rows, "share": constants["share"], "pairs": pairs, "sizes": sizes, "radii": radii}
    store.save("bounds", result | {"by_size": extrapolate(typical, sizes), "by_radius": by_radius})
    table = [
        [
            name,
            int(informative.sum()),
            int((measured > bound)[informative].sum()),
            f"{np.max((measured / bound)[informative]):.2g}",
        ]
        for name, (measured, bound) in jax.device_get(pairs).items()
        if (informative := bound < LARGEST_LOSS).any()
    ]
    store.report("bounds", ["bound", "trials in which it is below ½", "violated", "largest measured / bound"], table)
    print(f"ν′ / ν_p at m = {rows}: {typical['nu_prime'] / typical['nu_p']:.1f}")


if __name__ == "__main__":
    main()
