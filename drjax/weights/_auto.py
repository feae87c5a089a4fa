"""The default weights: the odds of a propensity model whose features are shrunk as far as the evidence allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.blocks import map_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights
from drjax._base.sampling import Sample
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._functions import Kernel, unit_gaussian
from drjax.kernels._nystrom import Nystrom, nystrom_map
from drjax.solvers._linalg import add_diagonal, eigh, weighted_gram
from drjax.typing import Key, Rows, Vector
from drjax.weights._domains import Domains, affordable_rows, fit_propensity, label_domains, unit_columns
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._screening import FEATURES, MAX_COLUMNS, Screen, chance_threshold, column_scores, screen
from drjax.weights._taper import taper
from drjax.weights._tilt import tilt, tilt_along_gap

_KINDS = ("constant", "linear", "squares", "radius", "products", "kernel")
_COMPONENTS = 8
_BANDWIDTH = 0.5  # standard deviations
_AKAIKE = 2.0  # the squared z-score that a coefficient must pass to improve a prediction


@pytree
class _Features:
    """`relevance` sums to 1 over the columns, and `radius` has length 1 over those that vary."""

    mean_squares: Array
    radius: Array
    components: Array
    relevance: Array
    kernel: Nystrom

    def kinds(self, x: Array) -> list[Array]:
        """The features of each of the `_KINDS`."""
        squares = x**2 - self.mean_squares
        first, second = np.triu_indices(self.components.shape[1])
        products = (x @ self.components[:, first]) * (x @ self.components[:, second])
        bumps = self.kernel(x * jnp.sqrt(self.relevance))
        return [jnp.ones_like(x[:, :1]), x, squares, squares @ self.radius[:, None], products, bumps]


@pytree
class _LogRatio:
    unit: Array
    screen: Screen | None
    features: _Features
    coef: Array

    def __call__(self, x: Array) -> Array:
        x = x / self.unit if self.screen is None else self.screen(x / self.unit)
        kinds = self.features.kinds(x)
        coefs = jnp.split(self.coef, np.cumsum([kind.shape[1] for kind in kinds])[:-1])
        return jnp.stack([kind @ coef for kind, coef in zip(kinds, coefs, strict=True)]).sum(axis=0)


def _choose_features(x: Array, domains: Domains, centres: Sample, threshold: Array) -> _Features:
    mean_squares = domains.weights @ x**2
    varies = (mean_squares > 1e-8).astype(x.dtype)  # constant columns, such as padding, must change nothing
    columns = jnp.maximum(varies.sum(), 1)

    # Distinct eigenvalues keep the leading directions stable when columns are repeated.
    covariance = weighted_gram(x - domains.weights @ x, domains.weights)
    variances, directions = eigh(add_diagonal(covariance, 1e-3 * (1 + jnp.cumsum(varies) / columns) * varies))
    components = (directions * (variances > 1e-4) / jnp.sqrt(abs(variances) + 1e-2))[:, -_COMPONENTS:]

    excess = jnp.maximum(column_scores(x, domains) - threshold, 0)
    relevance = normalized(varies * jnp.sqrt(excess + 1e-3 / columns)) + 1e-20
    kernel = Kernel(bind(unit_gaussian), jnp.asarray(_BANDWIDTH, x.dtype))
    bumps = nystrom_map(kernel, replace(centres, x=centres.x * jnp.sqrt(relevance)))
    return _Features(mean_squares, varies / jnp.sqrt(columns), components, relevance, bumps)


def _propensity_ratio(samples: Samples) -> Estimate:
    wide = samples.source.x.shape[1] > MAX_COLUMNS
    width = 2 * FEATURES if wide else -(-samples.source.x.shape[1] // 16) * 16  # as padding would make it
    domains = label_domains(samples, affordable_rows(width + FEATURES))
    unit = unit_columns(samples)
    x = domains.x / unit
    centres = samples.pooled(FEATURES)
    centres = replace(centres, x=centres.x / unit)
    columns = jnp.maximum((domains.weights @ x**2 > 1e-8).sum(dtype=x.dtype), 1)
    threshold = _AKAIKE + chance_threshold(2 * columns)  # a mean and a square for each column
    screened = None
    if wide:
        screened = screen(x, domains)
        x = screened(x)
        centres = replace(centres, x=screened(centres.x))
    features = _choose_features(x, domains, centres, threshold)

    # Features of one kind share a part of the prior. Each term of the polynomial also has a part of its own.
    kinds = features.kinds(x)
    scores = x @ features.components
    shared = np.repeat(np.eye(len(kinds)), [kind.shape[1] for kind in kinds], axis=0)
    shared = np.vstack([shared, np.tile(np.equal(_KINDS, "products"), (scores.shape[1], 1))])
    single = np.eye(len(shared))[:, shared @ np.isin(_KINDS, ("linear", "squares", "products")) > 0]
    thresholds = jnp.append(jnp.full(len(kinds), _AKAIKE, x.dtype), jnp.full(single.shape[1], threshold))
    design = jnp.concatenate([*kinds, scores], axis=1)
    loadings = np.hstack([shared, single])
    if wide:
        # The screened columns were picked for their differences, so together they would always seem shifted.
        picked = 1 + FEATURES + np.arange(FEATURES)
        loadings[np.append(picked, picked + x.shape[1]), : len(kinds)] = 0
    posterior, info = fit_propensity(design, domains.likelihood, loadings, thresholds)

    # The components' scores are linear in the columns, so their coefficients go to those.
    coef, of_scores = jnp.split(posterior.coef, [len(shared) - scores.shape[1]])
    coef = coef.at[1 : 1 + x.shape[1]].add(features.components @ of_scores)
    function: Callable[[Array], Array] = taper(_LogRatio(unit, screened, features, coef), samples.target_subsample)
    values = map_blocks(function, samples.source.x)
    if wide:
        function, values = tilt_along_gap(function, values, samples, unit, threshold)
    tilted, values = tilt(function, values, samples, threshold)
    determined = posterior.determined @ shared.astype(x.dtype)
    settings = dict(zip(_KINDS[1:], determined[1:], strict=True))
    return Estimate(tilted, info, settings, logarithmic=True, values=values)


@dataclass(frozen=True)
class Auto(EstimatorSettings):
    def configure(self, pair: Pair) -> Estimator:
        return Estimator("auto", bind(_propensity_ratio), "Try kmm, whose weights are bounded.")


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

    A Bayesian logistic regression tells target rows from source rows, and its logit is the log ratio. Its features are
    the columns, their squares, the leading components with their products, and a Gaussian kernel in the columns that
    differ most. The evidence sets each kind's prior and each term's, so with no sign of a shift the weights are
    uniform. `settings` holds how many coefficients of each kind the rows determined. A last tilt, on all the rows,
    closes the clear gaps between the columns' means. Past 128 columns, the regression sees 32 leading components and
    the 32 columns that differ most, and one more tilt closes a gap that is spread over all the columns.

    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 500), rng.normal(1, 0.5, 500)
    >>> print(abs(np.mean(auto(source, target).values * source) - target.mean()) < 0.1)
    True
    """
    return estimate(Auto(), x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
