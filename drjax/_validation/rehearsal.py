"""Let the caller's learner check its labels and settings before a trace hides them from it."""

from typing import Any

import jax
import numpy as np

from drjax._validation.doubly_robust import Learner


def rehearse(learner: Learner, x: Any, y: Any, mask: Any, **setting: Any) -> Any:
    """Trace one call, with all but the rows concrete, and give the loss that its model names. Nothing is fitted."""
    y, mask = jax.device_put((y, np.ones(len(x), bool) if mask is None else mask))
    found = []

    def call(x: jax.Array, weights: jax.Array) -> None:
        found.append(getattr(learner(x, y, weights=weights, mask=mask, **setting), "loss", "squared"))

    jax.eval_shape(call, x, jax.ShapeDtypeStruct((len(x),), x.dtype))
    return found[0]
