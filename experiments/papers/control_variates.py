"""Kouw and Loog's experiments: the risk estimators' variance, and the target risk of the penalty that each selects."""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy import stats

import drjax
from drjax import risk
from drjax._base.pytrees import bind
from drjax._validation.callers import CallersLearner
from drjax._validation.cross_validation import estimate_risk
from drjax._validation.held_out import held_out
from experiments import store

NODES, MASSES = np.polynomial.hermite_e.hermegauss(60)
MASSES = MASSES / MASSES.sum()
DEVIATIONS = [0.25, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3]
PENALTIES = np.logspace(-3, 2, 11)
ESTIMATORS = ("importance_weighted", "control_variate")  # self-normalising scales all penalties' risks alike
SLOPE = np.pi**-0.5  # the best line for the source


def line_loss(x: Any, y: Any) -> Any:
    return (y - SLOPE * x) ** 2


def line_trial(key: jax.Array, deviation: Any) -> tuple[jax.Array, ...]:
    """40 source rows from N(0, 1) with p(y | x) = Φ(yx), and their true weights to N(0, deviation²)."""
    x, noise = jax.random.normal(key, (2, 40))
    return x[:, None], jnp.sign(x + noise), norm.pdf(x, scale=deviation) / norm.pdf(x), deviation


def variance_trial(key: jax.Array, deviation: Any) -> dict[str, jax.Array]:
    source_key, target_key = jax.random.split(key)
    x, y, weights, _ = line_trial(source_key, deviation)
    z, noise = jax.random.normal(target_key, (2, 40))
    found = {name: getattr(risk, name)(line_loss(x[:, 0], y), weights).value for name in ESTIMATORS}
    # How much the control variate gains depends on the loss, so a noiseless one is measured too.
    found |= {f"{name}, smooth": getattr(risk, name)(1 + x[:, 0] ** 2, weights).value for name in ESTIMATORS}
    return found | {"target": line_loss(deviation * z, jnp.sign(deviation * z + noise)).mean()}


def formulas(deviation: float) -> tuple[float, dict[str, Any]]:
    """The true risk, and the slides' three variances by the trapezium rule."""
    grid = np.linspace(-30, 30, 6001)
    x, y = np.tile(grid, 2), np.repeat([-1, 1], len(grid))
    source, target = (stats.norm.pdf(x, scale=scale) * stats.norm.cdf(x * y) for scale in (1, deviation))
    losses, weights = line_loss(x, y), np.exp(x**2 / 2 * (1 - deviation**-2)) / deviation
    return losses @ target / target.sum(), {
        "target": risk.target_variance(losses, 40, probabilities=target),
        "importance_weighted": risk.importance_weighted_variance(losses, weights, 40, probabilities=source),
        "control_variate": risk.control_variate_variance(losses, weights, 40, probabilities=source),
    }


def variances(repeats: int) -> dict[str, Any]:
    found = drjax.simulate.sweep(jax.random.key(0), variance_trial, lambda values: values, DEVIATIONS, repeats)
    truths, by_formula = zip(*map(formulas, DEVIATIONS), strict=True)
    simulated = {
        name: np.mean((values.T - (1 + np.square(DEVIATIONS) if "smooth" in name else np.array(truths))) ** 2, axis=0)
        for name, values in found.items()
    }
    formula = {name: store.column(by_formula, name) for name in by_formula[0]}
    table = [
        DEVIATIONS,
        *(simulated[name] / formula[name] for name in formula),
        *(simulated[f"control_variate{loss}"] / simulated[f"importance_weighted{loss}"] for loss in ("", ", smooth")),
    ]
    header = [
        "target deviation",
        *(f"{name}: simulated / formula" for name in formula),
        "control variate / plain",
        "for the loss 1 + x²",
    ]
    store.report("variances", header, np.transpose(table).tolist())
    return {"deviations": DEVIATIONS, "simulated": simulated, "formula": formula}


