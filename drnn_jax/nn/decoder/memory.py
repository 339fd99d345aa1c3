"""An encoding prepared for the decoder, and each node's view of its own sentence in it."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from drnn_jax.data.topology import NO_LABEL
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import FORBIDDEN, gather
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import Blocks

_CHUNK = 8  # the positions that `ChunkedView` reads at once
_LONG_SENTENCE = 256


class Memory(NamedTuple):
    """What is computed from an encoding once, for all nodes. A field is None if the model does not use it."""

    states: Float[Array, "rows width"]
    row: Int[Array, "trees length"]  # each position's row of `states`
    mask: Bool[Array, "trees length"]
    words: Int[Array, "trees length"] | None
    copy_labels: Int[Array, "trees length"] | None = None  # NO_LABEL for padding
    copy_states: Float[Array, "groups width"] | None = None  # zeros, then the mean state of each group of equal words
    copy_row: Int[Array, "trees labels"] | None = None  # each label's row of `copy_states`

    @classmethod
    def of(cls, encoding: Encoding, config: TreeConfig, labels: int) -> "Memory":
        """Prepare an encoding for a decoder with this config and this many labels."""

        def required(name: str, option: str) -> Array:
            if (value := getattr(encoding, name)) is None:
                raise InputError(f"the decoder needs the encoding's {name}. Give it, or set `{option}=False`.")
            return jnp.asarray(value)

        states, row = encoding.rows()
        mask = jnp.ones(row.shape, bool) if encoding.mask is None else jnp.asarray(encoding.mask)
        memory = cls(states, row, mask, required("words", "lexicon") if config.lexicon else None)
        if not config.copy:
            return memory
        copy_labels = jnp.where(mask, required("copy_labels", "copy"), NO_LABEL)
        # The positions of a sentence that give the same label form a group, numbered by the last row among them.
        tree, no_group = jnp.arange(len(row))[:, None], 1 + len(states)
        copy_row = jnp.zeros((len(row), labels + row.shape[1]), row.dtype)
        copy_row = copy_row.at[tree, copy_labels].max(jnp.where(mask, 1 + row, 0))
        group = jnp.full(len(states), no_group, row.dtype)
        group = group.at[jnp.where(mask, row, no_group)].set(gather(copy_row, (tree, copy_labels)))
        share = 1 / gather(jnp.bincount(group, length=no_group + 1), group).astype(jnp.float32)
        copy_states = jax.ops.segment_sum(states * share[:, None], group, no_group).astype(states.dtype)
        return memory._replace(copy_labels=copy_labels, copy_states=copy_states, copy_row=copy_row)


class MemoryView:
    """A memory as some nodes see it. Products with it run block by block, and give one row for each node."""

    def __init__(self, memory: Memory, blocks: Blocks, tree: Int[Array, "nodes"]) -> None:
        self._memory, self._blocks, self._tree = memory, blocks, tree
        self.width, self.has_copy_labels = memory.states.shape[1], memory.copy_labels is not None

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

    def softmax(self, scores: Float[Array, "nodes length"]) -> tuple[Array, Array]:
        """Return the scores with the padding forbidden, and their softmax, which is zero for an empty sentence."""
        scores = jnp.where(self.mask, scores, FORBIDDEN)
        return scores, jnp.where(self.mask, jax.nn.softmax(scores), 0)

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
        memory = self._memory
        table, rows = (memory.states, memory.row) if word_table is None else (word_table, memory.words)
        assert rows is not None
        return table, gather(rows, self._blocks.tree)


class ChunkedView(MemoryView):
    """The same view for a search on a CPU, whose nodes come from any trees.

    It reads a few positions at a time, and skips those that none of the nodes' sentences reach. Padding then costs
    little, and one compiled shape serves both short and long sentences.
    """

    def dot(
        self, queries: Float[Array, "nodes width"], word_table: Array | None = None
    ) -> Float[Array, "nodes length"]:
        table, rows = self._table_and_rows(word_table)

        def write(scores: Array, chunk: Array, rows: Array) -> Array:
            return scores.at[chunk].set((gather(table, rows) @ queries[..., None])[..., 0].astype(scores.dtype))

        scores = self._over_chunks(write, jnp.zeros(_chunks(rows).shape, queries.dtype), rows)
        return scores.swapaxes(0, 1).reshape(len(rows), -1)[:, : rows.shape[1]]

    def weighted_sum(
        self, weights: Float[Array, "nodes length"], word_table: Array | None = None
    ) -> Float[Array, "nodes _"]:
        table, rows = self._table_and_rows(word_table)

        def add(total: Array, chunk: Array, rows: Array, weights: Array) -> Array:
            # This fuses into one pass that never copies the rows, and is eight times faster than a product.
            return reduce(jnp.add, (weights[:, j, None] * gather(table, rows[:, j]) for j in range(_CHUNK)), total)

        start = jnp.zeros((len(rows), table.shape[1]), jnp.promote_types(table.dtype, weights.dtype))
        return self._over_chunks(add, start, rows, weights).astype(table.dtype)

    def _over_chunks(self, visit: Callable[..., Array], start: Array, *columns: Array) -> Array:
        """Fold `visit(result, chunk, *columns)` over the chunks of positions that hold a word."""
        is_needed = _chunks(self.mask).any((1, 2))

        # A scan with a branch has a gradient, which a loop with a dynamic trip count lacks.
        def step(result: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            return lax.cond(is_needed[chunk[0]], visit, lambda result, *_: result, result, *chunk), None

        return lax.scan(step, start, (jnp.arange(len(is_needed)), *map(_chunks, columns)))[0]


def search_view(memory: Memory, tree: Int[Array, "nodes"], tuning: Tuning) -> MemoryView:
    """Return the view for the nodes of one step of a search, which may come from any trees in any order."""
    trees, length = memory.row.shape
    if trees == 1:
        return MemoryView(memory, Blocks(tree[:1]), tree)  # all the nodes are one block
    # Long sentences are batched with others of their length, so chunks would skip little and add a long loop.
    is_chunked = tuning.skip_padding and length <= _LONG_SENTENCE
    return (ChunkedView if is_chunked else MemoryView)(memory, Blocks(tree), tree)


def _chunks(columns: Shaped[Array, "nodes length"]) -> Shaped[Array, "chunks nodes chunk"]:
    return jnp.pad(columns, ((0, 0), (0, -columns.shape[1] % _CHUNK))).reshape(len(columns), -1, _CHUNK).swapaxes(0, 1)
