"""The other packages' weight estimators, as functions of (x_source, x_target) that give weights with mean 1."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from scipy.spatial.distance import cdist, pdist

from drjax.weights._kliep import BANDWIDTH_FACTORS

Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _skada(name: str, x_source: np.ndarray, x_target: np.ndarray, **options: Any) -> np.ndarray:
    # Importing skada switches routing on for the whole process, unless a context restores it.
    with warnings.catch_warnings(action="ignore"), sklearn.config_context(enable_metadata_routing=True):
        import skada

        adapter = getattr(skada, f"{name}ReweightAdapter")(**options)
        x, domain = np.concatenate([x_source, x_target]), np.repeat([1, -2], [len(x_source), len(x_target)])
        weights = adapter.fit(x, sample_domain=domain).compute_weights(x, sample_domain=domain)[: len(x_source)]
        # Version 0.6.0 inverts the discriminator's odds.
        weights = 1 / weights if name == "Discriminator" else weights
        return weights / weights.mean()


def skada_kliep(x_source: np.ndarray, x_target: np.ndarray) -> np.ndarray:
    """With the five bandwidths that drjax tries, as skada has no default."""
    distances = pdist(np.concatenate([x_source[:64], x_target[:64]]))
    bandwidths = np.median(distances[distances > 0]) * BANDWIDTH_FACTORS
    return _skada("KLIEP", x_source, x_target, gamma=list(0.5 / bandwidths**2), random_state=0)


def densratio_ulsif(x_source: np.ndarray, x_target: np.ndarray) -> np.ndarray:
    from densratio import densratio

    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        weights = densratio(x_target, x_source, verbose=False).compute_density_ratio(x_source)
        return weights / weights.mean()


PEERS: dict[str, Peer] = {
    "skada KMM": lambda *samples: _skada("KMM", *samples),
    "skada KLIEP": skada_kliep,
    "skada discriminator": lambda *samples: _skada("Discriminator", *samples),
    "skada Gaussian": lambda *samples: _skada("Gaussian", *samples),
    "skada density": lambda *samples: _skada("Density", *samples),
    "skada neighbours": lambda *samples: _skada("NearestNeighbor", *samples),
    "densratio": densratio_ulsif,
}


def weights_or_uniform(peer: Peer, x_source: np.ndarray, x_target: np.ndarray) -> np.ndarray:
    """Where a peer fails or gives unusable weights, it is credited with the harmless uniform ones."""
    try:
        weights = peer(x_source, x_target)
    except ValueError, np.linalg.LinAlgError:
        return np.ones(len(x_source))
    return weights if np.isfinite(weights).all() and weights.min() >= 0 else np.ones(len(x_source))


def gram(x: np.ndarray, y: np.ndarray, bandwidth: float) -> np.ndarray:
    return np.exp(cdist(x, y, "sqeuclidean") / (-2 * bandwidth**2))


def piqp_kmm(x_source: np.ndarray, x_target: np.ndarray, bandwidth: float, upper: float, tol: float) -> np.ndarray:
    import piqp

    rows, solver = len(x_source), piqp.DenseSolver()
    linear = -rows * gram(x_source, x_target, bandwidth).mean(axis=1)
    box = {"x_l": np.zeros(rows), "x_u": np.full(rows, upper)}
    settings = solver.settings
    settings.eps_abs = settings.eps_rel = settings.eps_duality_gap_abs = settings.eps_duality_gap_rel = tol
    solver.setup(
        gram(x_source, x_source, bandwidth).T, linear, np.ones((1, rows), order="F"), np.array([1.0 * rows]), **box
    )
    solver.solve()
    return np.clip(solver.result.x, 0, upper)


def cvxopt_kmm(x_source: np.ndarray, x_target: np.ndarray, bandwidth: float, upper: float, tol: float) -> np.ndarray:
    from cvxopt import matrix, solvers, sparse, spdiag

    rows = len(x_source)
    linear = -rows * gram(x_source, x_target, bandwidth).mean(axis=1)
    identity = spdiag([1.0] * rows)
    box = sparse([-identity, identity]), matrix(np.repeat([0.0, upper], rows))
    total = matrix(np.ones((1, rows))), matrix(1.0 * rows)
    found = solvers.qp(
        matrix(gram(x_source, x_source, bandwidth)),
        matrix(linear),
        *box,
        *total,
        options={"show_progress": False, "abstol": tol, "reltol": tol, "feastol": max(tol, 1e-7)},
    )
    return np.clip(np.ravel(found["x"]), 0, upper)
