"""`python -m drnn_jax` is the `drnn` command."""

from drnn_jax.cli.main import main

if __name__ == "__main__":
    main()
