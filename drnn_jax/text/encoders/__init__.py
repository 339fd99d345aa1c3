"""The built-in sentence encoders. Each module here defines a class `Encoder`, and its file name is its name.

This module imports no JAX, so options can be checked before that slow import.
"""

import pkgutil
from importlib import import_module

from drnn_jax.errors import InputError


def check_encoder(encoder: object) -> None:
    """Refuse a name that no built-in encoder has. A class of the user's own, or None, passes."""
    if isinstance(encoder, str) and encoder not in (names := [one.name for one in pkgutil.iter_modules(__path__)]):
        raise InputError(f"`encoder` is {encoder!r}. Choose one of {', '.join(names)}.")


def find_encoder(name: str) -> type:
    """Return the class of the built-in encoder with this name."""
    return import_module(f"{__name__}.{name}").Encoder
