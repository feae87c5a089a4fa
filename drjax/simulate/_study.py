"""Named methods over a grid of settings, on shared draws, as a tidy frame."""

import inspect
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from drjax._base.pytrees import Bound, bind, pytree, static, take
from drjax._inputs.checks import count
from drjax.simulate._sweep import sweep
from drjax.typing import Key

if TYPE_CHECKING:
    import pandas as pd

METHOD = "method"
TRIAL = "trial"
VALUE = "value"


@pytree
class _Draw:
    """`generate` with the `fixed` axes' values, which are compiled in."""

    generate: Bound
    fixed: tuple[tuple[str, Any, type], ...] = static()

    def __call__(self, key: Array, setting: tuple[Array, dict[str, Array]]) -> Any:
        try:
            return self.generate(key, **{name: value for name, value, _ in self.fixed}, **setting[1])
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                f"generate needs a concrete value, but its key and the axes {list(setting[1])} are traced. Write it in "
                "jax.numpy and jax.random, and name in static= any axis of floats that sets a shape or an `if`."
            ) from error


@pytree
class _Compare:
    methods: tuple[Bound, ...]
    names: tuple[Any, ...] = static()

    def __call__(self, sample: Any) -> list[_Values]:
        try:
            return [_values(name, method(sample)) for name, method in zip(self.names, self.methods, strict=True)]
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "A method needs concrete values, as scikit-learn does, but the samples are traced. Pass jit=False."
            ) from error


@pytree
class _Values:
    """One method's numbers, in the order that it gave them, which a dict would lose on its way through JAX."""

    numbers: tuple[Array, ...]
    columns: tuple[Any, ...] = static()


def _values(method: Any, found: Any) -> _Values:
    if not isinstance(found, Mapping):
        leaves = jax.tree.leaves_with_path(found)
        found = {jax.tree_util.keystr(path, simple=True, separator=".") or VALUE: leaf for path, leaf in leaves}
    for column, value in (found or {VALUE: None}).items():
        if not isinstance(value, jax.Array | np.number | np.ndarray | float | int) or np.size(value) != 1:
            got = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise ValueError(f"Method {method!r} gave {got} for {column!r}. Return one number, or a dict of them.")
    return _Values(tuple(jnp.reshape(jnp.asarray(value), ()) for value in found.values()), tuple(found))


def _read_axis(name: Any, values: Any) -> list[Any]:
    if not isinstance(name, str) or name in (METHOD, TRIAL, VALUE):
        raise ValueError(
            f"grid has an axis named {name!r}. Use keywords of generate, other than method, trial or value."
        )
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise ValueError(f"grid[{name!r}] is {values!r}. Pass a list of the values to try.")
    if hasattr(values, "tolist"):
        values = values.tolist()
    else:
        values = [value.item() if hasattr(value, "item") else value for value in values]
    try:
        distinct = len(set(values))
    except TypeError:
        raise ValueError(f"grid[{name!r}] holds lists or arrays. Pass numbers, strings or tuples.") from None
    if not values or distinct < len(values) or any(value != value for value in values):
        raise ValueError(f"grid[{name!r}] is {values}. Pass at least one value, each once, and no NaN.")
    return values


