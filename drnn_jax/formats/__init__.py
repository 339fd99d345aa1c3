"""Readers and writers for every file format. Nothing here imports JAX."""
