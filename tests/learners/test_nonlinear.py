import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.tree import DecisionTreeRegressor

from drjax.learners import gaussian_process, kernel_ridge, mlp, ridge, svm, tree
from tests.samples import gram, labelled

X, Y, W = labelled()
NEW = labelled(seed=1)[0]


def first_column(x):
    return x[:, 0]


@pytest.mark.parametrize("rank", [None, 64])
def test_kernel_ridge_matches_scikit_learn_with_and_without_an_intercept(rank):
    options = {"bandwidth": 1.5, "rank": rank}
    reference = KernelRidge(alpha=0.6, kernel="precomputed")
    plain = reference.fit(gram(X, X, 1.5), Y, W).predict(gram(NEW, X, 1.5))
    assert_allclose(kernel_ridge(X, Y, W, 0.01, fit_intercept=False, **options)(NEW), plain, atol=2e-3)
    free = reference.fit(gram(X, X, 1.5) + 1e6, Y, W).predict(gram(NEW, X, 1.5) + 1e6)
    assert_allclose(kernel_ridge(X + 1e9, Y, W, 0.01, **options)(NEW + 1e9), free, atol=2e-3)
    corrected = NEW[:, 0] + reference.fit(gram(X, X, 1.5) + 1, Y - X[:, 0], W).predict(gram(NEW, X, 1.5) + 1)
    assert_allclose(kernel_ridge(X, Y, W, 0.01, first_column, **options)(NEW), corrected, atol=2e-3)


@pytest.mark.parametrize("rank", [None, 64])
def test_the_gaussian_process_matches_scikit_learn(rank):
    kernel = ConstantKernel(2.0) * (RBF(1.5) + ConstantKernel(1.0))
    reference = GaussianProcessRegressor(kernel, alpha=1.2 / W[W > 0], optimizer=None).fit(
        X[W > 0], (Y - X[:, 0])[W > 0]
    )
    mean, deviation = reference.predict(NEW, return_std=True)
    model = gaussian_process(X, Y, W, 0.01, first_column, bandwidth=1.5, amplitude=2.0, rank=rank)
    assert_allclose(model(NEW), NEW[:, 0] + mean, atol=2e-3)
    assert_allclose(model.variance(NEW), deviation**2, atol=5e-3)
    assert model.noise == pytest.approx(1.2)


def test_the_default_amplitude_maximises_the_marginal_likelihood():
    model = gaussian_process(X, Y, penalty=0.01, fit_intercept=False, bandwidth=1.5)
    assert model.noise / 0.6 == pytest.approx(Y @ np.linalg.solve(gram(X, X, 1.5) + 0.6 * np.eye(60), Y) / 60, rel=1e-3)


@pytest.mark.parametrize("learner", [kernel_ridge, gaussian_process, svm])
def test_exact_kernels_refuse_too_many_rows_at_once(learner):
    with pytest.raises(ValueError, match=r"at most .* rows.*rank="):
        learner(np.zeros(100_000), np.zeros(100_000), kernel="gaussian", rank=None)


@pytest.mark.parametrize("penalty", [0.0, 0.01, 0.2])
@pytest.mark.parametrize(("max_depth", "min_leaf"), [(None, 1), (4, 3)])
def test_trees_match_scikit_learn(x64, penalty, max_depth, min_leaf):
    reference = DecisionTreeRegressor(max_depth=max_depth, min_samples_leaf=min_leaf, ccp_alpha=penalty, random_state=0)
    expected = reference.fit(X[W > 0], Y[W > 0], W[W > 0]).predict(NEW)
    assert_allclose(tree(X, Y, W, penalty, max_depth=max_depth, min_leaf=min_leaf)(NEW), expected, atol=1e-12)


def test_a_tree_with_a_prior_fits_its_residuals_and_keeps_the_digits_of_timestamps():
    reference = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, Y - X[:, 0], W)
    offset = np.array([0, 1.7e9, 0])
    model = tree(X + offset, Y, W, prior=first_column, max_depth=2)
    assert_allclose(model(X + offset)[W > 0], (X[:, 0] + reference.predict(X))[W > 0], atol=1e-5)


def test_the_network_learns_a_curve_in_raw_units_and_a_ring_of_classes():
    x, _, _ = labelled(500)
    y = 1000 * x[:, 0] ** 2 + 5000
    assert np.std(mlp(100 * x, y, penalty=1e-5)(100 * x) - y) < 0.1 * y.std()
    inside = (x[:, :2] ** 2).sum(axis=1) < 2
    assert np.mean((mlp(x, inside, penalty=1e-4, classes=2)(x) > 0) == inside) > 0.95


def test_the_callers_own_linear_network_converges_to_ridge():
    options = {"apply": lambda params, x: x @ params["slope"], "params": {"slope": jnp.zeros(3)}}
    model = mlp(X, Y, W, 0.1, first_column, optimizer=optax.sgd(0.3), steps=400, **options)
    assert_allclose(model(NEW), ridge(X, Y, W, 0.1, first_column)(NEW), atol=1e-3)
