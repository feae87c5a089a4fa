"""The options that `mlp` and `weights.neural` share, checked."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from drjax._base.programs import run
from drjax._inputs.checks import Checks, count
from drjax._networks.adapters import Network, adapt, is_module
from drjax._networks.training import Training

_PROBES = 8


def has_own_network(options: dict[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("network", "apply", "params"))


def _treats_rows_alone(network: Network, x: Array) -> Array:
    """Whether the first rows' scores stay the same when the others change."""
    half = len(x) // 2
    first, second = jax.lax.map(network, jnp.stack([x, x.at[half:].multiply(3)]))[:, :half]
    return ~(abs(first - second).max() > 1e-3 * abs(first).max())


def _check_network(checks: Checks, network: Network, x: np.ndarray) -> None:
    rows = f"rows of shape {network.row_shape or x.shape[1:]}"
    if not jax.tree.leaves(network.params):
        raise ValueError("The network has no floating-point parameters to train. Pass them as arrays.")
    try:
        scores, independent = jax.eval_shape(Network.__call__, network, x), run(_treats_rows_alone, network, x)
    except Exception as error:  # whatever the caller's code raises
        raise ValueError(f"The network failed on {rows}. Match its input to them. It said: {error}") from error
    if scores.shape[:1] != (len(x),):
        raise ValueError(f"The network gave shape {scores.shape} for {len(x)} {rows}. Return scores for each row.")
    checks.require(
        independent,
        "The network's score for a row depends on the other rows of its batch. Use running statistics, as the batch "
        "normalisation of Flax NNX and Equinox does.",
    )


def check_training(
    checks: Checks,
    number: Callable[..., Any],
    like: tuple[int, tuple[int, ...], Any],
    *,
    hidden: Sequence[int],
    network: Any,
    apply: Any,
    params: Any,
    optimizer: Any,
    learning_rate: Any,
    steps: int,
    batch_size: int,
) -> Training:
    """`like` is the rows' number of cells, their own shape and their type."""
    if network is not None and (not is_module(network) or apply is not None or params is not None):
        found = f"network is a {type(network).__name__}" if not is_module(network) else "apply or params is given too"
        raise ValueError(f"{found}. Pass either a Flax NNX or Equinox module as network, or apply and params.")
    if (apply is None) != (params is None) or not (apply is None or callable(apply)):
        raise ValueError("apply and params go together. Pass a function and its parameters, or a module as network.")
    own, (cells, row_shape, dtype) = None, like
    if network is not None or apply is not None:
        own = adapt(params if network is None else network, apply, row_shape)
        _check_network(checks, own, np.sin(np.arange(_PROBES * cells, dtype=dtype)).reshape(_PROBES, cells))
    return Training(
        own,
        number("learning_rate", learning_rate, above=0),
        optimizer,
        tuple(count("hidden", width) for width in hidden),
        count("steps", steps),
        count("batch_size", batch_size),
    )
