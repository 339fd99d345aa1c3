"""The model folder, and the migration of its older versions. No JAX."""
