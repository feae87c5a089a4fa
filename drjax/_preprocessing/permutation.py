"""A permutation test of the maximum mean discrepancy between two weighted samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.ordering import sort_order
from drjax._base.pytrees import bind, take
from drjax._base.sampling import Sample, as_key
from drjax.kernels._bandwidths import BANDWIDTH_ROWS, typical_distance
from drjax.kernels._functions import Kernel, unit_gaussian
from drjax.kernels._nystrom import nystrom_map

_TEST_ROWS = 2048
_SHUFFLES = 8  # each permutation is one of these, rotated by a random amount, since a sort for each would be slow
_TIE = 1e-4  # statistics this close count as equal, so that rounding breaks no tie


def _shuffled(rows: Sample, uniform: Array) -> Sample:
    """A random order, with absent rows last. Evenly spread rows would look more alike than permutations do."""
    order = sort_order(take(uniform, jnp.cumsum(rows.mask, dtype=jnp.int32)) + ~rows.mask)
    return Sample(take(rows.x, order), take(rows.weights, order))


def permutation_test(source: Sample, target: Sample, key: Array, permutations: int, rank: int) -> tuple[Array, Array]:
    """The squared maximum mean discrepancy and its permutation p-value (Gretton et al. 2012).

        MMD² = ‖Σᵢ sᵢ φ(xᵢ)‖²,    T = MMD² / Σᵢ sᵢ² ‖φ(xᵢ)‖²

    The sums run over the pooled rows. φ is the centred Nyström features of a Gaussian kernel, and sᵢ is the row's
    normalised weight, with a minus sign for a target row. The p-value is the share of the permutations of s, the
    observed one included, whose T is at least the observed T.
    """
    key = jax.random.fold_in(as_key(key), 1)
    shuffle_key, rotation_key = jax.random.split(key)
    # The rows are on the leading axis, so that padding changes no draw.
    uniform = jax.random.uniform(shuffle_key, (len(source.x) + len(target.x) + 1, _SHUFFLES + 3), jnp.float32).T
    source_rows = _shuffled(source, uniform[0]).head(_TEST_ROWS)
    target_rows = _shuffled(target, uniform[1]).head(_TEST_ROWS)
    x = jnp.concatenate([source_rows.x, target_rows.x])
    signed = jnp.concatenate([normalized(source_rows.weights), -normalized(target_rows.weights)])

    # Pooling hides the rows' origin from the choice of centres and bandwidth.
    with_signs = _shuffled(Sample(jnp.concatenate([x, signed[:, None]], axis=1), abs(signed)), uniform[2])
    pooled = Sample(with_signs.x[:, :-1], with_signs.weights)
    signed = with_signs.x[:, -1]
    kernel = Kernel(bind(unit_gaussian), typical_distance(pooled.head(BANDWIDTH_ROWS)))
    features = nystrom_map(kernel, pooled.head(rank))(pooled.x)
    features = (features - normalized(pooled.weights) @ features) * pooled.mask[:, None]

    rows = pooled.mask.sum(dtype=jnp.int32)
    orders = jax.vmap(sort_order)(uniform[3:, : len(signed)] + ~pooled.mask)
    rotations = (jax.random.uniform(rotation_key, (permutations, 1), jnp.float32) * rows).astype(jnp.int32)
    positions = orders[np.arange(permutations) % _SHUFFLES] + rotations
    # The first row is the observed assignment.
    permuted = jnp.concatenate([signed[None], take(signed, positions - rows * (positions >= rows))])
    mmd_squared = ((permuted @ features) ** 2).sum(axis=1)
    # Dividing by its expected size keeps the level where the heavy rows are also the unusual ones.
    statistics = mmd_squared / (permuted**2 @ (features**2).sum(axis=1) + 1e-12)
    observed = mmd_squared[0]
    p_value = (statistics >= statistics[0] * (1 - _TIE) - _TIE).mean(dtype=x.dtype)
    return observed, p_value
