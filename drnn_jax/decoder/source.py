"""Each node's view of its own sentence."""

from functools import cached_property, reduce

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import gather
from drnn_jax.decoder.encoder import Encoding
from drnn_jax.errors import InputError
from drnn_jax.trees.forest import NO_LABEL, Blocks

_UNROLLED = 32


class Source:
    """An encoding as some nodes see it. Products with it run block by block; results have one row for each node."""

    def __init__(self, encoding: Encoding, blocks: Blocks, tree: Int[Array, "nodes"]) -> None:
        self._encoding, self._blocks, self._tree = encoding, blocks, tree
        self._memory = self._field("memory", "attention")
        _, self.length, self.width = self._memory.shape

    @cached_property
    def mask(self) -> Bool[Array, "nodes length"]:
        if self._encoding.mask is None:
            return jnp.ones((len(self._tree), self.length), bool)
        return gather(self._encoding.mask, self._tree)

    @cached_property
    def spelling(self) -> Int[Array, "nodes length"]:
        return jnp.where(self.mask, gather(self._field("spelling", "copy"), self._tree), NO_LABEL)

    def compare(self, queries: Float[Array, "nodes width"]) -> Float[Array, "nodes length"]:
        """Each query's product with each position of the memory."""
        return self._blocks.collect(jnp.einsum("bnw,blw->bnl", self._blocks.spread(queries), self._block_memory))

    def average(
        self, weights: Float[Array, "nodes length"], by_word: Float[Array, "words width"] | None = None
    ) -> Array:
        """Each node's weighted sum of its sentence's memory, or of its words' rows in `by_word`."""
        if by_word is None:
            table, rows = (
                self._memory.reshape(-1, self.width),
                self._blocks.tree[:, None] * self.length + jnp.arange(self.length)[None],
            )
        else:
            table, rows = by_word, gather(self._field("words", "lexicon"), self._blocks.tree)
        weights = weights.astype(table.dtype)
        if self._blocks.node is None and len(rows) == len(weights) and self.length <= _UNROLLED:
            # With one node to a block, this fuses into one pass that never copies the rows: eight times faster.
            return reduce(jnp.add, (weights[:, j, None] * gather(table, rows[:, j]) for j in range(self.length)))
        by_block = self._block_memory if by_word is None else gather(table, rows)
        return self._blocks.collect(self._blocks.spread(weights) @ by_block)

    def ends_run(self, labels: Int[Array, "nodes run"], gap: int = 0) -> Bool[Array, "nodes length run"]:
        """Whether the words that end `gap` before a position spell the first 1, 2, ... of `labels`, read backward."""
        length, run = self.length, labels.shape[1]
        spelling = jnp.pad(self.spelling, ((0, 0), (gap + run, 0)), constant_values=NO_LABEL)
        runs = [self.mask]
        for back in range(run):
            label = labels[:, back, None]
            runs.append(runs[-1] & (label != NO_LABEL) & (spelling[:, run - back :][:, :length] == label))
        return jnp.stack(runs[1:], axis=-1)

    @cached_property
    def _block_memory(self) -> Float[Array, "blocks length width"]:
        return gather(self._memory, self._blocks.tree)

    def _field(self, name: str, option: str) -> Array:
        if (field := getattr(self._encoding, name)) is None:
            raise InputError(f"the decoder needs the encoding's {name}. Give it, or set {option}=False in the config.")
        return jnp.asarray(field)
