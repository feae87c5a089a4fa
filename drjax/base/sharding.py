"""Arrays that are spread over several devices."""

import jax
from jax.sharding import AxisType, NamedSharding

from drjax.base.arrays import Array, is_traced, on_host


def auto_sharded(name: str, array: Array) -> Array:
    """The same shards on a mesh whose axes the compiler manages, as the methods don't annotate their arrays."""
    if isinstance(array, jax.core.Tracer) and any(jax.typeof(array).sharding.spec):
        raise ValueError(
            f"{name} is traced and sharded over an explicit mesh axis. Make the mesh with "
            "axis_types=(jax.sharding.AxisType.Auto,), or wrap your function in jax.sharding.auto_axes."
        )
    if on_host(array) or is_traced(array) or not isinstance(array.sharding, NamedSharding):
        return array
    mesh = array.sharding.mesh
    if AxisType.Explicit not in mesh.axis_types:
        return array
    automatic = NamedSharding(jax.sharding.Mesh(mesh.devices, mesh.axis_names), array.sharding.spec)
    return jax.make_array_from_single_device_arrays(
        array.shape, automatic, [shard.data for shard in array.addressable_shards]
    )
