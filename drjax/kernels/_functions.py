"""The kernel functions. Each maps tables of shapes (n, d) and (m, d) to an (n, m) Gram matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.arithmetic import safe_sqrt
from drjax._base.pytrees import Bound, bind, pytree
from drjax._inputs.arrays import float_type
from drjax._inputs.checks import Checks, choice
from drjax._inputs.tables import Table, find_origin, zero_origin
from drjax.typing import Rows, Scalar

KernelFunction = Callable[[Array, Array], Array]
_MATERN_POLYNOMIALS = {0: [1.0], 1: [1.0, 1.0], 2: [1.0, 1.0, 1 / 3]}


def log_gaussian(x: Array, y: Array) -> Array:
    """−‖x − y‖² / 2 = x·y − ‖x‖² / 2 − ‖y‖² / 2, by one matrix product, so the rows should be roughly centred."""
    if x.shape[1] == 1:
        return -0.5 * (x - y.T) ** 2
    x_term = -0.5 * (x * x).sum(axis=1)
    y_term = -0.5 * (y * y).sum(axis=1)
    inner_products = lax.dot_general(x, y, (((1,), (1,)), ((), ())))
    return jnp.minimum(inner_products + x_term[:, None] + y_term, 0)


def squared_distances(x: Array, y: Array) -> Array:
    return -2 * log_gaussian(x, y)


def unit_gaussian(x: Array, y: Array) -> Array:
    return jnp.exp(log_gaussian(x, y))


def matern_profile(distance: Array, order: int = 1) -> Array:
    """The Matérn kernel of smoothness `order` + ½, as a function of the distance in length scales."""
    coefficients = choice("order", order, _MATERN_POLYNOMIALS)
    scaled = (2 * order + 1) ** 0.5 * distance
    return sum(coefficient * scaled**power for power, coefficient in enumerate(coefficients)) * jnp.exp(-scaled)


def _unit_matern(x: Array, y: Array, order: int = 1) -> Array:
    """P(s) exp(−s), where s = √(2ν) ‖x − y‖ and ν = order + ½ (Rasmussen and Williams 2006, section 4.2).

    P(s) is 1, 1 + s, or 1 + s + s² / 3, for order 0, 1 or 2.
    """

    # The square root would magnify the rounding error of `squared_distances` near zero.
    def add_column(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + (columns[0][:, None] - columns[1]) ** 2, None

    zeros = jnp.zeros((x.shape[0], len(y)), x.dtype)
    squares, _ = lax.scan(add_column, zeros, (x.T, y.T), unroll=min(8, x.shape[1]))
    return matern_profile(safe_sqrt(squares), order)


def _unit_laplacian(x: Array, y: Array) -> Array:
    return _unit_matern(x, y, order=0)


def _unit_linear(x: Array, y: Array) -> Array:
    return x @ y.T


def _unit_polynomial(x: Array, y: Array, degree: int = 3, offset: Array | float = 1.0) -> Array:
    return (x @ y.T + offset) ** degree


@pytree
class Kernel:
    """A kernel function that sees rows divided by a bandwidth. None stands for the median distance."""

    function: Bound
    bandwidth: Any

    @property
    def radial(self) -> bool:
        """Whether only distances matter, so that the rows may be centred."""
        return self.function.unpack()[0] in (unit_gaussian, _unit_laplacian, _unit_matern)

    def __call__(self, x: Array, y: Array) -> Array:
        gram = self.function(x / self.bandwidth, y / self.bandwidth)
        if np.shape(gram) != (x.shape[0], y.shape[0]):
            raise ValueError(
                f"kernel gave shape {np.shape(gram)} for {len(x)} and {len(y)} rows. Return their Gram matrix, or "
                "wrap a function of two single rows in drjax.kernels.pairwise."
            )
        return jnp.asarray(gram, x.dtype)


def _centred_gram(kernel: Kernel, x: Array, y: Array) -> Array:
    centre = lax.stop_gradient(y.mean(axis=0)) * kernel.radial
    return kernel(x - centre, y - centre)


def _gram(core: Callable[..., Array], x: Any, y: Any, bandwidth: Any, **options: Any) -> Array:
    checks = Checks()
    x = checks.array("x", x)
    y = checks.array("y", y)
    x = x[:, None] if x.ndim == 1 else x
    y = y[:, None] if y.ndim == 1 else y
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y have shapes {x.shape} and {y.shape}. Pass two tables with the same columns.")
    dtype = float_type(x, y)
    kernel = Kernel(bind(core, **options), checks.number("bandwidth", bandwidth, dtype, above=0))
    origin = find_origin(Table(y), dtype) if kernel.radial else zero_origin(y.shape[1], dtype)
    x = origin.subtract(Table(x), *x.shape)
    y = origin.subtract(Table(y), *y.shape)
    return checks.run(_centred_gram, kernel, x, y)


def gaussian(x: Rows, y: Rows, bandwidth: Scalar = 1.0) -> Array:
    """exp(−‖x − y‖² / 2σ²), where σ is the bandwidth.

    >>> print(f"{gaussian([0.0], [2.0], bandwidth=2.0)[0, 0]:.3f}")
    0.607
    """
    return _gram(unit_gaussian, x, y, bandwidth)


def matern(x: Rows, y: Rows, bandwidth: Scalar = 1.0, order: int = 1) -> Array:
    """The Matérn kernel with length scale `bandwidth` and smoothness ν = order + ½, for order 0, 1 or 2."""
    return _gram(_unit_matern, x, y, bandwidth, order=order)


def laplacian(x: Rows, y: Rows, bandwidth: Scalar = 1.0) -> Array:
    """exp(−‖x − y‖ / σ), with the Euclidean norm."""
    return _gram(_unit_laplacian, x, y, bandwidth)


def linear(x: Rows, y: Rows, bandwidth: Scalar = 1.0) -> Array:
    """x·y / σ²."""
    return _gram(_unit_linear, x, y, bandwidth)


def polynomial(x: Rows, y: Rows, bandwidth: Scalar = 1.0, degree: int = 3, offset: Scalar = 1.0) -> Array:
    """(x·y / σ² + offset) ^ degree."""
    return _gram(_unit_polynomial, x, y, bandwidth, degree=degree, offset=offset)


def pairwise(function: Callable[[Array, Array], Array]) -> KernelFunction:
    """Turn a function of two single rows into a kernel."""
    return jax.vmap(jax.vmap(function, (None, 0)), (0, None))


_CORES: dict[Any, Any] = {
    gaussian: unit_gaussian,
    laplacian: _unit_laplacian,
    matern: _unit_matern,
    polynomial: _unit_polynomial,
    linear: _unit_linear,
}


def check_kernel(checks: Checks, kernel: str | KernelFunction, bandwidth: Any, dtype: Any) -> Kernel:
    named = {function.__name__: function for function in _CORES}
    function, options = bind(kernel if callable(kernel) else choice("kernel", kernel, named)).unpack()
    if function in named.values():
        function = _CORES[function]
        bandwidth = options.pop("bandwidth", bandwidth)
    checked = Kernel(bind(function, **options), checks.number("bandwidth", bandwidth, dtype, above=0))
    return checked if checked.radial or bandwidth is not None else Kernel(checked.function, np.ones((), dtype))
