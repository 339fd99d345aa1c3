"""Attributes: a user's own vector at each node, which the node's successors read along with its label."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from drnn_jax.data.topology import Topology
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.nn.packing.forest import Site

Attributes = Callable[[Float[Array, "state"], Int[Array, ""], Site, Int[Array, ""]], Float[Array, "width"]]
"""`attributes(output, label, site, index)` makes the attributes of one node, which has this index in its tree."""


def make_attributes(
    attributes: Attributes, topology: Topology, output: Array, label: Array, site: Site, index: Array
) -> Float[Array, "nodes width"]:
    """Call the user's function for each of some nodes. A token that the topology adds gets zeros, as in training."""
    assert site.attributes is not None
    made = jax.vmap(attributes)(output, label, site, index)
    if made.ndim != 2:
        raise InputError(f"`attributes` returned the shape {made.shape[1:]} for a node. It must return a vector.")
    check_attribute_size(made.shape[1], site.attributes.shape[1])
    is_token = (label != UNKNOWN) & (label < topology.reserved)
    return jnp.where(is_token[:, None], 0, made)


def check_attribute_size(given: int, expected: int) -> None:
    """Refuse attributes that are not as wide as those on which the model was initialised. A width of 0 means none."""
    if given and not expected:
        raise InputError(
            "these nodes have attributes, but the model has no weights for them. Give `init` a forest that has "
            "`attributes`, or leave them out."
        )
    if given != expected:
        raise InputError(
            f"this model reads attributes of width {expected} at each node, but was given {given or 'none'}. Set "
            "them with `forest.replace(attributes=...)`, or for a search give `stepper` the function `attributes`."
        )
