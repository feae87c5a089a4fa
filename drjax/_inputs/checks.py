"""Input checks. A concrete bad value raises; a traced one clears a flag that later turns the result to NaN."""

from collections.abc import Callable, Mapping
from functools import cache
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drjax._base.programs import run
from drjax._base.results import Weights
from drjax._inputs.arrays import Numbers, as_array, blank, is_traced, namespace, on_host, ones, widen
from drjax._inputs.tables import Table, align_columns, column_names

MAX_COLUMNS = 10_000
_LABEL_ROUNDING = 0.05  # the most that is tolerated, in standard deviations


def choice[T](name: str, value: Any, options: Mapping[Any, T]) -> T:
    if not isinstance(value, str | float | int) or value not in options:
        raise ValueError(f"{name} is {value!r}. Choose one of {', '.join(map(repr, options))}.")
    return options[value]


def count(name: str, value: Any, at_least: int = 1) -> int:
    """A size that fixes shapes, so it can't be traced."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < at_least:
        raise ValueError(f"{name} is {value!r}. Pass a Python integer of at least {at_least} (static under jit).")
    return int(value)


def limit_rows(method: str, rows: int, limit: int, remedy: str) -> None:
    if rows > limit:
        raise ValueError(f"{method} holds a dense matrix and takes at most {limit:,} rows, not {rows:,}. {remedy}")


def limit_columns(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {columns:,} columns, and a columns × columns matrix allows at most {MAX_COLUMNS:,}. "
            "Select or project them first."
        )


def check_key(key: Any) -> Any:
    """The bits of a JAX key, which cross `jit` like any array. None is `jax.random.key(0)`."""
    if key is None:
        return np.zeros(2, np.uint32)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.ndim != 1:
        raise ValueError(f"key is {key!r}. Pass one JAX key, such as jax.random.key(0), or None.")
    return as_array("key", key)[-2:]


def normal_quantile(level: Any) -> float:
    """How many standard errors a two-sided interval at `level` reaches."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level is {level!r}. Pass a Python float between 0 and 1, such as 0.95.")
    return NormalDist().inv_cdf((1 + float(level)) / 2)


def _void_unless[T](valid: jax.Array, tree: T) -> T:
    poison = cache(jnp.where(valid, 0.0, jnp.nan).astype)

    def void(leaf: jax.Array) -> jax.Array:
        if leaf.dtype == bool:
            return leaf & valid
        return leaf + poison(leaf.dtype) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(lambda leaf: void(leaf) if isinstance(leaf.dtype, np.dtype) else leaf, tree)


