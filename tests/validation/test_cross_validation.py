from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

import drjax
from drjax import cross_validate, doubly_robust, folds, search
from drjax.learners import logistic, ridge, tree
from tests.samples import curved, labelled

X, Y, W = labelled()
FOLD = np.arange(60) % 4
RIDGE = partial(ridge, penalty=0.1)


def reference_scores(penalty=0.1, weights=W, x=X):
    scores = np.zeros(60)
    for held in np.arange(4)[:, None] == FOLD:
        scores[held] = Ridge(alpha=45 * penalty).fit(x[~held], Y[~held], weights[~held]).predict(x[held])
    return scores


@pytest.mark.parametrize("jit", [True, False])
def test_matches_a_loop_over_scikit_learn(jit):
    found = cross_validate(RIDGE, X, Y, W, folds=FOLD, jit=jit)
    assert_allclose(found.scores, reference_scores(), atol=1e-5)
    assert found.risk.value == pytest.approx(np.mean(W * (Y - reference_scores()) ** 2), rel=1e-5)


def test_timestamps_keep_their_digits():
    assert_allclose(cross_validate(RIDGE, X + 1.7e9, Y, W, folds=FOLD).scores, reference_scores(), atol=1e-4)


def test_the_control_variate_acts_on_normalised_weights():
    terms = W * (Y - reference_scores()) ** 2
    expected = np.mean([stats.linregress(W[fold == FOLD] - 1, terms[fold == FOLD]).intercept for fold in range(4)])
    found = cross_validate(RIDGE, X, Y, W, folds=FOLD, estimator=drjax.risk.control_variate)
    assert found.risk.value == pytest.approx(expected, rel=1e-4)
    assert abs(expected - terms.mean()) > 0.01


def test_self_normalised_and_augmented_estimates_approach_the_target_error():
    x, y, x_target, y_target = curved()
    weights = stats.norm.pdf(x[:, 0], 1, 0.4) / stats.norm.pdf(x[:, 0])
    truth = np.mean((RIDGE(x, y, weights)(x_target) - y_target) ** 2)
    for options in ({"estimator": "self_normalized"}, {"estimator": "augmented", "x_target": x_target}):
        found = cross_validate(RIDGE, x, y, weights, **options).risk
        assert abs(found.value - truth) < 3 * found.stderr < truth / 2


def test_the_prior_is_refitted_inside_every_fold():
    noise = np.random.default_rng(0).normal(size=60)
    memoriser = doubly_robust(tree, partial(ridge, penalty=1e6))
    assert_allclose(memoriser(X, noise, W)(X), noise, atol=1e-4)
    assert cross_validate(memoriser, X, noise, W).risk.value > 0.8


def test_step_one_sees_the_rows_that_have_no_weight():
    assert_allclose(doubly_robust(RIDGE, ridge)(X, Y, W, 1e9)(X), RIDGE(X, Y)(X), atol=1e-5)


def test_masking_equals_deleting_under_jit():
    kept = np.arange(60) % 5 > 0
    masked = jax.jit(lambda mask: cross_validate(RIDGE, X, Y, W, mask=mask).risk.value)(kept)
    assert masked == pytest.approx(float(cross_validate(RIDGE, X[kept], Y[kept], W[kept]).risk.value), rel=1e-5)


def test_search_tries_every_setting_and_refits_the_best(compilations):
    penalties = [1e-3, 0.1, 10.0]
    found = search(ridge, X, Y, W, {"penalty": penalties}, folds=FOLD)
    expected = [np.mean(W * (Y - reference_scores(penalty)) ** 2) for penalty in penalties]
    assert_allclose(found.risk.value, expected, rtol=1e-4)
    assert found.best["penalty"] == penalties[np.argmin(expected)]
    assert_allclose(found.model.coef, ridge(X, Y, W, found.best["penalty"]).coef)
    compilations.clear()
    search(ridge, X, Y, W, {"penalty": [1.0, 2.0, 3.0]}, folds=FOLD)
    assert not compilations


def test_search_takes_static_settings_without_jit():
    found = search(tree, X, X[:, 0] > 0.5, None, {"max_depth": [1, 2], "min_leaf": [1, 25]}, jit=False)
    assert found.risk.value.shape == (4,)
    assert found.best == {"max_depth": 1, "min_leaf": 1}


def test_a_classifier_gets_its_own_loss_and_survives_a_fold_with_one_class():
    labels = np.arange(60) == 0
    found = cross_validate(partial(logistic, penalty=0.1), X, labels)
    assert found.info.converged
    assert_allclose(found.losses, np.logaddexp(0, np.where(labels, -1, 1) * found.scores), rtol=1e-4)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (logistic, {}, "binary labels"),
        (partial(ridge, penalty=-1.0), {}, "penalty is -1"),
        (ridge, {"folds": 61}, "only 60 rows"),
        (ridge, {"folds": np.ones((2, 60), bool)}, "holds out no rows or all"),
        (ridge, {"estimator": "best"}, "estimator is 'best'"),
        (ridge, {"estimator": "augmented"}, "x_target"),
        (ridge, {"loss": "hubris"}, "loss is 'hubris'"),
    ],
)
def test_bad_input_is_named(learner, options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(learner, X, Y, **options)


def test_plain_stratified_and_grouped_folds():
    classes, groups = np.repeat(["a", "b", "c"], [10, 20, 33]), np.arange(63) ** 2 % 17
    plain, stratified, grouped = map(np.asarray, (folds.plain(63), folds.stratified(classes), folds.grouped(groups, 3)))
    for found in (plain, stratified, grouped):
        assert (found.sum(axis=0) == 1).all()
    assert np.ptp(plain.sum(axis=1)) == 1
    assert not np.array_equal(plain, folds.plain(63, key=jax.random.key(1)))
    assert all(np.ptp(stratified[:, classes == name].sum(axis=1)) <= 1 for name in "abc")
    assert all(grouped[:, groups == group].any(axis=1).sum() == 1 for group in set(groups))
    assert np.array_equal(jax.jit(partial(folds.grouped, folds=3))(groups), grouped)
