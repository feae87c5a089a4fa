"""Many independent trials of many settings: vmapped in chunks, and sharded over devices."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from drjax._base.batching import batch_size_within, batched_map
from drjax._base.programs import run
from drjax._base.pytrees import Bound, bind, pytree, take
from drjax._inputs.arrays import as_array, beside, is_traced
from drjax._inputs.checks import check_key, count
from drjax.typing import Key

# A CPU is fastest when a chunk stays in its cache; an accelerator wants a large one.
_CPU_MEMORY = 1 << 24
_ACCELERATOR_MEMORY = 1 << 31
# The most trials in a chunk. A short run pays for a whole one.
_CPU_TRIALS = 1 << 10
_ACCELERATOR_TRIALS = 1 << 14


@pytree
class _Study:
    generate: Bound
    estimate: Bound
    key: Array
    settings: PyTree
    seeds: Array

    def trial(self, position: tuple[Array, Array]) -> PyTree:
        setting, trial = position
        key = jax.random.fold_in(jax.random.fold_in(self.key, self.seeds[setting]), trial)
        return self.estimate(self.generate(key, take(self.settings, setting)))


def _trial(study: _Study, position: tuple[Array, Array]) -> PyTree:
    return run(_Study.trial, study, position)


def _run_chunk(study: _Study, start: Array, trials: Array, total: Array, chunk: int, mesh: Mesh | None) -> PyTree:
    """`chunk` trials on each device. Those past the end repeat the last."""

    def on_one_device(study: _Study, first: Array, trials: Array, total: Array) -> Any:
        index = jnp.minimum(first + jnp.arange(chunk, dtype=jnp.int32), total - 1)
        return jax.vmap(_trial, (None, 0))(study, jnp.divmod(index, trials))

    if mesh is None:
        return on_one_device(study, start, trials, total)

    def run_shard(study: _Study, start: Array, *sizes: Array) -> Any:
        return on_one_device(study, start + chunk * jax.lax.axis_index("trials"), *sizes)

    whole = PartitionSpec()
    split = PartitionSpec("trials")
    run_shards = jax.shard_map(run_shard, mesh=mesh, in_specs=whole, out_specs=split, check_vma=False)
    results = run_shards(study, start, trials, total)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))


def _in_order(launch: Callable[[int], Any], starts: range, threads: int) -> Iterator[Any]:
    """Each chunk's results, with the next ones already running while it is copied out."""
    x64 = jax.enable_x64.value

    def finish(start: int) -> Any:
        with jax.enable_x64(x64):
            return jax.block_until_ready(launch(start))

    pending = deque[Callable[[], Any]]([partial(jax.block_until_ready, launch(starts[0]))])
    with ThreadPoolExecutor(threads) as pool:
        for start in starts[1:]:
            # JAX runs one thread's calls one after the other.
            pending.append(
                pool.submit(finish, start).result if threads > 1 else partial(jax.block_until_ready, launch(start))
            )
            if len(pending) > 2 * threads - 1:
                yield pending.popleft()()
        yield from (wait() for wait in pending)


def _run_chunks(
    study: _Study, total: int, trials: int, chunk: int, devices: Sequence[jax.Device], threads: int, progress: bool
) -> PyTree:
    from tqdm.auto import tqdm  # slow to import

    mesh = Mesh(np.array(devices), ("trials",)) if len(devices) > 1 else None
    placed = jax.tree.map(np.asarray, study) if mesh else jax.device_put(study, devices[0])
    starts = range(0, total, chunk * len(devices))
    outputs = None

    def launch(start: int) -> Any:
        return run(_run_chunk, placed, np.int32(start), np.int32(trials), np.int32(total), chunk=chunk, mesh=mesh)

    with tqdm(total=total, unit="trial", delay=3, disable=not progress or jax.process_index() > 0) as bar:
        for start, results in zip(starts, _in_order(launch, starts, threads), strict=True):
            size = min(starts.step, total - start)
            if outputs is None:
                outputs = jax.tree.map(lambda leaf: np.empty((total, *leaf.shape[1:]), leaf.dtype), results)
            for output, result in zip(jax.tree.leaves(outputs), jax.tree.leaves(results), strict=True):
                output[start : start + size] = np.asarray(result)[:size]
            bar.update(size)
    return outputs


