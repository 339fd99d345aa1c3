"""Many sentence-tree pairs as flat arrays of numbers, from which any of them are packed without a Python loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drnn_jax.arrays import resolve_capacity, segment_positions
from drnn_jax.decoder.encoder import Sentences, pack_sentences
from drnn_jax.recurrence.schedule import depths
from drnn_jax.trees.forest import BLOCK, Forest, has_elder_sibling, pack_forest
from drnn_jax.trees.tree import NO_PARENT


@dataclass(frozen=True)
class Examples:
    """The words of all sentences, one after another, and likewise the nodes of all trees."""

    first_rare: int
    sides: int
    word: np.ndarray
    spelling: np.ndarray
    lengths: np.ndarray  # of each sentence
    label: np.ndarray
    parent: np.ndarray  # counted from the tree's own root
    left: np.ndarray
    sizes: np.ndarray  # of each tree

    def pack(self, indices: np.ndarray, /, *, tile: int | None, **capacity: int) -> tuple[Sentences, Forest]:
        sentences = self.pack_sentences(indices, tile=tile, **capacity)
        rows = _rows(self._first_node[indices], self.sizes[indices])
        nodes = self.label[rows], self.parent[rows], self.left[rows] > 0, self._depth[rows]
        return sentences, pack_forest(
            *nodes, self.sizes[indices], indices, sides=self.sides, tile=tile, capacity=capacity
        )

    def pack_sentences(self, indices: np.ndarray, /, *, tile: int | None, **capacity: int) -> Sentences:
        rows = _rows(self._first_word[indices], self.lengths[indices])
        tokens = self.word[rows], self.word[rows] >= self.first_rare, self.spelling[rows]
        return pack_sentences(*tokens, self.lengths[indices], indices, tile=tile, capacity=capacity)

    def capacity(self, wanted: Mapping[str, int] | None = None) -> dict[str, int]:
        """The capacity of one batch of all these examples: what they need, or more where that is `wanted`."""
        totals = {name: sizes.sum() for name, sizes in self.totals.items()}
        longest = {name: sizes.max(initial=0) for name, sizes in self.longest.items()}
        return resolve_capacity({"examples": len(self.sizes), **totals, **longest}, wanted)

    @cached_property
    def totals(self) -> dict[str, np.ndarray]:
        """Each example's sizes that add up over a batch."""
        has_elder, count = has_elder_sibling(self.parent, self.left), self._count_by_tree
        begins_family = (self.parent != NO_PARENT) & (self.parent != np.roll(self.parent, 1))
        elder = {"elder": count(has_elder & (self.left == 0)), "left_elder": count(has_elder & (self.left > 0))}
        blocks, inner = -(-self.sizes // BLOCK), count(begins_family)
        return {"nodes": self.sizes, "words": self.lengths, "blocks": blocks, "inner": inner, **elder}

    @cached_property
    def longest(self) -> dict[str, np.ndarray]:
        """Each example's sizes that are padded to a batch's largest."""
        depth, width = np.zeros((2, len(self.sizes)), np.int32)
        np.maximum.at(depth, self._tree, self._depth)
        np.maximum.at(width, self._tree, np.bincount(self._parent_row, minlength=len(self.label)).astype(np.int32))
        return {"length": self.lengths, "depth": depth, "width": width}

    def _count_by_tree(self, nodes: np.ndarray) -> np.ndarray:
        return np.bincount(self._tree[nodes], minlength=len(self.sizes))

    @cached_property
    def _tree(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @cached_property
    def _first_node(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _first_word(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def _parent_row(self) -> np.ndarray:
        """A root's is its own."""
        return (self._first_node[self._tree] + np.maximum(self.parent, 0)).astype(np.int32)

    @cached_property
    def _depth(self) -> np.ndarray:
        return depths(self._parent_row)[0]


def _rows(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges of `sizes` from `starts`, joined."""
    owner, place = segment_positions(sizes)
    return starts[owner] + place
