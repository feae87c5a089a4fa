"""Label-free evidence from ratios predicted for rows that the fit didn't see."""

from drjax.base.arrays import Array
from drjax.base.engines import ops
from drjax.base.sampling import Subsample, deal, draw

# Cross-validated z-scores are more spread out than normal ones, and the best of several fits is the one tested.
_SIGNIFICANT = 3.0


def fold_of(rows: Subsample, seed: Array, folds: int) -> Array:
    return deal(draw(seed, 1), ops.arange(len(rows.x)), folds)


def moments(values: Array, rows: Subsample) -> tuple[Array, Array]:
    """The mean over the rows (the last axis), and the variance of that mean."""
    mean = values @ rows.shares
    return mean, (values - mean[..., None]) ** 2 @ rows.shares / ops.maximum(rows.count - 1, 1)


def tells_apart(source_chance: Array, target_chance: Array, source: Subsample, target: Subsample) -> Array:
    """Whether ratio / (1 + ratio) is clearly higher on the target's held-out rows than on the source's."""
    source_mean, source_variance = moments(source_chance, source)
    target_mean, target_variance = moments(target_chance, target)
    return target_mean - source_mean > _SIGNIFICANT * ops.sqrt(source_variance + target_variance) + 1e-4
