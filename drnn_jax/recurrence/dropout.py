"""Dropout whose masks follow the data, not the batch's layout."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float


class Dropout(nn.Module):
    """Drops features when the module is applied with `rngs={"dropout": key}`, and does nothing otherwise.

    A row's mask depends only on the key and the row's `serial` number, so neither padding nor the number of
    devices that share a batch changes it.
    """

    rate: float

    def __call__(self, rows: Float[Array, "... features"], serial: ArrayLike) -> Float[Array, "... features"]:
        return jnp.where(self.keep(serial, rows.shape[-1]), rows / (1 - self.rate), 0) if self.active else rows

    @property
    def active(self) -> bool:
        return self.rate > 0 and self.has_rng("dropout")

    def keep(self, serial: ArrayLike, features: int) -> Bool[Array, "... features"]:
        """A fresh mask, true with probability `1 - rate`, for each of `serial`."""
        serial = jnp.asarray(serial).astype(jnp.uint32)
        if not self.active:
            return jnp.ones((*serial.shape, features), bool)
        # A hash fuses into the loop that uses the mask; on a CPU, `jax.random` costs as much as the layer itself.
        seed = jax.random.key_data(self.make_rng("dropout"))
        feature = jax.lax.broadcasted_iota(jnp.uint32, (*serial.shape, features), serial.ndim)
        noise = _mix((_mix(serial ^ seed[0]) ^ seed[1])[..., None] + feature * jnp.uint32(0x9E3779B9))
        return noise >= jnp.uint32(self.rate * 2**32)


def serials(example: np.ndarray, position: np.ndarray) -> np.ndarray:
    """A number for each row, from its example's number in the data and its place in that example."""
    return example * 10_007 + position


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection of 32 bits in which each output bit depends on every input bit."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
