"""One training loop, model folder and device mesh for every model."""
