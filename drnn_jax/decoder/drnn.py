"""The doubly recurrent decoder: equations 1 to 3, over a whole forest or for one step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.arrays import FORBIDDEN, gather
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.encoder import Encoding
from drnn_jax.decoder.readout import Evidence, Readout
from drnn_jax.decoder.source import Memory, ScatteredSource, Source
from drnn_jax.decoder.stepper import ANCESTRAL, NodeState, Stepper
from drnn_jax.decoder.topology import TOPOLOGIES
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.precision import Dense
from drnn_jax.recurrence.dropout import Dropout
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.recurrence.schedule import ZEROS, initial
from drnn_jax.text.vocabulary import UNKNOWN
from drnn_jax.trees.forest import NO_TREE, Blocks, Forest, Site
from drnn_jax.trees.tree import NO_PARENT


class Likelihood(struct.PyTreeNode):
    """Log-probabilities of a forest under teacher forcing, which are 0 for padding, and the nodes' states."""

    tree: Float[Array, "trees"]
    label: Float[Array, "nodes"]
    topology: Float[Array, "nodes"]
    uniform: Float[Array, "nodes"]  # the mean over all labels and positions, for label smoothing
    ancestral: Float[Array, "nodes state"]
    fraternal: Float[Array, "nodes state"]
    predictive: Float[Array, "nodes state"]


