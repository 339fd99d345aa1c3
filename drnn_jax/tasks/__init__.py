"""Each model family joined to the training loop, and to Python objects for prediction."""
