import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import Ridge

from drjax.learners import ridge, ridge_path
from tests.samples import labelled

X, Y, W = labelled()
DESIGN = np.column_stack([X, np.ones(60)])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 2] ** 2])], ids=["one", "several"])
def test_matches_scikit_learn(y, fit_intercept):
    model = ridge(X, y, 3 * W, 0.1, fit_intercept=fit_intercept)
    reference = Ridge(alpha=6.0, fit_intercept=fit_intercept).fit(X, y, 3 * W)
    assert_allclose(model.coef, reference.coef_.T, atol=1e-5)
    assert_allclose(model.intercept, reference.intercept_, atol=1e-5)
    assert_allclose(model(X), reference.predict(X), atol=1e-5)


def test_a_prior_penalises_the_intercept_and_joins_the_coefficients():
    prior = ridge(X, Y, penalty=0.5)
    change = np.linalg.solve((DESIGN.T * W) @ DESIGN / 60 + 0.3 * np.eye(4), (DESIGN.T * W) @ (Y - prior(X)) / 60)
    model = ridge(X, Y, W, 0.3, prior)
    assert_allclose(model(X), prior(X) + DESIGN @ change, atol=1e-5)
    assert_allclose(model(X), X @ model.coef + model.intercept, atol=1e-5)


@pytest.mark.parametrize("prior", [None, lambda x: x[:, 2]])
def test_raw_columns_keep_their_digits(prior):
    x = X * [1e6, 1, 1e-2] + [0, 2000 if prior else 1.7e9, 0]
    design = np.column_stack([x - (0 if prior else x.mean(axis=0)), np.ones(60)])
    offset = prior(x) if prior else 0
    rows = np.concatenate([design * np.sqrt(W / 60)[:, None], np.diag([1, 1, 1, bool(prior)]) * 1e-2])
    expected = offset + design @ np.linalg.lstsq(rows, np.append((Y - offset) * np.sqrt(W / 60), np.zeros(4)))[0]
    assert_allclose(ridge(x, Y, W, 1e-4, prior)(x), expected, atol=1e-4)
    assert_allclose(ridge_path(x, Y, W, [1e-6, 1e-4, 10.0], prior)(x)[1], expected, atol=1e-3)


def test_collinear_and_constant_columns_without_a_penalty():
    x = np.column_stack([X[:, 0], 2 * X[:, 0], np.full(60, 3.3)])
    assert_allclose(ridge(x, Y, penalty=0.0)(x), np.polyval(np.polyfit(X[:, 0], Y, 1), X[:, 0]), atol=1e-4)


def test_the_path_equals_separate_fits_and_so_does_its_gradient():
    penalties, prior = np.logspace(-4, 3, 8), ridge(X, Y)
    path = ridge_path(X, Y, W, penalties, prior)
    for index, penalty in enumerate(penalties):
        assert_allclose(path.coef[index], ridge(X, Y, W, penalty, prior).coef, atol=1e-4)
    gradients = [
        jax.jit(jax.grad(lambda w: ridge_path(X, Y, w, penalties).coef[3].sum()))(W),
        jax.jit(jax.grad(lambda w: ridge(X, Y, w, penalties[3]).coef.sum()))(W),
    ]
    assert_allclose(*gradients, atol=1e-4)


def test_a_feature_map_applies_when_fitting_and_predicting():
    model = ridge(X[:, 0], X[:, 0] ** 2, penalty=0.0, features=lambda x: x ** np.array([1, 2]))
    assert_allclose(model([3.0, -4.0]), [9, 16], rtol=1e-4)


@pytest.mark.parametrize("radius", [0.3, 100.0])
def test_the_constrained_form_matches_a_general_solver(radius):
    best = optimize.minimize(
        lambda change: np.mean(W * (Y - X[:, 0] - DESIGN @ change) ** 2),
        np.zeros(4),
        constraints={"type": "ineq", "fun": lambda change: radius**2 - change @ change},
        tol=1e-12,
    )
    assert_allclose(ridge(X, Y, W, prior=first_column, radius=radius)(X), X[:, 0] + DESIGN @ best.x, atol=1e-3)


def first_column(x):
    return x[:, 0]


def test_the_norm_grows_with_the_radius_at_rate_one():
    rate = jax.jit(jax.grad(lambda radius: jax.numpy.linalg.norm(ridge(X, Y, W, radius=radius).coef)))
    assert rate(0.3) == pytest.approx(1, abs=1e-3)
    assert rate(100.0) == 0


def test_many_rows_are_streamed_to_the_same_answer():
    x, y, weights = labelled(10_000)
    assert_allclose(ridge(x, y, weights, 1e-3).coef, Ridge(alpha=10.0).fit(x, y, weights).coef_, atol=1e-4)


def test_single_rows_can_be_vmapped():
    model = ridge(X, Y)
    assert_allclose(jax.vmap(model)(X), model(X), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[:-1]}, "y has shape"),
        ({"y": np.where(Y > 2, np.nan, Y)}, "y has NaN"),
        ({"weights": -W}, "weights has negative"),
        ({"weights": 0 * W}, "weights are all zero"),
        ({"weights": W[:5]}, "weights has shape"),
        ({"penalty": -1.0}, "penalty is -1"),
        ({"penalty": [1.0, 2.0]}, "penalty has shape"),
        ({"mask": np.zeros(60, bool)}, "mask keeps too few"),
        ({"mask": np.arange(60)}, "mask has values other than"),
        ({"prior": Y}, "prior is a ndarray"),
        ({"prior": lambda x: x}, r"prior\(x\) has shape"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ridge(**({"x": X, "y": Y} | options))


@pytest.mark.parametrize(("rows", "message"), [(X[:, :2], "3 columns"), (X * np.nan, "x_new has NaN")])
def test_bad_new_rows_are_named(rows, message):
    with pytest.raises(ValueError, match=message):
        ridge(X, Y)(rows)
