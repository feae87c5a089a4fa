"""Theorems 1 to 9, each as printed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from drjax.bounds._formula import formula
from drjax.bounds._lemmas import (
    embedding_error,
    kmm_stability,
    prm_stability,
    risk_difference,
    uniform_deviation,
    weighted_deviation,
)


class Terms(NamedTuple):
    """A bound's two parts. A `total` above the largest value of the loss is vacuous."""

    shift: Array
    complexity: Array

    @property
    def total(self) -> Array:
        return self.shift + self.complexity


@formula
def metatheorem(*, stability: Array, deviation: Array) -> Terms:
    """Theorem 1: bound B (`stability`) plus twice bound C (`deviation`).

    Take both at δ/3 and at the radius ν′ for the doubly robust fit, or at δ/2 and ν_p for the weighted one.
    """
    return Terms(stability, 2 * deviation)


@formula
def unweighted_risk(
    *, m: Array, nu: Array, trace: Array, epsilon: Array, delta: Array, lipschitz: Array | float = 1.0
) -> Terms:
    """Theorem 2: the unweighted fit's excess target risk, for ‖p − q‖₁ ≤ ε. Its shift term never vanishes."""
    return Terms(
        2 * risk_difference(epsilon=epsilon, lipschitz=lipschitz),
        2 * lipschitz * uniform_deviation(m, nu, trace, delta),
    )


@formula
def prm_weighted_risk(
    *,
    m: Array,
    eta: Array,
    gamma: Array,
    nu: Array,
    trace: Array,
    penalty: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 3: the weighted fit's excess target risk with PRM's weights."""
    shared = {"m": m, "eta": eta, "delta": delta / 2, "lipschitz": lipschitz}
    return metatheorem(
        stability=prm_stability(gamma=gamma, penalty=penalty, kappa=kappa, **shared),
        deviation=weighted_deviation(nu=nu, trace=trace, **shared),
    )


@formula
def prm_doubly_robust_risk(
    *,
    m: Array,
    eta: Array,
    gamma: Array,
    nu: Array,
    trace: Array,
    penalty: Array,
    prior_norm: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 4: the doubly robust fit's excess target risk with PRM's weights."""
    shared = {"m": m, "eta": eta, "delta": delta / 3, "lipschitz": lipschitz}
    return metatheorem(
        stability=prm_stability(gamma=gamma, penalty=penalty, kappa=kappa, **shared),
        deviation=weighted_deviation(nu=nu, trace=trace, prior_norm=prior_norm, **shared),
    )


@formula
def kmm_weighted_risk(
    *,
    m: Array,
    eta: Array,
    condition: Array,
    nu: Array,
    trace: Array,
    penalty: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 5: the weighted fit's excess target risk with KMM's weights, by stability."""
    shared = {"m": m, "eta": eta, "delta": delta / 2, "lipschitz": lipschitz}
    return metatheorem(
        stability=kmm_stability(condition=condition, penalty=penalty, kappa=kappa, **shared),
        deviation=weighted_deviation(nu=nu, trace=trace, **shared),
    )


@formula
def kmm_doubly_robust_risk(
    *,
    m: Array,
    eta: Array,
    condition: Array,
    nu: Array,
    trace: Array,
    penalty: Array,
    prior_norm: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 6: the same for the doubly robust fit. As printed, the prior's term is half of Theorem 4's."""
    shared = {"m": m, "eta": eta, "delta": delta / 3, "lipschitz": lipschitz}
    return metatheorem(
        stability=kmm_stability(condition=condition, penalty=penalty, kappa=kappa, **shared),
        deviation=weighted_deviation(nu=nu, trace=trace, prior_norm=prior_norm / 2, **shared),
    )


@formula
def embedding_deviation(
    *,
    m: Array,
    m_eff: Array,
    eta: Array,
    rho: Array,
    nu: Array,
    trace: Array,
    prior_norm: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 7: the largest gap between the KMM-weighted and the target risk, within ν of the prior."""
    noise = (2 + jnp.sqrt(2 * jnp.log(2 / delta))) / jnp.sqrt(m_eff)
    return Terms(
        rho * kappa * (noise + 2 * embedding_error(m, eta, delta)),
        lipschitz * uniform_deviation(m, nu, trace, delta) + prior_norm / m,
    )


@formula
def embedding_weighted_risk(
    *,
    m: Array,
    m_eff: Array,
    eta: Array,
    rho: Array,
    nu: Array,
    trace: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 8: the weighted fit's excess target risk with KMM's weights, by mean embedding. It doesn't split δ."""
    gap = embedding_deviation(
        m=m,
        m_eff=m_eff,
        eta=eta,
        rho=rho,
        nu=nu,
        trace=trace,
        kappa=kappa,
        lipschitz=lipschitz,
        prior_norm=0.0,
        delta=delta,
    )
    return Terms(2 * gap.shift, 2 * gap.complexity)


@formula
def embedding_doubly_robust_risk(
    *,
    m: Array,
    m_eff: Array,
    eta: Array,
    rho: Array,
    nu: Array,
    trace: Array,
    prior_norm: Array,
    delta: Array,
    kappa: Array | float = 1.0,
    lipschitz: Array | float = 1.0,
) -> Terms:
    """Theorem 9: the same for the doubly robust fit."""
    gap = embedding_deviation(
        m=m,
        m_eff=m_eff,
        eta=eta,
        rho=rho,
        nu=nu,
        trace=trace,
        kappa=kappa,
        lipschitz=lipschitz,
        prior_norm=lipschitz * prior_norm / 2,
        delta=delta / 3,
    )
    return Terms(2 * gap.shift, 2 * gap.complexity)
