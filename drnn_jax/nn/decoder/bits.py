"""What a topology means for a node's bits: which edges follow from them, and which are forbidden."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.topology import CHILD, SIBLING, STOP, Topology
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.forest import Site


def edges_of(
    topology: Topology, site: Site, label: Int[Array, "*nodes"], choice: Int[Array, "*nodes"]
) -> Bool[Array, "*nodes 3"]:
    """Return which edges lead on from nodes that took `label` and a row of `choices`."""
    table = np.zeros((len(topology.choices), 3), bool)
    table[:, list(topology.bits)] = topology.choices
    predicted = jnp.unstack(jnp.asarray(table)[choice], axis=-1)
    edges = [label != STOP if edge in topology.implied else predicted[edge] for edge in range(3)]
    edges[SIBLING] &= site.depth > 0
    return jnp.stack(edges, axis=-1)


def forbids_edge(
    topology: Topology, edge: int, site: Site, label: Int[Array, "#nodes labels"] | None
) -> Bool[Array, "nodes #labels"]:
    """Return where a predicted bit must be off: a root has no sibling, and a stop token has no child."""
    barred = (site.depth == 0)[:, None] & (edge == SIBLING)
    return barred | (label == STOP) if topology.implied and label is not None else barred


def forbids_stop(topology: Topology, site: Site, bits: Bool[Array, "#nodes bits"] | None) -> Bool[Array, "nodes"]:
    """Return where a stop token cannot stand: at a root, or where a bit has promised a real node."""
    barred = site.rank == 0 if CHILD in topology.bits else site.depth == 0
    return barred if bits is None else barred | bits.any(-1)


def log_probability_of_bits(logits: Sequence[Float[Array, "..."]], bits: Bool[BatchArray, "bits ..."]) -> Array | int:
    """Return the log-probability of independent `bits`, given each one's `logits`. The arrays broadcast together."""
    # Selecting after the logarithm computes it once for all the settings of a bit that broadcast against its logits.
    each_bit = zip(logits, bits, strict=True)
    return sum(jnp.where(bit, jax.nn.log_sigmoid(logit), jax.nn.log_sigmoid(-logit)) for logit, bit in each_bit)