def _is_real(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    return float in kinds and kinds <= {int, float}


def _seed(cell: dict[str, Any], axes: dict[str, list[Any]]) -> int:
    """From a cell's own values, so that the grid's other values can't change its draws."""

    def text(name: str, value: Any) -> str:
        if isinstance(value, int | float):
            return repr(float(value))
        # An object's text may hold its address, which differs between runs.
        return repr(axes[name].index(value)) if " at 0x" in repr(value) else repr(value)

    return zlib.crc32(repr(sorted((name, text(name, value)) for name, value in cell.items())).encode())


def _sample_itself(sample: Any) -> Any:
    return sample


def _sweep_in_python(
    key: Key | None, draw: _Draw, compare: _Compare, settings: Any, trials: int, seeds: list[int], **options: Any
) -> list[_Values]:
    """As `sweep`, on the same draws. The methods get NumPy arrays, and one setting's samples are held at a time."""
    found = []
    for index, seed in enumerate(seeds):
        setting = take(settings, np.array([index]))
        samples = jax.device_get(sweep(key, draw, _sample_itself, setting, trials, seeds=[seed], **options))
        results = [compare(jax.tree.map(itemgetter((0, trial)), samples)) for trial in range(trials)]
        found.append(jax.tree.map(lambda *values: np.stack(values), *results))
    return jax.tree.map(lambda *rows: np.stack(rows), *found)


def study[Name: Hashable](
    key: Key | None,
    generate: Callable[..., PyTree],
    methods: Mapping[Name, Callable[[PyTree], PyTree]],
    grid: Mapping[str, Iterable[Hashable]],
    trials: int = 30,
    *,
    static: Sequence[str] = (),
    jit: bool = True,
    **options: Any,
) -> "pd.DataFrame":
    """Run every method on the same samples, `trials` times at each combination of the grid's values.

    An axis of floats is traced, so all its values share one compilation. Any other axis, such as a number of rows or a
    name, is compiled for each value, and so may change shapes. A new number of trials compiles nothing, and leaves the
    earlier trials as they were; so does another set of methods. A cell's draws don't depend on the grid's other values.

    Args:
        generate: Makes one sample, called as `generate(key, **setting)`.
        methods: Functions of a sample, by name. Each gives a number, a dict of numbers, or a record such as `Risk`.
        grid: The values to try for each keyword of `generate`.
        static: Axes of floats that `generate` needs as Python numbers.
        jit: False calls the methods in a Python loop, on NumPy arrays, as scikit-learn needs. The draws are the same.
        options: Those of `sweep`, such as `threads`.

    Returns:
        A pandas frame with a column for each axis, then `method`, `trial`, and `value` or a column for each key.

    >>> def generate(key, rows, scale):
    ...     return scale * jax.random.normal(key, (rows,))
    >>> table = study(None, generate, {"mean": jnp.mean, "median": jnp.median}, {"rows": [5, 50], "scale": [1.0]})
    >>> print(list(table), len(table))
    ['rows', 'scale', 'method', 'trial', 'value'] 120
    """
    import pandas as pd  # slow to import

    if not isinstance(methods, Mapping) or not methods or not all(map(callable, methods.values())):
        raise ValueError('methods must map names to functions of a sample, as in {"mean": jnp.mean}.')
    if not isinstance(grid, Mapping):
        raise ValueError('grid must map keywords of generate to their values, as in {"rows": [50, 500]}.')
    axes = {name: _read_axis(name, values) for name, values in grid.items()}
    trials = count("trials", trials)
    static = [static] if isinstance(static, str) else static
    for name in set(static) - set(axes):
        raise ValueError(f"static names {name!r}, which is no axis of the grid. Check its spelling.")
    try:
        inspect.signature(generate).bind(key, **axes)
    except TypeError as error:
        raise ValueError(f"generate doesn't fit the grid's axes {list(axes)}: {error}. Match their names.") from None

    traced = [name for name, values in axes.items() if _is_real(values) and name not in static]
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    programs: dict[Any, list[int]] = {}
    for position, cell in enumerate(cells):
        fixed = tuple((name, value, type(value)) for name, value in cell.items() if name not in traced)
        programs.setdefault(fixed, []).append(position)

    compare = _Compare(tuple(map(bind, methods.values())), tuple(methods))
    run_trials: Callable[..., Any] = sweep if jit else _sweep_in_python
    results = {}  # by (cell, method), each column's values over the trials
    for fixed, positions in programs.items():
        settings = {name: np.array([cells[position][name] for position in positions], float) for name in traced}
        seeds = [_seed(cells[position], axes) for position in positions]
        draw = _Draw(bind(generate), fixed)
        by_method = jax.device_get(
            run_trials(key, draw, compare, (np.array(positions), settings), trials, seeds=seeds, **options)
        )
        for method, values in enumerate(by_method):
            for column in set(values.columns) & {*axes, METHOD, TRIAL}:
                raise ValueError(
                    f"Method {compare.names[method]!r} gave {column!r}, which is a column already. Rename it."
                )
            for row, position in enumerate(positions):
                numbers = (array[row] for array in values.numbers)
                results[position, method] = dict(zip(values.columns, numbers, strict=True))

    order = sorted(results)
    labels = pd.DataFrame([cells[position] | {METHOD: compare.names[method]} for position, method in order])
    columns = {TRIAL: np.tile(np.arange(trials), len(order))}
    for column in dict.fromkeys(column for entry in order for column in results[entry]):
        columns[column] = np.concatenate([results[entry].get(column, np.full(trials, np.nan)) for entry in order])
    return pd.concat([labels.loc[labels.index.repeat(trials)].reset_index(drop=True), pd.DataFrame(columns)], axis=1)
