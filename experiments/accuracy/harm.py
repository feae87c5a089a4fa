"""Does correcting help or harm? Each method's target loss over the unweighted linear model's, on three suites."""

import argparse
import multiprocessing
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import drjax
from experiments import datasets, peers, protocols, store
from experiments.accuracy.suites import halves, trials_of
from experiments.own_pick import own_pick

Results = dict[str, Any]
_NEW_ROWS = ", new target rows"


def _linear(classes: bool) -> str:
    return "logistic" if classes else "ridge"


def _interval(trial: protocols.Trial, result: drjax.Fit) -> list[Any]:
    """The measured loss, the risk's estimate with its limits, and what ignoring the shift would report."""
    return [trial.score(result.model)[0], result.risk.value, result.risk.lower, result.risk.upper, result.source_risk]


def ours(trial: protocols.Trial, classes: bool) -> Results:
    weights, options = trial.weights(drjax.weights.auto), {"classes": 2} if classes else {}
    default, auto = trial.fit(_linear(classes), weights), trial.fit("auto", weights, **options)
    models = {
        "unweighted": default.unweighted,
        "auto": auto.model,
        "auto, no target": trial.fit("auto", None, **options).model,
        "default": default.model,
        "default, reweighting only": trial.fit(_linear(classes), weights, selection="reweighting").model,
        "weighted": default.weighted,
        "paper's method": trial.fit(_linear(classes), trial.weights(drjax.weights.kliep), selection="paper").model,
    }
    results: Results = {name: trial.score(model) for name, model in models.items()}
    return results | {"risk: default": _interval(trial, default), "risk: auto": _interval(trial, auto)}


def new_rows(trial: protocols.Trial, classes: bool) -> Results:
    """Each half of the target, scored by fits that saw only the other. The baseline is refitted too."""
    parts, scores = [trial.with_target(slice(side, None, 2)) for side in (0, 1)], []
    for given, other in (parts, parts[::-1]):
        result = given.fit(_linear(classes), given.weights(drjax.weights.auto))
        scores.append([other.score(model) for model in (result.model, result.unweighted)])
    default, unweighted = np.average(scores, 0, [len(other.split.x_target) for other in parts[::-1]])
    return {"default" + _NEW_ROWS: default, "unweighted" + _NEW_ROWS: unweighted}


def peer_weights(trial: protocols.Trial, classes: bool) -> Results:
    scaler = StandardScaler().fit(np.concatenate([trial.split.x, trial.split.x_target]))
    samples = scaler.transform(trial.split.x), scaler.transform(trial.split.x_target)
    weights = {name: peers.weights_or_uniform(peer, *samples) for name, peer in peers.PEERS.items()}
    return {
        name: trial.score(trial.fit(_linear(classes), own, selection="reweighting").weighted)
        for name, own in weights.items()
    }


def users_pick(trial: protocols.Trial, classes: bool) -> Results:
    model = own_pick(trial.split.x, trial.split.y, classes)
    return {"the user's own pick": trial.score(model, "log" if classes else "squared")}


def papers_learners(trial: protocols.Trial, classes: bool) -> Results:
    learner = "svm" if classes else "tree"
    default = trial.fit(learner, trial.weights(drjax.weights.auto))
    control = trial.fit(learner, np.ones(len(trial.split.x))).model
    models = {
        "unweighted": default.unweighted,
        "default": default.model,
        "uniform weights": control,
        "weighted": default.weighted,
    }
    return {name: trial.score(model) for name, model in models.items()}


PARTS: dict[str, Callable[[protocols.Trial, bool], Results]] = {
    part.__name__: part for part in (ours, new_rows, users_pick, peer_weights, papers_learners)
}


def run_data_set(arguments: argparse.Namespace, problem: tuple[str, str]) -> dict[str, np.ndarray]:
    """Each method's results, with one row for each trial."""
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    trial, classes = trials_of(arguments.data, *problem)
    found: dict[str, np.ndarray] = {}
    for part in arguments.parts:
        path = f"harm/{part}-{'-'.join(problem)}"
        done = store.resume(
            path, arguments.trials, partial(lambda run, number: run(trial(number), classes), PARTS[part])
        )
        found |= {method: store.column(done, method) for method in done[0]}
    return found


def report_losses(title: str, suite: str, found: dict[str, dict[str, np.ndarray]]) -> None:
    methods = [method for method in next(iter(found.values())) if not method.startswith(("unweighted", "risk"))]

    def ratio(own: dict[str, np.ndarray], method: str) -> np.ndarray:
        return own[method].mean(axis=0) / own["unweighted" + _NEW_ROWS * method.endswith(_NEW_ROWS)].mean(axis=0)

    ratios = {method: {name: ratio(own, method) for name, own in found.items()} for method in methods}
    rows = []
    for method, own in ratios.items():
        worst = max(own, key=lambda name: own[name][0])
        means = [store.geometric_mean([own.get(name, [np.nan])[0] for name in half]) for half in halves(suite).values()]
        # A plain mean, because an error rate can be zero.
        rows.append([method, *means, f"{own[worst][0]:.3f} {worst}", np.mean([pair[1] for pair in own.values()])])
    store.report(f"{title}-{suite}", ["method", *halves(suite), "worst", "RMSE or error rate"], rows)
    store.report(
        f"{title}-{suite}-sets",
        ["data set", *methods],
        [[name, *(ratios[own][name][0] for own in methods)] for name in found],
    )


def interval_rows(suite: str, found: dict[str, dict[str, np.ndarray]]) -> list[list[Any]]:
    rows = []
    for method in ("default", "auto"):
        measured, value, lower, upper, source = np.concatenate([own[f"risk: {method}"] for own in found.values()]).T
        covered = (lower <= measured) & (measured <= upper)
        held_out = np.repeat(np.isin(list(found), halves(suite)["held-out"]), len(covered) // len(found))
        errors = (np.median(abs(own / measured - 1)) for own in (value, source))
        rows.append(
            [
                suite,
                method,
                covered[held_out].mean(),
                covered.mean(),
                np.median((upper - lower) / value),
                np.isinf(upper).mean(),
                *errors,
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--suites", default="ABC")
    parser.add_argument("--half", choices=list(halves("A")), default="all")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS)[:-1], help="the last goes alone")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    problems = [(suite, name) for suite in arguments.suites for name in halves(suite)[arguments.half]]
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        results = dict(zip(problems, pool.imap(partial(run_data_set, arguments), problems), strict=True))

    intervals = []
    for suite in arguments.suites:
        found = {name: own for (own_suite, name), own in results.items() if own_suite == suite}
        if {"ours", "papers_learners"} & set(arguments.parts):
            report_losses("harm" if "ours" in arguments.parts else "harm-papers-learners", suite, found)
        intervals += interval_rows(suite, found) if "ours" in arguments.parts else []
    if intervals:
        header = [
            "suite",
            "model",
            "coverage: held-out",
            "all",
            "median width",
            "infinite",
            "median error",
            "of the source's",
        ]
        store.report("risk", header, intervals)


if __name__ == "__main__":
    main()
