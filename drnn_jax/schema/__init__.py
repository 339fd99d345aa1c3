"""Which trees are valid: tree automata, JSON Schema, and the layout of a JSON value as a tree. No JAX."""
