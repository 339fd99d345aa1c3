"""Dropout whose masks follow the data, and not the layout of the batch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from drnn_jax.nn.arrays import BatchArray


class Dropout(nn.Module):
    """Drops features when the module is applied with `rngs={"dropout": key}`, and does nothing otherwise.

    A row's mask depends only on the key and the row's `dropout_id`. Neither padding nor the number of devices that
    share a batch changes it.
    """

    rate: float

    def __call__(
        self, rows: Float[Array, "*rows features"], dropout_id: Int[BatchArray, "*rows"]
    ) -> Float[Array, "*rows features"]:
        return jnp.where(self.keep(dropout_id, rows.shape[-1]), rows / (1 - self.rate), 0) if self.active else rows

    @property
    def active(self) -> bool:
        return self.rate > 0 and self.has_rng("dropout")

    def keep(self, dropout_id: Int[BatchArray, "*rows"], features: int) -> Bool[Array, "*rows features"]:
        """Return a fresh mask for each row, which is true with probability `1 - rate`."""
        ids = jnp.asarray(dropout_id).astype(jnp.uint32)
        if not self.active:
            return jnp.ones((*ids.shape, features), bool)
        # A hash fuses into the loop that uses the mask. On a CPU, `jax.random` costs as much as the layer itself.
        seed = jax.random.key_data(self.make_rng("dropout"))
        return hash_features(_hash(ids ^ seed[0]) ^ seed[1], features) >= jnp.uint32(self.rate * 2**32)


def dropout_ids(example: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return an id for each row, from its example's number in the data and its position in that example."""
    return example * 10_007 + position


def hash_features(ids: UInt32[Array, "*rows"], features: int) -> UInt32[Array, "*rows features"]:
    """Return 32 bits of noise for each feature of each row, which depend only on the row's id."""
    feature = jax.lax.broadcasted_iota(jnp.uint32, (*ids.shape, features), ids.ndim)
    return _hash(ids[..., None] + feature * jnp.uint32(0x9E3779B9))


def _hash(bits: Array) -> Array:
    """Apply MurmurHash3's finaliser: a bijection of 32 bits in which each output bit depends on every input bit."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
