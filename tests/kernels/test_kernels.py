import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from drjax import kernels
from tests.samples import gram, shifted

X, Y, RATIO = shifted(target_rows=50)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (kernels.gaussian, RBF(2.0)),
        (kernels.laplacian, Matern(2.0, nu=0.5)),
        (kernels.matern, Matern(2.0, nu=1.5)),
        (functools.partial(kernels.matern, order=2), Matern(2.0, nu=2.5)),
        (kernels.linear, DotProduct(0.0) * 0.25),
        (kernels.polynomial, (DotProduct(2.0) * 0.25) ** 3),
    ],
)
def test_kernels_match_scikit_learn(kernel, reference):
    rows = np.concatenate([X, Y])
    assert_allclose(kernel(X, rows, bandwidth=2.0), reference(X, rows), rtol=1e-4, atol=1e-5)
    assert_allclose(kernels.matvec(X, Y, Y[:, 0], kernel=kernel, bandwidth=2.0), reference(X, Y) @ Y[:, 0], atol=1e-3)


def test_radial_kernels_keep_the_digits_of_timestamps_and_have_gradients_at_zero_distance():
    assert_allclose(kernels.gaussian(X + 1e9, Y + 1e9), gram(X, Y, 1.0), atol=1e-5)
    assert np.isfinite(jax.grad(lambda x: kernels.matern(x, x).sum())(X)).all()


def test_a_function_of_two_rows_needs_pairwise():
    def bump(a, b):
        return jnp.exp(-((a - b) ** 2).sum() / 2)

    assert_allclose(kernels.matvec(X, Y, Y, kernel=kernels.pairwise(bump)), gram(X, Y, 1.0) @ Y, atol=1e-4)
    with pytest.raises(ValueError, match="pairwise"):
        kernels.matvec(X, X, X, kernel=bump)


def test_bandwidth_rules():
    assert kernels.median_bandwidth(X + 1e9) == pytest.approx(np.median(pdist(X)), rel=1e-5)
    assert kernels.median_bandwidth(np.repeat([0.0, 2.0], [55, 5])) == 2
    assert kernels.median_bandwidth(np.zeros(60)) == 1
    assert kernels.scott_bandwidth(X[:, 0]) == pytest.approx(X[:, 0].std(ddof=1) * 60**-0.2)


def test_mmd_matches_its_definition():
    masses = RATIO / 60
    expected = masses @ gram(X, X, 1.5) @ masses - 2 * masses @ gram(X, Y, 1.5).mean(axis=1) + gram(Y, Y, 1.5).mean()
    assert kernels.mmd_squared(X, Y, RATIO, bandwidth=1.5) == pytest.approx(expected, rel=1e-4)


def test_blocked_products_are_exact_and_never_hold_the_gram_matrix():
    x, y, vector = shifted(5000, 2)
    assert_allclose(kernels.matvec(x, y, vector, bandwidth=1.0)[::50], gram(x[::50], y, 1.0) @ vector, rtol=1e-4)
    rows = jax.ShapeDtypeStruct((100_000, 2), np.float32)
    compiled = jax.jit(functools.partial(kernels.matvec, bandwidth=1.0)).lower(rows, rows, rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50e6


def test_nystrom_features_reproduce_the_kernel():
    features = kernels.nystrom(X, 60, bandwidth=1.5)
    assert_allclose(features(Y) @ features(X).T, gram(Y, X, 1.5), atol=2e-3)
