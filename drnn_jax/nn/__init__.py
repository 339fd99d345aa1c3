"""The pure JAX models and their searches."""

from drnn_jax.runtime import prepare_jax

prepare_jax()
