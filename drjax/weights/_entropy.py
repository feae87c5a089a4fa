"""Entropy balancing (Hainmueller 2012): the weights nearest to uniform that give the source the target's means.

    minimise  mean(w log w)  subject to  mean(w x) = μ  and  mean(w) = 1

The solution is w ∝ exp(x·β), where β minimises log mean(exp((x − μ)·β)).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import by_precision
from drjax._base.blocks import sum_blocks
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Info, Weights
from drjax._inputs.arrays import Numbers, as_array, is_traced
from drjax._inputs.options import configured_by
from drjax._inputs.tables import Table, align_columns, column_names
from drjax._preprocessing.pair import Pair
from drjax._preprocessing.samples import Samples
from drjax.solvers._tilt import exponential_tilt
from drjax.typing import Key, Rows, Scalar, Vector
from drjax.weights._estimate import Estimate, Estimator, EstimatorSettings, estimate

# Exact means count a heavy tail in full, so a cell is left out only from this many times its column's limit.
_LEEWAY = 100.0
_PENALTY = 1e-8, 1e-13  # on β, so that it is finite for means at the edge of reach. In float32 and in float64
_BALANCED = 1e-4  # standard deviations


@pytree
class _Tilt:
    slope: Array
    means: Array
    limit: Array

    def __call__(self, x: Array) -> Array:
        return ((x - self.means) * (abs(x) < self.limit)) @ self.slope


def _balance(samples: Samples, given: Array | None) -> Estimate:
    """`given` are the means, before scaling, if the target's rows don't stand for it."""
    source, target = samples.source, samples.target
    counted = target.weights[:, None] * (abs(target.x) < samples.limit)
    means = (counted * target.x).sum(axis=0) / counted.sum(axis=0) if given is None else samples.scaler(given)
    x = (source.x - means) * (abs(source.x) < samples.limit)
    log_weights = jnp.where(source.mask, jnp.log(source.weights + ~source.mask), -jnp.inf)
    slope, info = exponential_tilt(x, log_weights, by_precision(means.dtype, *_PENALTY))

    tilted = jax.nn.softmax(log_weights + x @ slope)
    gaps = abs(sum_blocks(lambda x, weights: (weights[:, None] * x).sum(axis=0), x, tilted))
    reached = gaps.max() <= _BALANCED
    filled = jnp.where(source.mask[:, None], x, x[jnp.argmax(source.mask)])
    beyond = jnp.maximum(filled.min(axis=0), -filled.max(axis=0))
    alone = beyond.max() > _BALANCED
    # Out of reach, the slope grows without end along the columns that conflict.
    settings = {"worst_column": jnp.where(alone, beyond, abs(slope)).argmax(), "beyond_range": alone}
    tilt = _Tilt(slope + jnp.where(reached, 0, jnp.nan), means, samples.limit)
    return Estimate(tilt, Info(reached, info.steps, gaps.max()), settings, logarithmic=True)


def _refuse_unreached(pair: Pair, found: Weights) -> Weights:
    if not is_traced(found) and not found.info.converged:
        column = int(found.settings["worst_column"])
        cause = "lies outside the source's range" if found.settings["beyond_range"] else "conflicts with the others"
        raise ValueError(
            f"No weights reach the target's mean of column {pair.columns[column] if pair.columns else column!r}: it "
            f"{cause}. Drop or coarsen that column, or use auto, which balances as far as the rows allow."
        )
    return replace(found, settings={})


@dataclass(frozen=True)
class Entropy(EstimatorSettings):
    def configure(self, pair: Pair) -> Estimator:
        return Estimator("entropy", bind(_balance, given=None), leeway=_LEEWAY, verify=partial(_refuse_unreached, pair))


@dataclass(frozen=True)
class _EntropyForMeans(Entropy):
    """Checked `means` take the place of the target's rows. `fit` always has rows, so this is no option of `Entropy`."""

    means: Numbers

    def configure(self, pair: Pair) -> Estimator:
        origin, ((x, _), _) = pair.padded()
        centred_means = origin.subtract(Table(self.means[None]), 1, x.shape[1])[0]
        return super().configure(pair)._replace(core=bind(_balance, given=centred_means))


def _check_means(target_means: Any, x_source: Rows) -> Numbers:
    columns = column_names("x_source", x_source)
    if isinstance(target_means, dict) and len(columns or ()) < 2:
        if columns is None or tuple(target_means) != columns:
            raise ValueError(f"target_means names {list(target_means)}, but the columns are {columns}. Match them.")
        target_means = list(target_means.values())
    means = as_array("target_means", align_columns("target_means", target_means, columns)).reshape(-1)
    if len(means) != (*np.shape(x_source), 1)[1] or not (is_traced(means) or np.isfinite(np.asarray(means)).all()):
        raise ValueError(f"target_means is {means}. Pass one finite mean for each column of x_source.")
    return means


@configured_by(Entropy)
def entropy(
    x_source: Rows,
    x_target: Rows | None = None,
    source_weight: Vector | None = None,
    target_weight: Vector | None = None,
    *,
    target_means: Vector | dict[str, Scalar] | None = None,
    source_mask: Vector | None = None,
    target_mask: Vector | None = None,
    key: Key | None = None,
) -> Weights:
    """The weights of least relative entropy under which every column's mean is exactly the target's.

    Add squares or products as columns to balance those too. Means that no weights can reach are refused, with the
    column's name; under a trace they give NaN. A cell that lies hundreds of standard deviations out, in either sample,
    counts as the target's mean.

    Args:
        target_means: Known means, such as a census gives, in place of `x_target`: one for each column, in order or by
            name. With no target rows to judge by, `outside` is 0 and `shifted` is None.

    >>> print(np.array2string(entropy([0.0, 0.0, 1.0, 1.0], target_means=[0.75]).values, precision=3))
    [0.5 0.5 1.5 1.5]
    """
    if (x_target is None) == (target_means is None):
        raise ValueError("entropy needs the target's rows or its means. Pass either x_target or target_means.")
    if x_target is not None:
        return estimate(Entropy(), x_source, x_target, source_weight, target_weight, source_mask, target_mask, key)
    if target_weight is not None or target_mask is not None:
        raise ValueError("target_means has no rows to weigh. Drop target_weight and target_mask.")
    settings = _EntropyForMeans(_check_means(target_means, x_source))
    # The source stands in for the target. Rows made of the means would give a rare category the scale of its mean.
    found = estimate(settings, x_source, x_source, source_weight, source_weight, source_mask, source_mask, key)
    return replace(found, shifted=None)
