"""The options that `mlp` and `weights.neural` share, checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from drjax._base.programs import run
from drjax._inputs.checks import Checks, count
from drjax._networks.adapters import Adapter, adapt, is_module
from drjax._networks.training import Training
from drjax.typing import Network, Scalar

if TYPE_CHECKING:
    import optax  # slow to import

_TEST_ROWS = 8


def has_own_network(options: dict[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("network", "apply", "params"))


def _treats_rows_alone(network: Adapter, x: Array) -> Array:
    """Whether the first rows' scores stay the same when the others change."""
    half = len(x) // 2
    first, second = jax.lax.map(network, jnp.stack([x, x.at[half:].multiply(3)]))[:, :half]
    return ~(abs(first - second).max() > 1e-3 * abs(first).max())


def _check_network(checks: Checks, network: Adapter, x: np.ndarray) -> None:
    rows = f"rows of shape {network.row_shape or x.shape[1:]}"
    if not jax.tree.leaves(network.params):
        raise ValueError("The network has no floating-point parameters to train. Pass them as arrays.")
    try:
        scores = jax.eval_shape(Adapter.__call__, network, x)
        independent = run(_treats_rows_alone, network, x)
    except Exception as error:  # whatever the caller's code raises
        raise ValueError(f"The network failed on {rows}. Match its input to them. It said: {error}") from error
    if scores.shape[:1] != (len(x),):
        raise ValueError(f"The network gave shape {scores.shape} for {len(x)} {rows}. Return scores for each row.")
    checks.require(
        independent,
        "The network's score for a row depends on the other rows of its batch. Use running statistics, as the batch "
        "normalisation of Flax NNX and Equinox does.",
    )


@dataclass(frozen=True)
class NetworkOptions:
    """Which network to train and how, as `mlp` documents them."""

    hidden: Sequence[int]
    network: Network | None
    apply: Callable[..., Array] | None
    params: PyTree | None
    optimizer: "optax.GradientTransformation | None"
    learning_rate: Scalar
    steps: int
    batch_size: int

    @property
    def has_own_network(self) -> bool:
        return self.network is not None or self.apply is not None or self.params is not None

    def _callers_network(self, row_shape: tuple[int, ...]) -> Adapter | None:
        if self.network is not None:
            remedy = "Pass either a Flax NNX or Equinox module as network, or apply and params."
            if not is_module(self.network):
                raise ValueError(f"network is a {type(self.network).__name__}. {remedy}")
            if self.apply is not None or self.params is not None:
                raise ValueError(f"apply or params is given too. {remedy}")
            return adapt(self.network, None, row_shape)
        if self.apply is None and self.params is None:
            return None
        if self.params is None or not callable(self.apply):
            raise ValueError(
                "apply and params go together. Pass a function and its parameters, or a module as network."
            )
        return adapt(self.params, self.apply, row_shape)

    def check_training(
        self, checks: Checks, number: Callable[..., Any], cells: int, row_shape: tuple[int, ...], dtype: np.dtype
    ) -> Training:
        """For rows of this many `cells`, shape and type. `number` checks a numeric option."""
        network = self._callers_network(row_shape)
        if network is not None:
            test_rows = np.sin(np.arange(_TEST_ROWS * cells, dtype=dtype)).reshape(_TEST_ROWS, cells)
            _check_network(checks, network, test_rows)
        return Training(
            network,
            number("learning_rate", self.learning_rate, above=0),
            self.optimizer,
            tuple(count("hidden", width) for width in self.hidden),
            count("steps", self.steps),
            count("batch_size", self.batch_size),
        )
