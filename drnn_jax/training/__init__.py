"""The training loop, the model folder and the device mesh, which every model shares."""
