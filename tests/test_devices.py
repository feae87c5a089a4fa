"""What an accelerator needs of long arrays, checked on any device: no constant as long, and no copy home."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drjax
from drjax import conformal, diagnostics, learners, risk, weights

ROWS = 70_001
LARGEST_SUBSAMPLE = 40_000
JOBS = {
    **{
        name: lambda x, y, target, name=name: getattr(weights, name)(x, target).values
        for name in ("auto", "classifier", "entropy", "gaussian", "kliep", "kmm", "neural", "ulsif")
    },
    **{
        name: lambda x, y, target, name=name: getattr(learners, name)(x, y > 1)(target)
        for name in ("glm", "kernel_ridge", "logistic", "mlp", "ridge", "svm")
    },
    "fit": lambda x, y, target: drjax.fit(x, y, target).model(target),
    "fit without a target": lambda x, y, target: drjax.fit(x, y, None, "auto").weights.ratio(x),
    "fit with groups": lambda x, y, target: drjax.fit(x, y, target, groups=(100 * y).astype(int)).risk,
    "fold numbers": lambda x, y, target: drjax.cross_validate(learners.ridge, x, y, folds=1 * (y > 1)).risk,
    "target_mean": drjax.target_mean,
    "cross_validate": lambda x, y, target: drjax.cross_validate(learners.ridge, x, y).risk,
    "risk": lambda x, y, target: risk.augmented(y, None, x[:, 0], target[:, 0]),
    "conformal": lambda x, y, target: conformal.quantile(y, None, y),
    "transforms": lambda x, y, target: weights.flatten(weights.given(y)).values,
    "diagnostics": lambda x, y, target: diagnostics.diagnose(x, target, y).balance.after,
}


@pytest.mark.parametrize("name", [name for name in JOBS if name != "fold numbers"])
def test_a_lowered_program_holds_no_constant_as_long_as_the_data(name):
    table, labels = (jax.ShapeDtypeStruct(shape, np.float32) for shape in ((ROWS, 2), (ROWS,)))
    text = jax.jit(JOBS[name]).lower(table, labels, table).as_text()
    assert f"tensor<{ROWS}x" in text
    shapes = re.findall(r"stablehlo.constant .* : tensor<((?:\d+x)+)", text)
    assert max([0, *(int(size) for shape in shapes for size in shape.split("x")[:-1])]) < LARGEST_SUBSAMPLE


@pytest.mark.parametrize(
    "name", ["gaussian", "ridge", "fit with groups", "fold numbers", "risk", "conformal", "transforms"]
)
def test_an_eager_call_brings_only_scalars_and_subsamples_to_the_host(name, monkeypatch):
    x, y, target = (
        abs(jax.random.normal(jax.random.key(seed), (ROWS, 2)[:axes])) for seed, axes in enumerate((2, 1, 2))
    )
    lengths = []

    def watched(function):
        def watch(value, *args, **options):
            lengths.extend(max(own.shape, default=1) for own in jax.tree.leaves(value) if isinstance(own, jax.Array))
            return function(value, *args, **options)

        return watch

    # On a CPU, NumPy reads a JAX array's memory in place, which JAX's own transfer guard can't see.
    for module, function in ((np, "asarray"), (np, "array"), (jax, "device_get")):
        monkeypatch.setattr(module, function, watched(getattr(module, function)))
    JOBS[name](x, y, target)
    assert max(lengths, default=1) < LARGEST_SUBSAMPLE
    np.asarray(jnp.abs(y))
    assert lengths[-1] == ROWS  # so the check above can fail
