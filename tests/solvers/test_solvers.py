import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import drjax
from drjax.solvers import _linalg as linalg
from drjax.solvers import newton, project_box_sum, projected_gradient
from drjax.solvers._projected_gradient import Quadratic, minimize_quadratic
from tests.samples import directional_derivative


@pytest.mark.parametrize("seed", range(30))
def test_projection_matches_root_finding(seed):
    rng = np.random.default_rng(seed)
    point, lower = rng.normal(size=20) * 10 ** rng.uniform(-2, 2), -rng.exponential(size=20)
    upper = lower + rng.exponential(size=20) * (rng.random(20) > 0.2)
    total = lower.sum() + rng.random() * (upper - lower).sum()
    shift = optimize.brentq(lambda t: np.clip(point - t, lower, upper).sum() - total, -1e4, 1e4, xtol=1e-12)
    assert_allclose(project_box_sum(point, lower, upper, total), np.clip(point - shift, lower, upper), atol=1e-4)


def test_projection_at_the_edges_of_feasibility():
    point = np.linspace(-3, 3, 20)
    assert_allclose(project_box_sum(point, 0.0, 1.0, 20.0), 1, atol=1e-5)
    assert_allclose(project_box_sum(point, -np.inf, np.inf, 20.0), point + 1, atol=1e-5)
    with pytest.raises(ValueError, match="total is out of the bounds' reach"):
        project_box_sum(point, 0.0, 1.0, 21.0)
    assert np.isnan(jax.jit(project_box_sum)(point, 0.0, 1.0, 21.0)).all()


def test_projection_gradients(x64):
    def total(step):
        return (
            project_box_sum(jnp.linspace(-3, 3, 20) * (1 + step), -step, 1 + 2 * step, 8 + step) @ jnp.arange(20.0) ** 2
        )

    assert_allclose(jax.grad(total)(0.01), directional_derivative(total, 0.01, 1.0), rtol=1e-6)


def quadratic(seed, rank):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(20, rank))
    return root @ root.T, 5 * rng.normal(size=20)


@pytest.mark.parametrize(("seed", "rank"), [(0, 30), (1, 30), (2, 5), (3, 5), (4, 0)])
def test_projected_gradient_matches_a_general_solver(x64, seed, rank):
    matrix, linear = quadratic(seed, rank)

    def objective(x):
        return x @ matrix @ x / 2 + linear @ x

    constraint = optimize.LinearConstraint(np.ones(20), 3, 3)
    best = optimize.minimize(objective, np.zeros(20), bounds=[(-0.2, 1)] * 20, constraints=constraint, tol=1e-12)
    solution, info = projected_gradient(jax.tree_util.Partial(jnp.dot, matrix), linear, -0.2, 1.0, 3.0)
    assert info.converged
    assert objective(solution) == pytest.approx(best.fun, abs=1e-7)


def test_projected_gradient_differentiates_through_the_matrix_and_the_constraints(x64):
    matrix, linear = quadratic(0, 30)

    @jax.jit
    def total(step):
        x, _ = projected_gradient(
            lambda x: matrix @ x + step * x, linear + step * matrix[0], -step, 0.5 + step, 3 + step, tol=1e-13
        )
        return x @ jnp.arange(20.0)

    assert_allclose(jax.grad(total)(0.1), directional_derivative(total, 0.1, 1.0, 1e-4), rtol=1e-4)


def test_projected_gradient_reports_running_out_of_steps():
    matrix, linear = quadratic(0, 30)
    with pytest.warns(drjax.ConvergenceWarning, match="after 2 steps"):
        assert not projected_gradient(lambda x: matrix @ x, linear, -1.0, 1.0, 0.0, max_steps=2)[1].converged


def test_newton_damps_steps_that_would_diverge():
    def evaluate(x):
        def value(x):
            return jnp.logaddexp(0, x - 8).sum() - 0.3 * x.sum()

        return value(x), jax.grad(value)(x), jax.hessian(value)(x)

    solution, info = newton(evaluate, jnp.zeros(1))
    assert info.converged
    assert solution[0] == pytest.approx(8 + special.logit(0.3), abs=1e-4)


def test_newton_turns_to_the_exact_hessian_if_a_rough_one_stalls():
    def evaluate(x, curvature=(1.0, 1.0)):
        return ((x - 1) ** 2).sum() / 2, x - 1, jnp.diag(jnp.array(curvature))

    solution, info = newton(evaluate, jnp.array([5.0, 3.0]), rough=lambda x: evaluate(x, (1.0, 1e-4)))
    assert info.converged
    assert 16 < info.steps < 30
    assert_allclose(solution, 1, atol=1e-5)


def test_batched_factorisations_match_numpy_and_reach_lapack_in_small_batches():
    """A large batch would be split over XLA's own threads, where two at once can hang."""
    roots = np.random.default_rng(0).normal(size=(3, 7, 30, 60)).astype(np.float32)
    matrices = roots @ roots.mT

    def factorise(matrix):
        return linalg.solve_positive(matrix, matrix[0]), linalg.solve(matrix, matrix[1]), linalg.eigh(matrix)[0]

    batched = jax.jit(jax.vmap(jax.vmap(factorise)))
    first, second, spectrum = batched(matrices)
    assert_allclose(np.stack([first, second], axis=2), np.broadcast_to(np.eye(30)[:2], (3, 7, 2, 30)), atol=1e-4)
    assert_allclose(spectrum, np.linalg.eigvalsh(matrices), rtol=1e-3)
    calls = [line for line in batched.lower(matrices).compile().as_text().splitlines() if 'target="lapack_' in line]
    assert calls or jax.default_backend() != "cpu"
    assert not [line for line in calls if re.search(r"\[(21|3,7),30,", line)]


@pytest.mark.parametrize("kept", [45, 3], ids=["close", "useless"])
def test_a_rough_product_never_changes_the_solution(kept):
    rng = np.random.default_rng(0)
    basis, spectrum = np.linalg.qr(rng.normal(size=(60, 60)))[0], np.geomspace(1, 1e-3, 60)
    matrix, rough = (jnp.asarray((basis[:, :rank] * spectrum[:rank]) @ basis[:, :rank].T) for rank in (60, kept))
    # A linear term built so that `best` meets the optimality conditions.
    best = np.maximum(rng.normal(size=60), 0)
    linear = 0.1 * (best == 0) - matrix @ best
    box = jnp.zeros(60), jnp.full(60, jnp.inf), jnp.asarray(best.sum())
    problem, start = Quadratic(linear, box, jnp.ones(60)), jnp.full(60, best.mean())
    found, info = minimize_quadratic(
        lambda x: matrix @ x, problem, start, tol=1e-8, max_steps=3000, rough=lambda x: rough @ x
    )
    assert info.converged
    assert_allclose(found, best, atol=2e-3)
