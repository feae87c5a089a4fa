"""Results on disk. Every file is replaced in one step, so an interrupted run leaves nothing half written."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

RESULTS = Path(os.environ.get("DRJAX_RESULTS", "results"))


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".part")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def save(name: str, result: Any) -> None:
    _replace(RESULTS / f"{name}.json", json.dumps(result, default=lambda array: np.asarray(array).tolist()))


def load(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def resume(name: str, trials: int, run: Callable[[int], Any]) -> list[Any]:
    """`run(trial)` for each trial that isn't saved under `name` yet. Each is saved as soon as it ends."""
    done = load(name) if (RESULTS / f"{name}.json").exists() else []
    for trial in tqdm(range(len(done), trials), desc=name, initial=min(len(done), trials), total=trials, leave=False):
        done.append(jax.tree.map(lambda value: np.asarray(value).tolist(), run(trial)))
        save(name, done)
    return done[:trials]


def column(trials: Iterable[dict[str, Any]], name: str) -> np.ndarray:
    return np.array([trial[name] for trial in trials])


def geometric_mean(values: Any) -> Any:
    return np.exp(np.mean(np.log(values), axis=0))


def ratio_of_means(values: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """The ratio, and its standard error for paired trials."""
    ratio = values.mean() / baseline.mean()
    return ratio, np.std(values - ratio * baseline, ddof=1) / np.sqrt(len(values)) / baseline.mean()


def report(name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, and save it beside the results."""
    lines = [header, ["---"] * len(header), *rows]
    text = "".join(
        f"| {' | '.join(f'{c:.3f}' if isinstance(c, float) else str(c) for c in line)} |\n" for line in lines
    )
    _replace(RESULTS / f"{name}.md", text)
    print(f"\n{name}\n{text}", flush=True)


def use_all_cores() -> None:
    """One JAX device per core, so that a sweep on a CPU shards its trials over them."""
    jax.config.update("jax_num_cpu_devices", min(os.cpu_count() or 1, 16))
