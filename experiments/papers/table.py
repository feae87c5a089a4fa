"""The paper's table: 20 data sets, biased sampling, KLIEP weights, and a linear SVM or a regression tree."""

import argparse
import warnings
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import drjax
from experiments import datasets, protocols, store

# The paper's errors relative to unweighted: weighted, then doubly robust.
PUBLISHED = {
    "hill": (1.03, 0.98), "splice": (0.98, 0.97), "german": (1.08, 0.96), "diabetes": (0.89, 0.85),
    "ionosphere": (0.82, 0.79), "cod-rna": (1.05, 0.94), "ijcnn": (0.99, 0.96), "breast-cancer": (0.96, 0.97),
    "fourclass": (1.04, 1.03), "australian": (1.02, 0.97), "sonar": (0.98, 0.97), "spambase": (0.99, 0.98),
    "abalone": (0.97, 0.95), "mg": (1.04, 0.97), "eunite": (0.95, 0.93), "space": (0.98, 0.94),
    "mpg": (0.93, 0.94), "bodyfat": (0.96, 0.97), "cadata": (1.11, 1.03), "housing": (0.99, 0.97),
}  # fmt: skip


def run_data_set(catalogue: datasets.Catalogue, name: str, trials: int) -> dict[str, Any]:
    x, y = catalogue.load(name)
    alpha = protocols.paper_alpha(x)

    def run(number: int) -> dict[str, Any]:
        trial = protocols.Trial(protocols.narrow_source(x, y, alpha, number))
        learner = "svm" if name in datasets.CLASSIFICATION else "tree"
        result = trial.fit(learner, trial.weights(drjax.weights.kliep), selection="paper")
        errors = [trial.score(model)[1] for model in (result.unweighted, result.weighted, result.model)]
        return {"errors": errors, "rows": len(trial.split.x), "effective": result.selection.effective_sample_size}

    done = store.resume(f"table/{name}", trials, run)
    errors, rows = store.column(done, "errors").T, store.column(done, "rows")
    return {
        "alpha": alpha,
        "rows": rows.mean(),
        "share": np.median(store.column(done, "effective") / rows),
        "error": [errors[0].mean(), errors[0].std(ddof=1) / np.sqrt(trials)],
        "ratios": [store.ratio_of_means(own, errors[0]) for own in errors[1:]],
        "published": PUBLISHED[name],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--trials", type=int, default=30)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    found = {
        name: run_data_set(arguments.data, name, arguments.trials) for name in tqdm(datasets.NAMES, desc="data sets")
    }
    store.save("table", found)

    rows = [
        [
            name,
            f"{own['alpha']:.2f}",
            f"{own['rows']:.0f}",
            f"{own['share']:.2f}",
            "{:.3g} ± {:.2g}".format(*own["error"]),
        ]
        + [
            cell
            for ours, theirs in zip(own["ratios"], own["published"], strict=True)
            for cell in ("{:.3f} ± {:.3f}".format(*ours), f"{theirs:.2f}")
        ]
        for name, own in found.items()
    ]
    ours = store.geometric_mean([[ratio for ratio, _ in own["ratios"]] for own in found.values()])
    theirs = store.geometric_mean(list(PUBLISHED.values()))
    rows.append(["geometric mean", "", "", "", "", ours[0], theirs[0], ours[1], theirs[1]])
    header = [
        "data set",
        "α",
        "m",
        "KLIEP's m_eff/m",
        "unweighted error",
        "weighted",
        "paper",
        "doubly robust",
        "paper",
    ]
    store.report("table", header, rows)


if __name__ == "__main__":
    main()
