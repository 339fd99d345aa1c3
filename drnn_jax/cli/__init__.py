"""The `drnn` command: arguments in, library calls out."""
