"""Non-negative coefficients of a likelihood: the problem behind KLIEP and penalised risk minimisation.

Minimise cost·π − Σᵢ wᵢ log(Lπ)ᵢ + ½ πᵀQπ over π ≥ 0, where the rows' weights w sum to 1. With Q = 0 the solution has
cost·π = 1.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from drjax._base.blocks import sum_blocks
from drjax._base.results import Info
from drjax.solvers._implicit import implicit_solution
from drjax.solvers._interior import step_to_boundary
from drjax.solvers._linalg import add_diagonal, cholesky, solve_cholesky, weighted_gram

_INSIDE = 0.03  # the share of the way from the guess to equal coefficients
_FIRST_GAP = 3e-3


def _sum_in_runs(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. Over thousands of equal terms, as discrete columns give, one float32 sum drifts past `tol`."""
    run = next(run for run in range(128, 0, -1) if len(rows) % run == 0)
    return (weights.reshape(-1, 1, run) @ rows.reshape(-1, run, rows.shape[1])).sum(axis=(0, 1))


def solve_mixture(
    likelihoods: Callable[[Array], Array],
    x: Array,
    weights: Array,
    costs: Array,
    quadratic: Array,
    guess: Array,
    *,
    tol: Array,
    max_steps: int,
) -> tuple[Array, Info]:
    """A primal-dual interior-point method that streams the rows. `likelihoods(x)` is L; `tol` is the duality gap.

    A rough `guess` of the solution saves about half of the steps.
    """
    resolution = jnp.maximum(tol, jnp.finfo(costs.dtype).eps)

    def derivatives(mixture: Array) -> tuple[Array, Array]:
        """The gradient, cost − Σᵢ wᵢ Lᵢ / (Lπ)ᵢ + Qπ, and the Hessian, Σᵢ wᵢ LᵢLᵢᵀ / (Lπ)ᵢ² + Q."""

        def block(x: Array, weights: Array) -> tuple[Array, Array]:
            rows = likelihoods(x)
            inverse = 1 / (rows @ mixture)
            return _sum_in_runs(weights * inverse, rows), weighted_gram(rows, weights * inverse**2)

        score, hessian = sum_blocks(block, x, weights)
        return costs - score + quadratic @ mixture, hessian + quadratic

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        mixture, slack, steps, _ = state
        gradient, hessian = derivatives(mixture)
        gap = abs(gradient @ mixture) + jnp.maximum(-gradient.min(), 0)
        factor = cholesky(add_diagonal(hessian, slack / mixture))

        def direction(goal: Array) -> tuple[Array, Array]:
            change = solve_cholesky(factor, goal / mixture - gradient)
            return change, (goal - slack * change) / mixture - slack

        # Mehrotra's rule: see how far a step aimed at zero gets, and aim that much closer.
        change, slack_change = direction(jnp.zeros_like(mixture))
        length = step_to_boundary((mixture, change), (slack, slack_change))
        complementarity = mixture @ slack
        reached = (mixture + length * change) @ (slack + length * slack_change)
        goal = complementarity * jnp.clip(reached / complementarity, 0.1, 1) ** 2
        goal = jnp.maximum(goal, 0.1 * jnp.maximum(resolution, jnp.minimum(gap, complementarity) / 10)) / len(mixture)
        change, slack_change = direction(goal - length * change * slack_change)
        length = (gap > tol) * step_to_boundary((mixture, change))
        mixture = mixture + length * change
        slack = slack + step_to_boundary((slack, slack_change)) * slack_change
        return mixture, slack, steps + 1, gap

    def unfinished(state: tuple[Array, Array, Array, Array]) -> Array:
        _, _, steps, gap = state
        return (gap > tol) & (steps < max_steps)

    def solve(start: Array) -> tuple[Array, Info]:
        state = (start, _FIRST_GAP / len(start) / start, jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, start.dtype))
        mixture, _, steps, gap = lax.while_loop(unfinished, step, state)
        return mixture, Info(gap <= tol, steps, gap)

    start = lax.stop_gradient(guess + _INSIDE * (guess.mean() - guess))
    return implicit_solution(lambda mixture: mixture * derivatives(mixture)[0], solve, start)


def approximate_mixtures(
    likelihoods: Array, weights: Array, costs: Array, quadratic: Array | None, allowed: Array, steps: int
) -> Array:
    """Rough solutions of several problems on the same rows, good enough to rank settings.

    Multiplicative updates with momentum, which need only two matrix products a step. Each row of `weights`, `costs`
    and `allowed` is one problem, whose coefficients are zero wherever they aren't allowed.
    """
    tiny = jnp.finfo(costs.dtype).tiny ** 0.5

    def rescale(mixture: Array) -> tuple[Array, Array]:
        """The best multiple of each row, and the gradient of its cost and penalty."""
        total = (mixture * costs).sum(axis=1, keepdims=True)
        if quadratic is None:
            return mixture / total, costs
        penalty_gradient = mixture @ quadratic
        scale = 2 / (total + jnp.sqrt(total**2 + 4 * (mixture * penalty_gradient).sum(axis=1, keepdims=True)))
        return scale * mixture, costs + scale * penalty_gradient

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mixture, velocity, squared_gradients = state
        mixture, cost_gradient = rescale(mixture)
        score = (weights / (mixture @ likelihoods.T + tiny)) @ likelihoods
        ascent = 2 * (score - cost_gradient) / (score + cost_gradient)
        # Wide kernels make the problem flat, so the step is set by the size of recent gradients.
        squared_gradients = 0.9 * squared_gradients + (mixture * cost_gradient * ascent**2).sum(axis=1, keepdims=True)
        velocity = 0.8 * velocity + 0.7 * ascent * lax.rsqrt(squared_gradients + 1e-8)
        return allowed * (mixture * jnp.exp(jnp.clip(velocity, -2, 2)) + 1e-9), velocity, squared_gradients

    start = allowed / (costs if quadratic is None else jnp.ones_like(costs))
    mixture, _, _ = lax.fori_loop(0, steps, step, (start, jnp.zeros_like(start), jnp.zeros_like(start[:, :1])))
    return rescale(mixture)[0]
