"""Unconstrained least-squares importance fitting (Kanamori et al. 2009) and its relative form (Yamada et al. 2013)."""

from typing import Any

import numpy as np

from drjax.base.arrays import Array
from drjax.base.blocks import sum_blocks
from drjax.base.engines import ops
from drjax.base.pytrees import pytree
from drjax.base.results import Weights, closed_form
from drjax.base.sampling import Subsample
from drjax.kernels.bandwidths import typical_distance
from drjax.kernels.functions import unit_gaussian
from drjax.kernels.nystrom import check_rank
from drjax.solvers.linalg import add_diagonal, eigh, solve_positive, weighted_gram
from drjax.weights._held_out import moments, tells_apart
from drjax.weights._pipeline import Estimate, Request, Samples

_BANDWIDTH_FACTORS = np.geomspace(0.1, 1.6, 9)
_PENALTIES = np.geomspace(1e-4, 1, 9)
_SEARCH_ROWS = 2048


@pytree
class _Basis:
    """Gaussian bumps, less their mean, so that no coefficients at all give the ratio 1."""

    centres: Subsample
    bandwidth: Array
    means: Array

    def __call__(self, x: Array) -> Array:
        return (
            unit_gaussian(x / self.bandwidth, self.centres.x / self.bandwidth) * self.centres.mask.astype(x.dtype)
            - self.means
        )


@pytree
class _Fitted:
    basis: _Basis
    coef: Array

    def __call__(self, x: Array) -> Array:
        return ops.maximum(1 + self.basis(x) @ self.coef, 0)


def _system(centres: Subsample, bandwidth: Array, *parts: tuple[Array, Array, Array]) -> tuple[_Basis, Array, Array]:
    """The basis, and H and h of ½ αᵀHα − hᵀα. Each part has rows and their masses in the quadratic and linear terms."""
    bumps = _Basis(centres, bandwidth, ops.zeros((), bandwidth.dtype))
    means = sum(sum_blocks(lambda x, masses: masses @ bumps(x), x, masses) for x, masses, _ in parts)
    basis = _Basis(centres, bandwidth, means)

    def block(x: Array, quadratic: Array, linear: Array) -> tuple[Array, Array]:
        rows = basis(x)
        return weighted_gram(rows, quadratic), (linear - quadratic) @ rows

    hessians, pulls = zip(*(sum_blocks(block, *part) for part in parts), strict=True)
    return basis, sum(hessians), sum(pulls)


def _parts(source: Array, source_shares: Array, target: Array, target_shares: Array, relative: Array) -> list[Any]:
    return [
        (source, (1 - relative) * source_shares, 0 * source_shares),
        (target, relative * target_shares, target_shares),
    ]


def leave_one_out(
    source: Subsample, target: Subsample, centres: Subsample, bandwidth: Array, penalties: Array, relative: Array
) -> list[Array]:
    """For source and target, the ratio at each row from the fit without that row's terms: (penalties, rows)."""
    parts = _parts(source.x, source.shares, target.x, target.shares, relative)
    basis, hessian, pull = _system(centres, bandwidth, *parts)
    spectrum, directions = eigh(hessian)
    inverse = 1 / (ops.maximum(spectrum, 0) + penalties[:, None])
    ratios = []
    for x, quadratic, linear in parts:
        rotated = basis(x) @ directions
        fitted, leverage = (inverse * (pull @ directions)) @ rotated.T, inverse @ (rotated**2).T
        change = (fitted - leverage * (linear - quadratic)) / ops.maximum(1 - leverage * quadratic, 1e-6)
        ratios.append(ops.maximum(1 + change, 0))
    return ratios


def _search(
    samples: Samples, centres: Subsample, bandwidths: Array, penalties: Array, relative: Array
) -> tuple[Array, Array]:
    source, target = samples.thinned(_SEARCH_ROWS)

    def score(bandwidth: Array) -> tuple[Array, Array]:
        on_source, on_target = leave_one_out(source, target, centres, bandwidth, penalties, relative)
        source_term, source_variance = moments((1 - relative) * on_source**2 / 2, source)
        target_term, target_variance = moments(relative * on_target**2 / 2 - on_target, target)
        shifted = tells_apart(on_source / (1 + on_source), on_target / (1 + on_target), source, target)
        # Squared ratios have heavy tails, so a noisy score has to win by its standard error.
        return source_term + target_term + ops.sqrt(source_variance + target_variance), shifted

    scores, shifted = ops.map(score, bandwidths)
    best = ops.argmin(scores)
    return best, shifted.ravel()[best]


def _least_squares_ratio(
    samples: Samples, bandwidths: Array | None, penalties: Array, relative: Array, basis: int
) -> Estimate:
    centres = samples.target_pilot.thin(basis, samples.seed)
    if bandwidths is None:
        bandwidths = typical_distance(samples.pooled(256), samples.seed) * _BANDWIDTH_FACTORS.astype(penalties.dtype)
    best, shifted = 0, True
    if len(bandwidths) * len(penalties) > 1:
        best, shifted = _search(*ops.stop_gradient((samples, centres, bandwidths, penalties, relative)))
    bandwidth, penalty = bandwidths[best // len(penalties)], penalties[best % len(penalties)]
    parts = _parts(samples.source, samples.source_shares, samples.target, samples.target_shares, relative)
    bumps, hessian, pull = _system(centres, bandwidth, *parts)
    coef = solve_positive(add_diagonal(hessian, penalty), pull)
    return Estimate(
        _Fitted(bumps, coef), closed_form(coef), {"bandwidth": bandwidth, "penalty": penalty}, shifted=shifted
    )


def ulsif(
    x_source: Any,
    x_target: Any,
    *,
    bandwidth: Any = None,
    penalty: Any = None,
    relative: Any = 0.0,
    basis: int = 100,
    standardize: bool = True,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
) -> Weights:
    """Fit the ratio by least squares, in closed form, as 1 plus a penalised sum of Gaussian bumps, clipped at 0.

    Args:
        bandwidth, penalty: One value each, or several to choose from by closed-form leave-one-out. The default is
            nine of each. A search that finds no shift on held-out rows gives uniform weights.
        relative: α in [0, 1). The estimate is then of p / (αp + (1 − α)q), which is bounded by 1/α, rescaled to mean 1.
        basis: The number of bumps, centred on target rows.
    """
    request = Request(x_source, x_target, source_mask, target_mask, key)
    return request.run(
        "ulsif",
        _least_squares_ratio,
        standardize=standardize,
        portable=True,
        bandwidths=request.candidates("bandwidth", bandwidth, above=0),
        penalties=request.candidates("penalty", _PENALTIES if penalty is None else penalty, above=0),
        relative=request.number("relative", relative, at_least=0, below=1),
        basis=check_rank(basis, "basis"),
    )
