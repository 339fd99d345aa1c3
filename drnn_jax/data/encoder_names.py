"""What the name of a sentence encoder means."""

from drnn_jax.errors import InputError

BUILT_IN_ENCODERS = ("recurrent", "tree")
"""Each is a module of `nn.encoders`."""


def is_pretrained(encoder: object) -> bool:
    """Return whether an encoder is named and is not built in. It is then a model on the Hub, or in a folder."""
    return isinstance(encoder, str) and encoder not in BUILT_IN_ENCODERS


def check_freezing(encoder: object, freeze_encoder: bool) -> None:
    """Refuse to freeze an encoder that has not been trained."""
    if freeze_encoder and not is_pretrained(encoder):
        raise InputError("`freeze_encoder` needs a pretrained model. Name one as `encoder`.")
