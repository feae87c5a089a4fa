"""Unconstrained least-squares importance fitting (Kanamori et al. 2009) and its relative form (Yamada et al. 2013).

    minimise  Σ (½ aᵢ g(xᵢ)² − bᵢ g(xᵢ)) + penalty/2 · ‖θ‖²,  where  g(x) = 1 + ψ(x)·θ

The sum is over both samples, and ψ gives Gaussian bumps. With normalised weights qᵢ, a source row has
aᵢ = (1 − relative) qᵢ and bᵢ = 0, and a target row has aᵢ = relative · qᵢ and bᵢ = qᵢ. The solution is

    θ = (H + penalty · I)⁻¹ h,  with  H = Σ aᵢ ψᵢ ψᵢᵀ  and  h = Σ (bᵢ − aᵢ) ψᵢ.
"""

from dataclasses import dataclass
from typing import NamedTuple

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
from drjax.weights._strength import held_out_strength, moments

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
        bumps = unit_gaussian(x / self.bandwidth, self.centres.x / self.bandwidth)
        return bumps * self.centres.mask.astype(x.dtype) - self.means


@pytree
class _Fitted:
    basis: _Basis
    coef: Array

    def __call__(self, x: Array) -> Array:
        return jnp.maximum(1 + self.basis(x) @ self.coef, 0)


class _Terms(NamedTuple):
    """One sample's rows, with their factors aᵢ in the `quadratic` term and bᵢ in the `linear` one."""

    x: Array
    quadratic: Array
    linear: Array


def _terms(source: Sample, target: Sample, relative: Array) -> tuple[_Terms, _Terms]:
    return (
        _Terms(source.x, (1 - relative) * source.weights, 0 * source.weights),
        _Terms(target.x, relative * target.weights, target.weights),
    )


def _normal_equations(centres: Sample, bandwidth: Array, source: _Terms, target: _Terms) -> tuple[_Basis, Array, Array]:
    """The basis ψ, centred so that Σ aᵢ ψᵢ = 0, and H and h."""
    uncentred = _Basis(centres, bandwidth, jnp.zeros((), bandwidth.dtype))

    def weighted_sum(terms: _Terms) -> Array:
        return sum_blocks(lambda x, weights: weights @ uncentred(x), terms.x, terms.quadratic)

    basis = _Basis(centres, bandwidth, weighted_sum(source) + weighted_sum(target))

    def block(x: Array, quadratic: Array, linear: Array) -> tuple[Array, Array]:
        design = basis(x)
        return weighted_gram(design, quadratic), (linear - quadratic) @ design

    source_hessian, source_rhs = sum_blocks(block, *source)
    target_hessian, target_rhs = sum_blocks(block, *target)
    return basis, source_hessian + target_hessian, source_rhs + target_rhs


def leave_one_out(
    source: Sample, target: Sample, centres: Sample, bandwidth: Array, penalties: Array, relative: Array
) -> list[Array]:
    """For source and target, the ratio at each row from the fit without that row's terms: (penalties, rows).

    By Sherman and Morrison's formula it is 1 + (ψᵢ·θ − ℓᵢ (bᵢ − aᵢ)) / (1 − ℓᵢ aᵢ), with the leverage
    ℓᵢ = ψᵢᵀ (H + penalty · I)⁻¹ ψᵢ. One eigendecomposition of H serves every penalty.
    """
    both = _terms(source, target, relative)
    basis, hessian, rhs = _normal_equations(centres, bandwidth, *both)
    spectrum, directions = eigh(hessian)
    inverse = 1 / (jnp.maximum(spectrum, 0) + penalties[:, None])
    ratios = []
    for x, quadratic, linear in both:
        rotated = basis(x) @ directions
        fitted = (inverse * (rhs @ directions)) @ rotated.T
        leverage = source.design_effect * inverse @ (rotated**2).T
        held_out = (fitted - leverage * (linear - quadratic)) / jnp.maximum(1 - leverage * quadratic, 1e-6)
        ratios.append(jnp.maximum(1 + held_out, 0))
    return ratios


def _search(
    samples: Samples, centres: Sample, bandwidths: Array, penalties: Array, relative: Array
) -> tuple[Array, Array]:
    """The best held-out objective's flat index in (bandwidths, penalties), and the strength of its evidence."""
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
    best = jnp.zeros((), jnp.int32)
    strength = jnp.ones((), penalties.dtype)
    if len(bandwidths) * len(penalties) > 1:
        best, strength = _search(samples, centres, bandwidths, penalties, relative)
    bandwidth = bandwidths[best // len(penalties)]
    penalty = penalties[best % len(penalties)]
    bumps, hessian, rhs = _normal_equations(centres, bandwidth, *_terms(samples.source, samples.target, relative))
    coef = solve_positive(add_diagonal(hessian, penalty), rhs)
    settings = {"bandwidth": bandwidth, "penalty": penalty}
    return Estimate(_Fitted(bumps, coef), closed_form(coef), settings, strength=strength)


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
