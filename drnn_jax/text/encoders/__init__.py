"""The built-in sentence encoders. Each module here defines a class `Encoder`, and its file name is its name.

This module imports no JAX, so options can be checked before that slow import.
"""

import pkgutil
from importlib import import_module

from drnn_jax.errors import InputError


def is_pretrained(encoder: object) -> bool:
    """Return whether an encoder is named and is not built in. It is then a model on the Hub, or in a folder."""
    return isinstance(encoder, str) and encoder not in [one.name for one in pkgutil.iter_modules(__path__)]


def check_freezing(encoder: object, freeze_encoder: bool) -> None:
    """Refuse to freeze an encoder that has not been trained."""
    if freeze_encoder and not is_pretrained(encoder):
        raise InputError("`freeze_encoder` needs a pretrained model. Name one as `encoder`.")


def find_encoder(name: str) -> type:
    """Return the class of the encoder with this name. A pretrained model gives the recurrent encoder its inputs."""
    return import_module(f"{__name__}.{'recurrent' if is_pretrained(name) else name}").Encoder
