"""Source and target rows as one labelled sample. The logit of being a target row gives the log ratio."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.sampling import Sample
from drjax._preprocessing.samples import Samples
from drjax.solvers._bayesian_logistic import LogisticRows

_WORK = 1 << 26  # rows × features², which bounds the time of one Newton step
_LEAST_ROWS = 2048
_TAMED = 5.0


def tame(x: Array) -> Array:
    """Standardised cells, pulled in so that no single row can decide a polynomial."""
    return jnp.minimum(jnp.maximum(x, -_TAMED), _TAMED)


class Domains(NamedTuple):
    source: Sample
    target: Sample
    x: Array
    rows: LogisticRows

    def split(self, values: Array) -> tuple[Array, Array]:
        return values[..., : len(self.source.x)], values[..., len(self.source.x) :]


def affordable_rows(features: int) -> int:
    """Of each sample, for Newton's method on that many features."""
    return max(_LEAST_ROWS, 1 << (_WORK // features**2).bit_length() >> 1)


def label_domains(samples: Samples, rows: int) -> Domains:
    """Up to that many rows of each sample, which counts as its effective number of rows."""
    source, target = samples.heads(rows)
    signs = jnp.asarray(np.repeat([-1, 1], [len(source.x), len(target.x)]), source.x.dtype)
    source_size, target_size = source.size, target.size
    counts = jnp.concatenate([source.weights * source_size, target.weights * target_size])
    labelled = LogisticRows(signs, counts, jnp.log(target_size / source_size), source.design_effect)
    return Domains(source, target, jnp.concatenate([source.x, target.x]), labelled)
