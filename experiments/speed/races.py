"""The headline speeds, each side by side with its peer in one run."""

import argparse
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import drjax
from experiments import peers, store, timing
from experiments.own_pick import own_pick

Row = list[Any]
SEEDS = (11, 12, 13)
_TOLERANCES = np.logspace(-2, -12, 11).tolist()


def race(
    job: str,
    peer: str,
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    rows: int,
    quality: Any = None,
    label: str = "",
) -> Row:
    """Warm median times, averaged over three problems of 10 columns. `quality` scores each side's answer."""
    times, scores = [], []
    for seed in SEEDS:
        data = timing.problem(rows, 10, seed)
        answers = [side(*data) for side in (theirs, ours)][::-1]  # importing skada makes JAX compile again
        times.append([timing.warm_seconds(partial(side, *data), 0.7) for side in (ours, theirs)])
        scores.append([quality(np.asarray(answer, float), *data) for answer in answers] if quality else [0, 0])
    (own, other), (own_score, other_score) = np.mean(times, axis=0), np.mean(scores, axis=0)
    accuracy = f"{label} {own_score:.3g} against {other_score:.3g}" if quality else ""
    return [
        f"{job}, {rows:,} rows",
        peer,
        timing.readable(own),
        timing.readable(other),
        f"{other / own:.1f}x",
        accuracy,
    ]


def exact_kmm() -> Iterator[Row]:
    bandwidth, upper = 4.3, 1000.0  # the median distance, and Gretton et al.'s bound

    def ours(x: Any, _: Any, x_target: Any, __: Any) -> Any:
        return drjax.weights.kmm(x, x_target, bandwidth, upper, 0.0, None, False, 1e-4).values

    def remaining(weights: np.ndarray, x: np.ndarray, _: Any, x_target: np.ndarray, __: Any) -> float:
        masses = np.stack([weights / weights.sum(), np.full(len(x), 1 / len(x))])
        own, cross = peers.gram(x, x, bandwidth), peers.gram(x, x_target, bandwidth).mean(axis=1)
        mmds = (
            (masses @ own * masses).sum(axis=1) - 2 * masses @ cross + peers.gram(x_target, x_target, bandwidth).mean()
        )
        return mmds[0] / mmds[1]

    def loosest(solver: Callable[..., Any], rows: int) -> Callable[..., Any]:
        """The solver at the loosest tolerance that is as accurate as we are, on the first problem."""
        data = timing.problem(rows, 10, SEEDS[0])
        goal = remaining(np.asarray(ours(*data), float), *data)
        ladder = (_on_samples(partial(solver, bandwidth=bandwidth, upper=upper, tol=tol)) for tol in _TOLERANCES)
        return next(theirs for theirs in ladder if remaining(theirs(*data), *data) <= goal)

    for rows in (1000, 3000):
        for name, solver in (("PIQP", peers.piqp_kmm), ("CVXOPT", peers.cvxopt_kmm)):
            yield race("exact KMM", name, ours, loosest(solver, rows), rows, remaining, "MMD² / uniform's")


