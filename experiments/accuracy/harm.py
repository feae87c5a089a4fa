"""Does correcting help or harm? Three suites, with every method on the same learner and standardised columns.

A: the paper's narrow source. B: a broad source and a narrowed target. C: natural shifts.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import drjax
from drjax.estimators._frames import FrameEncoder
from experiments import datasets, peers, protocols, store
from experiments.accuracy import natural_shifts

LEARNERS = {"linear": ("ridge", "logistic"), "paper": ("tree", "svm")}
NATURAL_ROWS = 1000


def halves(suite: str) -> dict[str, list[str]]:
    """The default was designed on every other data set. The rest were scored once it was fixed."""
    names = list(natural_shifts.SHIFTS) if suite == "C" else datasets.NAMES
    return {"development": names[::2], "held-out": names[1::2], "all": names}


def trials_of(catalogue: datasets.Catalogue, suite: str, name: str) -> tuple[Callable[[int], protocols.Trial], bool]:
    """A function from a trial's number to that trial, and whether the labels are classes."""
    if suite == "C":
        shift = natural_shifts.SHIFTS[name]
        source, y, target, y_target = shift.load()
        encoder = FrameEncoder(X=source, X_target=target)
        tables = encoder.transform("X", source), encoder.transform("X_target", target)
        labels = [
            np.where(part == y.iloc[0], 1.0, -1.0) if shift.kind == "class" else part.to_numpy()
            for part in (y, y_target)
        ]

        def natural(number: int) -> protocols.Trial:
            rng = np.random.default_rng(number)
            rows, target_rows = (
                rng.permutation(len(table))[: min(NATURAL_ROWS, len(table) * 4 // 5)] for table in tables
            )
            split = protocols.Split(tables[0][rows], labels[0][rows], tables[1][target_rows], labels[1][target_rows])
            return protocols.Trial(split, NATURAL_ROWS)

        return natural, shift.kind == "class"
    x, y_all = catalogue.load(name)
    alpha = protocols.paper_alpha(x)

    def induced(number: int) -> protocols.Trial:
        if suite == "A":
            return protocols.Trial(protocols.narrow_source(x, y_all, alpha, number))
        return protocols.Trial(protocols.narrow_target(x, y_all, number))

    return induced, name in datasets.CLASSIFICATION


def compare(trial: protocols.Trial, learner: str, with_peers: bool) -> dict[str, Any]:
    default = trial.fit(learner, trial.weights(drjax.weights.auto))
    models = {
        "unweighted": default.unweighted,
        "default": default.model,
        "control": trial.fit(learner, np.ones(len(trial.split.x))).model,
        "weighted": default.weighted,
    }
    if with_peers:
        models["paper's method"] = trial.fit(learner, trial.weights(drjax.weights.kliep), selection="paper").model
        scaler = StandardScaler().fit(np.concatenate([trial.split.x, trial.split.x_target]))
        samples = scaler.transform(trial.split.x), scaler.transform(trial.split.x_target)
        for name, peer in peers.PEERS.items():
            models[name] = trial.fit(learner, peers.weights_or_uniform(peer, *samples)).weighted
    return {name: trial.score(model) for name, model in models.items()}


def run_data_set(arguments: argparse.Namespace, suite: str, name: str) -> dict[str, np.ndarray]:
    """Each method's mean loss and mean paper's measure, over the unweighted model's."""
    trial, classes = trials_of(arguments.data, suite, name)
    learner, with_peers = LEARNERS[arguments.learners][classes], arguments.learners == "linear"
    path = f"harm/{arguments.learners}-{suite}-{name}"
    done = store.resume(path, arguments.trials, lambda number: compare(trial(number), learner, with_peers))
    means = {method: store.column(done, method).mean(axis=0) for method in done[0]}
    return {method: mean / means["unweighted"] for method, mean in means.items() if method != "unweighted"}


def report(title: str, suite: str, found: dict[str, dict[str, np.ndarray]]) -> None:
    rows = []
    for method in next(iter(found.values())):
        ratios = {name: own[method] for name, own in found.items()}
        worst = max(ratios, key=lambda name: ratios[name][0])
        means = {
            half: store.geometric_mean([ratios.get(name, [np.nan] * 2) for name in names])
            for half, names in halves(suite).items()
        }
        losses = [mean[0] for mean in means.values()]
        rows.append(
            [
                method,
                *losses,
                f"{ratios[worst][0]:.3f} {worst}",
                means["held-out"][1],
                store.geometric_mean(list(ratios.values()))[1],
            ]
        )
    header = ["method", "loss: development", "held-out", "all", "worst", "paper's measure: held-out", "all"]
    store.report(f"harm-{title}-{suite}", header, sorted(rows, key=lambda row: row[0] not in ("default", "control")))
    store.report(
        f"harm-{title}-{suite}-default",
        ["data set", "loss", "paper's measure"],
        [[name, *own["default"]] for name, own in found.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--suites", default="ABC")
    parser.add_argument("--half", choices=["development", "held-out", "all"], default="all")
    parser.add_argument(
        "--learners", choices=LEARNERS, default="linear", help="the peers run only with the linear ones"
    )
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    for suite in arguments.suites:
        report(
            arguments.learners,
            suite,
            {name: run_data_set(arguments, suite, name) for name in halves(suite)[arguments.half]},
        )


if __name__ == "__main__":
    main()
