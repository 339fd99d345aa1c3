"""Trained models that take text and return Python objects, through an engine. No JAX."""
