"""Which trees are valid: tree automata, JSON Schema, and the layout of a JSON value as a tree. No JAX.

A user's schema goes through `dialects`, `json_schema`, `layout` and `compiler` to an `automaton`. Any automaton goes
through `trimming` to the `tables` that a search reads. `encoding` and `decoding` convert between values and trees.
"""
