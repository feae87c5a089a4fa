"""The default weights: several models of the log ratio, blended by how well they classify held-out rows."""

from typing import Any

import numpy as np

from drjax.base.arrays import Array, pad, shares
from drjax.base.engines import ops, running_on_numpy, stack_trees
from drjax.base.pytrees import bind, pytree, take
from drjax.base.results import Info, Weights
from drjax.base.sampling import Subsample
from drjax.kernels.functions import Kernel, log_gaussian, unit_gaussian
from drjax.kernels.nystrom import Nystrom, nystrom_map
from drjax.solvers.evidence import LogisticFit
from drjax.solvers.linalg import add_diagonal, eigh, weighted_gram
from drjax.weights._domains import Domains, affordable_rows
from drjax.weights._held_out import moments
from drjax.weights._outliers import Tamed, tame, taper
from drjax.weights._pipeline import Estimate, Request, Samples

CANDIDATES = ("uniform", "all_columns", "few_columns", "quadratic", "wide_kernel", "focused_kernel", "narrow_kernel")
_EXTRA = 44  # the most features that a candidate adds to the linear ones: 8 components and their 36 products
_COMPONENTS = 8


@pytree
class _Bumps:
    metric: Array
    nystrom: Nystrom

    def __call__(self, z: Array) -> Array:
        # The floor keeps products clear of subnormal numbers, on which some processors crawl.
        return ops.exp(ops.maximum(log_gaussian(self.nystrom.centres, z.T * self.metric), -35))


@pytree
class _Dictionary:
    """The features of every candidate but the first.

    `z` is the tamed rows transposed, and features too have one column per row: long inner loops are the quick ones.
    """

    tamed: Tamed
    squared_columns: Array
    components: Array
    bumps: _Bumps

    def linear(self, z: Array) -> Array:
        return ops.concatenate([ops.ones_like(z[:1]), z])

    def polynomials(self, z: Array) -> list[Array]:
        scores = self.components.T @ z
        first, second = np.triu_indices(len(scores))
        products = scores[first] * scores[second] - (first == second).astype(z.dtype)[:, None]
        squares, radius = z[self.squared_columns] ** 2 - 1, (z**2 - 1).sum(axis=0, keepdims=True) / len(z) ** 0.5
        return [squares, ops.concatenate([squares, radius]), ops.concatenate([scores, products])]

    def extras(self, z: Array) -> list[Array]:
        """What each candidate adds to the linear features."""
        return [*self.polynomials(z), *(bumps.nystrom.whitener.T @ bumps(z) for bumps in self.kernels())]

    def kernels(self) -> list[_Bumps]:
        return [take(self.bumps, index) for index in range(len(self.bumps.metric))]


@pytree
class _Blend:
    dictionary: _Dictionary
    linear_coef: Array
    extra_coef: Array

    def __call__(self, x: Array) -> Array:
        z = self.dictionary.tamed(x).T
        polynomials = zip(self.extra_coef[:3], self.dictionary.polynomials(z), strict=True)
        kernels = zip(self.extra_coef[3:], self.dictionary.kernels(), strict=True)
        return (
            self.linear_coef @ self.dictionary.linear(z)
            + sum(coef[: len(part)] @ part for coef, part in polynomials)
            + sum(bumps.nystrom.whitener @ coef @ bumps(z) for coef, bumps in kernels)
        )


def _column_evidence(domains: Domains, z: Array) -> Array:
    """For each column, the largest squared z-score among four shapes of difference between the samples."""
    on_source, on_target = domains.split(ops.stack([z.T, z.T**2, ops.cos(2 * z.T), ops.sin(2 * z.T)]))
    (source_mean, source_variance), (target_mean, target_variance) = (
        moments(on_source, domains.source),
        moments(on_target, domains.target),
    )
    return ((target_mean - source_mean) ** 2 / (source_variance + target_variance + 1e-6)).max(axis=0)


def _principal_components(rows: Array, shares: Array) -> Array:
    """The leading directions of the pooled rows, each scaled to unit variance."""
    covariance = weighted_gram(rows - shares @ rows, shares)
    # Distinct eigenvalues keep the directions stable when columns are constant or repeated.
    spread = add_diagonal(covariance, np.linspace(1e-3, 2e-3, len(covariance), dtype=rows.dtype))
    variances, directions = eigh(spread)
    return (directions / ops.sqrt(variances + 1e-2))[:, -_COMPONENTS:]


