"""The types of the arguments that public functions take. Results are JAX arrays, or pytrees of them."""

from collections.abc import Callable

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from drjax._base.results import Weights

type Rows = ArrayLike
"""An array of shape (rows, columns), a data frame, or a vector, which stands for one column."""

type Vector = ArrayLike
"""One value for each row, or for each setting in a grid."""

type Labels = ArrayLike
"""One label for each row, or an array of shape (rows, outputs)."""

type Scores = ArrayLike
"""A model's output for each row: a vector, or an array of shape (rows, outputs) or (rows, classes)."""

type Scalar = float | ArrayLike
"""One number, which may be traced."""

type Key = Array
"""A JAX key, such as `jax.random.key(0)`."""

type RandomState = int | np.random.RandomState
"""A seed or a generator, as scikit-learn's `random_state` takes."""

type WeightsLike = Weights | Vector
"""What a weight estimator returned, or one weight for each row."""

type WeightEstimator = Callable[..., WeightsLike]
"""A function of (x_source, x_target), such as `drjax.weights.kmm`."""

type Predictor = Callable[[Array], ArrayLike]
"""A function from rows to their scores or features, such as a fitted model."""

type Learner = Callable[..., Predictor]
"""A function of (x, y, weights=None, penalty=..., prior=None, mask=None), such as `drjax.learners.ridge`."""

type Network = Callable[..., object] | tuple[Callable[..., object], object]
"""A Flax NNX or Equinox module, or the (module, state) of Equinox's `make_with_state`."""
