"""Every feature through every interface at every size: cold and warm time and peak memory, beside a peer.

Each measurement has a new process and is saved when it ends, so a run can be narrowed, interrupted and resumed.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from experiments import peers, store, timing
from experiments.speed.jobs import JOBS

INTERFACES = ("eager", "jit", "vmap", "scikit-learn")
SIZES = [f"{rows}x{columns}" for rows in (300, 3000, 100_000, 1_000_000) for columns in (2, 20, 200)]
Measurement = dict[str, float] | None


def _prepare(name: str, interface: str, data: list[np.ndarray]) -> tuple[Callable[[], Any], int]:
    """The call to time, and how many problems it solves."""
    job = JOBS[name]
    if interface == "vmap":
        batch = 4 if len(data[0]) < 100_000 else 2
        stacks = (np.stack([np.roll(part.astype(np.float32), turn, 0) for turn in range(batch)]) for part in data)
        return partial(jax.jit(jax.vmap(job.ours)), *jax.block_until_ready(list(map(jax.device_put, stacks)))), batch
    if interface == "jit":
        return partial(jax.jit(job.ours), *jax.block_until_ready(jax.device_put(data))), 1
    call: Any = {"eager": job.ours, "scikit-learn": job.estimator, "peer": job.peer}[interface]
    return partial(call, *data), 1


def _measure(name: str, interface: str, problem: Path) -> Measurement:
    run, problems = _prepare(name, interface, [np.load(path) for path in sorted(problem.iterdir())])
    before = timing.reset_peak()
    cold = timing.seconds(run)
    # A peer compiles nothing, so a long call needn't be repeated.
    warm = cold if interface == "peer" and cold > 5 else timing.warm_seconds(run, 0.3)
    return {"cold": cold, "warm": warm / problems, "memory": timing.peak_megabytes() - before}


def _applies(size: str, name: str, interface: str) -> bool:
    job, (rows, columns) = JOBS[name], map(int, size.split("x"))
    if interface == "peer" and (job.peer is None or rows > job.peer_rows):
        return False
    return (job.reads_columns or columns == 2) and (interface != "scikit-learn" or job.estimator is not None)


def _measure_size(size: str, arguments: argparse.Namespace) -> dict[tuple[str, str], Measurement]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        rows, columns = map(int, size.split("x"))

        def run(name: str, interface: str, _: int) -> Measurement:
            if not any(Path(folder).iterdir()):
                for index, part in enumerate(timing.problem(rows, columns, arguments.seed)):
                    np.save(Path(folder, str(index)), part)
            return timing.in_new_process(
                _measure, name, interface, Path(folder), timeout=arguments.timeout, preload="experiments.speed.jobs"
            )

        cells = itertools.product(arguments.jobs, ["peer", *arguments.interfaces])
        for name, interface in tqdm([cell for cell in cells if _applies(size, *cell)], desc=size):
            shared = interface == "peer" and JOBS[name].peer_name in peers.PEERS
            path = f"matrix-{arguments.seed}/{size}-{JOBS[name].peer_name if shared else name}-{interface}"
            (found[name, interface],) = store.resume(path, 1, partial(run, name, interface))
    return found


def _times(speed_up: float) -> str:
    return f"{speed_up:.{0 if speed_up >= 10 else 2}f}x"


def _describe(own: Measurement, peer: Measurement) -> str:
    if own is None:
        return "timed out"
    ratio = f" **{_times(peer['warm'] / own['warm'])}**" if peer else ""
    return f"{timing.readable(own['warm'])}{ratio}<br>{own['cold']:.2f} s, {own['memory']:.0f} MB"


def _summarize(name: str, sizes: dict[str, dict[tuple[str, str], Measurement]]) -> list[str]:
    """A job's warm speed-ups over all the cells in which both it and its peer finished."""
    speed_ups = {
        f"{side}, {size}": peer["warm"] / own["warm"]
        for size, found in sizes.items()
        for side in INTERFACES
        if (own := found.get((name, side))) and (peer := found.get((name, "peer")))
    }
    if not speed_ups:
        return [name, JOBS[name].peer_name, "", "", ""]
    values, worst = np.array(list(speed_ups.values())), min(speed_ups, key=speed_ups.__getitem__)
    ahead, typical = f"{(values >= 1).sum()} of {len(values)}", _times(store.geometric_mean(values))
    return [name, JOBS[name].peer_name, ahead, typical, f"{_times(values.min())} ({worst})"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="rows x columns, such as 3000x20")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for all the calls of one measurement")
    parser.add_argument("--seed", type=int, default=101)
    arguments = parser.parse_args()
    sizes = {}
    for size in arguments.sizes:
        sizes[size] = found = _measure_size(size, arguments)
        rows = []
        for name in dict.fromkeys(name for name, _ in found):
            cells = [
                _describe(found[name, side], None if side == "peer" else found.get((name, "peer")))
                if (name, side) in found
                else ""
                for side in ["peer", *arguments.interfaces]
            ]
            rows.append([name, *cells])
        store.report(f"matrix-{size}", ["job", "peer", *arguments.interfaces], rows)
    header = ["job", "peer", "cells ahead", "geometric mean", "worst"]
    store.report("matrix-summary", header, [_summarize(name, sizes) for name in arguments.jobs])


if __name__ == "__main__":
    main()
