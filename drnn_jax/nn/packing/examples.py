"""Sentence-tree pairs as flat arrays of numbers, from which any selection is packed into a batch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from drnn_jax.data.arrays import resolve_capacity
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences
from drnn_jax.nn.packing.trees import TreeArrays


@dataclass(frozen=True)
class Examples:
    """Equally many sentences and trees."""

    sentences: SentenceArrays
    trees: TreeArrays

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> tuple[Sentences, Forest]:
        """Pack the examples at `indices` into one batch."""
        return self.sentences.pack(indices, capacity, tile), self.trees.pack(indices, capacity, tile)

    def capacity(self, wanted: Mapping[str, int] | None = None) -> dict[str, int]:
        """Return the capacity of one batch of all these examples: what they need, or more where that is `wanted`."""
        totals = {name: sizes.sum() for name, sizes in self.totals.items()}
        longest = {name: sizes.max(initial=0) for name, sizes in self.longest.items()}
        return resolve_capacity({"examples": len(self.trees.sizes), **totals, **longest}, wanted)

    @property
    def totals(self) -> dict[str, np.ndarray]:
        """Each example's sizes that add up over a batch. The nodes come first, so they decide when a batch is full."""
        subwords = self.sentences.subword_totals
        return {"nodes": self.trees.sizes, "words": self.sentences.lengths, **self.trees.totals} | subwords

    @property
    def longest(self) -> dict[str, np.ndarray]:
        """Each example's sizes that are padded to the largest in a batch."""
        source_trees = self.sentences.structure.longest if self.sentences.structure else {}
        return {"length": self.sentences.lengths, **self.trees.longest, **self.sentences.subword_longest} | source_trees
