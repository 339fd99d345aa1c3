"""An encoding made ready for the decoder, and each node's view of its own sentence in it."""

from functools import cached_property, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import gather
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.encoder import Encoding
from drnn_jax.errors import InputError
from drnn_jax.trees.forest import NO_LABEL, Blocks

_UNROLLED = 32


class Memory(NamedTuple):
    """What is worked out once for all nodes. A field is None where the model has no use for it."""

    states: Float[Array, "rows width"]
    row: Int[Array, "trees length"]  # each position's row of `states`
    mask: Bool[Array, "trees length"]
    words: Int[Array, "trees length"] | None
    spelling: Int[Array, "trees length"] | None = None  # NO_LABEL for padding
    copies: Float[Array, "1+rows width"] | None = None  # zeros, then the mean state of each group of equal words
    copy: Int[Array, "trees length"] | None = None  # each position's row of `copies`

    @classmethod
    def of(cls, encoding: Encoding, config: TreeConfig) -> "Memory":
        def field(name: str, option: str) -> Array:
            if (value := getattr(encoding, name)) is None:
                raise InputError(f"the decoder needs the encoding's {name}. Give it, or set {option}=False.")
            return jnp.asarray(value)

        states = field("memory", "attention")
        row = jnp.arange(states[..., 0].size).reshape(states.shape[:2]) if encoding.row is None else encoding.row
        states, row = states.reshape(-1, states.shape[-1]), jnp.asarray(row)
        mask = jnp.ones(row.shape, bool) if encoding.mask is None else jnp.asarray(encoding.mask)
        memory = cls(states, row, mask, field("words", "lexicon") if config.lexicon else None)
        if not config.copy:
            return memory
        spelling, nowhere = jnp.where(mask, field("spelling", "copy"), NO_LABEL), 1 + len(states)
        copy = jnp.where(mask, 1 + jnp.where(spelling[:, None] == spelling[..., None], row[:, None], 0).max(-1), 0)
        group = jnp.full(len(states), nowhere).at[jnp.where(mask, row, nowhere)].set(copy)
        share = 1 / gather(jnp.bincount(group, length=nowhere + 1), group).astype(states.dtype)
        copies = jax.ops.segment_sum(states * share[:, None], group, nowhere)
        return memory._replace(spelling=spelling, copies=copies, copy=copy)


class Source:
    """A memory as some nodes see it. Products with it run block by block; results have one row for each node."""

    def __init__(self, memory: Memory, blocks: Blocks, tree: Int[Array, "nodes"]) -> None:
        self._memory, self._blocks, self._tree = memory, blocks, tree
        self.width = memory.states.shape[1]

    @cached_property
    def mask(self) -> Bool[Array, "nodes length"]:
        return gather(self._memory.mask, self._tree)

    @cached_property
    def spelling(self) -> Int[Array, "nodes length"]:
        assert self._memory.spelling is not None
        return gather(self._memory.spelling, self._tree)

    def copy_of(self, label: Int[Array, "nodes"]) -> Int[Array, "nodes"]:
        """The row of `copies` for the words that spell each node's label, or 0 if none does."""
        assert self._memory.copy is not None
        return jnp.where(self.spelling == label[:, None], gather(self._memory.copy, self._tree), 0).max(-1)

    def copied(self, label: Int[Array, "nodes"]) -> Float[Array, "nodes width"]:
        """The mean state of the words that spell each node's label, or zeros if none does."""
        assert self._memory.copies is not None
        return gather(self._memory.copies, self.copy_of(label))

    def compare(self, queries: Float[Array, "nodes width"]) -> Float[Array, "nodes length"]:
        """Each query's product with each position of the memory."""
        return self._blocks.collect(jnp.einsum("blw,bnw->bln", self._block_states, self._blocks.spread(queries)).mT)

    def average(
        self, weights: Float[Array, "nodes length"], by_word: Float[Array, "words width"] | None = None
    ) -> Array:
        """Each node's weighted sum of its sentence's states, or of its words' rows in `by_word`."""
        table, rows = (self._memory.states, self._memory.row) if by_word is None else (by_word, self._memory.words)
        assert rows is not None
        rows, weights = gather(rows, self._blocks.tree), weights.astype(table.dtype)
        if self._blocks.node is None and len(rows) == len(weights) and rows.shape[1] <= _UNROLLED:
            # With one node to a block, this fuses into one pass that never copies the rows: eight times faster.
            return reduce(jnp.add, (weights[:, j, None] * gather(table, rows[:, j]) for j in range(rows.shape[1])))
        by_block = self._block_states if by_word is None else gather(table, rows)
        return self._blocks.collect(self._blocks.spread(weights) @ by_block)

    @cached_property
    def _block_states(self) -> Float[Array, "blocks length width"]:
        return gather(self._memory.states, gather(self._memory.row, self._blocks.tree))
