"""How much of the target lies outside the source's support.

Effective sample size can't tell: weights fitted across a gap are often nearly uniform. Each test here finds target rows
that no source row comes near, and the answer is the largest share that any one of them finds.
"""

import numpy as np

from drjax.base.arrays import Array, is_traced
from drjax.base.engines import ops
from drjax.base.programs import program
from drjax.base.results import OverlapWarning, void_unless, warn
from drjax.base.sampling import Subsample, pilot
from drjax.kernels.functions import squared_distances
from drjax.solvers.linalg import add_diagonal, solve_positive, weighted_gram

NO_OVERLAP = 0.8
_PROBES = 64
_NEIGHBOURS = 256
# With fewer rows than this in a sample, a gap between the two is as likely to be chance.
_MIN_ROWS = 8


def _separating_direction(source: Subsample, target: Subsample) -> Array:
    """Fisher's discriminant, fitted on the even rows so that the odd ones can test it."""
    means, scatter = [], ops.zeros((), source.x.dtype)
    for sample in (source, target):
        x, masses = sample.x[::2], sample.mask[::2] / ((sample.count + 1) // 2).astype(source.x.dtype)
        means.append(masses @ x)
        scatter = scatter + weighted_gram(x - means[-1], masses)
    # Only many columns call for a real ridge, which would hide a narrow gap between correlated ones.
    crowding = ops.maximum(2 * len(scatter) / (source.count + target.count) - 0.5, 1e-5).astype(scatter.dtype)
    ridge = crowding * ops.diagonal(scatter) + 1e-6 * ops.diagonal(scatter).max()
    return solve_positive(add_diagonal(scatter, ridge + 1e-12), means[1] - means[0])


def _outside_share(x_source: Array, source_mask: Array, source: Subsample, target: Subsample, seed: Array) -> Array:
    """The share of the target beyond the source's range, in a gap of one column, or far from every source row."""
    x_source, source, target = ops.stop_gradient((x_source, source, target))
    fitted_target = target.thin(1024, seed)
    direction = _separating_direction(source.thin(1024, seed), fitted_target)

    def beyond(source_values: Array, target_values: Array) -> Array:
        low = ops.where(source_mask[:, None], source_values, np.inf).min(axis=0)
        high = ops.where(source_mask[:, None], source_values, -np.inf).max(axis=0)
        rounding = 1e-5 * ops.maximum(abs(low), abs(high))
        return (target_values < low - rounding) | (target_values > high + rounding)

    def share(flags: Array, mask: Array) -> Array:
        return ((flags & mask[:, None]).sum(axis=0) / mask.sum()).max().astype(x_source.dtype)

    past_column = share(beyond(x_source, fitted_target.x), fitted_target.mask)
    along = beyond(x_source @ direction[:, None], fitted_target.x[1::2] @ direction[:, None])

    neighbours, probes = source.thin(_NEIGHBOURS, seed), target.thin(_PROBES, seed)
    filled = ops.where(neighbours.mask[:, None], neighbours.x, neighbours.x[0])
    spread = ops.sqrt(neighbours.shares @ (filled - neighbours.shares @ filled) ** 2)
    in_gap = abs(probes.x[:, :, None] - filled.T).min(axis=2) > spread / 4 + 1e-5 * abs(filled[0])

    own = source.thin(_PROBES, seed)
    spacing = ops.where(own.index[:, None] == neighbours.index, np.inf, squared_distances(own.x, filled))
    spacing = ops.where(neighbours.mask, spacing, np.inf).min(axis=1)
    usual = ops.top_k(ops.where(own.mask, spacing, 0), min(2, len(spacing)))[0][-1]
    stranded = squared_distances(probes.x, filled).min(axis=1, keepdims=True) > usual + 1e-4 * (spread**2).sum()

    found = ops.stack(
        [past_column, share(along, fitted_target.mask[1::2]), share(in_gap, probes.mask), share(stranded, probes.mask)]
    )
    return ops.where(ops.minimum(source.count, target.count) >= _MIN_ROWS, found.max(), 0)


@program
def survey(
    source: tuple[Array, Array], target: tuple[Array, Array], seed: Array, valid: Array
) -> tuple[Subsample, Subsample, Array]:
    """The pilots of two (rows, mask) pairs, and the share outside. It is compiled once for all who need it."""
    pilots = pilot(*source, seed), pilot(*target, seed)
    return *pilots, void_unless(valid, _outside_share(*source, *pilots, seed))


def warn_without_overlap(outside: Array) -> None:
    if not is_traced(outside) and np.asarray(outside) >= NO_OVERLAP:
        warn(
            f"Source and target barely overlap: about {float(outside):.0%} of the target lies outside the source's "
            "support, where no weights can correct the shift. Label some target rows, or drop the columns that "
            "separate the two.",
            OverlapWarning,
        )