def _on_samples(estimator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, _, x_target, __: getattr(found := estimator(x, x_target), "values", found)


def estimators() -> Iterator[Row]:
    def error(weights: np.ndarray, *data: np.ndarray) -> float:
        return np.sqrt(np.mean((weights - data[-1]) ** 2))

    for name, peer, rows in (
        ("kmm", "skada KMM", 3000),
        ("kliep", "skada KLIEP", 300),
        ("kliep", "skada KLIEP", 3000),
        ("ulsif", "densratio", 3000),
    ):
        yield race(
            name, peer, _on_samples(getattr(drjax.weights, name)), _on_samples(peers.PEERS[peer]), rows, error, "RMSE"
        )


def predictions() -> Iterator[Row]:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline

    def error(found: np.ndarray, _: Any, __: Any, x_target: np.ndarray, ___: Any) -> float:
        along = x_target.sum(axis=1) / x_target.shape[1] ** 0.5
        return np.mean((found - along - 0.3 * along**2) ** 2)

    def ours(learner: str, x: Any, y: Any, x_target: Any, _: Any) -> Any:
        return drjax.fit(x, y, x_target, learner).model(x_target)

    def theirs(x: Any, y: Any, x_target: Any, _: Any) -> Any:
        return own_pick(x, y, classes=False)(x_target)

    def gaussian_kernel(x: Any, y: Any, x_target: Any, _: Any) -> Any:
        features = (Nystroem(gamma=gamma, n_components=300, random_state=0) for gamma in (0.003, 0.01, 0.03, 0.1))
        fits = [make_pipeline(step, RidgeCV(np.logspace(-6, 2, 17))).fit(x, y) for step in features]
        return max(fits, key=lambda fit: fit[-1].best_score_).predict(x_target)

    for learner in ("auto", "ridge"):
        yield race(f"fit, {learner}", "the user's own pick", partial(ours, learner), theirs, 1000, error, "excess MSE")
    yield race("fit, auto", "Nystroem, RidgeCV", partial(ours, "auto"), gaussian_kernel, 1000, error, "excess MSE")


def paths() -> Iterator[Row]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC, LinearSVC

    penalties = np.logspace(-4, 0, 9)

    def ours(learner: Any, x: Any, y: Any, _: Any, weights: Any) -> Any:
        return drjax.search(learner, x, y > 0, weights, {"penalty": penalties}).model.coef

    def theirs(estimator: Any, x: Any, y: Any, _: Any, weights: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # printing one for each fit would count against the peer
            search = GridSearchCV(estimator, {"C": 1 / (len(x) * penalties)})
            return search.fit(x, y > 0, sample_weight=weights).best_estimator_.coef_

    for learner, estimator in (
        (drjax.learners.logistic, LogisticRegression()),
        (drjax.learners.svm, SVC(kernel="linear")),
        (drjax.learners.svm, LinearSVC(loss="hinge")),
    ):
        peer = f"GridSearchCV, {type(estimator).__name__}"
        yield race(f"{learner.__name__} path", peer, partial(ours, learner), partial(theirs, estimator), 1000)


def quantiles() -> Iterator[Row]:
    from sklearn.linear_model import QuantileRegressor

    def pinball(found: np.ndarray, _: Any, y: np.ndarray, __: Any, weights: np.ndarray) -> float:
        return np.mean(weights * (y - found) * (0.9 - (y < found)))

    def ours(x: Any, y: Any, _: Any, weights: Any) -> Any:
        return drjax.learners.glm(x, y, weights, 0.0, loss="quantile", quantile=0.9)(x)

    def theirs(x: Any, y: Any, _: Any, weights: Any) -> Any:
        return QuantileRegressor(quantile=0.9, alpha=0, solver="highs-ipm").fit(x, y, weights).predict(x)

    yield race("glm, quantile", "QuantileRegressor", ours, theirs, 3000, pinball, "loss")


def _sweep_rate(threads: dict[str, Any]) -> tuple[float, np.ndarray]:
    run = partial(drjax.simulate.synthetic_sweep, jax.random.key(5), [0.0, 1.0, 2.0], 320, progress=False, **threads)
    errors = np.asarray(run().doubly_robust)
    return timing.warm_seconds(run, 4) / errors.size, errors


def sweeps() -> Iterator[Row]:
    from experiments.speed import loops

    own = {
        "sweep trial": _sweep_rate({}),
        "sweep trial, threads=1": _sweep_rate({"threads": 1}),
    }
    for peer, parts, trials in (
        ("skada and scikit-learn", (peers.skada_kliep, loops.scikit_learn_path), 20),
        ("NumPy", (loops.numpy_kliep, loops.numpy_path), 200),
    ):
        rng, errors = np.random.default_rng(5), list[float]()
        loops.trial(rng, 1.0, *parts)
        duration = timing.seconds(
            partial(errors.extend, (loops.trial(rng, shift, *parts)[2] for shift in [0.0, 1.0, 2.0] * trials))
        ) / (3 * trials)
        for job, (rate, own_errors) in own.items():
            accuracy = f"median RMSE {np.median(own_errors):.3f} against {np.median(errors):.3f}"
            yield [job, peer, timing.readable(rate), timing.readable(duration), f"{duration / rate:.1f}x", accuracy]


def studies() -> Iterator[Row]:
    """The manual's study. A trial is all four estimators, each followed by a ridge fit, on one sample."""
    from sklearn.linear_model import Ridge

    names = {"gaussian": "Gaussian", "classifier": "discriminator", "kliep": "KLIEP", "kmm": "KMM"}
    grid: dict[str, Any] = {"rows": [100, 300, 1000], "shift": [0.0, 0.5, 1.0, 1.5]}

    def generate(key: jax.Array, rows: int, shift: Any) -> tuple[jax.Array, ...]:
        x, z, noise = jax.random.normal(key, (3, rows, 1))
        return x, (x**2 + 0.3 * noise)[:, 0], shift + 0.5 * z

    def ours(estimator: Any, sample: Any) -> jax.Array:
        x, y, x_target = sample
        return ((drjax.learners.ridge(x, y, estimator(x, x_target), 1e-3)(x_target) - x_target[:, 0] ** 2) ** 2).mean()

    def theirs(peer: str, x: Any, y: Any, x_target: Any) -> float:
        model = Ridge(1e-3 * len(x)).fit(x, y, peers.PEERS[f"skada {peer}"](x, x_target))
        return np.mean((model.predict(x_target) - x_target[:, 0] ** 2) ** 2)

    cells = [(rows, shift) for rows in grid["rows"] for shift in grid["shift"]] * 2
    samples = [[np.asarray(own, float) for own in generate(jax.random.key(n), *cell)] for n, cell in enumerate(cells)]
    errors = [theirs(peer, *samples[0]) for peer in names.values()]
    errors.clear()
    loop = (theirs(peer, *sample) for sample in samples for peer in names.values())
    duration = timing.seconds(partial(errors.extend, loop)) / len(samples)
    methods = {name: partial(ours, getattr(drjax.weights, name)) for name in names}
    for job, threads in (("study trial", os.cpu_count()), ("study trial, threads=1", 1)):
        run = partial(drjax.simulate.study, None, generate, methods, grid, 64, threads=threads, progress=False)
        accuracy = f"median MSE {run()['value'].median():.3f} against {np.median(errors):.3f}"
        rate = timing.warm_seconds(run, 4) / (64 * len(cells) // 2)
        yield [
            job,
            "skada and scikit-learn",
            timing.readable(rate),
            timing.readable(duration),
            f"{duration / rate:.1f}x",
            accuracy,
        ]


def _new_tables(shapes: list[tuple[int, int]]) -> float:
    return sum(timing.seconds(partial(drjax.fit, *timing.problem(*shape)[:3])) for shape in shapes)


def _import_seconds(module: str) -> float:
    return timing.seconds(partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True))


def starts() -> Iterator[Row]:
    shapes = np.random.default_rng(SEEDS[0]).integers([200, 3], [5001, 31], (40, 2)).tolist()
    for job, tables in (("first fit, 1,000 rows", [(1000, 10)]), ("40 new tables of 200 to 5,000 rows", shapes)):
        yield [job, "", timing.readable(timing.in_new_process(_new_tables, tables)), "", "", ""]
    data = timing.problem(1000, 10)[:3]
    sides = partial(drjax.fit, *data), partial(jax.jit(drjax.fit), *jax.device_put(data))
    jax.block_until_ready([side() for side in sides])
    imports = np.median([[_import_seconds(module) for module in ("drjax", "jax")] for _ in range(5)], axis=0)
    for job, peer, (own, other) in (
        ("eager fit, 1,000 rows", "the same under jit", map(timing.warm_seconds, sides)),
        ("import drjax", "import jax", imports),
    ):
        yield [job, peer, timing.readable(own), timing.readable(other), f"{other / own:.2f}x", ""]


RACES = {
    function.__name__: function
    for function in (exact_kmm, estimators, predictions, paths, quantiles, sweeps, studies, starts)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--races", nargs="+", choices=RACES, default=list(RACES))
    rows = [row for name in parser.parse_args().races for row in RACES[name]()]
    store.report("speed", ["job", "peer", "drjax", "peer's time", "speed-up", "accuracy"], rows)


if __name__ == "__main__":
    main()
