"""The default weights: several models of the log ratio, blended by how well they classify held-out rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import normalized
from drjax._base.blocks import map_blocks, pad_rows
from drjax._base.pytrees import bind, pytree, take
from drjax._base.results import Info, Weights
from drjax._base.sampling import Sample
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._functions import Kernel, log_gaussian, unit_gaussian
from drjax.kernels._nystrom import nystrom_map
from drjax.solvers._bayesian_logistic import evidence_logistic
from drjax.solvers._linalg import add_diagonal, eigh, weighted_gram
from drjax.typing import Key, Rows, Vector
from drjax.weights._domains import Domains, affordable_rows, label_domains, tame
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._evidence import fade_in
from drjax.weights._summary import MAX_COLUMNS, Summary, summarize
from drjax.weights._taper import taper
from drjax.weights._tilt import Tilted, balancing_slope

CANDIDATES = ("uniform", "all_columns", "few_columns", "quadratic", "wide_kernel", "focused_kernel", "narrow_kernel")
_SPARSE_LINEAR = np.array([False, True, False, False, True, True])
_SPARSE_EXTRA = np.array([False, True, True, False, False, False])
_EXTRA = 44  # the most features that a candidate adds to the linear ones: 8 components and their 36 products
_COMPONENTS = 8
_LEAST_LOG = -35.0  # keeps products clear of subnormal numbers, on which some processors crawl
_CHANCE = 4.0  # twice the held-out log likelihood that the best candidate gains by chance


@pytree
class _Dictionary:
    """What the candidates add to the linear features. These have one column per row, as long loops are quick."""

    varies: Array
    squared_columns: Array
    components: Array
    metrics: Array
    centres: Array
    whiteners: Array

    def polynomials(self, z: Array) -> Array:
        scores = self.components @ z.T
        first, second = (np.eye(len(scores), dtype=z.dtype)[index] for index in np.triu_indices(len(scores)))
        products = (first @ scores) * (second @ scores) - (first * second) @ (scores != 0).astype(z.dtype)
        every_square = z.T**2 - self.varies[:, None]
        squares, radius = take(every_square, self.squared_columns), every_square.sum(axis=0, keepdims=True)
        radius /= jnp.sqrt(self.varies.sum() + 1e-6)
        parts = squares, jnp.concatenate([radius, squares]), jnp.concatenate([scores, products])
        return jnp.stack([pad_rows(part, _EXTRA) for part in parts])

    def bumps(self, z: Array) -> Array:
        logs = jax.vmap(lambda metric, centres: log_gaussian(centres, z * metric))(self.metrics, self.centres)
        return jnp.exp(jnp.maximum(logs, _LEAST_LOG))


@pytree
class _Blend:
    summary: Summary | None
    dictionary: _Dictionary
    linear_coef: Array
    polynomial_coef: Array
    bump_coef: Array

    def __call__(self, x: Array) -> Array:
        z = tame(x) if self.summary is None else self.summary(tame(x))
        polynomials = jnp.tensordot(self.polynomial_coef, self.dictionary.polynomials(z))
        return (
            self.linear_coef[0]
            + z @ self.linear_coef[1:]
            + polynomials
            + jnp.tensordot(self.bump_coef, self.dictionary.bumps(z))
        )


def _column_evidence(z: Array, shares: Array, domains: Domains) -> Array:
    """For each column, the largest squared z-score among four shapes of difference between the samples."""
    shapes = jnp.stack([z, z**2, jnp.cos(2 * z), jnp.sin(2 * z)])
    signed = jnp.concatenate([-domains.source.weights, domains.target.weights])
    deviations = shapes - (shares @ shapes)[:, None]
    noise = domains.source.design_effect * jnp.maximum(
        signed**2 @ deviations**2, signed @ signed * (shares @ deviations**2)
    )
    return ((signed @ deviations) ** 2 / (noise + 1e-9)).max(axis=0)


def _build_dictionary(z: Array, domains: Domains, centres: Sample) -> _Dictionary:
    shares = normalized(domains.rows.counts)
    covariance = weighted_gram(z - shares @ z, shares)
    # Constant columns, such as padding, must change nothing.
    varies = (shares @ z**2 > 1e-8).astype(z.dtype)
    columns = jnp.maximum(varies.sum(), 1)

    # Distinct eigenvalues keep the leading directions stable when columns are repeated.
    variances, directions = eigh(add_diagonal(covariance, 1e-3 * (1 + jnp.cumsum(varies) / columns) * varies))
    components = (directions * (variances > 1e-4) / jnp.sqrt(abs(variances) + 1e-2)).T[-_COMPONENTS:]

    evidence = _column_evidence(z, shares, domains)
    relevance = normalized(varies * jnp.sqrt(jnp.maximum(evidence - 2 * jnp.log(4 * columns) - 2, 0) + 1e-3 / columns))
    focus = jnp.sqrt(relevance + 1 - varies)
    metrics = varies * jnp.stack([varies / jnp.sqrt(columns), focus / 0.8, focus / 0.35])
    kernel, points = Kernel(bind(unit_gaussian), 1.0), pad_rows(tame(centres.x), _EXTRA) * metrics[:, None]
    whiteners = lax.map(lambda x: nystrom_map(kernel, Sample(x, pad_rows(centres.weights, _EXTRA))).whitener, points)
    squared_columns = jnp.arange(len(varies)) if len(varies) < _EXTRA else lax.top_k(evidence, _EXTRA - 1)[1]
    return _Dictionary(varies, squared_columns, components, metrics, points, whiteners)


def _blend_candidates(samples: Samples) -> Estimate:
    wide = samples.source.x.shape[1] > MAX_COLUMNS
    domains = label_domains(
        samples, affordable_rows((64 if wide else -(-samples.source.x.shape[1] // 16) * 16) + _EXTRA)
    )
    z, centres, summary = tame(domains.x), samples.pooled(_EXTRA), None
    columns = jnp.maximum((normalized(domains.rows.counts) @ z**2 > 1e-8).sum(dtype=z.dtype), 1)
    if wide:
        summary, z = summarize(z, domains, _column_evidence(z, normalized(domains.rows.counts), domains))
        centres = Sample(summary(tame(centres.x)), centres.weights)
    dictionary, width = _build_dictionary(z, domains, centres), z.shape[1]

    # Features of one group share a penalty. In a sparse part each has its own, and is kept only if it stands out.
    part = np.repeat([0, 1, 2], [1, width, _EXTRA])
    sparse = np.stack([np.zeros(6, bool), _SPARSE_LINEAR, _SPARSE_EXTRA], axis=1)[:, part]
    groups = np.where(sparse, 3 + np.arange(len(part)), part).astype(np.int32)
    thresholds = 1.5 + sparse * (2 * jnp.log(2 * columns) - 0.5)
    linear = jnp.concatenate([jnp.ones_like(z[:, :1]), z], axis=1).T
    extras = jnp.concatenate([dictionary.polynomials(z), dictionary.whiteners.mT @ dictionary.bumps(z)])
    fits = lax.map(
        lambda own: evidence_logistic(jnp.concatenate([linear, own[0]]).T, domains.rows, *own[1:]),
        (extras, groups, thresholds),
    )

    # Half the log likelihood ratio, since held-out scores are noisy and near-ties are better averaged.
    gains = domains.rows.log_loss(jnp.zeros_like(z[:, 0])) - domains.rows.log_loss(fits.held_out)
    blend = normalized(jnp.exp((gains - gains.max()) / 2))
    strength = fade_in(2 * gains.max() - _CHANCE)
    coef = strength * blend[:, None] * fits.coef
    bump_coef = (dictionary.whiteners @ coef[3:, 1 + width :, None])[..., 0]
    blended = _Blend(summary, dictionary, coef[:, : 1 + width].sum(axis=0), coef[:3, 1 + width :], bump_coef)

    tapered = taper(blended, samples.target_subsample)
    slope, values = balancing_slope(samples, map_blocks(tapered, samples.source.x), columns)
    residual = strength * blend @ fits.info.residual
    info = Info(strength * blend @ ~fits.info.converged < 0.5, fits.info.steps[0], residual)
    settings = dict(zip(CANDIDATES, (1 - strength, *(strength * blend)), strict=True))
    return Estimate(Tilted(tapered, slope, samples.reach), info, settings, logarithmic=True, values=values)


@dataclass(frozen=True)
class Auto(EstimatorSettings):
    def configure(self, pair: Pair) -> Estimator:
        return Estimator("auto", bind(_blend_candidates), "Try kmm, whose weights are bounded.")


@configured_by(Auto)
def auto(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """Weights with nothing to tune, and the default of `fit`.

    Six logistic models of the log ratio compete with uniform weights: quadratic in each of all the columns, or of a
    few; quadratic in the leading components; and Gaussian kernels at three bandwidths. Each is scored by its
    leave-one-out log loss on source and target rows alike, and they are blended by that score. `settings` holds each
    one's share. A last tilt, on all the rows, closes the gaps between the columns' means. Both steps fade in with the
    evidence, so with no sign of a shift the weights are uniform. Past 128 columns, the models see 64 features: the gap
    between the means, 24 leading components, and the 39 columns that differ most.

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(auto(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    return estimate(Auto(), x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
