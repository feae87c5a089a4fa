"""The outcome model's likelihood: normal, logistic for each class, or Poisson."""

import jax.numpy as jnp
from jax import Array

from drjax._base.arithmetic import class_indicators
from drjax._base.sampling import Sample
from drjax._preprocessing.labelled import Source
from drjax.solvers._evidence import Likelihood


def mean_count(source: Source) -> Array:
    """With no events at all, it is that of half an event."""
    mean = source.subsample.weights @ source.subsample.y
    return jnp.where(mean > 0, mean, 0.5 / source.subsample.size)


def likelihood_of(source: Source, rows: Sample, classes: int | None, counts: bool) -> Likelihood:
    """Of every output: its labels lead with that axis."""
    y = class_indicators(rows.y / mean_count(source) if counts else source.labels(rows.y), classes).T
    return Likelihood(y, rows.weights * rows.size, 0.0, "poisson" if counts else "logistic" if classes else "normal")
