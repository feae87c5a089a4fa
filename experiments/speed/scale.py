"""Time and peak memory on up to ten million rows, on wide tables and in long sweeps, each in a new process."""

from functools import partial
from typing import Any

import jax
import numpy as np

import drjax
from experiments import store, timing


def _measure(name: str, rows: int) -> list[Any]:
    x, y, x_target, truth = timing.problem(rows, 10)

    found: list[Any] = []  # the last result alone, so that two never count towards the peak

    def run() -> Any:
        found.clear()
        if name.startswith("fit"):
            found.append(drjax.fit(x, y, x_target, name.removeprefix("fit, ")))
        else:
            found.append(getattr(drjax.weights, name)(x, x_target))
        return found

    first, warm, peak = timing.seconds(run), timing.warm_seconds(run, 1), timing.peak_megabytes()
    values = getattr(found[0], "weights", found[0]).values
    error = np.sqrt(np.mean((values - truth) ** 2) / np.mean((1 - truth) ** 2))
    memory = f"{peak:.0f}, {peak * 2**20 / (x.nbytes + y.nbytes + x_target.nbytes):.1f}x the input"
    return [name, f"{rows:,}", timing.readable(first), timing.readable(warm), memory, float(error)]


def _wide(rows: int, columns: int) -> list[Any]:
    run = partial(drjax.fit, *timing.problem(rows, columns)[:3])
    times = map(timing.readable, (timing.seconds(run), timing.warm_seconds(run, 2)))
    return [f"fit, ridge, {columns:,} columns", f"{rows:,}", *times, f"{timing.peak_megabytes():.0f}", ""]


def _many_classes(learner: str, rows: int = 20_000, columns: int = 768, classes: int = 100) -> list[Any]:
    """Each class is a normal cloud about its own centre, as in a table of embeddings."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=(2, rows))
    x, x_target = 0.12 * rng.normal(size=(classes, columns))[y] + rng.normal(size=(2, rows, columns))
    runs = {
        "logistic": lambda: drjax.learners.logistic(x, y[0], penalty=0.01, classes=classes),
        "fit, auto": lambda: drjax.fit(x, y[0], x_target, "auto", classes=classes),
    }
    duration = timing.readable(timing.seconds(runs[learner]))
    job = f"{learner}, {columns} columns, {classes} classes"
    return [job, f"{rows:,}", duration, "", f"{timing.peak_megabytes():.0f}", ""]


def _sweep(trials: int) -> list[Any]:
    def generate(key: jax.Array, scale: jax.Array) -> jax.Array:
        return scale * jax.random.normal(key, (200, 4))

    def estimate(rows: jax.Array) -> jax.Array:
        return drjax.learners.ridge(rows[:, 1:], rows[:, 0]).coef

    duration = timing.seconds(lambda: drjax.simulate.sweep(None, generate, estimate, [1.0], trials, progress=False))
    return ["sweep of ridge fits", f"{trials:,}", timing.readable(duration), "", f"{timing.peak_megabytes():.0f}", ""]


def main() -> None:
    jobs = [(name, size) for name in ("kmm", "auto", "fit, ridge") for size in (1_000_000, 10_000_000)]
    rows = [timing.in_new_process(_measure, *job) for job in (*jobs, ("fit, auto", 1_000_000), ("kliep", 1_000_000))]
    rows += [timing.in_new_process(_wide, *shape) for shape in ((150, 400), (150, 1600), (5000, 768))]
    rows += [timing.in_new_process(_many_classes, learner) for learner in ("logistic", "fit, auto")]
    rows += [timing.in_new_process(_sweep, size) for size in (100_000, 1_000_000)]
    store.report("scale", ["job", "rows or trials", "first call", "warm", "peak MB", "weights' RMSE / uniform's"], rows)


if __name__ == "__main__":
    main()
