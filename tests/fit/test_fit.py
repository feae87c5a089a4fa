import pickle
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import drjax
from drjax import fit, losses
from drjax.learners import ridge
from tests.samples import curved, directional_derivative, shifted

X, Y, X_TARGET, Y_TARGET = curved()
TRUE_WEIGHTS = np.exp(X[:, 0] ** 2 / 2 - (X[:, 0] - 1) ** 2 / 0.32)


def target_loss(model, labels=Y_TARGET):
    return float(losses.get(model.loss)(labels, model(X_TARGET)).mean())


def test_it_corrects_a_misspecified_model_and_says_so():
    result = fit(X, Y, X_TARGET)
    assert target_loss(result.model) < 1.1 * target_loss(result.weighted) < 0.4 * target_loss(result.unweighted)
    assert_allclose(result.model(X_TARGET), X_TARGET @ result.model.coef + result.model.intercept, atol=1e-4)
    assert result.selection.shares.sum() == pytest.approx(1, abs=1e-5)
    assert result.choice.startswith("Blended")
    for phrase in (result.choice, "mean squared error", "Shift: yes", "p(y | x)"):
        assert phrase in str(result)
    assert_array_equal(pickle.loads(pickle.dumps(result)).model(X), result.model(X))


def test_the_baselines_are_ridge_at_their_reported_penalties():
    result = fit(X, Y, X_TARGET)
    scaled = StandardScaler().fit_transform(X)
    for model, penalty, weights in (
        (result.unweighted, result.selection.unweighted_penalty, None),
        (result.weighted, result.selection.weighted_penalty, np.asarray(result.weights.values)),
    ):
        assert_allclose(model(X), Ridge(alpha=500 * float(penalty)).fit(scaled, Y, weights).predict(scaled), atol=1e-3)


def test_it_does_no_harm_where_weighting_does():
    errors = []
    for seed in range(30):
        x, x_target, _ = shifted(500, 3, 2.5, seed)
        result = fit(x, x.sum(axis=1) + np.random.default_rng(100 + seed).normal(size=500), x_target)
        models = result.unweighted, result.model, result.weighted
        errors.append([1 + np.mean((model(x_target) - x_target.sum(axis=1)) ** 2) for model in models])
    unweighted, corrected, weighted = np.mean(errors, axis=0)
    assert corrected < 1.03 * unweighted
    assert weighted > 1.1 * unweighted


def test_the_risk_interval_holds_the_target_error():
    trials = []
    for seed in range(40):
        x, y, x_target, y_target = curved(seed=seed)
        result = fit(x, y, x_target)
        error = np.mean((result.model(x_target) - y_target) ** 2)
        trials.append([result.risk.lower <= error <= result.risk.upper, abs(result.risk.value / error - 1)])
    coverage, error = np.mean(trials, axis=0)
    assert coverage >= 0.9
    assert error < 0.2


def test_units_and_row_order_dont_matter():
    plain = fit(X, Y, X_TARGET)
    scale, offset = np.array([1e6, 1, 1e-3]), np.array([0, 1.7e9, 0])
    raw = fit((X * scale + offset)[::-1], (1e4 * Y + 3e5)[::-1], X_TARGET * scale + offset)
    assert_allclose((raw.model(X_TARGET * scale + offset) - 3e5) / 1e4, plain.model(X_TARGET), atol=2e-3)
    assert raw.risk.value == pytest.approx(float(1e8 * plain.risk.value), rel=1e-2)


def test_no_target_keeps_the_unweighted_model_and_no_shift_nearly_does():
    x_unshifted = curved(seed=1)[0]
    unshifted, alone = fit(X, Y, x_unshifted), fit(X, Y, None)
    assert_allclose(alone.model(X_TARGET), unshifted.unweighted(X_TARGET), atol=1e-5)
    assert abs(unshifted.model(x_unshifted) - alone.model(x_unshifted)).mean() < 0.15 * Y.std()
    assert "no shift" in fit(X, Y, X).choice


