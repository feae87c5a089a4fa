"""Timing and memory measurements that the benchmarks share."""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def warm_seconds(function: Callable[[], Any], budget: float = 1.0) -> float:
    """The median of as many calls as fit in `budget` seconds, and at least one."""
    times = [seconds(function)]
    while sum(times) < budget and len(times) < 200:
        times.append(seconds(function))
    return float(np.median(times))


def peak_megabytes() -> float:
    """This process's peak resident memory, on Linux. Unlike `getrusage`, it doesn't inherit the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def reset_peak() -> float:
    """Lower the peak to the memory now in use, and give that."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_megabytes()


def in_new_process(
    function: Callable[..., Any], *args: Any, timeout: float | None = None, preload: str | None = None
) -> Any:
    """So that nothing is compiled yet and the peak memory is the function's own. None if it runs out of time.

    `preload` names a module to import once for all such processes.
    """
    multiprocessing.set_forkserver_preload([preload] if preload else [])
    with multiprocessing.get_context("forkserver" if preload else "spawn").Pool(1) as pool:
        try:
            return pool.apply_async(function, args).get(timeout)
        except multiprocessing.TimeoutError:
            return None


def readable(duration: float) -> str:
    return f"{duration:.3g} s" if duration >= 1 else f"{duration * 1e3:.3g} ms"


def problem(rows: int, columns: int, seed: int = 7) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """N(0, I) with labels, a target whose mean is one standard deviation away, and the true ratio."""
    rng, mean = np.random.default_rng(seed), columns**-0.5
    x, x_target = rng.normal(size=(rows, columns)), rng.normal(mean, 1, size=(rows, columns))
    along = mean * x.sum(axis=1)
    return x, along + 0.3 * along**2 + rng.normal(size=rows), x_target, np.exp(along - 0.5)
