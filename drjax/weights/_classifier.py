"""Weights from a classifier that tells target rows from source rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.blocks import map_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Weights, worst
from drjax._base.sampling import Sample
from drjax._inputs.checks import count
from drjax._inputs.options import configured_by
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, with_bandwidth
from drjax.kernels._functions import Kernel, KernelFunction, check_kernel
from drjax.kernels._nystrom import Nystrom, check_rank, nystrom_map
from drjax.solvers._bayesian_logistic import evidence_logistic
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._domains import affordable_rows, label_domains, tame
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate
from drjax.weights._evidence import held_out_strength
from drjax.weights._taper import taper


@pytree
class _Features:
    nystrom: Nystrom | None

    def __call__(self, x: Array) -> Array:
        x = tame(x)
        return jnp.concatenate(
            [jnp.ones_like(x[:, :1]), x, *([] if self.nystrom is None else [self.nystrom(x)])], axis=1
        )


@pytree
class _Logit:
    features: _Features
    coef: Array

    def __call__(self, x: Array) -> Array:
        return self.features(x) @ self.coef


def _cross_fit(samples: Samples, kernel: Kernel | None, rank: int, folds: int | None) -> Estimate:
    width = samples.source.x.shape[1]
    domains = label_domains(samples, affordable_rows(-(-width // 16) * 16 + (0 if kernel is None else rank)))
    source, target, rows = domains.source, domains.target, domains.rows
    features, settings = _Features(None), {}
    if kernel is not None:
        few, centres = (Sample(tame(own.x), own.weights) for own in map(samples.pooled, (BANDWIDTH_ROWS, rank)))
        kernel = with_bandwidth(kernel, few)
        features, settings = _Features(nystrom_map(kernel, centres)), {"bandwidth": kernel.bandwidth}
    design = features(domains.x)
    groups = jnp.asarray(np.searchsorted([1, 1 + width], np.arange(design.shape[1]), side="right"))

    if folds is None:
        coef, held_out, info = evidence_logistic(design, rows, groups, 1.0)
    else:
        fold = np.concatenate([np.arange(len(own.x)) % folds for own in (source, target)])
        training = rows.counts * (fold != np.arange(folds)[:, None])
        fits = jax.vmap(lambda counts: evidence_logistic(design, rows._replace(counts=counts), groups, 1.0))(training)
        coef, held_out, info = fits.coef.mean(axis=0), (design * fits.coef[fold]).sum(axis=1), worst(fits.info)

    function = taper(_Logit(features, coef), samples.target_subsample)
    # Rows outside the fitted subsample were held out of every fold.
    fitted_rows = jnp.where(source.mask, source.index, len(samples.source.x))
    cross_fitted = function.fade(domains.split(held_out)[0], source.x)
    values = map_blocks(function, samples.source.x).at[fitted_rows].set(cross_fitted, mode="drop")
    strength = held_out_strength(*domains.split(jax.nn.sigmoid(held_out)), source, target)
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
        core = bind(_cross_fit, kernel=kernel, rank=check_rank(self.rank), folds=folds)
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