def test_no_overlap_is_admitted():
    with pytest.warns(drjax.OverlapWarning):
        disjoint = fit(X, Y, X_TARGET + 20)
    assert disjoint.risk.upper == np.inf


def test_frames_are_matched_by_name_throughout():
    source, target = (pd.DataFrame(x, columns=["age", "dose", "size"]) for x in (X, X_TARGET))
    target = target[["size", "age", "dose"]]
    plain, result = fit(X, Y, X_TARGET), fit(source, pd.Series(Y), target)
    assert_allclose(result.model(target), plain.model(X_TARGET), atol=1e-4)
    assert_allclose(result.weights.ratio(target), plain.weights.ratio(X_TARGET), rtol=1e-3)
    assert "age" in result.summary()


def test_fit_is_differentiable(x64):
    @jax.jit
    @jax.value_and_grad
    def prediction(step):
        result = fit(X[:60], Y[:60] + step * X[:60, 0] ** 2, X_TARGET[:60] + step, weights="gaussian")
        return result.model(X_TARGET[:60]).mean() + result.risk.value

    expected = directional_derivative(lambda step: float(prediction(step)[0]), 0.0, 1.0, 1e-6)
    assert prediction(0.0)[1] == pytest.approx(expected, rel=1e-3)


def test_constant_labels():
    result = fit(X, np.full(500, 7.0), X_TARGET)
    assert_allclose(result.model(X_TARGET), 7)
    assert result.risk.value == pytest.approx(0, abs=1e-6)


def test_the_papers_rule_ignores_the_prior_only_when_little_is_lost():
    mild = fit(X, Y, X_TARGET, weights=np.exp(0.2 * X[:, 0]), selection="paper")
    assert_allclose(mild.model(X), mild.weighted(X), atol=1e-5)
    strong = fit(X, Y, X_TARGET, weights=TRUE_WEIGHTS, selection="paper")
    chosen = strong.selection
    assert chosen.shares[1 + chosen.risks[1:-1].argmin()] == 1
    scaled, penalty = StandardScaler().fit_transform(X), chosen.correction_penalties[chosen.risks[1:-1].argmin()]
    design = np.column_stack([scaled, np.ones(500)])
    change = Ridge(500 * float(penalty), fit_intercept=False).fit(
        design, Y - strong.unweighted(X), strong.weights.values
    )
    assert_allclose(strong.model(X), strong.unweighted(X) + change.predict(design), atol=2e-3)
    assert "Corrected" in strong.choice
    assert "weighted model" in mild.choice


def test_masks_equal_deleting_and_fit_vmaps():
    kept, weights = np.arange(500) % 20 > 0, drjax.weights.gaussian
    deleted = fit(X[kept], Y[kept], X_TARGET[kept], weights=weights)
    run = jax.jit(jax.vmap(lambda y: fit(X, y, X_TARGET, weights=weights, mask=kept, target_mask=kept)))
    batch = run(np.stack([Y, np.where(Y > 3, np.nan, Y)]))
    assert_allclose(batch.model(X_TARGET)[0], deleted.model(X_TARGET), atol=2e-3)
    assert batch.risk.value[0] == pytest.approx(float(deleted.risk.value), rel=1e-2)
    assert np.isnan(batch.model(X_TARGET)[1]).all()
    assert batch.model.info.converged.tolist() == [True, False]


@pytest.mark.parametrize("learner", ["logistic", "svm"])
def test_classifiers_gain(learner):
    result = fit(X, Y > 1, X_TARGET, learner, TRUE_WEIGHTS)
    error = target_loss(result.model, Y_TARGET > 1)
    assert error < 0.7 * target_loss(result.unweighted, Y_TARGET > 1)
    assert result.risk.lower < error < result.risk.upper


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("kernel_ridge", {"rank": 64}),
        ("gaussian_process", {"penalties": [1e-5, 1e-3]}),
        ("tree", {}),
        ("mlp", {"steps": 80}),
    ],
)
def test_flexible_learners_beat_a_line(learner, options):
    result = fit(X, Y, X_TARGET, learner, TRUE_WEIGHTS, **options)
    assert target_loss(result.model) < min(0.5, 1.1 * target_loss(result.unweighted))
    if learner == "gaussian_process":
        expected = np.mean(result.unweighted.variance(X_TARGET)) + result.unweighted.noise
        assert expected == pytest.approx(target_loss(result.unweighted), rel=0.5)
        assert 0 < 10 * result.model.variance(X_TARGET).mean() < result.model.variance(X_TARGET + 10).mean()


