"""The built-in sentence encoders. Each module defines a class `Encoder`, and its file name is its name."""
