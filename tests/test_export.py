import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import drjax
from drjax import learners, weights
from tests.samples import labelled, shifted

X, Y, W = labelled()
SOURCE, TARGET, _ = shifted(shift=2.0)
MODELS = {
    "ridge with a prior": lambda: learners.ridge(X, Y, W, 0.05, learners.ridge(X, Y), features=jax.numpy.sin),
    "kernel": lambda: learners.gaussian_process(X, Y, W, 0.05, kernel="matern"),
    "tree": lambda: learners.tree(X, Y, W),
    "network": lambda: learners.mlp(X, Y, W, steps=20, hidden=(8,)),
    "fit": lambda: drjax.fit(X, Y, TARGET, "auto").model,
    "flattened": lambda: weights.flatten(weights.gaussian(SOURCE, TARGET)).ratio,
    **{
        name: lambda name=name: getattr(weights, name)(SOURCE, TARGET).ratio
        for name in ("auto", "kmm", "kliep", "ulsif")
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_it_exports_with_a_symbolic_batch_size(name):
    model, rows = MODELS[name](), jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    exported = jax.export.export(jax.jit(model))(rows)
    assert_allclose(exported.call(TARGET[:7].astype(np.float32)), model(TARGET[:7]), rtol=1e-4, atol=1e-4)
