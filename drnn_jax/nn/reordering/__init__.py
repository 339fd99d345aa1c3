"""The reordering models and their searches."""