def _checked_settings(settings: PyTree) -> tuple[Any, int]:
    def is_array(node: Any) -> bool:
        return isinstance(node, list | range) or (isinstance(node, tuple) and all(map(np.isscalar, node)))

    settings = jax.tree.map(lambda leaf: as_array("settings", leaf), settings, is_leaf=is_array)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(settings)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(
            "settings must be a non-empty array, or a pytree of arrays of one length. Give one entry each."
        )
    return settings, lengths.pop()[0]


def _checked_seeds(seeds: Sequence[int] | None, length: int) -> Any:
    array = np.arange(length) if seeds is None else np.asarray(seeds)
    if array.shape != (length,) or array.dtype.kind not in "iu" or (array != array.astype(np.uint32)).any():
        raise ValueError(f"seeds is {seeds!r}. Pass {length} integers from 0 to 2³² − 1, one for each setting.")
    return array.astype(np.uint32)


def sweep(
    key: Key | None,
    generate: Callable[[Key, PyTree], PyTree],
    estimate: Callable[[PyTree], PyTree],
    settings: PyTree,
    trials: int = 30,
    *,
    seeds: Sequence[int] | None = None,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    threads: int = 1,
    progress: bool = True,
) -> PyTree:
    """Run `estimate(generate(key, setting))` for `trials` independent keys at each setting.

    A trial's key depends only on its setting's seed and its own number. So, up to rounding, its result doesn't
    depend on the chunk size, the devices or the number of trials.

    Args:
        generate, estimate: Pure functions for one trial. Pass the same objects again to reuse their compilation.
        settings: An array with one entry per setting, or a pytree of such arrays.
        seeds: An integer below 2³² for each setting, which is its position by default. Equal seeds give equal keys.
        chunk_size: How many trials one device vmaps at once. The default keeps a chunk to about 16 MB on a CPU and 2 GB
            on an accelerator, so memory grows only with the output.
        devices: Those to shard the trials over. The default is all of them, in all processes.
        threads: How many chunks a single CPU device runs at once. One per core is fastest, but jaxlib can hang if they
            hold large vmapped `jnp.linalg` calls of your own. Of JAX's `with` settings they inherit only `enable_x64`.
        progress: Show a progress bar once a run has taken three seconds.

    Returns:
        What `estimate` returns, with two leading axes: (settings, trials).

    >>> def generate(key, scale):
    ...     return scale * jax.random.normal(key, (100,))
    >>> print(sweep(jax.random.key(0), generate, jnp.std, [1.0, 3.0], trials=200).mean(axis=1).round(1))
    [1. 3.]
    """
    key = check_key(key)
    settings, length = _checked_settings(settings)
    total = length * count("trials", trials)
    if total >= 2**30:
        raise ValueError(f"A sweep takes fewer than 2³⁰ trials in all, not {total:,}. Split it, with different keys.")
    devices = list(devices or jax.devices())
    threads = min(count("threads", threads), total if len(devices) == 1 and devices[0].platform == "cpu" else 1)
    study = _Study(bind(generate), bind(estimate), key, settings, _checked_seeds(seeds, length))
    if chunk_size is None:
        on_cpu = devices[0].platform == "cpu"
        most = batch_size_within(_CPU_MEMORY if on_cpu else _ACCELERATOR_MEMORY, _trial, study, (np.int32(0),) * 2)
        # It doesn't depend on the number of trials, so that a new number compiles nothing.
        chunk = min(1 << most.bit_length() - 1, _CPU_TRIALS if on_cpu else _ACCELERATOR_TRIALS)
    else:
        chunk = min(count("chunk_size", chunk_size), 2 * total)

    if is_traced(study, jnp.zeros(())):
        outputs = batched_map(partial(_trial, study), jnp.divmod(jnp.arange(total), trials), chunk)
    else:
        outputs = _run_chunks(study, total, trials, chunk, devices, threads, progress)
    return jax.tree.map(lambda leaf: beside(leaf.reshape(length, trials, *leaf.shape[1:]), None), outputs)
