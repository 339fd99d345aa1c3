"""The pure JAX models and their searches."""