class Checks:
    """Checks the arguments of one call, and runs its cores on the device that they came from.

    `valid` collects the outcomes that are only known under a trace. `resident` is an argument that stays on its
    device, if there is one.
    """

    def __init__(self) -> None:
        self.valid: Any = np.True_
        self.device: Any = None
        self.resident: Numbers = np.empty(0)

    def require(self, holds: Any, message: str) -> None:
        holds = holds.all() if holds.ndim else holds
        if is_traced(holds):
            self.valid = holds if self.valid is np.True_ else holds & self.valid
        elif not holds:
            raise ValueError(message)

    def place[T](self, tree: T) -> T:
        return tree if self.device is None or is_traced(tree) else jax.device_put(tree, self.device)

    def void[T](self, tree: T) -> T:
        """NaN for every float and False for every flag in `tree`, if a traced check failed."""
        return tree if self.valid is np.True_ else run(_void_unless, self.valid, tree)

    def run[T](self, core: Callable[..., T], /, *args: Any, **options: Any) -> T:
        return self.void(run(core, *self.place(args), **options))

    def array(self, name: str, value: Any) -> Numbers:
        if isinstance(value, jax.Array) and on_host(value) and (value.committed or value.device != jax.devices()[0]):
            self.device = self.device or value.device
        array = as_array(name, value)
        self.resident = self.resident if on_host(array) else array
        return array

    def finite(self, name: str, array: Numbers, mask: Numbers | None = None) -> Numbers:
        """`array`, with its masked-out rows zeroed: they may hold anything."""
        array = blank(array, mask)
        finite = namespace(array).isfinite(array)
        holds = finite.all()
        where = f", first at index {np.argwhere(~finite)[0].tolist()}" if on_host(array) and not holds else ""
        self.require(holds, f"{name} has NaN or infinite values{where}. Drop or impute them.")
        return array

    def per_row(self, name: str, values: Any, rows: int | None = None) -> Numbers:
        values = self.array(name, values)
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        if values.ndim != 1 or rows not in (None, len(values)):
            raise ValueError(f"{name} has shape {values.shape}. Pass one value per row, of shape ({rows or 'rows'},).")
        if len(values) == 0:
            raise ValueError(f"{name} is empty. Pass at least one value.")
        return values

    def vector(self, name: str, values: Any, rows: int | None = None, mask: Numbers | None = None) -> Numbers:
        return self.finite(name, self.per_row(name, values, rows), mask)

    def mask(self, mask: Any, rows: int, weights: Any = None, name: str = "mask") -> Numbers | None:
        """The rows that `mask` keeps. A `Weights` brings the mask that it was estimated under."""
        if mask is not None:
            mask = self.per_row(name, mask, rows)
            if mask.dtype != bool:
                self.require((mask == 0) | (mask == 1), f"{name} has values other than 0 and 1. Pass booleans.")
                mask = mask != 0
        if isinstance(weights, Weights) and weights.source_weight is not None:
            mask = (self.per_row("weights", weights.source_weight, rows) > 0) & (True if mask is None else mask)
        if mask is not None:
            self.require(mask.any(), f"{name} keeps too few rows. Keep at least one.")
        return mask

    def weights(
        self, weights: Any, rows: int | None, mask: Numbers | None, name: str = "weights", *, any_scale: bool = False
    ) -> Numbers:
        """Non-negative weights, zero on masked-out rows. None means all ones. With `any_scale` they get mean 1."""
        if weights is None and rows is not None:
            return ones(self.resident, np.float32, rows) if mask is None else mask.astype(np.float32)
        if isinstance(weights, Weights):
            source_weight = weights.source_weight
            weights = self.array(name, weights.values)
            if source_weight is not None:
                weights = weights * self.array(name, source_weight)
        weights = self.vector(name, weights, rows, mask)
        largest = weights.max()
        self.require(weights.min() >= 0, f"{name} has negative values. Pass non-negative weights.")
        self.require(largest > 0, f"{name} are all zero. Give at least one row a positive weight.")
        if not any_scale:
            return weights
        weights = widen(weights) / largest
        return weights * ((weights > 0).sum(dtype=weights.dtype) / weights.sum())

    def table(
        self, name: str, x: Any, mask: Any = None, weight: Any = None, *, at_least: int = 1, names: str = "mask weight"
    ) -> Table:
        """A table of shape (rows, columns). A vector is one column. `names` are those of the mask and the weight."""
        column_names(name, x)
        x = self.array(name, x)
        mask_name, weight_name = names.split()
        if x.ndim not in (1, 2):
            raise ValueError(f"{name} has shape {x.shape}. Pass (rows, columns), and vmap over any batch axis.")
        x = x[:, None] if x.ndim == 1 else x
        if x.size == 0:
            raise ValueError(f"{name} is empty, with shape {x.shape}. Pass at least {at_least} row(s) and one column.")
        if len(x) < at_least:
            raise ValueError(f"{name} has only {len(x)} row(s). Pass at least {at_least}.")
        mask = self.mask(mask, len(x), name=mask_name)
        if weight is not None:
            weight = self.weights(weight, len(x), mask, weight_name, any_scale=True)
            mask = weight > 0
            mask_name = weight_name
        if mask is not None:
            self.require(mask.sum() >= at_least, f"{mask_name} keeps too few rows. Keep at least {at_least}.")
        return Table(self.finite(name, x, mask), mask if weight is None else weight)

    def like(self, name: str, x: Any, source_name: str, source: Any, *rest: Any, **options: Any) -> Table:
        """A `table` with the columns of `source`, as the caller gave that."""
        table = self.table(name, align_columns(name, x, column_names(source_name, source)), *rest, **options)
        width = (*np.shape(source), 1)[1]
        if table.x.shape[1] != width:
            found = f"{source_name} has {width} columns but {name} has {table.x.shape[1]}"
            raise ValueError(f"{found}. Give both the same columns.")
        return table

    def real_labels(self, y: Any, rows: int, mask: Numbers | None, dtype: Any) -> Numbers:
        """One or several real labels per row, which predictions of type `dtype` must be able to tell apart."""
        y = self.array("y", y)
        if y.ndim not in (1, 2) or len(y) != rows or y.size == 0:
            raise ValueError(f"y has shape {y.shape} but x has {rows} rows. Pass one label per row.")
        y = self.finite("y", y, mask)
        limits = np.finfo(dtype)
        if namespace(y, mask) is np:
            kept = np.asarray(y if mask is None else y[mask], float).reshape(-1, y[0].size)
            size = abs(kept).max(axis=0)
            spread = kept.std(axis=0)
            remedy = "or pass float64 with jax_enable_x64 on"
            rounded = (size * limits.eps > _LABEL_ROUNDING * spread) & (spread > 8 * np.finfo(float).eps * size)
            if rounded.any() and y.dtype != dtype:
                found = f"y varies by {spread[rounded][0]:.3g} around {size[rounded][0]:.3g}"
                raise ValueError(f"{found}, which {dtype} lacks the precision for. Subtract the offset, {remedy}.")
            if size.max() > limits.max**0.44 or 0 < size.max() < limits.tiny**0.4:
                found = f"y reaches {size.max():.3g}, whose square {dtype} lacks the precision for"
                raise ValueError(f"{found}. Rescale it, {remedy}.")
        return y

    def class_labels(self, y: Any, rows: int, mask: Numbers | None, classes: int) -> Numbers:
        """The integers 0 to classes − 1. Two classes may also be −1 and +1."""
        y = self.vector("y", y, rows, mask)
        if classes > 2:
            whole = (y >= 0) & (y < classes) & (y % 1 == 0)
            self.require(whole, f"y must hold integers 0 to {classes - 1}. Recode it.")
            return y
        self.require(
            ((y == 0) | (y == 1)).all() | ((abs(1 * y) == 1) | (False if mask is None else ~mask)).all(),
            "y must hold the binary labels -1/+1 or 0/1. Recode it, pass classes= for more classes, "
            "or use drjax.estimators.DoublyRobustClassifier, which takes any labels.",
        )
        return y > 0

    def labels(self, y: Any, rows: int, mask: Numbers | None, classes: int | None, dtype: Any) -> Numbers:
        return self.real_labels(y, rows, mask, dtype) if classes is None else self.class_labels(y, rows, mask, classes)

    def number(
        self,
        name: str,
        value: Any,
        dtype: Any,
        *,
        above: float | None = None,
        at_least: float | None = None,
        below: float = np.inf,
        at_most: float | None = None,
        ndim: int = 0,
    ) -> Any:
        """A traced setting within its limits, or a vector of them if `ndim` is 1. None passes through."""
        if value is None:
            return None
        value = as_array(name, value)
        if value.ndim != ndim or value.size == 0:
            wanted = "one number, and vmap to try several" if ndim == 0 else "a non-empty vector"
            raise ValueError(f"{name} has shape {value.shape}. Pass {wanted}.")
        low = above if above is not None else at_least if at_least is not None else -np.inf
        fits_low = value > low if at_least is None else value >= low
        fits_high = value < below if at_most is None else value <= at_most
        fits = fits_low & fits_high
        if is_traced(fits):
            self.require(fits, name)
        elif not fits.all():
            interval = f"{'(' if at_least is None else '['}{low:g}, {below if at_most is None else at_most:g}"
            raise ValueError(f"{name} is {value}. Keep it in {interval}{')' if at_most is None else ']'}.")
        return value.astype(dtype)
