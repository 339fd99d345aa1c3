"""Plain data that everything else shares: trees, parses, tokens, vocabularies, configs and metrics. No JAX."""
