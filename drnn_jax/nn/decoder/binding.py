"""Turn the decoder's methods into a `Stepper`, with the fast paths that suit the model and the device."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.hardware import select_tuning
from drnn_jax.nn.decoder.attributes import Attributes, make_attributes
from drnn_jax.nn.decoder.fast_advance import FastAdvance, has_fast_advance
from drnn_jax.nn.decoder.memory import MemoryView, memory_of
from drnn_jax.nn.decoder.readout import NodeFeatures
from drnn_jax.nn.decoder.stepper import ANCESTRAL, Factors, NodeState, Stepper, WithFastPath
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import Blocks, Site
from drnn_jax.nn.sharding import replicated

if TYPE_CHECKING:
    from drnn_jax.nn.decoder.drnn import DRNN


def make_stepper(decoder: "DRNN", params: PyTree, encoding: Encoding, attributes: Attributes | None) -> Stepper:
    config = decoder.config
    topology = TOPOLOGIES[config.topology]
    tuning = decoder.tuning or select_tuning()
    params = jax.tree.map(jnp.asarray, params)
    memory = memory_of(encoding, config, decoder.labels, decoder.words)
    trees = len(encoding.summary)

    def bound() -> "DRNN":
        # Flax ties a bound module to one trace, and a search calls the functions below inside its loops.
        return decoder.bind(params)

    def view_of(site: Site) -> MemoryView | None:
        # A step's nodes come from any trees in any order, so each is a block of its own, unless there is one tree.
        return MemoryView(memory, Blocks(site.tree[:1] if trees == 1 else site.tree), site.tree) if memory else None

    def advance(cell: int, state: NodeState, site: Site) -> NodeState:
        if cell == ANCESTRAL:
            return bound().child_state(view_of(site), state, site)
        return bound().sibling_state(view_of(site), state, site, side=cell - 1)

    def source_state(site: Site, label: Array) -> Array | None:
        view = view_of(site)
        return bound().source_state(view, label, bound().anchor(view, label))

    def outcomes(state: NodeState, site: Site) -> Array:
        module = bound()
        return module.readout.outcomes(module.features_at(view_of(site), state, site), site)

    def factors(state: NodeState, site: Site) -> Factors:
        module = bound()
        features = module.features_at(view_of(site), state, site)
        label = module.readout.label_probabilities(features, site)
        return Factors(label, (features, site), bit_logits)

    def bit_logits(nodes: tuple[NodeFeatures, Site], labels: Array | None) -> list[Array]:
        return bound().readout.bit_logits(*nodes, labels)

    def attributes_of(state: NodeState, site: Site, label: Array, index: Array) -> Array:
        assert attributes is not None
        output = bound().features_at(view_of(site), state, site).output
        return make_attributes(attributes, topology, output, label, site, index)

    attribute_size = bound().attribute_size
    fast_advance = None
    if tuning.merge_kernels and not attribute_size and has_fast_advance(config, memory):
        fast_advance = FastAdvance(config, replicated(params["params"]), source_state, trees)
    return Stepper(
        topology,
        root=bound().root_state(encoding),
        advance=WithFastPath(advance, fast_advance) if fast_advance else advance,
        outcomes=WithFastPath(outcomes, factors) if config.label_first else outcomes,
        tuning=tuning,
        reads_bits=config.bit_context,
        attributes=None if attributes is None else attributes_of,
        attribute_size=attribute_size,
    )
