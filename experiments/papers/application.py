"""A simulated stand-in for the paper's proprietary logistic regression: 20,555 rows, 30 columns and m_eff = 28."""

import argparse
import warnings
from typing import Any

import numpy as np
from scipy import optimize, special

import drjax
from experiments import store

ROWS, COLUMNS, EFFECTIVE_ROWS = 20_555, 30, 28
CAPS = (3.0, 10.0, 30.0, 100.0)
PUBLISHED = {"weighted": 1.192, "clipped": 0.986, "doubly robust": 0.975}


def run_trial(trial: int) -> dict[str, Any]:
    """The target's mean moves until the true weights leave 28 rows. The logit is linear but for three interactions."""
    rng = np.random.default_rng(trial)
    x, x_target = rng.normal(size=(2, ROWS, COLUMNS))
    slopes, direction, *pairs = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(8, COLUMNS)))
    distance = optimize.brentq(lambda t: 1 / np.sum(special.softmax(t * x @ direction) ** 2) - EFFECTIVE_ROWS, 0, 50)
    weights, x_target = ROWS * special.softmax(distance * x @ direction), x_target + distance * direction

    def label(x: np.ndarray) -> np.ndarray:
        logits = 1.5 * x @ slopes + 0.4 * sum((x @ a) * (x @ b) for a, b in zip(pairs[::2], pairs[1::2], strict=True))
        return np.where(rng.random(ROWS) < special.expit(logits), 1, -1)

    y, y_target = label(x), label(x_target)
    paper = drjax.fit(x, y, x_target, "logistic", weights, selection="paper")
    clipped = [
        drjax.fit(x, y, x_target, "logistic", drjax.weights.clip(weights, cap), selection="paper") for cap in CAPS
    ]
    models = {"unweighted": paper.unweighted, "weighted": paper.weighted, "doubly robust": paper.model}
    models |= {f"clipped at {cap:g}": result.weighted for cap, result in zip(CAPS, clipped, strict=True)}
    models["default"] = drjax.fit(x, y, x_target, "logistic", weights).model
    return {
        name: [loss(y_target, model(x_target)).mean() for loss in (drjax.losses.error, drjax.losses.log)]
        for name, model in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    warnings.simplefilter("ignore", drjax.OverlapWarning)
    done = store.resume("application", parser.parse_args().trials, run_trial)
    baseline = store.column(done, "unweighted").T
    rows = [
        [
            name,
            *(
                "{:.3f} ± {:.3f}".format(*store.ratio_of_means(*pair))
                for pair in zip(store.column(done, name).T, baseline, strict=True)
            ),
            PUBLISHED.get(name.split(" at ")[0], ""),
        ]
        for name in done[0]
        if name != "unweighted"
    ]
    store.report("application", ["over unweighted", "error rate", "log loss", "paper"], rows)


if __name__ == "__main__":
    main()
