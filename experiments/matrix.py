"""Every feature through every interface at every size: cold and warm time and peak memory, beside a peer.

Each cell runs in a new process and is saved when it ends, so a run can be narrowed, interrupted and resumed.
"""

import argparse
import itertools
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from experiments import store, timing
from experiments.jobs import JOBS

INTERFACES = ("eager", "jit", "vmap", "scikit-learn")
SIZES = [f"{rows}x{columns}" for rows in (300, 3000, 100_000, 1_000_000) for columns in (2, 20, 200)]
BATCH = 4


def _measure(name: str, interface: str, size: str) -> dict[str, float]:
    rows, columns = map(int, size.split("x"))
    job, data = JOBS[name], timing.problem(rows, columns)
    if interface == "vmap":
        batch = [timing.problem(rows, columns, seed) for seed in range(BATCH)]
        run = partial(
            jax.jit(jax.vmap(job.ours)), *jax.device_put([np.stack(part) for part in zip(*batch, strict=True)])
        )
    elif interface == "jit":
        run = partial(jax.jit(job.ours), *jax.device_put(data))
    else:
        run = partial(job.estimator if interface == "scikit-learn" and job.estimator else job.ours, *data)
    found = {"cold": timing.seconds(run), "warm": timing.warm_seconds(run, 0.3) / (BATCH if interface == "vmap" else 1)}
    found["peak"] = timing.peak_megabytes()
    if job.peer is not None and rows <= job.peer_rows:
        first = timing.seconds(partial(job.peer, *data))
        found["peer"] = first if first > 5 else timing.warm_seconds(partial(job.peer, *data), 0.3)
    return found


def _cell(name: str, interface: str, size: str, timeout: float) -> str:
    if interface == "scikit-learn" and JOBS[name].estimator is None:
        return ""
    (found,) = store.resume(
        f"matrix/{name}-{interface}-{size}",
        1,
        lambda _: timing.in_new_process(_measure, name, interface, size, timeout=timeout),
    )
    if found is None:
        return "timed out"
    ratio = f" **{found['peer'] / found['warm']:.2f}x**" if "peer" in found else ""
    return f"{timing.readable(found['warm'])}{ratio}<br>{found['cold']:.1f} s, {found['peak']:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="rows x columns, such as 3000x20")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one cell, its peer included")
    arguments = parser.parse_args()
    columns = list(itertools.product(arguments.interfaces, arguments.sizes))
    rows: list[list[Any]] = [
        [name, JOBS[name].peer_name, *(_cell(name, *column, arguments.timeout) for column in columns)]
        for name in tqdm(arguments.jobs)
    ]
    store.report(
        f"matrix-{'-'.join(arguments.interfaces)}", ["job", "peer", *(" ".join(column) for column in columns)], rows
    )


if __name__ == "__main__":
    main()
