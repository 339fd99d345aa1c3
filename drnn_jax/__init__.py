"""Neural networks that write trees and permutations, as pure JAX functions.

`__init__.pyi` lists the public names. They load lazily, so that the file commands never wait for JAX.
"""

import lazy_loader

from drnn_jax import extras, runtime  # noqa: F401  `runtime` notices forks from here on, and imports no JAX.

_load_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@extras.explaining_missing_libraries()
def __getattr__(name: str) -> object:
    return extras.installed_version() if name == "__version__" else _load_name(name)
