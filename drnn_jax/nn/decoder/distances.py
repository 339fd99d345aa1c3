"""Distances, which steer a node's attention by how far each position lies after the one that its parent points to."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.nn.arrays import FORBIDDEN, gather
from drnn_jax.nn.decoder.memory import MemoryView
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.sharding import Layer

_DISTANCES = 16  # Longer distances share the last bias. Saved models depend on this.


class Distances(Layer):
    """For a model that writes a span of the sentence as its first position, with its last position as the child."""

    labels: int
    config: TreeConfig

    @nn.compact
    def bias(self, view: MemoryView, site: Site) -> Float[Array, "nodes length"] | int:
        """Score each position by its distance from the parent's, and forbid those before it."""
        if not self.config.spans:
            return 0
        by_distance = self.param("span_lengths", nn.initializers.zeros, (_DISTANCES,), jnp.float32)
        first = (site.parent - self.labels)[:, None]  # negative unless the parent's label is a position
        distance = jnp.arange(view.mask.shape[1])[None] - first
        bias = jnp.where(distance < 0, FORBIDDEN, gather(by_distance, distance).astype(jnp.float32))
        return jnp.where(first < 0, 0, bias)
