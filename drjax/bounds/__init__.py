"""The theorems and lemmas of Reddi, Póczos and Smola, as pure functions of keyword arguments that broadcast and vmap.

They hold for a loss that is `lipschitz`-Lipschitz and bounded by the same constant L, and weights bounded by `eta`.
The other arguments are:

- `m`, `m_eff`: the rows and the effective rows. `delta`: the chance that the bound fails.
- `trace`, `condition`: tr K and the condition number of the Gram matrix. `kappa`: the largest ‖φ(x)‖.
- `nu`: a radius in norm. For the doubly robust theorems it is ν′, from `doubly_robust_radius`.
- `penalty`: λ. `gamma`: PRM's γ, from `weights.prm_penalty`. `rho`: the loss's norm in Assumption 4.
- `prior_norm`: the Euclidean norm of the prior's values on the training rows.

The bounds are loose. `ridge_errors` gives the exact bias and variance of the same three fits.
"""

from drjax.bounds._constants import Constants, constants
from drjax.bounds._exact import BiasVariance, RidgeErrors, ridge_errors
from drjax.bounds._lemmas import (
    doubly_robust_radius,
    kmm_stability,
    minimizer_distance,
    prm_stability,
    prm_weight_error,
    rademacher,
    risk_difference,
    translated_rademacher,
    unweighted_distance,
    weight_stability,
    weighted_deviation,
)
from drjax.bounds._theorems import (
    Terms,
    embedding_deviation,
    embedding_doubly_robust_risk,
    embedding_weighted_risk,
    kmm_doubly_robust_risk,
    kmm_weighted_risk,
    metatheorem,
    prm_doubly_robust_risk,
    prm_weighted_risk,
    unweighted_risk,
)

__all__ = [
    "BiasVariance",
    "Constants",
    "RidgeErrors",
    "Terms",
    "constants",
    "doubly_robust_radius",
    "embedding_deviation",
    "embedding_doubly_robust_risk",
    "embedding_weighted_risk",
    "kmm_doubly_robust_risk",
    "kmm_stability",
    "kmm_weighted_risk",
    "metatheorem",
    "minimizer_distance",
    "prm_doubly_robust_risk",
    "prm_stability",
    "prm_weight_error",
    "prm_weighted_risk",
    "rademacher",
    "ridge_errors",
    "risk_difference",
    "translated_rademacher",
    "unweighted_distance",
    "unweighted_risk",
    "weight_stability",
    "weighted_deviation",
]
