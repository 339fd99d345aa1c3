"""Pack trees into a `Forest`, on the host.

Whatever does not depend on the batch is computed once for a data set. Packing a batch is then little more than
concatenation, and scheduling its inner nodes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drnn_jax.data.arrays import depths, padded, segment_positions, segment_starts
from drnn_jax.data.topology import CHILD, LEFT_CHILD, NO_SIBLING, NO_TREE, SIBLING
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.nn.packing.forest import Blocks, Forest, Plan
from drnn_jax.nn.recurrence.chains import lay_out_chains
from drnn_jax.nn.recurrence.dropout import dropout_ids
from drnn_jax.nn.recurrence.schedule import Schedule, initial, leads, schedule

BLOCK = 16
"""The number of one tree's nodes that attend to their sentence in one product."""

_FRATERNAL_CAPACITIES = ("elder", "left_elder")  # the nodes that have a next sibling, on the right and on the left


@dataclass(frozen=True)
class TreeArrays:
    """Any number of trees, with their nodes end to end. Any selection is packed without a Python loop.

    Each tree is breadth-first, and the children on one side of a node lie together.
    """

    label: np.ndarray
    parent: np.ndarray  # counted from the tree's own root
    left: np.ndarray
    sizes: np.ndarray  # of each tree
    sides: int  # the number of fraternal recurrences

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> Forest:
        """Pack the trees at `indices`. The capacity has `examples`, and the names in `totals` and `longest`."""
        nodes = capacity["nodes"]
        sizes = self.sizes[indices]
        tree, position = segment_positions(sizes)
        rows = np.repeat(self._starts[indices], sizes) + position  # each node's place in the data set
        index = np.arange(len(tree), dtype=np.int32)  # and in the batch
        rank = self._rank[rows]
        parent = padded(np.where(position == 0, NO_PARENT, self.parent[rows] + index - position), nodes, NO_PARENT)
        previous_sibling = padded(np.where(rank > 0, index - 1, NO_SIBLING), nodes, NO_SIBLING)
        has_edge = padded(self._has_edge.take(rows, axis=0), nodes, dtype=bool)
        left = padded(self.left[rows], nodes, dtype=bool)
        depth = padded(self._depth[rows], nodes, dtype=self._depth.dtype)  # NumPy sorts small integers by radix.

        # Schedule the two recurrences. A root depends on its tree's initial state.
        parent_or_root = parent.copy()
        parent_or_root[segment_starts(sizes)] = initial(np.arange(len(sizes)))
        ancestral = schedule(
            parent_or_root,
            has_edge[:, CHILD] | has_edge[:, LEFT_CHILD],
            width=tile,
            items=capacity["inner"],
            longest=capacity["depth"],
            initials=capacity["examples"],
            lead=capacity["lead"],
            depth=depth,
        )
        fraternal = tuple(
            _sibling_chains(has_edge[:, SIBLING] & (left == bool(side)), capacity[name], capacity["width"], tile)
            for side, name in enumerate(_FRATERNAL_CAPACITIES[: self.sides])
        )

        # Start each tree in a new block.
        block_counts = self.totals["blocks"][indices]
        slot = np.repeat(segment_starts(block_counts) * BLOCK, sizes) + position
        node = np.zeros((capacity["blocks"], BLOCK), np.int32)
        node.ravel()[slot] = index
        blocks = Blocks(padded(np.repeat(np.arange(len(sizes)), block_counts), len(node)), node, padded(slot, nodes))
        return Forest(
            label=padded(self.label[rows], nodes),
            parent=parent,
            previous_sibling=previous_sibling,
            tree=padded(tree, nodes, NO_TREE),
            depth=padded(depth, nodes),
            rank=padded(rank, nodes),
            left=left,
            has_edge=has_edge,
            plan=Plan(ancestral, fraternal, blocks, padded(dropout_ids(np.repeat(indices, sizes), position), nodes)),
        )

    @cached_property
    def totals(self) -> dict[str, np.ndarray]:
        """Each tree's sizes that add up over a batch."""
        has_edge = self._has_edge
        tree = self._tree
        counted = {
            "inner": has_edge[:, CHILD] | has_edge[:, LEFT_CHILD],
            "elder": has_edge[:, SIBLING] & ~self.left,
            "left_elder": has_edge[:, SIBLING] & self.left,
        }
        counts = {name: np.bincount(tree[nodes], minlength=len(self.sizes)) for name, nodes in counted.items()}
        return {"nodes": self.sizes, "blocks": -(-self.sizes // BLOCK), **counts}

    @cached_property
    def longest(self) -> dict[str, np.ndarray]:
        """Each tree's sizes that are padded to the largest in a batch."""
        depth, width = np.zeros((2, len(self.sizes)), np.int32)
        children = np.bincount(self._parent_row, minlength=len(self.label)).astype(np.int32)
        np.maximum.at(depth, self._tree, self._depth)
        np.maximum.at(width, self._tree, children)
        is_inner = self._has_edge[:, CHILD] | self._has_edge[:, LEFT_CHILD]
        lead = leads(self._tree[is_inner], self._depth[is_inner], len(self.sizes))
        return {"depth": depth, "width": width, "lead": lead}

    # These two are needed only to compute the cached columns, so they are not kept.
    @property
    def _tree(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @property
    def _parent_row(self) -> np.ndarray:
        """Each node's parent, counted over all the trees. A root is its own parent."""
        return np.repeat(self._starts.astype(np.int32), self.sizes) + np.maximum(self.parent, 0)

    @cached_property
    def _starts(self) -> np.ndarray:
        return segment_starts(self.sizes)

    @cached_property
    def _depth(self) -> np.ndarray:
        return _narrowed(depths(self._parent_row)[0])

    @cached_property
    def _rank(self) -> np.ndarray:
        same_family = (self.parent == np.roll(self.parent, 1)) & (self.left == np.roll(self.left, 1))
        index = np.arange(len(self.parent), dtype=np.int32)
        return _narrowed(index - np.maximum.accumulate(np.where(same_family & (self.parent != NO_PARENT), 0, index)))

    @cached_property
    def _has_edge(self) -> np.ndarray:
        has_edge = np.zeros((len(self.label), 3), bool)
        parent_row = self._parent_row
        is_child = self._depth > 0
        has_edge[parent_row[is_child & ~self.left], CHILD] = True
        has_edge[parent_row[is_child & self.left], LEFT_CHILD] = True
        has_edge[:-1, SIBLING] = self._rank[1:] > 0
        return has_edge


def _sibling_chains(has_sibling: np.ndarray, items: int, widest_family: int, tile: int | None) -> Schedule:
    """Lay out the nodes that have a next sibling. A family lies together, so each run of them is one chain."""
    tape = np.flatnonzero(has_sibling)
    ends = np.flatnonzero(~has_sibling[tape + 1]) + 1
    lengths = np.diff(ends, prepend=0)
    return lay_out_chains(tape, lengths, rows=len(has_sibling), items=items, longest=widest_family - 1, width=tile)


def _narrowed(counts: np.ndarray) -> np.ndarray:
    """Return `counts` in the smallest dtype that holds them, since a large data set has tens of millions of nodes."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))
