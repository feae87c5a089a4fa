"""The kernel functions. Each maps tables of shapes (n, d) and (m, d) to an (n, m) Gram matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax.base.arrays import Array, float_type, safe_sqrt
from drjax.base.checks import Checks, as_array, choice
from drjax.base.engines import ops, running_on_numpy
from drjax.base.pytrees import Bound, bind, pytree

KernelFunction = Callable[[Array, Array], Array]


def _tables(x: Any, y: Any, bandwidth: Any, *, centre: bool) -> tuple[Array, Array]:
    x, y = as_array("x", x), as_array("y", y)
    x, y = (table[:, None] if table.ndim == 1 else table for table in (x, y))
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y have shapes {x.shape} and {y.shape}. Pass two tables with the same columns.")
    checks, dtype = Checks(), float_type(x, y)
    bandwidth = checks.result(checks.number("bandwidth", bandwidth, dtype, above=0), x, y)
    origin = y.mean(axis=0) if centre else 0
    return jnp.asarray(x - origin, dtype) / bandwidth, jnp.asarray(y - origin, dtype) / bandwidth


def _inner(x: Array, y: Array) -> Array:
    return x @ y.T if running_on_numpy() else jnp.matmul(x, y.T, precision="highest")


def log_gaussian(x: Array, y: Array) -> Array:
    """−‖x − y‖² / 2 by one matrix product, so the rows should be roughly centred. Rounding can leave it above 0."""
    if x.shape[1] == 1:
        return -0.5 * (x - y.T) ** 2
    x_half, y_half = (-0.5 * (rows**2).sum(axis=1)[None] for rows in (x, y))
    left, right = [x.T, x_half, ops.ones_like(x_half)], [y.T, ops.ones_like(y_half), y_half]
    return _inner(ops.concatenate(left).T, ops.concatenate(right).T)


def squared_distances(x: Array, y: Array) -> Array:
    return ops.maximum(-2 * log_gaussian(x, y), 0)


def _distances(x: Array, y: Array) -> Array:
    # The square root would magnify the rounding error of `squared_distances` near zero.
    def add_column(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + (columns[0][:, None] - columns[1]) ** 2, None

    zero = jnp.zeros((len(x), len(y)), x.dtype)
    return safe_sqrt(jax.lax.scan(add_column, zero, (x.T, y.T), unroll=min(8, x.shape[1]))[0])


def unit_gaussian(x: Array, y: Array) -> Array:
    """`gaussian` with bandwidth 1, for rows that are already checked and centred."""
    return ops.exp(ops.minimum(log_gaussian(x, y), 0))


def gaussian(x: Any, y: Any, bandwidth: Any = 1.0) -> jax.Array:
    """exp(−‖x − y‖² / 2σ²), where σ is the bandwidth.

    >>> print(f"{gaussian([0.0], [2.0], bandwidth=2.0)[0, 0]:.3f}")
    0.607
    """
    return unit_gaussian(*_tables(x, y, bandwidth, centre=True))


def matern(x: Any, y: Any, bandwidth: Any = 1.0, order: int = 1) -> jax.Array:
    """The Matérn kernel with length scale `bandwidth` and smoothness ν = order + ½, for order 0, 1 or 2."""
    coefficients = choice("order", order, {0: [1.0], 1: [1.0, 1.0], 2: [1.0, 1.0, 1 / 3]})
    scaled = (2 * order + 1) ** 0.5 * _distances(*_tables(x, y, bandwidth, centre=True))
    return sum(coefficient * scaled**power for power, coefficient in enumerate(coefficients)) * jnp.exp(-scaled)


def laplacian(x: Any, y: Any, bandwidth: Any = 1.0) -> jax.Array:
    """exp(−‖x − y‖ / σ), with the Euclidean norm."""
    return matern(x, y, bandwidth, order=0)


def linear(x: Any, y: Any, bandwidth: Any = 1.0) -> jax.Array:
    """x·y / σ²."""
    return _inner(*_tables(x, y, bandwidth, centre=False))


def polynomial(x: Any, y: Any, bandwidth: Any = 1.0, degree: int = 3, offset: Any = 1.0) -> jax.Array:
    """(x·y / σ² + offset) ^ degree."""
    return (linear(x, y, bandwidth) + offset) ** degree


def pairwise(function: Callable[[Array, Array], Array]) -> KernelFunction:
    """Turn a function of two single rows into a kernel."""
    return jax.vmap(jax.vmap(function, (None, 0)), (0, None))


_NAMED = {function.__name__: function for function in (gaussian, laplacian, matern, polynomial, linear)}


@pytree
class Kernel:
    """A kernel function that sees rows divided by a bandwidth. None stands for the median distance."""

    function: Bound
    bandwidth: Array

    @property
    def radial(self) -> bool:
        """Whether only distances matter, so that the rows may be centred."""
        return self.function.unpack()[0] in (unit_gaussian, laplacian, matern)

    def __call__(self, x: Array, y: Array) -> Array:
        gram = self.function(x / self.bandwidth, y / self.bandwidth)
        if np.shape(gram) != (len(x), len(y)):
            raise ValueError(
                f"kernel gave shape {np.shape(gram)} for {len(x)} and {len(y)} rows. Return their Gram matrix, or "
                "wrap a function of two single rows in drjax.kernels.pairwise."
            )
        return ops.asarray(gram, x.dtype)


def check_kernel(checks: Checks, kernel: str | KernelFunction, bandwidth: Any, dtype: Any) -> Kernel:
    function, options = bind(kernel if callable(kernel) else choice("kernel", kernel, _NAMED)).unpack()
    if function in _NAMED.values():
        bandwidth = options.pop("bandwidth", bandwidth)
    function = unit_gaussian if function is gaussian else function
    checked = Kernel(bind(function, **options), checks.number("bandwidth", bandwidth, dtype, above=0))
    return checked if checked.radial or bandwidth is not None else Kernel(checked.function, np.ones((), dtype))
