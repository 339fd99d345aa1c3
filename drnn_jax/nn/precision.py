"""Layers that compute in their parameters' dtype, but keep every long sum in float32.

A bfloat16 number has eight significant bits, so a sum stops growing after about 256 equal terms. Matrix products
accumulate in float32 on every device. The gradient of a gather is a scatter-add, and the gradient of a bias is a
reduction over the batch, and those accumulate in the dtype of their operands. `arrays.gather` and this module make
both of them float32.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.nn.sharding import Layer

VECTORS = nn.initializers.normal(0.3)  # the initial values of a table of vectors
UNIFORM = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")  # those of a cell's or the readout's matrix


def at_least_float32(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `values` in float32, unless their dtype is already as wide."""
    return jnp.asarray(values, jnp.promote_types(values.dtype, jnp.float32))


def rounded_like(weights: Array, rows: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `rows` in half precision if `weights` are, so that their product is."""
    return rows.astype(weights.dtype) if weights.dtype.itemsize < 4 else rows


def add_bias(rows: Float[Array, "*rows features"], bias: Float[Array, "..."]) -> Float[Array, "*rows features"]:
    """Add `bias` to each row, so that its gradient is summed over the rows in float32."""
    return (rows + at_least_float32(bias).reshape((1,) * (rows.ndim - 1) + (-1,))).astype(rows.dtype)


class Dense(Layer):
    """A linear layer with the parameters of `flax.linen.Dense`, whose bias has a float32 gradient."""

    features: int
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, rows: Float[Array, "*rows inputs"]) -> Float[Array, "*rows features"]:
        kernel = self.param("kernel", self.kernel_init, (rows.shape[-1], self.features), jnp.float32)
        product = rounded_like(kernel, rows) @ kernel
        if not self.use_bias:
            return product
        return add_bias(product, self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32))
