"""Make a user's Flax cell, or say why a recurrence cannot step it."""

from collections.abc import Callable

import flax.linen as nn

from drnn_jax.errors import InputError


def flax_cell(make: Callable[..., nn.RNNCellBase], features: int) -> nn.RNNCellBase:
    """Return the cell of this width. It is unbound, so that it can be applied inside a scan."""
    kind = getattr(make, "func", make)  # `functools.partial` may have set some of its options.
    name = getattr(kind, "__name__", type(kind).__name__)

    def refusal(cause: str) -> InputError:
        remedy = "Give the class of a `flax.linen` cell over vectors, such as `flax.linen.GRUCell`."
        return InputError(f"the cell {name} {cause}. {remedy}")

    if isinstance(kind, nn.Module):
        raise refusal("has been made already, but each recurrence needs one of its own")
    if kind is nn.ConvLSTMCell:
        raise refusal("has an image for its state, and would convolve across the nodes of a batch")
    try:
        cell = make(features, parent=None)
    except TypeError as error:
        raise refusal(f"is no `flax.linen` cell that can be made from its width alone ({error})") from None
    if not hasattr(cell, "initialize_carry"):
        raise refusal("has no `initialize_carry`")
    return cell
