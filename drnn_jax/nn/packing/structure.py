"""Make the `Structure` that a tree encoder runs on: from a `Forest`, or from parents alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from drnn_jax.data.arrays import depths, padded, segment_positions, segment_starts
from drnn_jax.data.topology import NO_TREE
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.recurrence.schedule import column_schedule, leads, schedule
from drnn_jax.nn.recurrence.tree_passes import Structure


def structure_of(forest: Forest) -> Structure:
    """Return the shapes of a packed or a searched forest. This works under `jit`."""
    # Where left children are told apart, they get the odd ranks and the right children the even ones.
    rank = 2 * forest.rank + forest.left if len(forest.plan.fraternal) > 1 else forest.rank
    return Structure(forest.parent, rank, forest.tree != NO_TREE, forest.roots(), forest.plan.ancestral)


def structure_from_rows(parent: Int[Array, "trees nodes"], is_real: Bool[Array, "trees nodes"]) -> Structure:
    """Return the shapes of trees that lie one to a row, each node after its parent. This works under `jit`."""
    first = parent.shape[1] * jnp.arange(len(parent))
    position = jnp.arange(parent.shape[1])
    # A node's rank is the number of earlier nodes that have the same parent.
    rank = ((parent[:, :, None] == parent[:, None]) & (position[:, None] > position)[None]).sum(2)
    parent = jnp.where(is_real & (parent != NO_PARENT), first[:, None] + parent, NO_PARENT)
    root = jnp.where(is_real[:, 0], first, NO_PARENT)
    return Structure(parent.ravel(), rank.ravel(), is_real.ravel(), root, column_schedule(parent))


@dataclass(frozen=True)
class StructureArrays:
    """The shapes of any number of trees, with their nodes end to end. Any selection is packed without a Python loop.

    A tree's nodes may lie in any order, and siblings are ranked in that order. A tree may have no nodes.
    """

    parent: np.ndarray  # counted from the tree's own first node, and `NO_PARENT` at its root
    sizes: np.ndarray  # of each tree

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> Structure:
        """Pack the trees at `indices` end to end, with padding last.

        The capacity is that of sentences whose words are these trees' nodes. The names in `longest` are optional.
        """
        nodes = capacity["words"]
        sizes = self.sizes[indices]
        tree, position = segment_positions(sizes)
        rows = np.repeat(self._starts[indices], sizes) + position
        index = np.arange(len(tree))
        is_root = self.parent[rows] == NO_PARENT
        parent = padded(np.where(is_root, NO_PARENT, self.parent[rows] + index - position), nodes, NO_PARENT)
        root = np.full(capacity["examples"], NO_PARENT, np.int32)
        root[tree[is_root]] = index[is_root]
        has_child = padded(self._has_child[rows], nodes, dtype=bool)
        top_down = schedule(
            parent,
            has_child,
            width=tile,
            items=nodes,
            longest=capacity.get("source_depth", capacity["length"]),
            lead=capacity.get("source_lead"),
            depth=padded(self._depth[rows], nodes),
        )
        return Structure(parent, padded(self._rank[rows], nodes), np.arange(nodes) < len(rows), root, top_down)

    @cached_property
    def longest(self) -> dict[str, np.ndarray]:
        """Each tree's sizes that are padded to the largest in a batch. Without them, any tree must fit."""
        tree, _ = segment_positions(self.sizes)
        depth = np.zeros(len(self.sizes), np.int32)
        np.maximum.at(depth, tree, self._depth)
        lead = leads(tree[self._has_child], self._depth[self._has_child], len(self.sizes))
        return {"source_depth": depth, "source_lead": lead}

    @property
    def _parent_row(self) -> np.ndarray:
        """Each node's parent, counted over all the trees."""
        return np.where(self.parent == NO_PARENT, NO_PARENT, np.repeat(self._starts, self.sizes) + self.parent)

    @cached_property
    def _starts(self) -> np.ndarray:
        return segment_starts(self.sizes)

    @cached_property
    def _has_child(self) -> np.ndarray:
        return np.bincount(self._parent_row + 1, minlength=len(self.parent) + 1)[1:] > 0

    @cached_property
    def _rank(self) -> np.ndarray:
        family = self._parent_row + 1  # All the roots form family 0.
        rank = np.empty(len(self.parent), np.int32)
        rank[np.argsort(family, kind="stable")] = segment_positions(np.bincount(family))[1]
        return np.where(family > 0, rank, 0)

    @cached_property
    def _depth(self) -> np.ndarray:
        parent_row = self._parent_row
        depth, _ = depths(np.where(parent_row == NO_PARENT, np.arange(len(parent_row)), parent_row))
        return depth
