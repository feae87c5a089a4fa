"""Weights from a classifier that tells target rows from source rows."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.blocks import map_blocks
from drjax._base.cross_fitting import cross_fit
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Info, Weights, worst
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction, check_kernel
from drjax.kernels._nystrom import Nystrom, check_rank, nystrom_map
from drjax.solvers._evidence import leave_one_out
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._domains import affordable_rows, fit_propensity, label_domains, unit_columns
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._strength import held_out_strength
from drjax.weights._taper import taper


@pytree
class _Features:
    unit: Array
    nystrom: Nystrom | None

    def __call__(self, x: Array) -> Array:
        x = x / self.unit
        bumps = [] if self.nystrom is None else [self.nystrom(x)]
        return jnp.concatenate([jnp.ones_like(x[:, :1]), x, *bumps], axis=1)


@pytree
class _Logit:
    features: _Features
    coef: Array

    def __call__(self, x: Array) -> Array:
        return self.features(x) @ self.coef


def _choose_features(samples: Samples, kernel: Kernel | None, rank: int) -> _Features:
    unit = unit_columns(samples)
    if kernel is None:
        return _Features(unit, None)
    few, centres = (replace(rows, x=rows.x / unit) for rows in map(samples.pooled, (BANDWIDTH_ROWS, rank)))
    return _Features(unit, nystrom_map(with_bandwidth(kernel, few), centres))


def _classifier_ratio(samples: Samples, kernel: Kernel | None, rank: int, folds: int | None) -> Estimate:
    """The log ratio is the logit of being a target row, less the log odds of the two samples' sizes."""
    width = samples.source.x.shape[1]
    domains = label_domains(samples, affordable_rows(-(-width // 16) * 16 + (0 if kernel is None else rank)))
    source, target, _, likelihood = domains
    features = _choose_features(samples, kernel, rank)
    design = features(domains.x)
    # The constant, the columns and the kernel's features each have a prior variance.
    loadings = np.eye(3)[np.searchsorted([1, 1 + width], np.arange(design.shape[1]), side="right")]

    if folds is None:
        posterior, info = fit_propensity(design, likelihood, loadings, 1.0)
        coef = posterior.coef
        moments = design @ coef, posterior.variance(design)
        held_out, _ = leave_one_out(*moments, likelihood, posterior.noise, source.design_effect)
    else:

        def without(held: Array, _: None) -> tuple[Array, tuple[Array, Info]]:
            training = replace(likelihood, counts=likelihood.counts * ~held)
            posterior, info = fit_propensity(design, training, loadings, 1.0)
            return design @ posterior.coef, (posterior.coef, info)

        fold = np.concatenate([np.arange(len(rows.x)) % folds for rows in (source, target)])
        held_out, fits = cross_fit(without, jnp.asarray(fold == np.arange(folds)[:, None]))
        coef = fits[0].mean(axis=0)
        info = worst(fits[1])

    function = taper(_Logit(features, coef), samples.target_subsample)
    # Rows outside the fitted subsample were held out of every fold.
    fitted_rows = jnp.where(source.mask, source.index, len(samples.source.x))
    cross_fitted = function.fade(domains.split(held_out)[0], source.x)
    values = map_blocks(function, samples.source.x).at[fitted_rows].set(cross_fitted, mode="drop")
    strength = held_out_strength(*domains.split(jax.nn.sigmoid(held_out)), source, target)
    settings = {} if features.nystrom is None else {"bandwidth": features.nystrom.kernel.bandwidth}
    return Estimate(function, info, settings, True, values, strength)


@dataclass(frozen=True)
class Classifier(EstimatorSettings):
    kernel: str | KernelFunction | None
    bandwidth: Scalar | None
    rank: int
    folds: int | None

    def configure(self, pair: Pair) -> Estimator:
        if self.kernel is None and self.bandwidth is not None:
            raise ValueError('bandwidth has no effect on a linear classifier. Also pass kernel="gaussian".')
        kernel = None if self.kernel is None else check_kernel(pair.checks, self.kernel, self.bandwidth, pair.dtype)
        folds = None if self.folds is None else count("folds", self.folds, 2)
        core = bind(_classifier_ratio, kernel=kernel, rank=check_rank(self.rank), folds=folds)
        return Estimator("classifier", core, own_width=kernel is not None and not kernel.radial)


@configured_by(Classifier)
def classifier(
    x_source: Rows,
    x_target: Rows,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    kernel: str | KernelFunction | None = None,
    bandwidth: Scalar | None = None,
    rank: int = 64,
    folds: int | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """The odds from a cross-fitted logistic regression of target against source, which sets its own penalty.

    Each source row's weight comes from a fit that didn't see it. The correction fades in with the evidence that
    held-out rows can be told apart.

    Args:
        kernel: None for a linear classifier. A kernel adds `rank` Nyström features to make it nonlinear.
        bandwidth: That kernel's σ. The default is the median distance.
        folds: None leaves out one row at a time, by a Newton step from one fit. A number refits for each of that many
            folds, and `ratio` averages their logits.
    """
    settings = Classifier(kernel, bandwidth, rank, folds)
    return estimate(settings, x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
