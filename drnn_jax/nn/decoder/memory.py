"""An encoding prepared for the decoder, each node's view of its own sentence in it, and attention to that view."""

import math
import warnings
from functools import cached_property
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.topology import NO_LABEL
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN, BatchArray, gather
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import Blocks
from drnn_jax.nn.precision import Dense


class Memory(NamedTuple):
    """What is computed from an encoding once, for all nodes. A field is None if the model does not use it."""

    states: Float[Array, "rows width"]
    row: Int[Array, "trees length"]  # each position's row of `states`
    mask: Bool[Array, "trees length"]
    words: Int[Array, "trees length"] | None
    copy_labels: Int[Array, "trees length"] | None = None  # NO_LABEL for padding
    copy_states: Float[Array, "groups width"] | None = None  # zeros, then the mean state of each group of equal words
    copy_row: Int[Array, "trees labels"] | None = None  # each label's row of `copy_states`


def memory_of(encoding: Encoding, config: TreeConfig, labels: int, words: int) -> Memory | None:
    """Check an encoding, and prepare it for a decoder with these options and vocabularies, if that has attention."""
    if jnp.ndim(encoding.summary) != 2:
        shape = jnp.shape(encoding.summary)
        raise InputError(f"the encoding's summary has the shape {shape}. It must be [inputs, width].")
    if not config.attention:
        return None
    if config.lexicon and words == 1:
        warnings.warn(
            "This DRNN has a lexicon for one word, so it treats all words alike. Give it the vocabulary's size, as "
            "in `DRNN(labels, words=len(codec.words))`, or set `lexicon=False` in its config.",
            stacklevel=2,
        )
    states, row = encoding.rows()
    mask = jnp.ones(row.shape, bool) if encoding.mask is None else jnp.asarray(encoding.mask)
    memory = Memory(states, row, mask, _required(encoding.words, "words", "lexicon") if config.lexicon else None)
    if not config.copy:
        return memory

    # The positions of a sentence that give the same label form a group, numbered by the last row among them.
    copy_labels = jnp.where(mask, _required(encoding.copy_labels, "copy_labels", "copy"), NO_LABEL)
    tree = jnp.arange(len(row))[:, None]
    copy_row = jnp.zeros((len(row), labels + row.shape[1]), row.dtype)
    copy_row = copy_row.at[tree, copy_labels].max(jnp.where(mask, 1 + row, 0))

    # Average the states of each group.
    no_group = 1 + len(states)
    group = jnp.full(len(states), no_group, row.dtype)
    group = group.at[jnp.where(mask, row, no_group)].set(gather(copy_row, (tree, copy_labels)))
    share = 1 / gather(jnp.bincount(group, length=no_group + 1), group).astype(jnp.float32)
    copy_states = jax.ops.segment_sum(states * share[:, None], group, no_group).astype(states.dtype)
    return memory._replace(copy_labels=copy_labels, copy_states=copy_states, copy_row=copy_row)


def _required(field: BatchArray | None, name: str, option: str) -> Array:
    if field is None:
        raise InputError(f"the decoder needs the encoding's {name}. Give it, or set `{option}=False`.")
    return jnp.asarray(field)


class MemoryView:
    """A memory as some nodes see it. Products with it run block by block, and give one row for each node."""

    def __init__(self, memory: Memory, blocks: Blocks, tree: Int[Array, "nodes"]) -> None:
        self._memory = memory
        self._blocks = blocks
        self._tree = tree
        self.width = memory.states.shape[1]
        self.has_copy_labels = memory.copy_labels is not None

    @cached_property
    def mask(self) -> Bool[Array, "nodes length"]:
        return gather(self._memory.mask, self._tree)

    @cached_property
    def copy_labels(self) -> Int[Array, "nodes length"]:
        assert self._memory.copy_labels is not None
        return gather(self._memory.copy_labels, self._tree)

    @cached_property
    def words(self) -> Int[Array, "nodes length"]:
        assert self._memory.words is not None
        return gather(self._memory.words, self._tree)

    def copied_state(self, label: Int[Array, "nodes"]) -> Float[Array, "nodes width"]:
        """Return the mean state of the words that give each node's label, or zeros if none does."""
        assert self._memory.copy_states is not None and self._memory.copy_row is not None
        return gather(self._memory.copy_states, gather(self._memory.copy_row, (self._tree, label)))

    def mask_scores(self, scores: Float[Array, "nodes length"]) -> Float[Array, "nodes length"]:
        return jnp.where(self.mask, scores, FORBIDDEN)

    def softmax(self, masked_scores: Float[Array, "nodes length"]) -> Float[Array, "nodes length"]:
        """Return weights that sum to one, or to zero for an empty sentence."""
        return jnp.where(self.mask, jax.nn.softmax(masked_scores), 0)

    def dot(
        self, queries: Float[Array, "nodes width"], word_table: Array | None = None
    ) -> Float[Array, "nodes length"]:
        """Return each query's products with its sentence's states, or with its words' rows in `word_table`."""
        by_block = self._block_states if word_table is None else gather(*self._table_and_rows(word_table))
        return self._blocks.to_nodes(jnp.einsum("bnw,blw->bnl", self._blocks.to_blocks(queries), by_block))

    def weighted_sum(
        self, weights: Float[Array, "nodes length"], word_table: Array | None = None
    ) -> Float[Array, "nodes _"]:
        """Return each node's weighted sum of its sentence's states, or of its words' rows in `word_table`."""
        by_block = self._block_states if word_table is None else gather(*self._table_and_rows(word_table))
        return self._blocks.to_nodes(self._blocks.to_blocks(weights.astype(by_block.dtype)) @ by_block)

    @cached_property
    def _block_states(self) -> Float[Array, "blocks length width"]:
        return gather(*self._table_and_rows())

    def _table_and_rows(self, word_table: Array | None = None) -> tuple[Array, Int[Array, "blocks length"]]:
        """Return a table, and which of its rows each position of each block's sentence reads."""
        if word_table is None:
            return self._memory.states, gather(self._memory.row, self._blocks.tree)
        assert self._memory.words is not None
        return word_table, gather(self._memory.words, self._blocks.tree)


class Attended(NamedTuple):
    """Where in its sentence each node looked."""

    view: MemoryView
    scores: Float[Array, "nodes length"]
    weights: Float[Array, "nodes length"]


class Attention(nn.Module):
    """Scaled dot-product attention of each node to its own sentence. It returns the node's output vector."""

    @nn.compact
    def __call__(self, predictive: Array, view: MemoryView, bias: Array | int) -> tuple[Array, Attended]:
        size = predictive.shape[-1]
        query = Dense(view.width, use_bias=False, name="to_query")(predictive)
        scores = view.mask_scores(view.dot(query).astype(jnp.float32) / math.sqrt(size) + bias)
        weights = view.softmax(scores)
        context = view.weighted_sum(weights).astype(predictive.dtype)
        output = jnp.tanh(Dense(size, name="to_output")(jnp.hstack([predictive, context])))
        return output, Attended(view, scores, weights)
