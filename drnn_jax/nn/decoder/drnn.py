"""The doubly recurrent decoder: equations 1 to 3, over a whole forest or for one step of a search."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.data.topology import NO_LABEL, NO_TREE, TOPOLOGIES
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import FORBIDDEN, gather
from drnn_jax.nn.decoder.anchors import Anchors
from drnn_jax.nn.decoder.fast_advance import fast_advance
from drnn_jax.nn.decoder.memory import Memory, MemoryView, search_view
from drnn_jax.nn.decoder.readout import NodeFeatures, Readout
from drnn_jax.nn.decoder.stepper import ANCESTRAL, Factors, NodeState, Stepper, WithFastPath
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import BIT_PATTERNS, Forest, Site, bits_as_number
from drnn_jax.nn.precision import Dense
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.recurrence.schedule import ZEROS, initial

_SPAN_LENGTHS = 16  # Longer spans share one bias. Saved models depend on this.


class Likelihood(struct.PyTreeNode):
    """The log-probabilities of a forest under teacher forcing, and its nodes' states. Padding has log-probability 0.

    Attributes:
        tree: Each tree's log-probability, which is the sum of its nodes' two terms.
        label: The log-probability of each node's label.
        topology: The log-probability of each node's bits.
        uniform: Each node's mean log-probability over all labels and positions, for label smoothing.
        ancestral: Each node's state from equation 1.
        fraternal: Each node's state from equation 2.
        predictive: Each node's state from equation 3.
        tagging: For a model with a tagging loss, the log-probability of all the batch's tags.

    Example:
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> codec = TreeCodec.fit(pairs := [("a b", parse_tree("(f a b)"))])
        >>> terms, _ = jax.eval_shape(codec.model().init_with_output, jax.random.key(0), *codec.pack(pairs))
        >>> terms.tree.shape, terms.label.shape, terms.predictive.shape
        ((1,), (3,), (3, 128))
    """

    tree: Float[Array, "trees"]
    label: Float[Array, "nodes"]
    topology: Float[Array, "nodes"]
    uniform: Float[Array, "nodes"]
    ancestral: Float[Array, "nodes state"]
    fraternal: Float[Array, "nodes state"]
    predictive: Float[Array, "nodes state"]
    tagging: Float[Array, ""] | None = None


class DRNN(nn.Module):
    """The decoder of Alvarez-Melis & Jaakkola (2017), on the output of any encoder.

    It computes in the dtype of its parameters, and applies dropout if it is given `rngs={"dropout": key}`.

    Args:
        labels: The size of the label vocabulary.
        words: The size of the word vocabulary, for the lexicon.
        config: The model's options.
        tuning: The settings for the kind of device. By default they follow `DRNN_TUNING` or the back end.

    Example:
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> codec = TreeCodec.fit(trees := [parse_tree("(f a b)")], TreeConfig.paper())
        >>> decoder, encoding = DRNN(len(codec.labels), config=codec.config), Encoding(summary=jnp.ones((1, 10)))
        >>> params = jax.eval_shape(decoder.init, jax.random.key(0), encoding, codec.pack_trees(trees))
        >>> jax.eval_shape(decoder.apply, params, encoding, codec.pack_trees(trees)).tree.shape
        (1,)
    """

    labels: int
    words: int = 1
    config: TreeConfig = TreeConfig()
    tuning: Tuning | None = None

    def setup(self) -> None:
        config, size = self.config, self.config.state_size
        shape = self.labels, config.label_size
        self.label_vectors = self.param("label_vectors", nn.initializers.normal(0.3), shape, jnp.float32)
        if config.bit_context:
            shape = BIT_PATTERNS, config.label_size
            self.bit_vectors = self.param("bit_vectors", nn.initializers.normal(0.3), shape, jnp.float32)
        recurrent = partial(Recurrent, config.cell, size, config.layers, config.autodiff, self.tuning)
        self.ancestral = recurrent()
        self.fraternal = [recurrent() for _ in range(TOPOLOGIES[config.topology].sides)]
        self.from_summary = Dense(size)
        self.to_predictive = Dense(size, use_bias=False)
        self.attention, self.anchors = Attention(), Anchors()
        if config.spans:
            self.span_lengths = self.param("span_lengths", nn.initializers.zeros, (_SPAN_LENGTHS,), jnp.float32)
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
        forest, site = jax.tree.map(jnp.asarray, forest), forest.sites()
        memory, plan = self._memory(encoding), forest.plan
        view = MemoryView(memory, plan.blocks, site.tree) if memory else None
        anchor = self._anchor(view, forest.label)
        source = self._source_state(view, forest.label, anchor)
        bits = gather(self.bit_vectors, bits_as_number(forest.has_edge)) if self.config.bit_context else None
        inputs = self._inputs(forest.label, bits, source, plan.dropout_id)

        # With known labels, the fraternal recurrence needs nothing from the ancestral one, so it runs first.
        fraternal = jnp.zeros((len(inputs), self.config.state_size), inputs.dtype)
        for side, (cell, schedule) in enumerate(zip(self.fraternal, plan.fraternal, strict=True)):
            fraternal += cell(schedule, inputs, jnp.where(forest.left == side, forest.previous_sibling, ZEROS))  # eq. 2

        is_root, share = forest.parent == NO_PARENT, None
        if self.config.average_children:
            children = jnp.zeros(len(inputs)).at[forest.parent].add(~is_root)
            share = jnp.where(is_root, 1, 1 / jnp.maximum(children[forest.parent], 1))
        parent = jnp.where(is_root, initial(site.tree), forest.parent)
        to_children = self._to_children(inputs, fraternal)
        ancestral = self.ancestral(plan.ancestral, to_children, parent, self._root(encoding), share)  # eq. 1

        predecessors = forest.parent, forest.previous_sibling
        anchors = [jnp.where(node[:, None] < 0, 0, gather(anchor, node)) for node in predecessors if anchor is not None]
        predictive, features = self._predict(view, site, ancestral, fraternal, anchors, plan.dropout_id)
        terms = self.readout(features, site, forest.label, forest.has_edge)
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "labels", jnp.exp(self.readout.outcomes(features, site)).sum(1))
        label, topology, uniform = (jnp.where(forest.tree == NO_TREE, 0, term) for term in terms)
        tree = forest.sum_by_tree(label + topology)
        return Likelihood(tree, label, topology, uniform, ancestral, fraternal, predictive)

    @nn.nowrap
    def stepper(self, params: PyTree, encoding: Encoding) -> Stepper:
        """Bind the decoder to its parameters and inputs, for a search. This is the cell of the paper's figure 1.

        Args:
            params: The decoder's parameters.
            encoding: The encoder's output.

        Returns:
            What `greedy_trees`, `sample_trees` and `beam_trees` take.

        Example:
            >>> from drnn_jax import TreeCodec, parse_tree
            >>> codec = TreeCodec.fit(trees := [parse_tree("(f a b)")], TreeConfig.paper(state_size=8))
            >>> decoder, encoding = DRNN(len(codec.labels), config=codec.config), Encoding(summary=jnp.ones((1, 8)))
            >>> params = jax.eval_shape(decoder.init, jax.random.key(0), encoding, codec.pack_trees(trees))
            >>> jax.eval_shape(lambda params: decoder.stepper(params, encoding).root, params).ancestral.shape
            (1, 16)
        """
        params, memory = jax.tree.map(jnp.asarray, params), self._memory(encoding)
        tuning = self.tuning or select_tuning()
        apply: Callable[..., Any] = partial(self.apply, params)

        def view_of(site: Site) -> MemoryView | None:
            return search_view(memory, site.tree, tuning) if memory else None

        def advance(cell: int, state: NodeState, site: Site) -> NodeState:
            return apply(view_of(site), cell, state, site, method=DRNN._advance)

        def source_state(site: Site, label: Array) -> Array:
            view = view_of(site)
            return apply(view, label, apply(view, label, method=DRNN._anchor), method=DRNN._source_state)

        def read(method: str, *arguments: Any) -> Any:
            return apply(method=lambda decoder: getattr(decoder.readout, method)(*arguments))

        def outcomes(state: NodeState, site: Site) -> Array:
            return read("outcomes", apply(view_of(site), state, site, method=DRNN._features), site)

        def factors(state: NodeState, site: Site) -> Factors:
            features = apply(view_of(site), state, site, method=DRNN._features)
            label = read("label_probabilities", features, site)
            return Factors(label, (features, site), lambda given, labels: read("bit_logits", *given, labels))

        root = apply(encoding, method=DRNN._start)
        trees = len(encoding.summary)
        faster = fast_advance(self.config, params["params"], memory, source_state, trees, tuning)
        return Stepper(
            TOPOLOGIES[self.config.topology],
            root,
            advance=WithFastPath(advance, faster) if faster else advance,
            outcomes=WithFastPath(outcomes, factors) if self.config.label_first else outcomes,
            tuning=tuning,
            reads_bits=self.config.bit_context,
        )

    def _start(self, encoding: Encoding) -> NodeState:
        ancestral = self.ancestral.start(self._root(encoding))
        return NodeState(ancestral, jnp.zeros_like(ancestral))

    def _advance(self, view: MemoryView | None, cell: int, state: NodeState, site: Site) -> NodeState:
        label = site.parent if cell == ANCESTRAL else site.previous
        bits = self._predecessor_bits(site) if self.config.bit_context else None
        inputs = self._inputs(label, bits, self._source_state(view, label, self._anchor(view, label)), site.tree)
        if cell == ANCESTRAL:
            inputs = self._to_children(inputs, self.ancestral.output(state.fraternal))
            return NodeState(self.ancestral.step(state.ancestral, inputs), jnp.zeros_like(state.fraternal))  # eq. 1
        return NodeState(state.ancestral, self.fraternal[cell - 1].step(state.fraternal, inputs))  # eq. 2

    def _features(self, view: MemoryView | None, state: NodeState, site: Site) -> NodeFeatures:
        ancestral, fraternal = map(self.ancestral.output, state)
        anchors = [self._anchor(view, label) for label in (site.parent, site.previous) if self.config.anchors]
        return self._predict(view, site, ancestral, fraternal, anchors, site.tree)[1]

    @nn.nowrap
    def _memory(self, encoding: Encoding) -> Memory | None:
        if jnp.ndim(encoding.summary) != 2:
            shape = jnp.shape(encoding.summary)
            raise InputError(f"the encoding's summary has the shape {shape}. It must be [inputs, width].")
        if self.config.lexicon and self.words == 1:
            warnings.warn(
                "This DRNN has a lexicon for one word, so it treats all words alike. Give it the vocabulary's size, as "
                "in `DRNN(labels, words=len(codec.words))`, or set `lexicon=False` in its config.",
                stacklevel=2,
            )
        return Memory.of(encoding, self.config, self.labels) if self.config.attention else None

    def _root(self, encoding: Encoding) -> Float[Array, "trees state"]:
        summary = jnp.asarray(encoding.summary, self.label_vectors.dtype)
        return summary if summary.shape[-1] == self.config.state_size else jnp.tanh(self.from_summary(summary))

    def _known(self, label: Int[Array, "nodes"]) -> Int[Array, "nodes"]:
        """Return each label's row in the vocabulary. A word that can only be copied has the unknown label's."""
        return jnp.where(label < self.labels, label, UNKNOWN)

    def _anchor(self, view: MemoryView | None, label: Int[Array, "nodes"]) -> Float[Array, "nodes length"] | None:
        if not (view and self.config.anchors):
            return None
        known = self._known(label)
        votes = self.readout.votes_for(view, known) if self.config.lexicon else None
        anchor = self.anchors.locate(view, label, gather(self.label_vectors, known), votes)
        return jnp.where(label[:, None] == NO_LABEL, 0, anchor)

    def _source_state(self, view: MemoryView | None, label: Int[Array, "nodes"], anchor: Array | None) -> Array | None:
        """Return the state of the words that each label came from: those at its anchor, or those that spell it."""
        if view and anchor is not None:
            return view.weighted_sum(anchor)
        return view.copied_state(label) if view and self.config.copy else None

    def _predecessor_bits(self, site: Site) -> Float[Array, "nodes width"]:
        """Return the vector of `site.bits`. Without them, return the mean over all the bits that lead to the site."""
        if site.bits is not None:
            return gather(self.bit_vectors, site.bits)
        warnings.warn("This model has `bit_context`, so give each Site its `bits` for exact results.", stacklevel=2)
        patterns = jnp.arange(2 << len(self.fraternal))
        is_possible = (patterns[None] >> site.edge[:, None]) & 1
        return is_possible.astype(self.bit_vectors.dtype) @ self.bit_vectors[: len(patterns)] / (len(patterns) // 2)

    def _inputs(self, label: Int[Array, "nodes"], bits: Array | None, source: Array | None, dropout_id: Array) -> Array:
        """Return what nodes pass on to their first children and their next siblings."""
        vectors = self.dropout(gather(self.label_vectors, self._known(label)), dropout_id)
        vectors = vectors if bits is None else vectors + bits
        return vectors if source is None else jnp.hstack([vectors, source])

    def _to_children(self, inputs: Array, fraternal: Array) -> Array:
        # Without the parent's fraternal state, the children of two siblings with the same label cannot differ.
        return jnp.hstack([inputs, fraternal]) if self.config.parent_context and self.fraternal else inputs

    def _predict(
        self,
        view: MemoryView | None,
        site: Site,
        ancestral: Array,
        fraternal: Array,
        anchors: list[Any],
        dropout_id: Array,
    ) -> tuple[Float[Array, "nodes state"], NodeFeatures]:
        states = self.dropout(jnp.hstack([ancestral, fraternal]) if self.fraternal else ancestral, dropout_id)
        if len(self.fraternal) > 1:  # The first left child and the first right child have the same two states.
            states = jnp.hstack([states, jnp.where(site.left, 1, -1)[:, None].astype(states.dtype)])
        predictive = jnp.tanh(self.to_predictive(states))  # eq. 3
        bias = self._span_bias(site, view.mask.shape[1]) if view and self.config.spans else None
        if anchors:
            bias = self.anchors.bias(predictive, anchors) + (0 if bias is None else bias)
        output, scores, weights = self.attention(predictive, view, bias) if view else (predictive, None, None)
        self.sow("intermediates", "weights", weights)
        return predictive, self.readout.features(self.dropout(output, dropout_id), view, scores, weights)

    def _span_bias(self, site: Site, length: int) -> Float[Array, "nodes length"]:
        """Score each position as the last token of a span, at the nodes whose parent is a span's first token."""
        first = (site.parent - self.labels)[:, None]
        distance = jnp.arange(length)[None] - first
        bias = jnp.where(distance < 0, FORBIDDEN, gather(self.span_lengths, distance).astype(jnp.float32))
        return jnp.where(first < 0, 0, bias)


class Attention(nn.Module):
    """Scaled dot-product attention of each node to its own sentence."""

    @nn.compact
    def __call__(self, predictive: Array, view: MemoryView, bias: Array | None = None) -> tuple[Array, Array, Array]:
        """Return each node's output, and its score and its weight for each position."""
        query = Dense(view.width, use_bias=False, name="to_query")(predictive)
        scores = view.dot(query).astype(jnp.float32) / math.sqrt(predictive.shape[-1])
        scores, weights = view.softmax(scores if bias is None else scores + bias)
        context = view.weighted_sum(weights).astype(predictive.dtype)
        output = jnp.tanh(Dense(predictive.shape[-1], name="to_output")(jnp.hstack([predictive, context])))
        return output, scores, weights
