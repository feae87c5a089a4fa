"""The default penalty of kernel mean matching."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from drjax._base.pytrees import take
from drjax._preprocessing.samples import Samples
from drjax.kernels._nystrom import Nystrom
from drjax.solvers._linalg import eigh, weighted_gram

_SEARCH_ROWS = 2048
_PENALTIES = np.geomspace(1, 1e6, 25)  # in units of the features' mean square over the rows
_STEPS_PER_DECADE = 4


def choose_penalty(samples: Samples, features: Nystrom) -> Array:
    """The penalty whose weights, were they unbounded, have the least estimated squared error (Stein's estimate).

    Along eigenvector j of the features' covariance on the source, let sⱼ be the variance, and dⱼ the gap between the
    samples' means. The coefficient of w − 1 is dⱼ / (sⱼ + penalty), so that up to a constant

        squared error = Σ sⱼ dⱼ² / (sⱼ + penalty)² − 2 (dⱼ² − var dⱼ) / (sⱼ + penalty).
    """
    source, target = lax.stop_gradient(samples.heads(_SEARCH_ROWS))
    features = lax.stop_gradient(features)
    all_rows = lax.stop_gradient(samples.sizes[0])
    rows = source.size
    on_source, on_target = jnp.split(features(jnp.concatenate([source.x, target.x])), [len(source.x)])
    source_mean = source.weights @ on_source
    target_mean = target.weights @ on_target
    spectrum, directions = eigh(weighted_gram(on_source - source_mean, source.weights))
    spectrum = jnp.maximum(spectrum, 0)
    target_variance = target.weights @ ((on_target - target_mean) @ directions) ** 2
    # Twice the sampling noise, because a penalty that is too small costs far more than one too large.
    noise = 2 * (target_variance / target.size + jnp.maximum(spectrum, target_variance) / rows)
    squared_gaps = ((target_mean - source_mean) @ directions) ** 2
    mean_square = spectrum.sum() + source_mean @ source_mean + 1e-12
    penalties = _PENALTIES.astype(spectrum.dtype) * mean_square / rows
    damped = spectrum + penalties[:, None]
    errors = (spectrum * squared_gaps / damped**2 - 2 * (squared_gaps - noise) / damped).sum(axis=1)
    best = jnp.argmin(errors)
    # Snapped to a fixed grid, so that the choice is constant under small changes of the rows.
    decades = jnp.log10(take(penalties, best) * jnp.sqrt(rows / all_rows))
    return 10 ** (lax.round(_STEPS_PER_DECADE * decades) / _STEPS_PER_DECADE)
