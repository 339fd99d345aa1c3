"""Trees as Python objects and as arrays, with their vocabularies, metrics and pictures."""
