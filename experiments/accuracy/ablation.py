"""What each rule and each term of the variance is worth: the suites' results without it, and the test that it passes.

Each is taken out in a process of its own, by replacing the private function or constant that holds it.
"""

import argparse
import multiprocessing
import warnings
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

import drjax
from drjax._base.copies import find_copies
from drjax._outcome.basis import build_basis
from experiments import datasets, protocols, store
from experiments.accuracy.suites import halves, trials_of


class Removal(NamedTuple):
    """The `test` that should fail, and the `replacements` of names within drjax."""

    test: str
    replacements: dict[str, Any]


class Problem(NamedTuple):
    name: str
    trials: list[protocols.Trial]
    classes: bool


def _no_copies(*rows: Any) -> tuple[Any, Any]:
    order, first = find_copies(*rows)
    return order, jnp.arange(len(first), dtype=first.dtype)


def _even_relevance(rows: Any, limit: Any, centres: Any, _: Any, even: Any, few: int) -> Any:
    return build_basis(rows, limit, centres, even, even, few)


def _untruncated(rows: Any, _: Any) -> Any:
    return rows.importance_weights


def _no_term(name: str, test: str) -> Removal:
    return Removal(test, {f"inference._expectation.{name}": lambda *_: jnp.zeros(())})


_RULES = "tests/test_rules.py::test_"
REMOVALS = {
    "winsorising": Removal(_RULES + "a_far_code_leaves_its_columns_scale", {"_base.scaling._LIMIT_MULTIPLE": 1e6}),
    "merging copies": Removal(
        "tests/faults/test_rare_rows.py::test_any_number_of_copies_counts_as_one_row",
        {"_preprocessing.labelled.find_copies": _no_copies, "_base.sampling.find_copies": _no_copies},
    ),
    "stray test": Removal(
        "tests/test_properties.py::test_a_stray_cell_is_judged_by_the_labels",
        {"_preprocessing.labelled.find_strays": lambda x, *_: jnp.zeros(len(x), bool)},
    ),
    "overlap in columns": Removal(
        "tests/faults/test_shifts.py::test_a_part_of_the_target_with_unseen_values_has_no_upper_limit_on_its_risk",
        {"_preprocessing.overlap._outside_columns": lambda target, *_: jnp.zeros_like(target.x[:2])},
    ),
    "overlap in summaries": Removal(
        "tests/faults/test_shifts.py::test_a_target_in_a_hollow_of_a_few_columns_is_flagged",
        {"_preprocessing.overlap.fit_summaries": lambda *_: lambda x: jnp.zeros_like(x.T[:1])},
    ),
    "screening": Removal(
        _RULES + "many_unshifted_columns_cost_no_effective_rows",
        {"weights._auto.MAX_COLUMNS": np.inf, "weights._auto.chance_threshold": jnp.zeros_like},
    ),
    "weights' taper": Removal(
        _RULES + "a_source_row_far_past_the_target_gets_little_weight",
        {"weights._auto.taper": lambda function, _: function},
    ),
    "tilt": Removal(
        _RULES + "the_means_of_a_long_table_are_balanced",
        {"weights._auto.tilt": lambda function, values, *_: (function, values)},
    ),
    "relevance": Removal(_RULES + "idle_columns_cost_little", {"_outcome.fitting.build_basis": _even_relevance}),
    "levelling": Removal(_RULES + "a_curve_is_not_followed_along_its_line", {"_outcome.fitting._LEVELLING": 0}),
    "hull": Removal(
        _RULES + "a_logit_is_not_trusted_off_the_plane_of_collinear_columns",
        {"_outcome.model.line_deviation": lambda *_: jnp.zeros(())},
    ),
    "aggregation": Removal(
        _RULES + "the_model_follows_the_weights_without_a_jump",
        {"_fit.aggregation.TEMPERATURE": 1e-3, "_fit.aggregation.PRIOR_PRECISION": 0.0},
    ),
    "imputation": Removal(
        "tests/outcome/test_outcome.py::test_imputation_finds_the_targets_best_line_with_useless_weights",
        {"_fit.combination.refit_to_imputed_labels": lambda _, model, *rest: model},
    ),
    "extrapolation taper": Removal(
        _RULES + "a_far_target_row_does_not_steer_the_line",
        {"_outcome.model.Outcome.taper": lambda _, x: jnp.ones_like(x[:, 0])},
    ),
    "truncation": Removal(
        _RULES + "one_huge_weight_does_not_decide_the_mean",
        {"inference._expectation.truncated_weights": _untruncated, "_fit.combination.truncated_weights": _untruncated},
    ),
    "Poisson cap": Removal(
        "tests/faults/test_counts.py::test_a_skewed_column_gives_no_absurd_mean_and_the_risk_holds",
        {"_fit.combination._capped": lambda model, _: model},
    ),
    "scaling many classes": Removal(
        "tests/outcome/test_many_classes.py::test_their_probabilities_are_calibrated",
        {"_outcome.fitting.sharpness": lambda *_: jnp.ones(())},
    ),
    "variance: coefficients": _no_term("coefficient_deviation", _RULES + "an_unbalanced_mean_has_the_slopes_error"),
    "variance: departure": _no_term("departure_deviations", _RULES + "a_few_far_rows_may_follow_another_slope"),
    "variance: outside": _no_term("outside_deviations", _RULES + "rows_in_a_gap_may_have_other_labels"),
    "variance: label noise": _no_term("label_noise_deviation", _RULES + "a_risk_holds_a_small_targets_measured_loss"),
    "variance: clustering": _no_term("clustering_deviation", _RULES + "a_grouped_target_has_fewer_independent_rows"),
    "variance: one more event": _no_term(
        "one_more_event",
        "tests/faults/test_rare_rows.py::test_no_events_give_wilsons_limit_and_a_count_is_never_negative",
    ),
}


