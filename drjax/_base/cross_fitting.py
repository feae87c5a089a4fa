"""The one loop that fits without each fold in turn, and keeps what each fit says of the rows that it didn't see."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool

from drjax._base.arithmetic import by_row
from drjax._base.pytrees import stack, take

FOLDS = 5


def cross_fit[PerRow, PerFold](
    fit_without: Callable[[Array, Any], tuple[PerRow, PerFold]],
    folds: Bool[Array, "folds rows"],
    inputs: Any = None,
    *,
    traceable: bool = True,
) -> tuple[PerRow, PerFold]:
    """Each row's values from the fits that held it out, averaged; and whatever else each fit gave, stacked.

    Args:
        fit_without: Called with the mask of a fold's rows, and that fold's entry of `inputs`. It gives arrays with one
            entry for each row, such as scores, and any other result. An empty fold gives the fit to all rows.
        traceable: False loops in Python.
    """

    def one_fold(totals: Any, fold: tuple[Array, Any]) -> tuple[Any, PerFold]:
        per_row, result = fit_without(*fold)
        held_out = jax.tree.map(lambda values: jnp.where(by_row(fold[0], values), values, 0), per_row)
        return held_out if totals is None else jax.tree.map(jnp.add, totals, held_out), result

    if traceable:
        # Traced once, to learn the shapes of the totals and then to run.
        traced = jax.jit(lambda fold: one_fold(None, fold), inline=True)
        zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(take((folds, inputs), 0))[0])

        def add(totals: Any, fold: tuple[Array, Any]) -> tuple[Any, PerFold]:
            held_out, result = traced(fold)
            return jax.tree.map(jnp.add, totals, held_out), result

        totals, results = lax.scan(add, zeros, (folds, inputs))
    else:
        totals, each = None, []
        for index in range(len(folds)):
            totals, result = one_fold(totals, take((folds, inputs), index))
            each.append(result)
        results = stack(each)
    times = jnp.maximum(folds.sum(axis=0), 1)
    return jax.tree.map(lambda total: total / by_row(times, total).astype(total.dtype), totals), results