def test_the_callers_own_learner_with_features_and_several_outputs():
    def shrunk(x, y, weights=None, penalty=1.0, prior=None, mask=None):
        return drjax.learners.ridge(x, y, weights, 2 * penalty, prior, mask)

    labels = np.column_stack([Y, 100 + X[:, 2]])
    result = fit(X, labels, X_TARGET, shrunk, TRUE_WEIGHTS, features=lambda x: np.column_stack([x, x[:, 0] ** 2]))
    assert_allclose(result.model.coef, [[0, 0], [1, 0], [0, 1], [1, 0]], atol=0.1)
    assert target_loss(result.model, np.column_stack([Y_TARGET, 100 + X_TARGET[:, 2]])) < 0.06


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "forest"}, "learner is 'forest'"),
        ({"learner": Ridge()}, "DoublyRobustRegressor"),
        ({"learner": "svm"}, "binary labels"),
        ({"weights": "best"}, "weights is 'best'"),
        ({"weights": -TRUE_WEIGHTS}, "weights has negative"),
        ({"selection": "greedy"}, "selection is"),
        ({"penalty": 1.0}, "Use penalties"),
        ({"bandwith": 1.0}, "option 'bandwith'"),
        ({"x_target": X[:, :2]}, "x has 3 columns but x_target has 2"),
        ({"x": np.eye(2, 10_001), "x_target": np.eye(2, 10_001)}, "at most 10,000"),
        ({"y": Y[:9]}, "y has shape"),
        ({"sample_weight": 0 * Y}, "sample_weight are all zero"),
        ({"learner": "kernel_ridge", "bandwidth": -1.0, "weights": TRUE_WEIGHTS}, "bandwidth is -1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**({"x": X, "y": Y, "x_target": X_TARGET} | options))


def test_a_learner_with_features_and_a_first_step_of_its_own_is_blended_whole():
    def square(x):
        return x**2

    learner = drjax.doubly_robust(partial(ridge, penalty=0.1, features=square), ridge)
    options = {"penalties": [0.01], "correction_penalties": [0.3], "standardize": False}
    result = fit(X, Y, X_TARGET, learner, TRUE_WEIGHTS, **options)
    weights = result.weights.values
    unweighted = learner(X, Y, penalty=0.01)
    candidates = unweighted, learner(X, Y, weights, 0.3, unweighted), learner(X, Y, weights, 0.01)
    shares = result.selection.shares
    assert shares[1] > 0.05
    assert_allclose(result.unweighted(X_TARGET), unweighted(X_TARGET), atol=1e-3)
    assert_allclose(result.model(X_TARGET), shares @ np.array([model(X_TARGET) for model in candidates]), atol=1e-3)


def test_a_whole_grid_at_once_equals_one_penalty_at_a_time():
    def own(x, y, weights=None, penalty=1.0, prior=None, mask=None):
        return drjax.learners.ridge(x, y, weights, penalty, prior, mask)

    at_once, one_by_one = (fit(X, Y, X_TARGET, learner, selection="reweighting") for learner in ("ridge", own))
    assert_allclose(at_once.selection.risks, one_by_one.selection.risks, rtol=1e-3)
    assert_allclose(at_once.model.coef, one_by_one.model.coef, atol=1e-3)


def test_features_may_hold_jax_keys():
    def project(x, key):
        return x @ jax.random.orthogonal(key, 3)

    features = partial(project, key=jax.random.key(0))
    inside = fit(X, Y, X_TARGET, features=features)
    outside = fit(features(X), Y, features(X_TARGET), weights=inside.weights)
    assert_allclose(inside.model(X), outside.model(features(X)), atol=1e-3)
