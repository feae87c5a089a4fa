import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from drjax._base.ordering import sort_order


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_order_is_numpys(dtype, x64):
    rng = np.random.default_rng(0)
    options = np.array([-np.inf, -1e30, -1 - 1e-12, -1, -1e-30, -0.0, 0.0, 1e-30, 1, 1 + 1e-12, np.inf], dtype)
    values, ties = rng.choice(options, (2, 300))
    assert_array_equal(jax.jit(sort_order)(values), np.argsort(values, kind="stable"))
    assert_array_equal(jax.jit(sort_order)(values, ties), np.lexsort((ties, values)))
