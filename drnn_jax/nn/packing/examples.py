"""Sentence-tree pairs as flat arrays of numbers, from which any selection is packed into a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from drnn_jax.data.batching import largest_capacity, needed_capacity
from drnn_jax.data.numbered import NumberedSentences, NumberedTrees
from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences
from drnn_jax.nn.packing.trees import TreeArrays


@dataclass(frozen=True)
class Examples:
    """Equally many sentences and trees."""

    sentences: SentenceArrays
    trees: TreeArrays

    @classmethod
    def of(cls, sentences: NumberedSentences, trees: NumberedTrees, config: TreeConfig) -> "Examples":
        """Prepare numbered pairs for a model with this config."""
        return cls(SentenceArrays(sentences), TreeArrays(*trees, TOPOLOGIES[config.topology].sides))

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> tuple[Sentences, Forest]:
        """Pack the examples at `indices` into one batch."""
        return self.sentences.pack(indices, capacity, tile), self.trees.pack(indices, capacity, tile)

    def needed(self, batches: Sequence[np.ndarray]) -> dict[str, int]:
        """Return the least capacity that holds any one of some batches, which are given by their indices."""
        return largest_capacity([needed_capacity(indices, self.totals, self.longest) for indices in batches])

    def buckets(self, batch_size: int) -> np.ndarray:
        """Return a number for each example. It is 0, or 1 more for each factor of four above the typical size.

        Batches that mix no buckets are not padded for those outliers.
        """
        lengths = self.sentences.numbered.lengths
        typical_length = max(3 * np.quantile(lengths, 0.9), 32)
        typical_nodes = max(batch_size, 16) * np.quantile(self.trees.sizes, 0.9) / 2
        excess = np.maximum(lengths / typical_length, self.trees.sizes / typical_nodes)
        return np.ceil(np.log2(np.maximum(excess, 1)) / 2)

    @property
    def totals(self) -> dict[str, np.ndarray]:
        """Each example's sizes that add up over a batch. The nodes come first, so they decide when a batch is full."""
        sentences = self.sentences.numbered
        totals = {"nodes": self.trees.sizes, "words": sentences.lengths} | self.trees.totals
        return totals | sentences.subwords.totals if sentences.subwords else totals

    @property
    def longest(self) -> dict[str, np.ndarray]:
        """Each example's sizes that are padded to the largest in a batch."""
        sentences = self.sentences.numbered
        longest = {"length": sentences.lengths} | self.trees.longest
        if sentences.subwords:
            longest |= sentences.subwords.longest
        if self.sentences.structure:
            longest |= self.sentences.structure.longest
        return longest
