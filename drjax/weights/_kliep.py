"""KLIEP (Sugiyama et al. 2008) and penalised risk minimisation (Nguyen et al. 2008), which adds a penalty to it.

    minimise  mean g(source) − mean log g(target) + penalty/2 · αᵀKα  over  α ≥ 0,  where  g(x) = Σ αⱼ k(x, centreⱼ)

The kernel k is Gaussian, and K is its matrix on the centres, which are target rows. With no penalty the minimiser has
mean g(source) = 1, which is KLIEP's constraint.
"""

from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import by_precision, normalized, safe_sqrt
from drjax._base.blocks import each_block
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights
from drjax._base.sampling import SUBSAMPLE_ROWS, Sample
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, typical_distance
from drjax.kernels._functions import squared_distances
from drjax.kernels._nystrom import check_rank
from drjax.solvers._mixture import approximate_mixtures, solve_mixture
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._strength import held_out_strength

BANDWIDTH_FACTORS = np.geomspace(0.15, 1.2, 5)
_SEARCH_ROWS = 1024
_SEARCH_STEPS = 10
_GUESS_ROWS = 8192
_GUESS_STEPS = 20
_UNUSED = -1e30  # stands for log 0, and keeps gradients finite


@pytree
class _LogMixture:
    """log Σ exp(log_coefⱼ − ‖x − centreⱼ‖² / 2σ²), which can't underflow however far x is from the centres."""

    centres: Array
    bandwidth: Array
    log_coef: Array

    def terms(self, x: Array) -> Array:
        return self.log_coef - squared_distances(x, self.centres) * (0.5 / self.bandwidth**2)

    def __call__(self, x: Array) -> Array:
        return jax.nn.logsumexp(self.terms(x), axis=1)


def _relative(log_terms: Array) -> tuple[Array, Array]:
    """Each row's terms over its largest, and the log of that largest."""
    peak = lax.stop_gradient(log_terms.max(axis=-1))
    return jnp.exp(log_terms - peak[..., None]), peak


def _rescaled_basis(
    centres: Sample, bandwidth: Array, log_means: Array, penalty: Array | None
) -> tuple[_LogMixture, Array, Array | None]:
    """Basis functions scaled so that coefficients are of order 1, with their source means and their penalty matrix."""
    log_scale = log_means if penalty is None else jnp.logaddexp(log_means, jnp.log(safe_sqrt(penalty) + 1e-12))
    log_scale = lax.stop_gradient(log_scale)
    basis = _LogMixture(centres.x, bandwidth, jnp.where(centres.mask, -log_scale, _UNUSED))
    source_means = jnp.where(centres.mask, jnp.exp(log_means - log_scale), 1)
    quadratic = None if penalty is None else penalty * jnp.exp(basis.terms(centres.x) + basis.log_coef[:, None])
    return basis, source_means, quadratic


def _held_out_by_fold(rows: Sample, folds: int) -> np.ndarray:
    """Of shape (folds, rows)."""
    return np.arange(len(rows.x)) % folds == np.arange(folds)[:, None]