def line_target(deviation: Any) -> tuple[jax.Array, jax.Array, np.ndarray]:
    """Quadrature rows of the target, the chance of y = 1 at each, and their masses."""
    return deviation * NODES[:, None], norm.cdf(deviation * NODES), MASSES


def plane_chance(x: Any) -> jax.Array:
    return norm.cdf(-2 * x).prod(axis=1)


def plane_trial(key: jax.Array, variance: Any) -> tuple[jax.Array, ...]:
    """50 source rows from N((−1, 0), variance · I), and their true weights to N(0, I)."""
    x_key, y_key = jax.random.split(key)
    z = jax.random.normal(x_key, (50, 2))
    x = np.array([-1, 0]) + variance**0.5 * z
    y = jnp.where(jax.random.bernoulli(y_key, plane_chance(x)), 1.0, -1.0)
    return x, y, variance * jnp.exp((z**2 - x**2).sum(axis=1) / 2), variance


def plane_target(_: Any) -> tuple[np.ndarray, jax.Array, np.ndarray]:
    rows = np.stack(np.meshgrid(NODES, NODES), axis=-1).reshape(-1, 2)
    return rows, plane_chance(rows), np.outer(MASSES, MASSES).ravel()


def select(trial: tuple[jax.Array, ...], target: Any, folds: int) -> dict[str, jax.Array]:
    """The target risk of weighted ridge at the penalty that each estimator picks, and at the best one."""
    x, y, weights, setting = trial
    held, grid = drjax.folds.plain(len(x), folds), {"penalty": jnp.asarray(PENALTIES, x.dtype)}
    ridge = CallersLearner(bind(drjax.learners.ridge), (), True)
    losses = held_out(ridge, x, y, weights, jnp.ones(len(x), bool), held, None, grid, "squared").losses
    path = drjax.learners.ridge_path(x, y, weights, PENALTIES)
    rows, chance, masses = target(setting)
    design, coef = jnp.column_stack([rows, jnp.ones(len(rows))]), jnp.column_stack([path.coef, path.intercept])
    second_moment, correlation = (design.T * masses) @ design, (masses * (2 * chance - 1)) @ design
    risks = 1 - 2 * coef @ correlation + (coef @ second_moment * coef).sum(axis=1)
    picks = {
        name: jax.vmap(partial(estimate_risk, name, weights=weights, folds=held))(losses)[0].argmin()
        for name in ESTIMATORS
    }
    return {name: risks[pick] for name, pick in picks.items()} | {"best": risks.min(), "spread": weights.var()}


def selections(name: str, generate: Any, estimate: Any, settings: Any, labels: Any, repeats: int) -> dict[str, Any]:
    found = jax.tree.map(np.asarray, drjax.simulate.sweep(jax.random.key(1), generate, estimate, settings, repeats))
    tenth = np.argsort(found.pop("spread"), axis=1)[:, -repeats // 10 :]
    parts = {
        "all": found,
        "tenth": {method: np.take_along_axis(risks, tenth, axis=1) for method, risks in found.items()},
    }
    summary = {
        part: {method: [own.mean(axis=1), own.std(axis=1) / own.shape[1] ** 0.5] for method, own in risks.items()}
        for part, risks in parts.items()
    }
    columns = {f"{method}, {part}": own[0] for part, risks in summary.items() for method, own in risks.items()}
    store.report(f"selection-{name}", ["variance", *columns], np.transpose([labels, *columns.values()]).tolist())
    return summary | {"variances": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100_000)
    repeats = parser.parse_args().repeats
    store.use_all_cores()
    store.save("variances", variances(repeats))
    wide, narrow = 2.0 ** np.arange(-3, 3), np.array([0.5, 0.6, 0.75, 1.0])
    line = selections("line", line_trial, partial(select, target=line_target, folds=2), np.sqrt(wide), wide, repeats)
    plane = selections("plane", plane_trial, partial(select, target=plane_target, folds=5), narrow, narrow, repeats)
    store.save("selections", {"line": line, "plane": plane})


if __name__ == "__main__":
    main()
