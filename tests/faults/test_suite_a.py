"""Two of the paper's data sets, which the tests don't download: `make test DATA=folder` runs these."""

import os
from pathlib import Path

import numpy as np
import pytest

from experiments.accuracy import harm, questions
from experiments.accuracy.suites import trials_of
from experiments.datasets import Catalogue

pytestmark = [
    pytest.mark.skipif(not os.environ.get("DATA"), reason="needs the benchmark data"),
    pytest.mark.filterwarnings("ignore::drjax.OverlapWarning"),
]


def run(part, name):
    trial, classes = trials_of(Catalogue(Path(os.environ["DATA"])), "A", name)
    return [part(trial(number), classes) for number in range(20)]


@pytest.mark.parametrize("name", ["bodyfat", "splice"])
def test_the_risk_is_covered_where_much_of_the_loss_lies_beyond_the_source(name):
    results = run(harm.ours, name)
    for model in ("default", "auto"):
        measured, _, lower, upper, _ = np.array([result[f"risk: {model}"] for result in results]).T
        assert np.mean((lower <= measured) & (measured <= upper)) >= 0.9


def test_the_linear_default_does_no_harm_on_new_rows():
    default, unweighted = np.mean([list(result.values()) for result in run(harm.new_rows, "splice")], axis=0)[:, 0]
    assert default <= 1.05 * unweighted


def test_sets_cover_each_class_beyond_the_source():
    def sets(trial, _):
        return questions.own_classifier(trial)["sets"]

    covered, _, members, _ = np.sum(run(sets, "splice"), axis=0)
    assert (covered / members > 0.87).all()
