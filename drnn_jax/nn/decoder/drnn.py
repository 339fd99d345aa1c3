"""The doubly recurrent decoder. With p a node's parent, s its previous sibling, and x what a labelled node passes on:

    ancestral  = cell(ancestral[p], x[p])             eq. 1
    fraternal  = cell(fraternal[s], x[s])             eq. 2
    predictive = tanh(U [ancestral; fraternal])       eq. 3

Each recurrence has two forms below: over a whole forest, and for one step of a search. `readout.py` goes on with
equations 4 to 7. A `view` is each node's view of its own sentence, and is None in a model without attention.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.data.topology import NO_LABEL, NO_TREE, TOPOLOGIES
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import BatchArray, gather, gather_or_zeros
from drnn_jax.nn.decoder.anchors import Anchors
from drnn_jax.nn.decoder.attributes import Attributes, check_attribute_size
from drnn_jax.nn.decoder.binding import make_stepper
from drnn_jax.nn.decoder.distances import Distances
from drnn_jax.nn.decoder.likelihood import Likelihood
from drnn_jax.nn.decoder.memory import Attention, MemoryView, memory_of
from drnn_jax.nn.decoder.readout import NodeFeatures, Readout
from drnn_jax.nn.decoder.stepper import NodeState, Stepper
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import BIT_PATTERNS, Forest, Site, bits_as_number
from drnn_jax.nn.precision import VECTORS, Dense
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.recurrence.schedule import ZEROS, initial
from drnn_jax.nn.sharding import Layer


class DRNN(Layer):
    """The decoder of Alvarez-Melis & Jaakkola (2017), on the output of any encoder.

    It computes in the dtype of its parameters, and applies dropout if it is given `rngs={"dropout": key}`.

    Args:
        labels: The size of the label vocabulary.
        words: The size of the word vocabulary, for the lexicon.
        config: The model's options.
        tuning: The settings for the kind of device. By default they follow `DRNN_TUNING` or the back end.

    Example:
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> trees = [parse_tree("(f a b)")]
        >>> codec = TreeCodec.fit(trees, TreeConfig.paper())
        >>> decoder = DRNN(len(codec.labels), config=codec.config)
        >>> encoding = Encoding(summary=jnp.ones((1, 10)))
        >>> params = jax.eval_shape(decoder.init, jax.random.key(0), encoding, codec.pack_trees(trees))
        >>> jax.eval_shape(decoder.apply, params, encoding, codec.pack_trees(trees)).tree.shape
        (1,)
    """

    labels: int
    words: int = 1
    config: TreeConfig = TreeConfig()
    tuning: Tuning | None = None

    def setup(self) -> None:
        config = self.config
        self.label_vectors = self.param("label_vectors", VECTORS, (self.labels, config.label_size), jnp.float32)
        if config.bit_context:
            self.bit_vectors = self.param("bit_vectors", VECTORS, (BIT_PATTERNS, config.label_size), jnp.float32)
        recurrent = partial(Recurrent, config.cell, config.state_size, config.layers, config.autodiff, self.tuning)
        self.from_summary = Dense(config.state_size)
        self.from_attributes = Dense(config.label_size, use_bias=False)
        self.ancestral = recurrent()
        self.fraternal = [recurrent() for _ in range(TOPOLOGIES[config.topology].sides)]
        self.to_predictive = Dense(config.state_size, use_bias=False)
        self.attention = Attention()
        self.anchors = Anchors()
        self.distances = Distances(self.labels, config)
        nn.share_scope(self, self.distances)  # Saved models keep its parameter among the decoder's.
        self.readout = Readout(self.labels, self.words, config)
        self.dropout = Dropout(config.dropout)

    def __call__(self, encoding: Encoding, forest: Forest) -> Likelihood:
        """Score known trees under teacher forcing. Call it through `apply(params, encoding, forest)`.

        With `mutable="intermediates"`, that also returns each node's attention `weights` and `labels`' probabilities.

        Args:
            encoding: The encoder's output, with one row for each tree that the forest has room for.
            forest: The trees.

        Returns:
            Their log-probabilities and their nodes' states.
        """
        if len(encoding.summary) != forest.trees:
            raise InputError(
                f"the encoding has {len(encoding.summary)} rows, but the forest has room for {forest.trees} trees. "
                "Give the encoding one row for each, including those of padding."
            )
        forest = jax.tree.map(jnp.asarray, forest)
        site = forest.sites()
        dropout_id = jnp.asarray(forest.plan.dropout_id)
        memory = memory_of(encoding, self.config, self.labels, self.words)
        view = MemoryView(memory, forest.plan.blocks, site.tree) if memory else None

        # Every label is known, so every x is. Equation 2 then needs nothing else, and equation 1 may read its result.
        label = forest.label if forest.input_label is None else jnp.asarray(forest.input_label)
        anchor = self.anchor(view, label)
        source = self.source_state(view, label, anchor)
        inputs = self._inputs(label, bits_as_number(forest.has_edge), forest.attributes, source, dropout_id)
        fraternal = self._fraternal_states(forest, inputs)
        ancestral = self._ancestral_states(forest, site, encoding, self._to_children(inputs, fraternal))
        predictive = self._predictive_states(site, ancestral, fraternal, dropout_id)

        predecessors = forest.parent, forest.previous_sibling
        anchors = [] if anchor is None else [gather_or_zeros(anchor, node) for node in predecessors]
        features = self._features(view, site, predictive, anchors, dropout_id)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "labels", jnp.exp(self.readout.outcomes(features, site)).sum(1))
        terms = self.readout(features, site, forest.label, forest.has_edge)
        label, topology, uniform = (jnp.where(forest.tree == NO_TREE, 0, term) for term in terms)
        tree = forest.sum_by_tree(label + topology)
        return Likelihood(tree, label, topology, uniform, ancestral, fraternal, predictive, features.output)

    @nn.nowrap
    def stepper(self, params: PyTree, encoding: Encoding, attributes: Attributes | None = None) -> Stepper:
        """Bind the decoder to its parameters and inputs, for a search. This is the cell of the paper's figure 1.

        Args:
            params: The decoder's parameters.
            encoding: The encoder's output.
            attributes: For a model that was initialised on a forest with attributes, `attributes(output, label, site,
                index)` returns the vector of one node that a search has just labelled. `output` is as in `Likelihood`,
                and `index` numbers the node within its tree.

        Returns:
            What `greedy_trees`, `sample_trees` and `beam_trees` take.

        Example:
            >>> from drnn_jax import TreeCodec, parse_tree
            >>> trees = [parse_tree("(f a b)")]
            >>> codec = TreeCodec.fit(trees, TreeConfig.paper(state_size=8))
            >>> decoder = DRNN(len(codec.labels), config=codec.config)
            >>> encoding = Encoding(summary=jnp.ones((1, 8)))
            >>> params = jax.eval_shape(decoder.init, jax.random.key(0), encoding, codec.pack_trees(trees))
            >>> jax.eval_shape(lambda params: decoder.stepper(params, encoding).root, params).ancestral.shape
            (1, 16)
        """
        return make_stepper(self, params, encoding, attributes)

    # Equation 1, from a parent to its children. A root starts from the encoder's summary.

    def _ancestral_states(self, forest: Forest, site: Site, encoding: Encoding, inputs: Array) -> Array:
        is_root = forest.parent == NO_PARENT
        gradient_share = None
        if self.config.average_children:  # appendix B.1
            children = jnp.zeros(len(inputs)).at[forest.parent].add(~is_root)
            gradient_share = jnp.where(is_root, 1, 1 / jnp.maximum(children[forest.parent], 1))
        parent = jnp.where(is_root, initial(site.tree), forest.parent)
        return self.ancestral(forest.plan.ancestral, inputs, parent, self._summary(encoding), gradient_share)

    def root_state(self, encoding: Encoding) -> NodeState:
        ancestral = self.ancestral.start(self._summary(encoding))
        return NodeState(ancestral, jnp.zeros_like(ancestral))

    def child_state(self, view: MemoryView | None, parent: NodeState, site: Site) -> NodeState:
        inputs = self._predecessor_inputs(view, site.parent, site)
        inputs = self._to_children(inputs, self.ancestral.output(parent.fraternal))
        return NodeState(self.ancestral.step(parent.ancestral, inputs), jnp.zeros_like(parent.fraternal))

    def _summary(self, encoding: Encoding) -> Float[Array, "trees state"]:
        summary = jnp.asarray(encoding.summary, self.label_vectors.dtype)
        return summary if summary.shape[-1] == self.config.state_size else jnp.tanh(self.from_summary(summary))

    def _to_children(self, inputs: Array, fraternal: Array) -> Array:
        # Without the parent's fraternal state, the children of two siblings with the same label cannot differ.
        return jnp.hstack([inputs, fraternal]) if self.config.parent_context and self.fraternal else inputs

    # Equation 2, from a node to its next sibling. A first sibling starts from zeros, and each side has its own cell.

    def _fraternal_states(self, forest: Forest, inputs: Array) -> Array:
        states = jnp.zeros((len(inputs), self.config.state_size), inputs.dtype)
        for side, (cell, schedule) in enumerate(zip(self.fraternal, forest.plan.fraternal, strict=True)):
            states += cell(schedule, inputs, jnp.where(forest.left == side, forest.previous_sibling, ZEROS))
        return states

    def sibling_state(self, view: MemoryView | None, previous: NodeState, site: Site, side: int) -> NodeState:
        inputs = self._predecessor_inputs(view, site.previous, site)
        return NodeState(previous.ancestral, self.fraternal[side].step(previous.fraternal, inputs))

    # Equation 3, and the attention that turns its result into what the readout reads.

    def _predictive_states(self, site: Site, ancestral: Array, fraternal: Array, dropout_id: Array) -> Array:
        states = self.dropout(jnp.hstack([ancestral, fraternal]) if self.fraternal else ancestral, dropout_id)
        if len(self.fraternal) > 1:  # The first left child and the first right child have the same two states.
            states = jnp.hstack([states, jnp.where(site.left, 1, -1)[:, None].astype(states.dtype)])
        return jnp.tanh(self.to_predictive(states))

    def features_at(self, view: MemoryView | None, state: NodeState, site: Site) -> NodeFeatures:
        ancestral, fraternal = map(self.ancestral.output, state)
        predictive = self._predictive_states(site, ancestral, fraternal, site.tree)
        anchors = [self.anchor(view, label) for label in (site.parent, site.previous)]
        return self._features(view, site, predictive, [anchor for anchor in anchors if anchor is not None], site.tree)

    def _features(
        self, view: MemoryView | None, site: Site, predictive: Array, anchors: list[Array], dropout_id: Array
    ) -> NodeFeatures:
        if view is None:
            self.sow("intermediates", "weights", None)
            return self.readout.features(self.dropout(predictive, dropout_id))
        bias = self.anchors.bias(predictive, anchors) + self.distances.bias(view, site)
        output, attended = self.attention(predictive, view, bias)
        self.sow("intermediates", "weights", attended.weights)
        return self.readout.features(self.dropout(output, dropout_id), attended)

    # The input x. In the paper it is the label's vector. Here it may hold the bits, attributes and a source too.

    def _inputs(
        self,
        label: Int[Array, "nodes"],
        bits: Array | None,
        attributes: BatchArray | None,
        source: Array | None,
        dropout_id: Array,
    ) -> Array:
        vectors = self.dropout(gather(self.label_vectors, self._known(label)), dropout_id)
        if self.config.bit_context:
            if bits is None:
                raise InputError(
                    "this model has `bit_context`, so its cells read `site.bits`. Give each Site its bits."
                )
            vectors += gather(self.bit_vectors, bits)
        if not self.is_initializing():
            check_attribute_size(0 if attributes is None else attributes.shape[1], self.attribute_size)
        if attributes is not None:
            vectors += self.from_attributes(jnp.asarray(attributes, vectors.dtype))
        return vectors if source is None else jnp.hstack([vectors, source])

    @property
    def attribute_size(self) -> int:
        """The width of the attributes on which the bound parameters were initialised, or 0."""
        weights: PyTree = self.get_variable("params", "from_attributes")
        return len(weights["kernel"]) if weights else 0

    def _predecessor_inputs(self, view: MemoryView | None, label: Int[Array, "nodes"], site: Site) -> Array:
        source = self.source_state(view, label, self.anchor(view, label))
        return self._inputs(label, site.bits, site.attributes, source, site.tree)

    def anchor(self, view: MemoryView | None, label: Int[Array, "nodes"]) -> Float[Array, "nodes length"] | None:
        """Return where in the sentence each label came from, if the model has anchors."""
        if not (view and self.config.anchors):
            return None
        known = self._known(label)
        votes = self.readout.votes_for(view, known) if self.config.lexicon else None
        anchor = self.anchors.locate(view, label, gather(self.label_vectors, known), votes)
        return jnp.where(label[:, None] == NO_LABEL, 0, anchor)

    def source_state(self, view: MemoryView | None, label: Int[Array, "nodes"], anchor: Array | None) -> Array | None:
        """Return the state of the words that each label came from: those at its anchor, or those that spell it."""
        if view and anchor is not None:
            return view.weighted_sum(anchor)
        return view.copied_state(label) if view and self.config.copy else None

    def _known(self, label: Int[Array, "nodes"]) -> Int[Array, "nodes"]:
        """Return each label's row in the vocabulary. A word that can only be copied has the unknown label's."""
        return jnp.where(label < self.labels, label, UNKNOWN)