def _remove(rule: str | None) -> None:
    for name, replacement in REMOVALS[rule].replacements.items() if rule else ():
        mock.patch(f"drjax.{name}", replacement).start()


def _score(trial: protocols.Trial, classes: bool) -> list[list[Any]]:
    """For the linear default and for `auto`: the target's loss, and its risk's limits."""
    weights = trial.weights(drjax.weights.auto)
    default = trial.fit("logistic" if classes else "ridge", weights)
    auto = trial.fit("auto", weights, classes=2 if classes else None)
    return [[trial.score(result.model)[0], result.risk.lower, result.risk.upper] for result in (default, auto)]


def _draw(arguments: argparse.Namespace, suite: str, name: str) -> Problem:
    trial, classes = trials_of(arguments.data, suite, name)
    return Problem(name, [trial(number) for number in range(arguments.trials)], classes)


def run_suites(suites: dict[str, list[Problem]], rule: str | None) -> dict[str, np.ndarray]:
    """For each suite, an array of (data sets, trials, the two models, the loss and its limits)."""
    _remove(rule)
    warnings.simplefilter("ignore", drjax.OverlapWarning)

    def run_problem(suite: str, problem: Problem) -> list[Any]:
        path = f"ablation/{rule or 'whole'}/{suite}-{problem.name}".replace(":", "")
        return store.resume(path, len(problem.trials), lambda number: _score(problem.trials[number], problem.classes))

    return {suite: np.array([run_problem(suite, problem) for problem in suites[suite]]) for suite in suites}


class _Failures(list[type]):
    """A pytest plugin that notes the type of each error."""

    def pytest_exception_interact(self, call: Any) -> None:
        self.append(call.excinfo.type)


def run_test(rule: str) -> str:
    _remove(rule)
    failures = _Failures()
    status = pytest.main(["-x", "-qq", "--tb=no", REMOVALS[rule].test], [failures])
    if status == pytest.ExitCode.OK:
        return "passes"
    if failures not in ([AssertionError], [pytest.fail.Exception]):
        raise RuntimeError(f"Without {rule}, the test broke before it could check anything: {failures or status}.")
    return "fails"


def _costs(found: dict[str, np.ndarray], whole: dict[str, np.ndarray]) -> list[str]:
    """The two models' losses over those with every rule, by suite. Then their risk intervals' coverage on A and B."""
    ratios = [found[suite][..., 0].mean(axis=1) / whole[suite][..., 0].mean(axis=1) for suite in found]
    cells = ["{:.3f}, {:.3f}".format(*store.geometric_mean(suite)) for suite in ratios]
    cells.append(f"{np.concatenate(ratios).max():.2f}")
    for suite in "AB":
        loss, lower, upper = found[suite].T
        cells.append(f"{np.mean((lower <= loss) & (loss <= upper)):.3f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    parser.add_argument("--rules", nargs="+", choices=REMOVALS, default=list(REMOVALS))
    parser.add_argument("--parts", nargs="+", choices=["tests", "suites"], default=["tests", "suites"])
    parser.add_argument("--suites", choices=["ABC", "AB"], default="ABC", help="the variance's terms need only AB")
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--processes", type=int, default=1)
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(arguments.processes, maxtasksperchild=1) as pool:
        if "tests" in arguments.parts:
            outcomes = zip(arguments.rules, pool.imap(run_test, arguments.rules), strict=True)
            rows = [[rule, REMOVALS[rule].test, outcome] for rule, outcome in outcomes]
            store.report("ablation-tests", ["without", "test", "result"], rows)
        if "suites" in arguments.parts:
            suites = {
                suite: [_draw(arguments, suite, name) for name in halves(suite)["all"]] for suite in arguments.suites
            }
            results = list(pool.imap(partial(run_suites, suites), [None, *arguments.rules]))
            names = ["nothing", *arguments.rules]
            rows = [[name, *_costs(found, results[0])] for name, found in zip(names, results, strict=True)]
            store.report("ablation", ["without", *suites, "worst data set", "coverage on A", "on B"], rows)


if __name__ == "__main__":
    main()