def _choose_bandwidth(
    samples: Samples, centres: Sample, bandwidths: Array, penalty: Array | None, folds: int
) -> tuple[Array, Array]:
    """The bandwidth with the largest held-out mean log g(target), and the strength of its evidence for a shift.

    Source rows are held out too. Otherwise narrow kernels win by fitting the gaps between them.
    """
    # A small subsample favours wider kernels than a large sample can afford.
    large = min(len(samples.source.x), len(samples.target.x)) > SUBSAMPLE_ROWS
    source, target = samples.heads(_SEARCH_ROWS * (8 if large else 1))
    held_source = _held_out_by_fold(source, folds)
    held_target = _held_out_by_fold(target, folds)
    source_weights = normalized(source.weights * ~held_source)
    target_weights = normalized(target.weights * ~held_target)
    # The centres are target rows, so a fold mustn't use those that it holds out.
    allowed = centres.mask & (~_held_out_by_fold(centres, folds) | (centres.mask.sum() == 1))
    # Source rows are on the last axis, so that summing over them under `vmap` needs no transposed copy.
    distances = jnp.where(source.mask, squared_distances(centres.x, source.x), -_UNUSED)
    nearest = distances.min(axis=1)
    whole_then_folds = jnp.vstack([source.weights, source_weights])

    def held_out(bandwidth: Array) -> tuple[Array, Array]:
        """g on the source and log g on the target, each row's from the fit without its fold."""
        # Each bump is taken relative to its value at the nearest source row, so that its mean can't underflow.
        on_source = jnp.exp((nearest[:, None] - distances) * (0.5 / bandwidth**2))
        means = (on_source @ whole_then_folds.T).T
        log_means = jnp.log(means[0]) - nearest / (2 * bandwidth**2)
        basis, source_means, quadratic = _rescaled_basis(centres, bandwidth, log_means, penalty)
        scale = source_means / means[0]
        on_target, peaks = _relative(basis.terms(target.x))
        fold_means = scale * means[1:] + 1e-12
        mixtures = approximate_mixtures(on_target, target_weights, fold_means, quadratic, allowed, _SEARCH_STEPS)
        source_ratio = (held_source * (mixtures * scale @ on_source)).sum(axis=0)
        target_ratio = (held_target * (mixtures @ on_target.T)).sum(axis=0)
        mean = source.weights @ source_ratio + 1e-30
        return source_ratio / mean, jnp.log(target_ratio + 1e-30) + peaks - jnp.log(mean)

    source_ratios, target_logs = jax.vmap(held_out)(bandwidths)
    # A row with an outlying cell is far from every centre, and would call for the widest kernel on its own.
    inlier_weights = target.weights * (abs(target.x) < samples.limit).all(axis=1)
    best = jnp.argmax(jnp.fmax(target_logs @ inlier_weights, -jnp.inf))
    # g / (1 + g) is the probability that a row is the target's.
    source_probability = source_ratios[best] / (1 + source_ratios[best])
    target_probability = jax.nn.sigmoid(target_logs[best])
    return best, held_out_strength(source_probability, target_probability, source, target)


def _log_source_means(samples: Samples, centres: Array, bandwidth: Array) -> Array:
    """log mean(k(source, centre)) for each centre."""
    bumps = _LogMixture(centres, bandwidth, jnp.zeros((), centres.dtype))

    def log_sums(x: Array, weights: Array) -> Array:
        log_weights = jnp.where(weights > 0, jnp.log(weights + (weights == 0)), _UNUSED)
        return jax.nn.logsumexp(bumps.terms(x) + log_weights[:, None], axis=0)

    return jax.nn.logsumexp(each_block(log_sums, samples.source.x, samples.source.weights), axis=0)


def _likelihood_ratio(
    samples: Samples,
    bandwidths: Array | None,
    penalty: Array | None,
    penalized: bool,
    basis: int,
    folds: int,
    tol: Array,
    max_steps: int,
) -> Estimate:
    centres = samples.target_subsample.head(basis)
    if penalized and penalty is None:
        penalty = cast(Array, prm_penalty(samples.sizes[0], constant=0.01))
    if bandwidths is None:
        bandwidths = typical_distance(samples.pooled(BANDWIDTH_ROWS)) * BANDWIDTH_FACTORS.astype(centres.x.dtype)
    best = jnp.zeros((), jnp.int32)
    strength = jnp.ones((), centres.x.dtype)
    if len(bandwidths) > 1:
        best, strength = _choose_bandwidth(samples, centres, bandwidths, penalty, folds)
    bandwidth = bandwidths[best]

    log_means = _log_source_means(samples, centres.x, bandwidth)
    scaled, source_means, quadratic = _rescaled_basis(centres, bandwidth, log_means, penalty)

    def likelihoods(x: Array) -> Array:
        return _relative(scaled.terms(x))[0]

    target = samples.target
    subsample = target if len(target.x) <= _GUESS_ROWS else samples.target_subsample.head(_GUESS_ROWS)
    (guess,) = approximate_mixtures(
        likelihoods(subsample.x),
        subsample.weights[None],
        source_means[None],
        quadratic,
        centres.mask[None],
        _GUESS_STEPS,
    )
    if quadratic is None:
        quadratic = jnp.zeros((len(source_means), len(source_means)), source_means.dtype)
    mixture, info = solve_mixture(
        likelihoods, target.x, target.weights, source_means, quadratic, guess, tol=tol, max_steps=max_steps
    )
    function = _LogMixture(centres.x, bandwidth, scaled.log_coef + jnp.log(mixture))
    settings = {"bandwidth": bandwidth} | ({} if penalty is None else {"penalty": penalty})
    return Estimate(function, info, settings, logarithmic=True, strength=strength)


