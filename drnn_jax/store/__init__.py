"""The model folder. Only `migration` imports Orbax and JAX, and only when it meets a folder of format 1."""
