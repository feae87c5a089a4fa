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
_ROUNDING = 1e-6


def choose_penalty(samples: Samples, features: Nystrom) -> Array:
    """The penalty that maximises the evidence (MacKay 1992), were the weights unbounded.

    Along eigenvector j of the features' covariance on the source, let sⱼ be the variance, and zⱼ the z-score of the gap
    between the samples' means. The penalty is a normal prior on w − 1, under which zⱼ ~ N(0, 1 + sⱼ / penalty).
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
    # The right weights give the source the target's variance, so that is the noise in both means.
    noise = (target_variance + _ROUNDING * spectrum.max() + 1e-12) * (1 / target.size + 1 / rows)
    z_squared = ((target_mean - source_mean) @ directions) ** 2 / noise
    mean_square = spectrum.sum() + source_mean @ source_mean + 1e-12
    penalties = _PENALTIES.astype(spectrum.dtype) * mean_square / rows
    variances = 1 + spectrum / penalties[:, None]
    best = jnp.argmin((jnp.log(variances) + z_squared / variances).sum(axis=1))
    # Snapped to a fixed grid, so that the choice is constant under small changes of the rows.
    decades = jnp.log10(take(penalties, best) * jnp.sqrt(rows / all_rows))
    return 10 ** (lax.round(_STEPS_PER_DECADE * decades) / _STEPS_PER_DECADE)
