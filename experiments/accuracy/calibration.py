"""Does the shift test keep its level? `harm` measures the coverage of the risk intervals."""

from typing import Any

import jax
import numpy as np

import drjax
from experiments import store


def unshifted(key: jax.Array, _: Any) -> jax.Array:
    return jax.random.exponential(key, (2, 200, 5))


def p_value(samples: jax.Array) -> jax.Array:
    return drjax.diagnostics.shift_test(samples[0], samples[1]).p_value


def main() -> None:
    p_values = drjax.simulate.sweep(jax.random.key(0), unshifted, p_value, [0], 2000)
    store.report(
        "shift-test", ["unshifted trials", "rejected at 5%"], [[p_values.size, float(np.mean(p_values <= 0.05))]]
    )


if __name__ == "__main__":
    main()
