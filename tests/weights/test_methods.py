"""Each estimator against an independent solution of its own problem."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression

import drjax
from drjax import weights
from drjax._base.sampling import Sample
from drjax.weights._ulsif import leave_one_out
from tests.samples import gram, share_effective, shifted

SOURCE, TARGET, _ = shifted()
EXACT = {"penalty": 0.0, "rank": None, "standardize": False}


def kmm_problem(source, target, bandwidth, upper, penalty=0.0):
    """The objective, and SLSQP's minimiser of it."""
    rows = len(source)
    own, cross = gram(source, source, bandwidth) / rows**2, gram(source, target, bandwidth).mean(axis=1) / rows
    constant = gram(target, target, bandwidth).mean()

    def objective(w):
        w = np.asarray(w, float)
        return w @ own @ w - 2 * cross @ w + constant + penalty * np.mean((w - 1) ** 2)

    found = optimize.minimize(
        lambda w: 1e3 * objective(w),
        np.ones(rows),
        jac=lambda w: 2e3 * (own @ w - cross + penalty * (w - 1) / rows),
        method="SLSQP",
        bounds=[(0, upper)] * rows,
        constraints=optimize.LinearConstraint(np.ones(rows), rows, rows),
        options={"ftol": 1e-15, "maxiter": 3000},
    )
    return objective, found.x


