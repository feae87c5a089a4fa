"""Unconstrained least-squares importance fitting (Kanamori et al. 2009) and its relative form (Yamada et al. 2013)."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights, closed_form
from drjax._base.sampling import Sample
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, typical_distance
from drjax.kernels._functions import unit_gaussian
from drjax.kernels._nystrom import check_rank
from drjax.solvers._linalg import add_diagonal, eigh, solve_positive, weighted_gram
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._evidence import held_out_strength, moments

_BANDWIDTH_FACTORS = np.geomspace(0.1, 1.6, 9)
_PENALTIES = np.geomspace(1e-4, 1, 9)
_SEARCH_ROWS = 2048


@pytree
class _Basis:
    """Gaussian bumps, less their mean, so that no coefficients at all give the ratio 1."""

    centres: Sample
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
        return jnp.maximum(1 + self.basis(x) @ self.coef, 0)


def _system(centres: Sample, bandwidth: Array, *parts: tuple[Array, Array, Array]) -> tuple[_Basis, Array, Array]:
    """The basis, and H and h of ½ αᵀHα − hᵀα. Each part has rows and their masses in the quadratic and linear terms."""
    bumps = _Basis(centres, bandwidth, jnp.zeros((), bandwidth.dtype))
    means = jnp.add(*(sum_blocks(lambda x, masses: masses @ bumps(x), x, masses) for x, masses, _ in parts))
    basis = _Basis(centres, bandwidth, means)

    def block(x: Array, quadratic: Array, linear: Array) -> tuple[Array, Array]:
        rows = basis(x)
        return weighted_gram(rows, quadratic), (linear - quadratic) @ rows

    hessians, pulls = zip(*(sum_blocks(block, *part) for part in parts), strict=True)
    return basis, jnp.add(*hessians), jnp.add(*pulls)


def _parts(source: Sample, target: Sample, relative: Array) -> list[tuple[Array, Array, Array]]:
    return [
        (source.x, (1 - relative) * source.weights, 0 * source.weights),
        (target.x, relative * target.weights, target.weights),
    ]


def leave_one_out(
    source: Sample, target: Sample, centres: Sample, bandwidth: Array, penalties: Array, relative: Array
) -> list[Array]:
    """For source and target, the ratio at each row from the fit without that row's terms: (penalties, rows)."""
    parts = _parts(source, target, relative)
    basis, hessian, pull = _system(centres, bandwidth, *parts)
    spectrum, directions = eigh(hessian)
    inverse = 1 / (jnp.maximum(spectrum, 0) + penalties[:, None])
    ratios = []
    for x, quadratic, linear in parts:
        rotated = basis(x) @ directions
        fitted, leverage = (inverse * (pull @ directions)) @ rotated.T, source.design_effect * inverse @ (rotated**2).T
        change = (fitted - leverage * (linear - quadratic)) / jnp.maximum(1 - leverage * quadratic, 1e-6)
        ratios.append(jnp.maximum(1 + change, 0))
    return ratios


def _search(
    samples: Samples, centres: Sample, bandwidths: Array, penalties: Array, relative: Array
) -> tuple[Array, Array]:
    source, target = samples.heads(_SEARCH_ROWS)

    def score(bandwidth: Array) -> tuple[Array, Array]:
        on_source, on_target = leave_one_out(source, target, centres, bandwidth, penalties, relative)
        source_term, source_variance = moments((1 - relative) * on_source**2 / 2, source)
        target_term, target_variance = moments(relative * on_target**2 / 2 - on_target, target)
        strength = held_out_strength(on_source / (1 + on_source), on_target / (1 + on_target), source, target)
        # Squared ratios have heavy tails, so a noisy score has to win by its standard error.
        return source_term + target_term + jnp.sqrt(source_variance + target_variance), strength

    scores, strength = lax.map(score, bandwidths)
    best = jnp.argmin(scores)
    return best, strength.ravel()[best]


def _least_squares_ratio(
    samples: Samples, bandwidths: Array | None, penalties: Array, relative: Array, basis: int
) -> Estimate:
    centres = samples.target_subsample.head(basis)
    if bandwidths is None:
        bandwidths = typical_distance(samples.pooled(BANDWIDTH_ROWS)) * _BANDWIDTH_FACTORS.astype(penalties.dtype)
    best, strength = jnp.zeros((), jnp.int32), jnp.ones((), penalties.dtype)
    if len(bandwidths) * len(penalties) > 1:
        best, strength = _search(samples, centres, bandwidths, penalties, relative)
    bandwidth, penalty = bandwidths[best // len(penalties)], penalties[best % len(penalties)]
    parts = _parts(samples.source, samples.target, relative)
    bumps, hessian, pull = _system(centres, bandwidth, *parts)
    coef = solve_positive(add_diagonal(hessian, penalty), pull)
    return Estimate(
        _Fitted(bumps, coef), closed_form(coef), {"bandwidth": bandwidth, "penalty": penalty}, strength=strength
    )


@dataclass(frozen=True)
class ULSIF(EstimatorSettings):
    bandwidth: Scalar | Vector | None
    penalty: Scalar | Vector | None
    relative: Scalar
    basis: int
    standardize: bool

    def configure(self, pair: Pair) -> Estimator:
        core = bind(
            _least_squares_ratio,
            bandwidths=pair.candidates("bandwidth", self.bandwidth, above=0),
            penalties=pair.candidates("penalty", _PENALTIES if self.penalty is None else self.penalty, above=0),
            relative=pair.number("relative", self.relative, at_least=0, below=1),
            basis=check_rank(self.basis, "basis"),
        )
        return Estimator("ulsif", core, "Raise the penalty.", self.standardize)


@configured_by(ULSIF)
def ulsif(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    bandwidth: Scalar | Vector | None = None,
    penalty: Scalar | Vector | None = None,
    relative: Scalar = 0.0,
    basis: int = 100,
    standardize: bool = True,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """Fit the ratio by least squares, in closed form, as 1 plus a penalised sum of Gaussian bumps, clipped at 0.

    Args:
        bandwidth, penalty: One value each, or several to choose from by closed-form leave-one-out. The default is
            nine of each. After a search, the correction fades in with the evidence on held-out rows.
        relative: α in [0, 1). The estimate is then of p / (αp + (1 − α)q), which is bounded by 1/α, rescaled to mean 1.
        basis: The number of bumps, centred on target rows.
    """
    settings = ULSIF(bandwidth, penalty, relative, basis, standardize)
    return estimate(settings, x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
