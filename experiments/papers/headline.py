"""The synthetic curve, its exact theory and the paper's bounds, all from one sweep.

Both samples are cut off at ±3, so the narrow target's true weights are bounded, and the loss is ½ min(r², 16), which is
Lipschitz and bounded by L = 8. The model is a cubic with every coefficient penalised, and the weights are PRM's. The
penalties are tuned as in the paper, but on a second draw of the labels' noise, so each fit is linear in its labels.
"""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import truncnorm

import drjax
from drjax import bounds, learners, weights
from drjax.simulate._synthetic import PENALTIES
from experiments import store
from experiments.papers.synthetic import settings

ROWS, NOISE, EDGE, CAP, DELTA = 300, 0.3, 3.0, 4.0, 0.05
LARGEST_LOSS = CAP**2 / 2
# The size of a ripple that the cubic can't follow. The second is half of the noise.
RIPPLES = {"right": 0.0, "wrong": 0.15}
FITS = ("unweighted", "weighted", "doubly_robust")
_NODES = np.linspace(-EDGE, EDGE, 601)
ridge = partial(learners.ridge, fit_intercept=False)


def features(x: Any) -> jax.Array:
    return jnp.stack([x**power for power in range(4)], axis=-1)


def mean_label(x: Any, ripple: Any) -> jax.Array:
    return x**3 - x + ripple * jnp.sin(3 * x)


def _cut(mean: Any, width: Any) -> tuple[Any, Any]:
    return (-EDGE - mean) / width, (EDGE - mean) / width


def generate(key: jax.Array, setting: tuple[Any, Any]) -> tuple[Any, ...]:
    (shift, width), (first, second, third) = setting, jax.random.split(key, 3)
    x = jax.random.truncated_normal(first, -EDGE, EDGE, (ROWS,))
    x_target = shift + width * jax.random.truncated_normal(second, *_cut(shift, width), (ROWS,))
    return x, x_target, NOISE * jax.random.normal(third, (3, ROWS)), setting


def _bounds(rows: jax.Array, models: list[Any], penalties: list[Any], ripple: Any, setting: Any) -> jax.Array:
    """Theorems 2, 3 and 4. δ is shared out among the penalties that tuning could have chosen."""
    source, target = (truncnorm.pdf(_NODES, *_cut(*own), *own) for own in ((0.0, 1.0), setting))
    best = [
        ridge(features(_NODES), mean_label(_NODES, ripple), own / own.mean(), penalty).coef
        for own, penalty in zip((source, target), penalties, strict=False)
    ]
    nu_q, nu_p = (
        jnp.maximum(*map(jnp.linalg.norm, (own, model.coef))) for own, model in zip(best, models, strict=False)
    )
    sizes = {"m": ROWS, "trace": (rows**2).sum(), "lipschitz": LARGEST_LOSS, "delta": DELTA / len(PENALTIES) ** 2}
    shared = sizes | {
        "eta": (target / source).max(),
        "gamma": weights.prm_penalty(ROWS, constant=0.01),
        "kappa": jnp.linalg.norm(features(EDGE)),
    }
    nu_prime = bounds.doubly_robust_radius(
        nu_dr=jnp.linalg.norm(best[1] - best[0]), nu=nu_q, penalty=penalties[0], **sizes
    )
    found = (
        bounds.unweighted_risk(**sizes, nu=nu_q, epsilon=jnp.trapezoid(abs(target - source), _NODES)),
        bounds.prm_weighted_risk(**shared, nu=nu_p, penalty=penalties[1]),
        bounds.prm_doubly_robust_risk(
            **shared, nu=nu_prime, penalty=penalties[2], prior_norm=jnp.linalg.norm(rows @ models[0].coef)
        ),
    )
    return jnp.stack([own.total for own in found])


def compare(sample: tuple[Any, ...]) -> dict[str, jax.Array]:
    """For each ripple and each fit: the measured and the exact excess loss, and the bound."""
    x, x_target, (noise, tuning_noise, target_noise), setting = sample
    ratio, rows, target_rows = weights.prm(x, x_target).values + 1e-6, features(x), features(x_target)

    def with_ripple(ripple: jax.Array) -> dict[str, jax.Array]:
        mean, target_mean = mean_label(x, ripple), mean_label(x_target, ripple)

        def tuned(learner: Any, weights: Any) -> Any:
            return drjax.search(learner, rows, mean + tuning_noise, weights, {"penalty": PENALTIES}).best["penalty"]

        penalties = list(jax.vmap(partial(tuned, ridge))(jnp.stack([jnp.ones(ROWS), ratio])))
        corrected = drjax.doubly_robust(partial(ridge, penalty=penalties[0]), ridge)
        penalties.append(tuned(corrected, ratio))
        three: list[Any] = [ridge, ridge, corrected]
        models = [
            learner(rows, mean + noise, own, penalty)
            for learner, own, penalty in zip(three, (None, ratio, ratio), penalties, strict=True)
        ]
        exact = bounds.ridge_errors(
            rows,
            mean,
            target_rows,
            target_mean,
            ratio,
            NOISE,
            *penalties[::2],
            weighted_penalty=penalties[1],
            fit_intercept=False,
        )
        squares = (target_mean + target_noise - jnp.stack([model(target_rows) for model in models])) ** 2
        return {
            "measured": (jnp.minimum(squares, CAP**2) - target_noise**2).mean(axis=1) / 2,
            "exact": jnp.stack([own.total for own in exact]) / 2,
            "bound": _bounds(rows, models, penalties, ripple, setting),
            "capped": (squares > CAP**2).mean(axis=1),
        }

    found = jax.lax.map(with_ripple, jnp.array(list(RIPPLES.values())))
    return found | {"share": drjax.effective_sample_size(ratio) / ROWS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    store.use_all_cores()
    found = jax.device_get(
        drjax.simulate.sweep(jax.random.key(0), generate, compare, settings(0.3), parser.parse_args().trials)
    )
    store.save("headline", found)
    for index, name in enumerate(RIPPLES):
        measured, exact, bound = (found[part][:, :, index] for part in ("measured", "exact", "bound"))
        gaps = (measured - exact).mean(axis=1) / (measured - exact).std(axis=1) * measured.shape[1] ** 0.5
        columns = (
            found["share"].mean(axis=1),
            1e3 * measured.mean(axis=1),
            abs(gaps).max(axis=1),
            np.log10(bound.min(axis=(1, 2))),
        )
        header = [
            "m_eff/m",
            *(f"1000 × {fit}" for fit in FITS),
            "largest gap to the theory, in standard errors",
            "log₁₀ least bound",
        ]
        store.report(f"headline-{name}", header, np.column_stack(columns).astype(float).tolist())
    print(f"The cap binds on {found['capped'].mean():.1e} of the target rows.")


if __name__ == "__main__":
    main()