@dataclass(frozen=True)
class KLIEP(EstimatorSettings):
    bandwidth: Scalar | Vector | None
    basis: int
    folds: int
    standardize: bool
    tol: Scalar | None
    max_steps: int

    def configure(self, pair: Pair) -> Estimator:
        tol = by_precision(pair.dtype, 1e-5, 1e-10) if self.tol is None else self.tol
        core = bind(
            _likelihood_ratio,
            bandwidths=pair.candidates("bandwidth", self.bandwidth, above=0),
            penalty=None,
            penalized=False,
            basis=check_rank(self.basis, "basis"),
            folds=count("folds", self.folds, 2),
            tol=pair.number("tol", tol, at_least=0),
            max_steps=count("max_steps", self.max_steps),
        )
        return Estimator("kliep", core, "Raise max_steps or tol.", self.standardize)


@dataclass(frozen=True)
class PRM(KLIEP):
    penalty: Scalar | None

    def configure(self, pair: Pair) -> Estimator:
        unpenalized = super().configure(pair)
        penalty = pair.number("penalty", self.penalty, at_least=0)
        return unpenalized._replace(name="prm", core=bind(unpenalized.core, penalized=True, penalty=penalty))


@configured_by(KLIEP)
def kliep(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    bandwidth: Scalar | Vector | None = None,
    basis: int = 100,
    folds: int = 5,
    standardize: bool = True,
    tol: Scalar | None = None,
    max_steps: int = 100,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """Maximise the target's mean log ratio over non-negative sums of Gaussian bumps that average 1 on the source.

    Args:
        bandwidth: One value, or several to choose from by cross-validation. The default is five, from 0.15 to 1.2
            times the median distance. After a search, the correction fades in with the evidence on held-out rows.
        basis: The number of bumps, centred on target rows.
        folds: The number of folds in the search.
        tol: How far the mean log ratio may be from its maximum: 1e-5 in float32 and 1e-10 in float64 by default.

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(kliep(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    settings = KLIEP(bandwidth, basis, folds, standardize, tol, max_steps)
    return estimate(settings, x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)


def prm_penalty(m: float | Array, tau: float | Array = 1.0, constant: float | Array = 1.0) -> float | Array:
    """The schedule γ = c · m ^ (−2 / (2 + τ)) that Theorems 3 and 4 assume."""
    return constant * m ** (-2 / (2 + tau))


@configured_by(PRM)
def prm(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    bandwidth: Scalar | Vector | None = None,
    penalty: Scalar | None = None,
    basis: int = 100,
    folds: int = 5,
    standardize: bool = True,
    tol: Scalar | None = None,
    max_steps: int = 100,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """Penalised risk minimisation: minimise mean g(source) − mean log g(target) + γ/2 ‖g‖², then rescale to mean 1.

    The norm is the Gaussian kernel's, and g is a non-negative sum of bumps, as in `kliep`, whose options this shares.

    Args:
        penalty: γ. The default is `prm_penalty(m, constant=0.01)`, for m effective source rows.
    """
    settings = PRM(bandwidth, basis, folds, standardize, tol, max_steps, penalty)
    return estimate(settings, x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
