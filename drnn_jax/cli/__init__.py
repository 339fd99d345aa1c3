"""The `drnn` command: arguments in, library calls out.

A command reaches a model through the lazy names of `drnn_jax`, so that `--help` and bad input never wait for JAX.
"""
