import os

from drnn_jax.engines.native import library

# `make sanitize` runs these tests on a library of its own.
if "DRNN_TEST_LIBRARY" in os.environ:
    library.library_path = lambda: os.environ["DRNN_TEST_LIBRARY"]
