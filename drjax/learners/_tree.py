"""Weighted regression trees. scikit-learn chooses the splits; pruning, leaves and predictions are JAX's.

    minimise  Σ wᵢ (rᵢ − f(xᵢ))² + price · leaves

Here rᵢ is what the prior leaves of row i's label, and price = penalty · rows. A leaf's value is its weighted mean.
The splits don't depend on the penalty, so a `vmap` over penalties grows one tree.
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import by_row, safe_divide
from drjax._base.pytrees import bind, pytree
from drjax._base.results import Info, closed_form
from drjax._inputs.checks import count
from drjax._inputs.model import Model
from drjax._inputs.options import configured_by
from drjax.learners._problem import Centring, Intercept, Method, Problem
from drjax.learners._train import LearnerSettings, Setup, train
from drjax.typing import Labels, Network, Predictor, Rows, Scalar, Vector, WeightsLike

_GRIDS = np.logspace(-5, -0.5, 10), np.logspace(-4, 0, 9)


@pytree
class _Splits:
    """One entry per node. A leaf is its own child."""

    column: Array
    threshold: Array
    left: Array
    right: Array
    depth: Array

    def leaves(self, x: Array) -> Array:
        x = lax.stop_gradient(x).astype(jnp.float32)

        def descend(_: Array, nodes: Array) -> Array:
            values = jnp.take_along_axis(x, self.column[nodes][:, None], axis=1)[:, 0]
            return jnp.where(values <= self.threshold[nodes], self.left[nodes], self.right[nodes])

        return lax.fori_loop(0, self.depth, descend, jnp.zeros(x.shape[0], jnp.int32))


@pytree
class _FittedTree:
    splits: _Splits
    values: Array

    def __call__(self, x: Array) -> Array:
        scores = self.values[self.splits.leaves(x)]
        return jnp.where(by_row(jnp.isfinite(x).all(axis=1), scores), scores, jnp.nan)


def _grow(
    x: Any, y_bits: Any, weight_bits: Any, *, dtype: Any, nodes: int, max_depth: int | None, min_leaf: int
) -> tuple[Any, np.ndarray]:
    """The unpruned splits, and by how much each lowers Σ w (y − f)²."""
    import sklearn.tree

    x = np.asarray(x)
    y, weights = (np.ascontiguousarray(bits).view(dtype).reshape(len(x), -1) for bits in (y_bits, weight_bits))
    kept = weights[:, 0] > 0
    column = np.zeros(nodes, np.int32)
    threshold = np.zeros(nodes, np.float32)
    left = np.arange(nodes, dtype=np.int32)
    right = np.arange(nodes, dtype=np.int32)
    gain = np.zeros(nodes, np.float32)
    depth = 0
    if kept.any() and all(np.isfinite(array).all() for array in (x, y, weights)):
        grower = sklearn.tree.DecisionTreeRegressor(max_depth=max_depth, min_samples_leaf=min_leaf, random_state=0)
        # scikit-learn calls a node pure below a fixed variance, so the labels get a scale near 1.
        unit = 2.0 ** np.frexp(abs(y[kept]).max())[1]
        with sklearn.config_context(skip_parameter_validation=True):
            grown = grower.fit(x[kept], y[kept] / unit, weights[kept, 0], check_input=False).tree_
        inner = np.flatnonzero(grown.children_left >= 0)
        column[inner] = grown.feature[inner]
        left[inner] = grown.children_left[inner]
        right[inner] = grown.children_right[inner]
        # Rounded down, a threshold sends every float32 the same way as the original does.
        rounded = grown.threshold[inner].astype(np.float32)
        threshold[inner] = np.where(rounded > grown.threshold[inner], np.nextafter(rounded, -np.inf), rounded)
        error = unit**2 * grown.impurity * grown.weighted_n_node_samples
        gain[inner] = np.maximum(error[inner] - error[left[inner]] - error[right[inner]], 0)
        depth = grown.max_depth
    return (column, threshold, left, right, np.int32(depth)), gain


def _prune(splits: _Splits, gain: Array, price: Array) -> tuple[_Splits, Array]:
    """Cost-complexity pruning (Breiman, Friedman, Olshen and Stone 1984). Also gives the root's surplus.

    A split stays if its surplus, gain − price + max(left's surplus, 0) + max(right's surplus, 0), isn't negative.
    """
    nodes = jnp.arange(len(gain), dtype=jnp.int32)
    net = jnp.where(splits.left == nodes, -jnp.inf, gain - price)

    def pass_up(_: Array, below: Array) -> Array:
        return net + jnp.maximum(below[splits.left], 0) + jnp.maximum(below[splits.right], 0)

    surplus = lax.fori_loop(0, splits.depth, pass_up, net)
    left = jnp.where(surplus >= 0, splits.left, nodes)
    right = jnp.where(surplus >= 0, splits.right, nodes)
    return _Splits(splits.column, splits.threshold, left, right, splits.depth), jnp.maximum(surplus[0], 0)


def _solve(problem: Problem, penalty: Array, max_depth: int | None, min_leaf: int) -> tuple[_FittedTree, Info]:
    dtype = problem.x.dtype
    nodes = max(2 * (len(problem.x) // min_leaf), 1)
    if max_depth is not None:
        nodes = min(nodes, 2 ** (max_depth + 1))
    integers = jax.ShapeDtypeStruct((nodes,), jnp.int32)
    floats = jax.ShapeDtypeStruct((nodes,), jnp.float32)
    residuals = problem.y - problem.offset
    x, y, weights, price = lax.stop_gradient((problem.x, residuals, problem.weights, penalty * problem.rows))
    grown, gain = jax.pure_callback(
        functools.partial(_grow, dtype=dtype, nodes=nodes, max_depth=max_depth, min_leaf=min_leaf),
        ((integers, floats, integers, integers, jax.ShapeDtypeStruct((), jnp.int32)), floats),
        x.astype(jnp.float32),
        # As bits, because the callback's thread doesn't share a local `enable_x64` and would round them.
        lax.bitcast_convert_type(y, jnp.uint32),
        lax.bitcast_convert_type(weights, jnp.uint32),
        vmap_method="sequential",
    )
    splits, surplus = _prune(_Splits(*grown), gain.astype(dtype), price)
    leaves = splits.leaves(problem.x)
    totals = jax.ops.segment_sum(by_row(problem.weights, y) * residuals, leaves, nodes)
    values = safe_divide(totals, by_row(jax.ops.segment_sum(problem.weights, leaves, nodes), totals))
    if problem.intercept is Intercept.PENALIZED:
        # With a prior even the first leaf has to pay its way.
        first_gain = ((weights @ y) ** 2).mean() / weights.sum()
        values *= surplus + first_gain >= price
    return _FittedTree(splits, values), closed_form(values)


@dataclass(frozen=True)
class Tree(LearnerSettings):
    max_depth: int | None
    min_leaf: int

    # In `fit`: a pruned tree, then a shallow one on its residuals.
    defaults_in_fit: ClassVar[dict[str, Any]] = {"max_depth": 12, "min_leaf": 5}
    in_corrections: ClassVar[dict[str, Any]] = {"max_depth": 3}

    def configure(self, setup: Setup) -> Method:
        max_depth = None if self.max_depth is None else count("max_depth", self.max_depth)
        solve = bind(_solve, max_depth=max_depth, min_leaf=count("min_leaf", self.min_leaf))
        # On the columns as they are, the thresholds match scikit-learn's.
        return Method("tree", solve, "squared", _GRIDS, Centring.FAR_COLUMNS, own_width=True)


@configured_by(Tree)
def tree(
    x: Rows,
    y: Labels,
    weights: WeightsLike | None = None,
    penalty: Scalar = 0.0,
    prior: Predictor | Network | None = None,
    mask: Vector | None = None,
    *,
    max_depth: int | None = None,
    min_leaf: int = 1,
) -> Model:
    """A regression tree on y − prior, pruned to minimise mean(w · (y − f)²) + penalty · leaves.

    For weights with mean 1 the penalty is scikit-learn's `ccp_alpha`. Gradients reach the labels and weights through
    the leaves' values; the splits are constants.

    Args:
        max_depth: The most splits on a path from the root.
        min_leaf: The fewest rows of positive weight in a leaf.
    """
    return train(Tree(max_depth, min_leaf), x, y, weights, penalty, prior, mask)
