"""Each node's view of its own sentence."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.decoder.encoder import Encoding
from drnn_jax.errors import InputError
from drnn_jax.trees.forest import NO_LABEL, Blocks


class Source:
    """An encoding as some nodes see it. Products with it run block by block; results have one row for each node."""

    def __init__(self, encoding: Encoding, blocks: Blocks, tree: Int[Array, "nodes"]) -> None:
        self._encoding, self._blocks, self._tree = encoding, blocks, tree
        self.memory: Float[Array, "blocks length width"] = self._field("memory", "attention")[blocks.tree]

    @property
    def words(self) -> Int[Array, "blocks length"]:
        return self._field("words", "lexicon")[self._blocks.tree]

    @property
    def mask(self) -> Bool[Array, "nodes length"]:
        if self._encoding.mask is None:
            return jnp.ones((len(self._tree), self.memory.shape[1]), bool)
        return jnp.asarray(self._encoding.mask)[self._tree]

    @property
    def spelling(self) -> Int[Array, "nodes length"]:
        return jnp.where(self.mask, self._field("spelling", "copy")[self._tree], NO_LABEL)

    def compare(self, queries: Float[Array, "nodes width"]) -> Float[Array, "nodes length"]:
        """Each query's product with each position of the memory."""
        return self._blocks.collect(jnp.einsum("bnw,blw->bnl", self._blocks.spread(queries), self.memory))

    def average(self, weights: Float[Array, "nodes length"], rows: Float[Array, "blocks length width"]) -> Array:
        """Each node's weighted sum of `rows`."""
        return self._blocks.collect(self._blocks.spread(weights.astype(rows.dtype)) @ rows)

    def ends_run(self, labels: Int[Array, "nodes run"], gap: int = 0) -> Bool[Array, "nodes length run"]:
        """Whether the words that end `gap` before a position spell the first 1, 2, ... of `labels`, read backward."""
        length, run = self.memory.shape[1], labels.shape[1]
        spelling = jnp.pad(self.spelling, ((0, 0), (gap + run, 0)), constant_values=NO_LABEL)
        runs = [self.mask]
        for back in range(run):
            label = labels[:, back, None]
            runs.append(runs[-1] & (label != NO_LABEL) & (spelling[:, run - back :][:, :length] == label))
        return jnp.stack(runs[1:], axis=-1)

    def _field(self, name: str, option: str) -> Array:
        if (field := getattr(self._encoding, name)) is None:
            raise InputError(f"the decoder needs the encoding's {name}. Give it, or set {option}=False in the config.")
        return jnp.asarray(field)
