"""Import the libraries that only some users install."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from drnn_jax.errors import InputError

_PURPOSES = {"pretrained": "a pretrained encoder", "align": "word alignment"}
_NOT_IN_RUNTIME = {"jax", "jaxlib", "jaxtyping", "flax", "optax", "orbax", "platformdirs", "rich", "sacrebleu"}


def import_extra(library: str, extra: str = "pretrained") -> ModuleType:
    """Import a library that belongs to one of the package's extras, or say how to install it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise InputError(f'{_PURPOSES[extra]} needs {library}. Run pip install ".[{extra}]".') from error


@contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    """Turn the failed import of a library that the runtime wheel lacks into an error that says what to do."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _NOT_IN_RUNTIME:
            raise
        raise InputError(
            f"this needs {error.name}, which is not installed. The runtime package runs only the native engine's "
            "searches. Run pip uninstall drnn-jax-runtime, and then install drnn-jax."
        ) from error
