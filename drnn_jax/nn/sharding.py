"""Compute with parameters that are sharded over the explicit axes of a mesh, as `jax.make_mesh` makes them.

Such a sharding is part of an array's type, and JAX refuses an operation whose result's sharding is ambiguous. So the
tables of words stay sharded, and `arrays.gather` replicates only the rows that it reads. Every other parameter is
replicated where a layer reads it. A gradient has its parameter's sharding either way.
"""

from typing import Any

import flax.linen as nn
import jax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

_TABLES = ("word_vectors", "lexicon")


class Layer(nn.Module):
    """A module whose parameters may be sharded in any way."""

    def param(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        value = super().param(name, *arguments, **keywords)
        return value if name in _TABLES else replicated(value)


def replication(array: jax.Array) -> NamedSharding | None:
    """Return the sharding that gives each device of an array's mesh all of it, or None if it has no explicit axes."""
    sharding = jax.typeof(array).sharding
    is_sharded = any(axis is not None for axis in sharding.spec)
    return NamedSharding(sharding.mesh, PartitionSpec()) if is_sharded else None


def replicated(arrays: PyTree) -> PyTree:
    """Return the arrays, none of them sharded over an explicit axis."""

    def replicate(array: jax.Array) -> jax.Array:
        sharding = replication(array)
        return array if sharding is None else jax.sharding.reshard(array, sharding)

    return jax.tree.map(replicate, arrays)


def on_one_mesh(*arrays: jax.Array) -> tuple[jax.Array, ...]:
    """Replicate the arrays over the mesh that some of them have. Outside `jax.set_mesh`, a fresh array has none."""
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    explicit = [mesh for mesh in meshes if mesh.explicit_axes]
    if len(explicit) in (0, len(arrays)):
        return arrays
    return tuple(jax.sharding.reshard(array, NamedSharding(explicit[0], PartitionSpec())) for array in arrays)
