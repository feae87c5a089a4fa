"""Weights from a classifier that tells target rows from source rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array
from drjax.base.blocks import map_blocks
from drjax.base.checks import count
from drjax.base.pytrees import pytree
from drjax.base.results import Weights, worst
from drjax.base.sampling import Subsample
from drjax.kernels.bandwidths import with_bandwidth
from drjax.kernels.functions import Kernel, KernelFunction, check_kernel
from drjax.kernels.nystrom import Nystrom, check_rank, nystrom_map
from drjax.weights._domains import Domains, affordable_rows
from drjax.weights._held_out import fold_of
from drjax.weights._outliers import Tamed, tame, taper
from drjax.weights._pipeline import Estimate, Request, Samples


@pytree
class _Features:
    tamed: Tamed
    nystrom: Nystrom | None

    def __call__(self, x: Array) -> Array:
        x = self.tamed(x)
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
    columns = samples.source.shape[1]
    domains = Domains(*samples.thinned(affordable_rows(columns + (0 if kernel is None else rank))))
    tamed, nystrom, settings = tame(domains.source.join(domains.target)), None, {}
    if kernel is not None:
        centres = samples.pooled(rank + rank % 2)
        centres = Subsample(tamed(centres.x), centres.index, centres.count)
        nystrom = nystrom_map(with_bandwidth(kernel, centres, samples.seed), centres)
        settings = {"bandwidth": nystrom.kernel.bandwidth}
    features = _Features(tamed, nystrom)
    rows = features(domains.x)
    groups = np.searchsorted([1, 1 + columns], np.arange(rows.shape[1]), side="right")

    if folds is None:
        coef, held_out, info = domains.fit(rows, domains.mask, groups, 1.0)
    else:
        fold = jnp.concatenate([fold_of(sample, samples.seed, folds) for sample in (domains.source, domains.target)])
        fits = jax.vmap(lambda held: domains.fit(rows, domains.mask & (fold != held), groups, 1.0))(jnp.arange(folds))
        coef, held_out, info = fits.coef.mean(axis=0), (rows * fits.coef[fold]).sum(axis=1), worst(fits.info)

    function = taper(_Logit(features, coef), domains.target)
    # Rows outside the fitted subsample were held out of every fold.
    fitted_rows = jnp.where(domains.source.mask, domains.source.index, len(samples.source))
    cross_fitted = function.fade(domains.split(held_out)[0], domains.source.x)
    values = map_blocks(function, samples.source).at[fitted_rows].set(cross_fitted, mode="drop")
    return Estimate(function, info, settings, True, values, domains.differ(held_out))


def classifier(
    x_source: Any,
    x_target: Any,
    *,
    kernel: str | KernelFunction | None = None,
    bandwidth: Any = None,
    rank: int = 64,
    folds: int | None = None,
    source_mask: Any = None,
    target_mask: Any = None,
    key: Any = None,
) -> Weights:
    """The odds from a cross-fitted logistic regression of target against source, which sets its own penalty.

    Each source row's weight comes from a fit that didn't see it. If the held-out rows can't be told apart, the weights
    are uniform.

    Args:
        kernel: None for a linear classifier. A kernel adds `rank` Nyström features to make it nonlinear.
        bandwidth: That kernel's σ. The default is the median distance.
        folds: None leaves out one row at a time, by a Newton step from one fit. A number refits for each of that many
            folds, and `ratio` averages their logits.
    """
    request = Request(x_source, x_target, source_mask, target_mask, key)
    if kernel is None and bandwidth is not None:
        raise ValueError('bandwidth has no effect on a linear classifier. Also pass kernel="gaussian".')
    checked = None if kernel is None else check_kernel(request.checks, kernel, bandwidth, request.dtype)
    folds = None if folds is None else count("folds", folds, 2)
    return request.run("classifier", _cross_fit, kernel=checked, rank=check_rank(rank), folds=folds)