@pytest.mark.parametrize(("bandwidth", "upper"), [(1.0, 1000.0), (2.0, 3.0)])
def test_exact_kmm_matches_a_general_solver(x64, bandwidth, upper):
    objective, best = kmm_problem(SOURCE, TARGET, bandwidth, upper)
    values = weights.kmm(SOURCE, TARGET, bandwidth, upper, tol=1e-11, **EXACT).values
    assert objective(values) == pytest.approx(objective(best), abs=1e-10)
    assert values.max() <= upper * (1 + 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_kmm_tolerance_is_a_share_of_the_uniform_mmd(seed):
    source, target, _ = shifted(seed=seed, shift=0.3 * seed)
    objective, best = kmm_problem(source, target, 0.7 + 0.3 * seed, 50.0)
    values = weights.kmm(source, target, 0.7 + 0.3 * seed, 50.0, tol=1e-4, **EXACT).values
    assert objective(values) - objective(best) <= 1e-4 * objective(np.ones(60))


@pytest.mark.parametrize("rank", [None, 128])
def test_penalised_kmm_matches_a_general_solver_and_extends_to_new_rows(rank):
    _, best = kmm_problem(SOURCE, TARGET, 1.5, 4.0, penalty=0.01)
    found = weights.kmm(SOURCE, TARGET, 1.5, 4.0, 0.01, rank, standardize=False)
    assert_allclose(found.values, best, atol=5e-3)
    assert_allclose(found.ratio(SOURCE), best, atol=2e-2)


def test_exact_kmm_on_features_with_the_callers_kernel_balances_the_means():
    target = SOURCE[::-1] * 0.5 + 0.3
    found = weights.kmm(SOURCE, target, penalty=0.0, rank=8, kernel=lambda x, y: x @ y.T + 1, tol=1e-6)
    assert_allclose(found.values @ SOURCE / 60, target.mean(axis=0), atol=5e-3)


def test_exact_kmm_leaves_equal_samples_alone():
    assert_allclose(weights.kmm(SOURCE, SOURCE[::-1], 1.0, 10.0, **EXACT).values, 1, rtol=1e-6)


def test_a_solver_that_runs_out_of_steps_says_so():
    with pytest.warns(drjax.ConvergenceWarning, match="kmm did not converge.*max_steps"):
        found = weights.kmm(SOURCE, TARGET, 2.0, 100.0, max_steps=3, **EXACT)
    assert not found.info.converged
    assert found.info.steps == 3


def test_dense_kmm_refuses_too_many_rows_at_once():
    with pytest.raises(ValueError, match=r"at most 20,000 rows.*rank="):
        weights.kmm(np.zeros(200_000), np.zeros(10), rank=None)


@pytest.mark.parametrize(
    "options", [{"upper": 0.5}, {"bandwidth": 0.0}, {"penalty": -1.0}, {"rank": 0}, {"kernel": "rbf"}, {"key": 3}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        weights.kmm(SOURCE, TARGET, **options)


def test_kliep_matches_expectation_maximisation(x64):
    on_source, on_target = gram(SOURCE, TARGET, 1.2), gram(TARGET, TARGET, 1.2)
    coef = np.ones(60)
    for _ in range(100_000):
        coef *= (on_target / (on_target @ coef)[:, None]).mean(axis=0) / on_source.mean(axis=0)
    assert_allclose(weights.kliep(SOURCE, TARGET, bandwidth=1.2, standardize=False).values, on_source @ coef, atol=1e-3)


@pytest.mark.parametrize("rounded", [False, True])
def test_kliep_converges_when_thousands_of_rows_add_equal_terms(rounded):
    # That happens if one wide bump takes all the weight, or if the columns are discrete.
    for seed in range(12):
        samples = [np.round(rows) if rounded else rows for rows in shifted(4000, 2, 1.0, seed)[:2]]
        found = weights.kliep(*samples, bandwidth=1.0 if rounded else 4.0)
        assert found.info.steps < 20
    with warnings.catch_warnings(action="ignore", category=drjax.ConvergenceWarning):
        endless = weights.kliep(*samples, bandwidth=found.settings["bandwidth"], tol=0.0)
    assert_allclose(endless.values, found.values, rtol=0.02)


def test_prm_matches_a_general_solver(x64):
    on_source, on_target = gram(SOURCE, TARGET, 1.2), gram(TARGET, TARGET, 1.2)

    def objective(coef):
        fitted = on_target @ coef
        value = np.mean(on_source @ coef) - np.mean(np.log(fitted)) + 0.01 * coef @ fitted
        return value, on_source.mean(axis=0) - (on_target / fitted[:, None]).mean(axis=0) + 0.02 * fitted

    options = {"ftol": 1e-15, "gtol": 1e-12}
    coef = optimize.minimize(objective, np.ones(60), jac=True, bounds=[(1e-12, None)] * 60, options=options).x
    found = weights.prm(SOURCE, TARGET, bandwidth=1.2, penalty=0.02, standardize=False)
    assert_allclose(found.values, on_source @ coef / np.mean(on_source @ coef), atol=1e-3)
    assert weights.prm_penalty(1000, tau=1.0, constant=3.0) == pytest.approx(0.03)


def test_log_ratios_near_minus_20000_dont_underflow():
    with pytest.warns(drjax.OverlapWarning):
        values = weights.kliep(SOURCE, TARGET + np.array([200, 0, 0]), bandwidth=1.0, standardize=False).values
    assert values.mean() == pytest.approx(1, abs=1e-4)
    assert values.argmax() == SOURCE[:, 0].argmax()


@pytest.mark.parametrize("relative", [0.0, 0.3])
def test_ulsif_matches_its_normal_equations_and_brute_force_leave_one_out(x64, relative):
    rows = gram(np.concatenate([SOURCE, TARGET]), TARGET, 1.5)
    quadratic, linear = np.repeat([1 - relative, relative], 60) / 60, np.repeat([0, 1], 60) / 60
    rows -= quadratic @ rows

    def ratio(kept):
        hessian = (rows.T * quadratic * kept) @ rows + 0.05 * np.eye(60)
        return np.maximum(1 + rows @ np.linalg.solve(hessian, ((linear - quadratic) * kept) @ rows), 0)

    found = weights.ulsif(SOURCE, TARGET, bandwidth=1.5, penalty=0.05, relative=relative, standardize=False)
    assert_allclose(found.values, ratio(1)[:60] / ratio(1)[:60].mean(), atol=1e-8)

    source, target = (Sample(x, np.full(60, 1 / 60), np.arange(60), 1.0) for x in (SOURCE, TARGET))
    left_out = jax.jit(leave_one_out)(source, target, target, 1.5, np.array([0.05]), relative)
    assert_allclose(np.ravel(left_out), [ratio(np.arange(120) != row)[row] for row in range(120)], atol=1e-8)


def test_the_plain_gaussian_ratio_matches_scipy():
    source, target, _ = shifted(500, 3, 0.7)
    target *= [1.0, 0.8, 1.1]
    densities = [
        stats.multivariate_normal(x.mean(axis=0), np.cov(x.T, bias=True)).pdf(source) for x in (target, source)
    ]
    ratio = densities[0] / densities[1]
    assert_allclose(weights.gaussian(source, target, shrinkage=0.0).values, ratio / ratio.mean(), rtol=1e-3)


def test_leaving_out_one_row_at_a_time_agrees_with_refitting_on_folds():
    source, target, _ = shifted(1000, 3, 1.0)
    one_out, refitted = (weights.classifier(source, target, folds=folds) for folds in (None, 20))
    assert np.abs(np.log(one_out.values / refitted.values)).mean() < 0.03
    # A source row pulls its own ratio down, so leaving it out raises it.
    raised = np.asarray(one_out.values / one_out.ratio(source))
    assert raised.min() > 0.9999
    assert raised.max() > 1.005


def test_the_linear_classifier_agrees_with_scikit_learn():
    source, target, _ = shifted(500, 3, 1.0, target_rows=460)
    logits = LogisticRegression().fit(np.concatenate([source, target]), np.arange(960) >= 500).decision_function(source)
    ratio = weights.classifier(source, target).ratio(source)
    assert_allclose(np.log(ratio), logits - np.log(np.exp(logits).mean()), atol=0.08)


@pytest.mark.parametrize("estimator", [weights.auto, lambda *samples: weights.classifier(*samples, kernel="gaussian")])
def test_nonlinear_estimators_find_a_change_of_scale(estimator):
    source, target, _ = shifted(500, 3, 0.0)
    truth = stats.norm.pdf(source[:, 0], scale=0.4) / stats.norm.pdf(source[:, 0])
    values = estimator(source, target * [0.4, 1, 1]).values
    assert np.std(values - truth) < 0.6 * truth.std()


def test_auto_finds_two_shifted_columns_among_one_hot_and_noise_columns():
    rng = np.random.default_rng(0)
    source, target = np.concatenate(
        [rng.normal(size=(2, 1000, 40)), np.eye(10)[rng.integers(10, size=(2, 1000))]], axis=2
    )
    target[:, :2] += 0.6
    truth = np.exp(0.6 * source[:, :2].sum(axis=1) - 0.36)
    found = weights.auto(source, target)
    assert np.std(found.values - truth) < 0.25 * truth.std()
    assert found.settings["linear"] == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("estimator", [weights.kmm, weights.kliep])
def test_streamed_estimators_recover_the_ratio_past_the_pilot_size(estimator):
    source, target, truth = shifted(20_000, 2, 0.7)
    values = estimator(source, target).values
    assert np.std(values - truth) < 0.5 * truth.std()
    assert share_effective(values) == pytest.approx(np.exp(-0.49), abs=0.06 if estimator is weights.kmm else 0.1)
