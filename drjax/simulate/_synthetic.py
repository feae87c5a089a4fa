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
from drjax.typing import Key, Scalar, Vector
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
    shift, width, noise = (jnp.asarray(setting, tight.dtype) for setting in (shift, width, noise))
    shifted = shift + width * tight
    x = shifted if narrow_source else broad
    x_target = broad if narrow_source else shifted
    y = x**3 - x + noise * errors[0]
    y_target = x_target**3 - x_target + noise * errors[1]
    return x, y, x_target, y_target


def _generate(key: Array, setting: tuple[Array, Array], **options: Any) -> tuple[Array, ...]:
    return synthetic_data(key, *setting, **options)


def _compare(trial: tuple[Array, ...], degree: int) -> tuple[Array, ...]:
    """m_eff, and the target's root mean squared error for the unweighted, weighted and doubly robust fits."""
    x, y, x_target, y_target = trial
    weights = kliep(x, x_target).values

    def powers(rows: Array) -> Array:
        return jnp.stack([rows**power for power in range(1, degree + 1)], axis=1)

    features = powers(x)
    target_features = powers(x_target)
    # The last fit holds nothing out.
    held = np.arange(len(y)) % FOLDS == np.arange(FOLDS + 1)[:, None]
    # The floor keeps a fold from having no weight at all.
    weights = weights + 1e-6

    def tuned(weights: Array, priors: Any = None) -> Any:
        """Each fold's model, at the penalty whose held-out loss is least."""
        paths = jax.vmap(lambda held, prior: ridge_path(features, y, weights, PENALTIES, prior, ~held))(held, priors)
        predictions = paths.coef @ features.T + paths.intercept[..., None]
        held_out_errors = ((predictions - y) ** 2 * held[:, None]).sum(axis=0)
        return jax.vmap(take, (0, None))(paths, jnp.argmin(held_out_errors @ weights))

    baselines = jax.vmap(tuned)(jnp.stack([jnp.ones_like(y), weights]))
    unweighted = take(baselines, 0)
    weighted = take(baselines, 1)
    doubly_robust = tuned(weights, priors=unweighted)

    def target_error(models: Any) -> Array:
        return jnp.sqrt(losses.squared(y_target, take(models, FOLDS)(target_features)).mean())

    return effective_rows(weights), target_error(unweighted), target_error(weighted), target_error(doubly_robust)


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
    if widths.ndim == 0:
        widths = namespace(widths).full(len(shifts), widths)
    widths = checks.vector("widths", widths, len(shifts))
    checks.require(widths > 0, "widths has values that aren't positive. Pass standard deviations.")
    generate = bind(_generate, noise=reading.noise, narrow=reading.narrow, rows=count("rows", rows, FOLDS))
    compare = bind(_compare, degree=count("degree", reading.degree))
    options.setdefault("threads", min(os.cpu_count() or 1, 16))
    size, unweighted, weighted, corrected = sweep(
        key, generate, compare, (shifts, widths.astype(shifts.dtype)), trials, **options
    )
    return SyntheticSweep(size, unweighted, weighted, corrected, rows)
