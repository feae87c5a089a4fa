"""The paper's synthetic experiment, y = −x + x³ + noise (Equation 16), under each reading of its text."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax import losses
from drjax._base.arithmetic import effective_rows
from drjax._base.pytrees import bind, pytree, static, take
from drjax._inputs.arrays import as_array, float_type, namespace
from drjax._inputs.checks import Checks, choice, count
from drjax.learners import ridge_path
from drjax.simulate._sweep import sweep
from drjax.typing import (
    Key,
    Scalar,
    Vector,
)
from drjax.weights import kliep

PENALTIES = np.logspace(-6, 2, 9)
FOLDS = 5


class Reading(NamedTuple):
    """Which sample is N(shift, width²) while the other is N(0, 1), the model's degree, and the noise's deviation."""

    narrow: str
    degree: int
    width: float = 0.3
    noise: float = 0.3


READINGS = {
    "matching": Reading("target", 3),
    "literal": Reading("source", 1),
    "literal_variance": Reading("source", 1, 0.3**0.5, 0.3**0.5),
    "literal_cubic": Reading("source", 3),
    "matching_line": Reading("target", 1),
}


@pytree
class SyntheticSweep:
    """m_eff, and each estimator's root mean squared error on the target, all of shape (shifts, trials); and m."""

    effective_sample_size: Array
    unweighted: Array
    weighted: Array
    doubly_robust: Array
    rows: int = static()


def synthetic_data(
    key: Key, shift: Scalar, width: Scalar = 0.3, noise: Scalar = 0.3, narrow: str = "target", rows: int = 300
) -> tuple[Array, Array, Array, Array]:
    """One trial's x, y, x_target and y_target."""
    narrow_source = choice("narrow", narrow, {"source": True, "target": False})
    broad, tight, *errors = jax.random.normal(key, (4, rows), jnp.result_type(shift, float))
    x, x_target = (shift + width * tight, broad) if narrow_source else (broad, shift + width * tight)
    return x, x**3 - x + noise * errors[0], x_target, x_target**3 - x_target + noise * errors[1]


def _generate(key: Array, setting: tuple[Array, Array], **options: Any) -> tuple[Array, ...]:
    return synthetic_data(key, *setting, **options)


def _compare(trial: tuple[Array, ...], degree: int) -> tuple[Array, ...]:
    x, y, x_target, y_target = trial
    weights = kliep(x, x_target).values
    features, target_features = (
        jnp.stack([rows**power for power in range(1, degree + 1)], axis=1) for rows in (x, x_target)
    )
    # The last fit holds nothing out. The floor keeps a fold from having no weight at all.
    held, weights = np.arange(len(y)) % FOLDS == np.arange(FOLDS + 1)[:, None], weights + 1e-6

    def tuned(weights: Array, priors: Any = None) -> Any:
        """Each fold's model, at the penalty whose held-out loss is least."""
        paths = jax.vmap(lambda held, prior: ridge_path(features, y, weights, PENALTIES, prior, ~held))(held, priors)
        errors = ((paths.coef @ features.T + paths.intercept[..., None] - y) ** 2 * held[:, None]).sum(axis=0)
        return jax.vmap(take, (0, None))(paths, jnp.argmin(errors @ weights))

    baselines = jax.vmap(tuned)(jnp.stack([jnp.ones_like(y), weights]))
    models = take(baselines, 0), take(baselines, 1), tuned(weights, take(baselines, 0))
    errors = (losses.squared(y_target, take(model, FOLDS)(target_features)).mean() for model in models)
    return effective_rows(weights), *map(jnp.sqrt, errors)


def synthetic_sweep(
    key: Key | None,
    shifts: Vector,
    trials: int = 30,
    *,
    reading: str | Reading = "matching",
    widths: Scalar | Vector | None = None,
    rows: int = 300,
    **options: Any,
) -> SyntheticSweep:
    """Compare the unweighted, weighted and doubly robust fits as the shift grows, as in the paper's Figure 3.

    Each trial draws `rows` source and target rows, estimates KLIEP weights over 5 bandwidths, and tunes three ridge
    fits over 9 penalties by 5 folds.

    Args:
        shifts: The narrow sample's means.
        reading: A name in `READINGS`, or your own `Reading`. "matching" (narrow target, cubic features) has the paper's
            shape; "literal" (narrow source, a straight line) follows its words.
        widths: The narrow sample's standard deviation, one for each shift, in place of the reading's.
        options: Those of `sweep`, but `threads` is one per core by default.
    """
    checks = Checks()
    reading = reading if isinstance(reading, Reading) else choice("reading", reading, READINGS)
    shifts = checks.vector("shifts", as_array("shifts", shifts).reshape(-1))
    shifts = shifts.astype(float_type(shifts))
    widths = as_array("widths", reading.width if widths is None else widths)
    widths = checks.vector(
        "widths", namespace(widths).full(len(shifts), widths) if widths.ndim == 0 else widths, len(shifts)
    )
    checks.require(widths > 0, "widths has values that aren't positive. Pass standard deviations.")
    generate = bind(_generate, noise=reading.noise, narrow=reading.narrow, rows=count("rows", rows, FOLDS))
    compare = bind(_compare, degree=count("degree", reading.degree))
    options.setdefault("threads", min(os.cpu_count() or 1, 16))
    size, unweighted, weighted, corrected = sweep(
        key, generate, compare, (shifts, widths.astype(shifts.dtype)), trials, **options
    )
    return SyntheticSweep(size, unweighted, weighted, corrected, rows)
