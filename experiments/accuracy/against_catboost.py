"""`learner="auto"` against bagged CatBoost, on the three suites."""

import argparse
import multiprocessing
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.model_selection import KFold

import drjax
from experiments import datasets, protocols, store
from experiments.accuracy.suites import halves, trials_of


def bagged_catboost(x: np.ndarray, y: np.ndarray, classes: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The mean of five models, each stopped early on the fold that it lacks. It gives logits for classes."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    options = {"early_stopping_rounds": 50, "verbose": False, "thread_count": 1, "allow_writing_files": False}
    models = [
        (CatBoostClassifier if classes else CatBoostRegressor)(**options).fit(
            x[rest], y[rest], eval_set=(x[held], y[held])
        )
        for rest, held in KFold(5, shuffle=True, random_state=0).split(x)
        if np.ptp(y[rest])
    ]
    if classes:
        return lambda rows: logit(np.mean([model.predict_proba(rows)[:, 1] for model in models], axis=0))
    return lambda rows: np.mean([model.predict(rows) for model in models], axis=0)


def run_trial(trial: protocols.Trial, classes: bool) -> dict[str, Any]:
    auto = trial.fit("auto", trial.weights(drjax.weights.auto), classes=2 if classes else None).model
    peer = bagged_catboost(trial.split.x, trial.split.y, classes)
    return {"auto": trial.score(auto)[0], "CatBoost": trial.score(peer, "log" if classes else "squared")[0]}


def loss_ratio(arguments: argparse.Namespace, suite: str, name: str) -> float:
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    trial, classes = trials_of(arguments.data, suite, name)
    done = store.resume(f"catboost/{suite}-{name}", arguments.trials, lambda number: run_trial(trial(number), classes))
    return store.column(done, "auto").mean() / store.column(done, "CatBoost").mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    rows = []
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        for suite in "ABC":
            names = halves(suite)["all"]
            ratios = np.array(pool.map(partial(loss_ratio, arguments, suite), names, chunksize=1))
            ahead, worst = f"{(ratios < 1).sum()} of {len(names)}", f"{ratios.max():.2f} {names[ratios.argmax()]}"
            rows.append([suite, store.geometric_mean(ratios), ahead, worst])
    store.report("catboost", ["suite", "loss / CatBoost's", "data sets ahead", "worst"], rows)


if __name__ == "__main__":
    main()
