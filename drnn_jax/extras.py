"""Import the libraries that only some users install."""

from importlib import import_module
from types import ModuleType

from drnn_jax.errors import InputError

_PURPOSES = {"pretrained": "a pretrained encoder", "align": "word alignment", "pydantic": "a schema from Python types"}


def import_extra(library: str, extra: str = "pretrained") -> ModuleType:
    """Import a library that belongs to one of the package's extras, or say how to install it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise InputError(f'{_PURPOSES[extra]} needs {library}. Run pip install ".[{extra}]".') from error
