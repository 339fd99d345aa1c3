"""The engine that runs the models of `nn` with JAX, on any device, and exports them."""

from drnn_jax.runtime import prepare_jax

prepare_jax()
