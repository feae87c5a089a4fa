"""Compares sharded results with single-device ones. `test_sharding` runs it in one process or as one of several."""

import re
import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import drjax
from tests.samples import shifted

ROWS = 20_480


def check(jobs):
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    source, target, ratio = (array.astype(np.float32) for array in shifted(ROWS, 3, 0.7))
    arrays = source, target, source[:, 0] ** 2 + source[:, 1], ratio
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    sharded = [jax.make_array_from_callback(array.shape, sharding, array.__getitem__) for array in arrays]
    methods = {
        "kmm": lambda x, target, y, w: drjax.weights.kmm(x, target, rank=32).values,
        "kliep": lambda x, target, y, w: drjax.weights.kliep(x, target, bandwidth=2.0, basis=20).values,
        "ridge": lambda x, target, y, w: drjax.learners.ridge(x, y, w, 0.01)(target),
        "logistic": lambda x, target, y, w: drjax.learners.logistic(x, y > 1, w, 0.01)(target),
    }
    for name in jobs:
        found = methods[name](*sharded)
        assert found.addressable_shards[0].data.shape == (ROWS // jax.device_count(),), name
        # KMM stops at a tolerance on its objective, which leaves the weights themselves less certain.
        close = 5e-3 if name == "kmm" else 1e-5
        assert_allclose(process_allgather(found, tiled=True), methods[name](*arrays), rtol=close, atol=close)
        if jax.process_count() == 1:
            automatic = NamedSharding(Mesh(mesh.devices, "rows"), sharding.spec)
            program = jax.jit(methods[name], in_shardings=automatic).lower(*arrays).compile().as_text()
            assert not re.search(rf"f32\[({ROWS},3|64,{ROWS // 4096},64,3)\]", program), f"{name} gathers the rows"

    def study(**options):
        return drjax.simulate.sweep(
            None,
            lambda key, scale: scale * jax.random.normal(key, (9,)),
            jax.numpy.median,
            [1.0, 2.0],
            25,
            chunk_size=4,
            **options,
        )

    assert_allclose(study(), study(devices=jax.local_devices()[:1]), rtol=1e-6)


def check_devices():
    """Results stay on their input's device, whether that is small enough for the host to read or not."""
    device = jax.devices()[2]
    for rows in (100, ROWS):
        x, target, ratio = jax.device_put(shifted(rows, 3, 0.7), device)
        model, found = drjax.learners.ridge(x, ratio), drjax.weights.gaussian(x, target)
        results = [model(target), model(target[0]), model.coef, found.values, found.ratio(x), found.outside]
        results += [
            drjax.weights.flatten(found).values,
            drjax.risk.self_normalized(ratio, found).value,
            drjax.conformal.quantile(ratio, ratio, ratio),
        ]
        if rows < ROWS:
            fit = drjax.fit(x, ratio, target)
            results += [fit.model(x), fit.model.intercept, fit.risk.upper, fit.diagnostics.balance.after]
            results += [drjax.cross_validate(drjax.learners.ridge, x, ratio).scores, drjax.kernels.gaussian(x, x)]
        assert [result.device for result in results] == [device] * len(results)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        jax.config.update("jax_num_cpu_devices", 2)
        jax.distributed.initialize(
            f"127.0.0.1:{sys.argv[1]}",
            2,
            int(sys.argv[2]),
            coordinator_bind_address=f"127.0.0.1:{sys.argv[1]}",
            cluster_detection_method="deactivate",
        )
        check(["kmm", "ridge"])
    else:
        jax.config.update("jax_num_cpu_devices", 4)
        check(["kmm", "kliep", "ridge", "logistic"])
        check_devices()
