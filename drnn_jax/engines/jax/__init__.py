"""The engine that runs the models of `nn` with JAX, on any device, and exports them."""