def _build_dictionary(samples: Samples, domains: Domains) -> _Dictionary:
    tamed = tame(domains.source.join(domains.target))
    z = tamed(domains.x)
    columns = z.shape[1]
    evidence = _column_evidence(domains, z)
    relevance = ops.sqrt(ops.maximum(evidence - 2 * np.log(4 * columns).item() - 2, 0) + 1e-3 / columns)
    focus = ops.sqrt(relevance / relevance.sum())
    metrics = ops.stack([ops.full_like(focus, columns**-0.5), focus / 0.8, focus / 0.35])

    centres = samples.pooled(_EXTRA)
    kernel = Kernel(bind(unit_gaussian), ops.ones((), z.dtype))
    nystroms = ops.vmap(
        lambda metric: nystrom_map(
            kernel, Subsample(pad(tamed(centres.x), _EXTRA) * metric, centres.index, centres.count)
        )
    )(metrics)
    squared_columns = ops.arange(columns) if columns < _EXTRA else ops.top_k(evidence, _EXTRA - 1)[1]
    components = _principal_components(z, shares(domains.mask, z.dtype))
    return _Dictionary(tamed, squared_columns, components, _Bumps(metrics, nystroms))


def _priors(columns: int, dtype: Any) -> tuple[Array, Array]:
    """Each candidate's penalty groups and thresholds. A sparse part keeps only the features that stand out."""
    sparse_linear = np.array([False, True, False, False, True, True])
    sparse_extra = np.array([False, True, True, False, False, False])
    part = np.repeat([0, 1, 2], [1, columns, _EXTRA])
    sparse = np.stack([np.zeros(6, bool), sparse_linear, sparse_extra], axis=1)[:, part]
    thresholds = np.where(sparse, 2 * np.log(2 * columns) + 1, 1.5)
    return np.where(sparse, 3 + np.arange(len(part)), part), thresholds.astype(dtype)


def _fit_candidates(domains: Domains, dictionary: _Dictionary) -> LogisticFit:
    z = dictionary.tamed(domains.x).T
    linear, extras, priors = dictionary.linear(z), dictionary.extras(z), _priors(len(z), z.dtype)

    def fit(extra: Array, groups: Array, thresholds: Array) -> LogisticFit:
        features = ops.concatenate([linear, extra])
        found = domains.fit(features.T, domains.mask, groups[: len(features)], thresholds[: len(features)])
        return found._replace(coef=pad(found.coef, len(groups)))

    if running_on_numpy():
        return stack_trees(list(map(fit, extras, *priors)))
    # At one common width, the solver is compiled once.
    return ops.map(lambda candidate: fit(*candidate), (ops.stack([pad(extra, _EXTRA) for extra in extras]), *priors))


def _blend_candidates(samples: Samples) -> Estimate:
    columns = samples.source.shape[1]
    domains = Domains(*samples.thinned(affordable_rows(columns + _EXTRA)))
    dictionary = _build_dictionary(samples, domains)
    fits = _fit_candidates(domains, dictionary)
    losses = domains.log_loss(ops.concatenate([ops.zeros_like(fits.held_out[:1]), fits.held_out]))
    usable = ops.append(True, fits.info.converged)
    # Half the log likelihood ratio, since held-out scores are noisy and near-ties are better averaged.
    blend = ops.softmax(ops.where(usable, -losses / 2, -np.inf))
    shifted = domains.differ(blend[1:] @ fits.held_out)

    coef = blend[1:, None] * fits.coef
    function = taper(_Blend(dictionary, coef[:, : columns + 1].sum(axis=0), coef[:, columns + 1 :]), domains.target)
    info = Info(fits.info.converged.any(), fits.info.steps.max(), blend[1:] @ fits.info.residual)
    settings = dict(zip(CANDIDATES, ops.where(shifted, blend, np.arange(len(blend)) == 0), strict=True))
    return Estimate(function, info, settings, logarithmic=True, shifted=shifted)


def auto(x_source: Any, x_target: Any, *, source_mask: Any = None, target_mask: Any = None, key: Any = None) -> Weights:
    """Weights with nothing to tune, and the default of `fit`.

    Six logistic models of the log ratio compete with uniform weights: quadratic in each of all the columns, or of a
    few; quadratic in the leading components; and Gaussian kernels at three bandwidths. Each is scored by its
    leave-one-out log loss on source and target rows alike, and they are blended by that score. `settings` holds each
    one's share. If the held-out rows can't be told apart, the weights are uniform.

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(auto(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    return Request(x_source, x_target, source_mask, target_mask, key).run("auto", _blend_candidates, portable=True)