class DRNN(nn.Module):
    """The decoder of Alvarez-Melis & Jaakkola (2017), on any encoder's output.

    `apply(params, encoding, forest)` gives a `Likelihood`, and `stepper(params, encoding)` is what searches take.
    It computes in the dtype of its parameters, and drops out if it is given `rngs={"dropout": key}`.
    """

    labels: int  # the size of the label vocabulary
    words: int = 1  # the size of the word vocabulary, for the lexicon
    config: TreeConfig = TreeConfig()
    tuning: Tuning | None = None

    def setup(self) -> None:
        config, size = self.config, self.config.state_size
        self.label_vectors = self.param("label_vectors", nn.initializers.normal(0.3), (self.labels, config.label_size))
        recurrent = partial(Recurrent, config.cell, size, config.layers, config.autodiff, self.tuning)
        self.ancestral = recurrent()
        self.fraternal = [recurrent() for _ in range(TOPOLOGIES[config.topology].sides)]
        self.from_summary = Dense(size)
        self.to_predictive = Dense(size, use_bias=False)
        self.attention = Attention()
        self.readout = Readout(self.labels, self.words, config)
        self.dropout = Dropout(config.dropout)

    def __call__(self, encoding: Encoding, forest: Forest) -> Likelihood:
        """Under teacher forcing the fraternal recurrence needs nothing from the ancestral one, so it runs first."""
        forest, site = jax.tree.map(jnp.asarray, forest), forest.sites()
        memory = self._memory(encoding)
        source = Source(memory, forest.blocks, site.tree) if memory else None
        inputs = self._inputs(source, forest.label, forest.serial)

        fraternal = jnp.zeros((len(inputs), self.config.state_size), inputs.dtype)
        for side, (cell, schedule) in enumerate(zip(self.fraternal, forest.fraternal, strict=True)):
            fraternal += cell(schedule, inputs, jnp.where(forest.left == side, forest.previous_sibling, ZEROS))  # eq. 2

        is_root, share = forest.parent == NO_PARENT, None
        if self.config.average_children:
            children = jnp.zeros(len(inputs)).at[forest.parent].add(~is_root)
            share = jnp.where(is_root, 1, 1 / jnp.maximum(children[forest.parent], 1))
        parent = jnp.where(is_root, initial(site.tree), forest.parent)
        to_children = self._to_children(inputs, fraternal)
        ancestral = self.ancestral(forest.ancestral, to_children, parent, self._root(encoding), share)  # eq. 1

        predictive, evidence = self._predict(source, site, ancestral, fraternal, forest.serial)
        terms = self.readout(evidence, site, forest.label, forest.goes_on)
        label, topology, uniform = (jnp.where(forest.tree == NO_TREE, 0, term) for term in terms)
        return Likelihood(
            forest.sum_by_tree(label + topology), label, topology, uniform, ancestral, fraternal, predictive
        )

    @nn.nowrap
    def stepper(self, params: PyTree, encoding: Encoding) -> Stepper:
        """The cell of figure 1 for these encodings, as pure functions."""
        bound: Callable[..., Any] = partial(self.apply, jax.tree.map(jnp.asarray, params))
        memory = self._memory(encoding)
        return Stepper(
            TOPOLOGIES[self.config.topology],
            root=bound(encoding, method=DRNN._begin),
            advance=partial(bound, memory, method=DRNN._advance),
            outcomes=partial(bound, memory, "outcomes", method=DRNN._read),
            likeliest=partial(bound, memory, "likeliest", method=DRNN._read) if self.config.label_first else None,
            tuning=self.tuning or select_tuning(),
        )

    def _begin(self, encoding: Encoding) -> NodeState:
        ancestral = self.ancestral.start(self._root(encoding))
        return NodeState(ancestral, jnp.zeros_like(ancestral))

    def _advance(self, memory: Memory | None, cell: int, state: NodeState, site: Site) -> NodeState:
        inputs = self._inputs(self._view(memory, site), site.parent if cell == ANCESTRAL else site.previous, site.tree)
        if cell == ANCESTRAL:
            inputs = self._to_children(inputs, self.ancestral.output(state.fraternal))
            return NodeState(self.ancestral.step(state.ancestral, inputs), jnp.zeros_like(state.fraternal))
        return NodeState(state.ancestral, self.fraternal[cell - 1].step(state.fraternal, inputs))

    def _read(self, memory: Memory | None, question: str, state: NodeState, site: Site) -> Any:
        ancestral, fraternal = map(self.ancestral.output, state)
        _, evidence = self._predict(self._view(memory, site), site, ancestral, fraternal, site.tree)
        return getattr(self.readout, question)(evidence, site)

    @nn.nowrap
    def _memory(self, encoding: Encoding) -> Memory | None:
        return Memory.of(encoding, self.config, self.labels) if self.config.attention else None

    def _root(self, encoding: Encoding) -> Float[Array, "trees state"]:
        summary = jnp.asarray(encoding.summary, self.label_vectors.dtype)
        return summary if summary.shape[-1] == self.config.state_size else jnp.tanh(self.from_summary(summary))

    def _inputs(self, source: Source | None, label: Int[Array, "nodes"], serial: Array) -> Array:
        """What nodes pass on: the label's vector and, with copying, the state of the word that spells it."""
        vectors = self.dropout(gather(self.label_vectors, jnp.where(label < self.labels, label, UNKNOWN)), serial)
        return jnp.hstack([vectors, source.copied(label)]) if source and self.config.copy else vectors

    def _to_children(self, inputs: Array, fraternal: Array) -> Array:
        # Without the parent's fraternal state, the children of two like-labelled siblings cannot differ.
        return jnp.hstack([inputs, fraternal]) if self.config.parent_context and self.fraternal else inputs

    def _predict(
        self, source: Source | None, site: Site, ancestral: Array, fraternal: Array, serial: Array
    ) -> tuple[Float[Array, "nodes state"], Evidence]:
        states = self.dropout(jnp.hstack([ancestral, fraternal]) if self.fraternal else ancestral, serial)
        if len(self.fraternal) > 1:  # the first left child and the first right child have the same two states
            states = jnp.hstack([states, jnp.where(site.left, 1, -1)[:, None].astype(states.dtype)])
        predictive = jnp.tanh(self.to_predictive(states))  # eq. 3
        output, scores, weights = self.attention(predictive, source) if source else (predictive, None, None)
        return predictive, self.readout.weigh(self.dropout(output, serial), source, scores, weights)

    @nn.nowrap
    def _view(self, memory: Memory | None, site: Site) -> Source | None:
        """The memory as a search's nodes see it: each is a block of its own."""
        kind = ScatteredSource if (self.tuning or select_tuning()).skip_padding else Source
        return kind(memory, Blocks(site.tree), site.tree) if memory else None


class Attention(nn.Module):
    """Scaled dot-product attention of each node to its own sentence."""

    @nn.compact
    def __call__(self, predictive: Array, source: Source) -> tuple[Array, Array, Array]:
        """The node's output, and its score and its weight for each position."""
        query = Dense(source.width, use_bias=False, name="to_query")(predictive)
        scores = source.compare(query).astype(jnp.float32) / math.sqrt(predictive.shape[-1])
        scores = jnp.where(source.mask, scores, FORBIDDEN)
        weights = jnp.where(source.mask, jax.nn.softmax(scores), 0)
        context = source.average(weights).astype(predictive.dtype)
        output = jnp.tanh(Dense(predictive.shape[-1], name="to_output")(jnp.hstack([predictive, context])))
        return output, scores, weights
