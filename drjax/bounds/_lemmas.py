"""Lemmas 1 to 9."""

import jax.numpy as jnp
from jax import Array

from drjax.bounds._formula import formula


def uniform_deviation(m: Array, nu: Array, trace: Array, delta: Array) -> Array:
    """Equation 17 without its factor L, which most of the bounds share: 2ν √(tr K) / m + 3 √(log(2/δ) / 2m)."""
    return rademacher(m=m, nu=nu, trace=trace) + 3 * jnp.sqrt(jnp.log(2 / delta) / (2 * m))


def embedding_error(m: Array, eta: Array, delta: Array) -> Array:
    """√((η² + 1) / m) (1 + √(2 log(2/δ))).

    Times κ, it bounds how far the truly weighted kernel mean can be from the target's.
    """
    return jnp.sqrt((eta**2 + 1) / m) * (1 + jnp.sqrt(2 * jnp.log(2 / delta)))


@formula
def rademacher(*, m: Array, nu: Array, trace: Array) -> Array:
    """2ν √(tr K) / m, which bounds the Rademacher average of a ball of radius ν."""
    return 2 * nu * jnp.sqrt(trace) / m


@formula
def unweighted_distance(
    *, m: Array, nu: Array, trace: Array, penalty: Array, delta: Array, lipschitz: Array | float = 1.0
) -> Array:
    """Lemma 1 (bound A): the distance from the unweighted fit to its population counterpart."""
    return jnp.sqrt(4 * lipschitz / penalty * uniform_deviation(m, nu, trace, delta))


@formula
def doubly_robust_radius(
    *, nu_dr: Array, m: Array, nu: Array, trace: Array, penalty: Array, delta: Array, lipschitz: Array | float = 1.0
) -> Array:
    """ν′ of Theorems 4, 6 and 9: ν_DR plus Lemma 1 at δ/3, for the unweighted fit's `nu` and `penalty`."""
    return nu_dr + unweighted_distance(m=m, nu=nu, trace=trace, penalty=penalty, delta=delta / 3, lipschitz=lipschitz)


@formula
def weighted_deviation(
    *,
    m: Array,
    eta: Array,
    nu: Array,
    trace: Array,
    delta: Array,
    prior_norm: Array | float = 0.0,
    lipschitz: Array | float = 1.0,
) -> Array:
    """Lemma 2 (bound C): the largest gap between the truly weighted and the target risk, within ν of the prior."""
    return eta * lipschitz * (uniform_deviation(m, nu, trace, delta) + prior_norm / m)


@formula
def prm_stability(
    *,
    m: Array,
    eta: Array,
    gamma: Array,
    penalty: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Array:
    """Lemma 3 (bound B): the change in target risk from using PRM's weights in place of the true ones."""
    error = prm_weight_error(m=m, eta=eta, gamma=gamma, delta=delta)
    return kappa * lipschitz * weight_stability(weight_error=error, penalty=penalty, kappa=kappa, lipschitz=lipschitz)


@formula
def translated_rademacher(*, m: Array, nu: Array, trace: Array, prior_norm: Array) -> Array:
    """Lemma 4: the Rademacher average of a ball around the prior."""
    return rademacher(m=m, nu=nu, trace=trace) + 2 * prior_norm / m


@formula
def risk_difference(*, epsilon: Array, lipschitz: Array | float = 1.0) -> Array:
    """Lemma 5: |R_p − R_q| for densities with ‖p − q‖₁ ≤ ε."""
    return lipschitz * epsilon


@formula
def minimizer_distance(*, epsilon: Array, penalty: Array) -> Array:
    """Lemma 6: the distance between the minimisers of two λ-strongly convex functions that differ by at most ε."""
    return jnp.sqrt(2 * epsilon / penalty)


@formula
def weight_stability(
    *, weight_error: Array, penalty: Array, kappa: Array | float = 1.0, lipschitz: Array | float = 1.0
) -> Array:
    """Lemma 7: the distance between fits whose weights differ by `weight_error` in absolute value, on average."""
    return 2 * kappa * lipschitz / penalty * weight_error


@formula
def prm_weight_error(*, m: Array, eta: Array, gamma: Array, delta: Array) -> Array:
    """Lemma 8: the mean absolute error of PRM's weights, √(ηγ) + η (8/m · log(2/δ))^¼.

    >>> print(prm_weight_error(m=10_000, eta=2.0, gamma=0.02, delta=0.05).round(3))
    0.666
    """
    return jnp.sqrt(eta * gamma) + eta * (8 / m * jnp.log(2 / delta)) ** 0.25


@formula
def kmm_stability(
    *,
    m: Array,
    eta: Array,
    condition: Array,
    penalty: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Array:
    """Lemma 9 (bound B): the change in target risk from using KMM's weights in place of the true ones."""
    return lipschitz**2 * kappa**3 * jnp.sqrt(condition) / penalty * embedding_error(m, eta, delta)
