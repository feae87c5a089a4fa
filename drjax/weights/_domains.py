"""Source and target rows as one labelled sample. The logit of being a target row gives the log ratio."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.arithmetic import normalized
from drjax._base.results import Info
from drjax._base.sampling import Sample
from drjax._base.scaling import NORMAL_LIMIT
from drjax._preprocessing.samples import Samples
from drjax.solvers._evidence import FLAT, Likelihood, Posterior, Prior, State, maximize_evidence, status

_WORK = 1 << 26  # rows × features², which bounds the time of one Newton step
_LEAST_ROWS = 2048
_STEPS = 12


class Domains(NamedTuple):
    """The rows `x` of both subsamples, whose labels are 0 in the source and 1 in the target."""

    source: Sample
    target: Sample
    x: Array
    likelihood: Likelihood

    @property
    def weights(self) -> Array:
        return normalized(self.likelihood.counts)

    @property
    def contrast(self) -> Array:
        """Its product with one value for each row is their mean on the target less that on the source."""
        return jnp.concatenate([-self.source.weights, self.target.weights])

    def split(self, values: Array) -> tuple[Array, Array]:
        return values[..., : len(self.source.x)], values[..., len(self.source.x) :]


def affordable_rows(features: int) -> int:
    """Of each sample, for Newton's method on that many features."""
    return max(_LEAST_ROWS, 1 << (_WORK // features**2).bit_length() >> 1)


def unit_columns(samples: Samples) -> Array:
    """What to divide the standardised columns by, for none to reach further than a normal one may.

    A rare category lies many standard deviations out, where a small coefficient would give it an enormous ratio.
    """
    return jnp.where(samples.limit < jnp.inf, jnp.maximum(samples.limit / NORMAL_LIMIT, 1), 1)


def label_domains(samples: Samples, rows: int) -> Domains:
    """Up to that many rows of each sample, which counts as its effective number of rows.

    By Bayes' rule, the logit is the log ratio plus the logarithm of those numbers' ratio, which is the offset.
    """
    source, target = samples.heads(rows)
    labels = jnp.asarray(np.repeat([0, 1], [len(source.x), len(target.x)]), source.x.dtype)
    counts = jnp.concatenate([source.weights * source.size, target.weights * target.size])
    likelihood = Likelihood(labels, counts, jnp.log(target.size / source.size), "logistic")
    return Domains(source, target, jnp.concatenate([source.x, target.x]), likelihood)


def fit_propensity(
    features: Array, likelihood: Likelihood, loadings: np.ndarray, thresholds: Array | float
) -> tuple[Posterior, Info]:
    """The logistic regression of the domain on the features. The first of them, and of the parts, is the constant."""
    dtype = features.dtype
    constant = jnp.asarray(np.arange(loadings.shape[1]) == 0, dtype)
    prior = Prior(jnp.asarray(loadings, dtype), thresholds, FLAT * constant, FLAT * constant)
    start = State(1 + FLAT * constant, jnp.ones((), dtype), jnp.zeros_like(likelihood.y))
    posterior, _ = maximize_evidence(features, likelihood, prior, start, _STEPS)
    return posterior, status(features, likelihood, posterior, _STEPS)
