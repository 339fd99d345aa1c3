"""An encoding made ready for the decoder, and each node's view of its own sentence in it."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from drnn_jax.arrays import gather
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.encoder import Encoding
from drnn_jax.errors import InputError
from drnn_jax.trees.forest import NO_LABEL, Blocks

_CHUNK = 8  # positions that a search reads at once


class Memory(NamedTuple):
    """What is worked out once for all nodes. A field is None where the model has no use for it."""

    states: Float[Array, "rows width"]
    row: Int[Array, "trees length"]  # each position's row of `states`
    mask: Bool[Array, "trees length"]
    words: Int[Array, "trees length"] | None
    spelling: Int[Array, "trees length"] | None = None  # NO_LABEL for padding
    copies: Float[Array, "1+rows width"] | None = None  # zeros, then the mean state of each group of equal words
    copy: Int[Array, "trees labels"] | None = None  # each label's row of `copies`

    @classmethod
    def of(cls, encoding: Encoding, config: TreeConfig, labels: int) -> "Memory":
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
        tree = jnp.arange(len(row))[:, None]
        copy = jnp.zeros((len(row), labels + row.shape[1]), int).at[tree, spelling].max(jnp.where(mask, 1 + row, 0))
        group = jnp.full(len(states), nowhere).at[jnp.where(mask, row, nowhere)].set(gather(copy, (tree, spelling)))
        share = 1 / gather(jnp.bincount(group, length=nowhere + 1), group).astype(jnp.float32)
        copies = jax.ops.segment_sum(states * share[:, None], group, nowhere).astype(states.dtype)
        return memory._replace(spelling=spelling, copies=copies, copy=copy)


class Source:
    """A memory as the nodes of a forest see it. Products with it run block by block, and give a row for each node."""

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

    def copied(self, label: Int[Array, "nodes"]) -> Float[Array, "nodes width"]:
        """The mean state of the words that spell each node's label, or zeros if none does."""
        assert self._memory.copies is not None and self._memory.copy is not None
        return gather(self._memory.copies, gather(self._memory.copy, (self._tree, label)))

    def compare(self, queries: Float[Array, "nodes width"]) -> Float[Array, "nodes length"]:
        """Each query's product with each position of the memory."""
        return self._blocks.collect(jnp.einsum("bnw,blw->bnl", self._blocks.spread(queries), self._block_states))

    def average(self, weights: Float[Array, "nodes length"], by_word: Array | None = None) -> Float[Array, "nodes _"]:
        """Each node's weighted sum of its sentence's states, or of its words' rows in `by_word`."""
        by_block = self._block_states if by_word is None else gather(*self._table(by_word))
        return self._blocks.collect(self._blocks.spread(weights.astype(by_block.dtype)) @ by_block)

    @cached_property
    def _block_states(self) -> Float[Array, "blocks length width"]:
        return gather(*self._table())

    def _table(self, by_word: Array | None = None) -> tuple[Array, Int[Array, "blocks length"]]:
        """Some rows, and which of them each position of each block's sentence reads."""
        table, rows = (self._memory.states, self._memory.row) if by_word is None else (by_word, self._memory.words)
        assert rows is not None
        return table, gather(rows, self._blocks.tree)


class ScatteredSource(Source):
    """The same for a search on a CPU, whose nodes come from any trees.

    It reads a few positions at a time, and skips those that none of the nodes' sentences reach. So padding costs
    little, and one compiled shape serves short and long sentences.
    """

    def compare(self, queries: Float[Array, "nodes width"]) -> Float[Array, "nodes length"]:
        table, rows = self._table()

        def write(scores: Array, chunk: Array, rows: Array) -> Array:
            return scores.at[chunk].set((gather(table, rows) @ queries[..., None])[..., 0])

        scores = self._fold(write, jnp.zeros(_chunks(rows).shape, queries.dtype), rows)
        return scores.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]]

    def average(self, weights: Float[Array, "nodes length"], by_word: Array | None = None) -> Float[Array, "nodes _"]:
        table, rows = self._table(by_word)

        def add(total: Array, chunk: Array, rows: Array, weights: Array) -> Array:
            # This fuses into one pass that never copies the rows, and is eight times faster than a product.
            return reduce(jnp.add, (weights[:, j, None] * gather(table, rows[:, j]) for j in range(_CHUNK)), total)

        return self._fold(add, jnp.zeros((len(rows), table.shape[1]), table.dtype), rows, weights.astype(table.dtype))

    def _fold(self, visit: Callable[..., Array], start: Array, *columns: Array) -> Array:
        """`visit(result, chunk, *columns)` for each chunk of positions that holds a word."""
        needed = _chunks(self.mask).any((1, 2))

        def step(result: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            return lax.cond(needed[chunk[0]], visit, lambda result, *_: result, result, *chunk), None

        return lax.scan(step, start, (jnp.arange(len(needed)), *map(_chunks, columns)))[0]


def _chunks(columns: Shaped[Array, "nodes length"]) -> Shaped[Array, "chunks nodes chunk"]:
    return jnp.pad(columns, ((0, 0), (0, -columns.shape[1] % _CHUNK))).reshape(len(columns), -1, _CHUNK).swapaxes(0, 1)
