"""The order in which a tree encoder visits the nodes of a batch: all the leaves, and then the inner nodes by tiles.

A schedule that steps each parent before its children is, read backwards, one that steps the children first.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Int

from drnn_jax.nn.arrays import BatchArray, gather
from drnn_jax.nn.recurrence.scan import Tiles
from drnn_jax.nn.recurrence.schedule import Schedule

T = TypeVar("T")

_LEAF_TILE = 256  # the leaves in one tile, where tiles of padding are skipped


class Structure(struct.PyTreeNode):
    """The shapes of a batch of trees, as an encoder needs them. The nodes may lie in any order."""

    parent: Int[BatchArray, "nodes"]  # the parent's index in the batch; -1 at a root and for padding
    rank: Int[BatchArray, "nodes"]  # the number of elder siblings
    is_real: Bool[BatchArray, "nodes"]  # False for padding
    root: Int[BatchArray, "trees"]  # each tree's root; -1 for a tree that is only padding
    schedule: Schedule  # steps at least the nodes that have children, each one after its parent


class Lanes(NamedTuple):
    """The nodes of one tile. A spare lane also names a node, which it may read, but it must have no effect."""

    item: Int[Array, "lanes"]  # the number among the leaves, or in the schedule
    node: Int[Array, "lanes"]
    parent: Int[Array, "lanes"]  # the parent's item, or `Passes.no_parent`
    rank: Int[Array, "lanes"]
    is_used: Bool[Array, "lanes"]


class Passes:
    """The two loops over the nodes of a batch. With `skip_empty`, they end at the last tile that holds a node."""

    def __init__(self, structure: Structure, skip_empty: bool) -> None:
        self._structure = structure
        self._skip_empty = skip_empty
        self._tiles = Tiles(structure.schedule, skip_empty)
        self.nodes = len(structure.parent)
        self.inner_items = self._tiles.rows
        self.no_parent = self.inner_items

        parent = jnp.asarray(structure.parent)
        self._has_child = jnp.zeros(self.nodes, bool).at[parent].set(True, mode="drop", wrap_negative_indices=False)
        self._is_leaf = ~self._has_child & structure.is_real
        inner_item = jnp.asarray(structure.schedule.slot) - self._tiles.first_slot
        self._parent_item = jnp.where(parent < 0, self.no_parent, gather(inner_item, parent))

        # Without skipping, all the nodes are one tile, in which only the leaves' lanes are used.
        self._leaf_tile = min(_LEAF_TILE, self.nodes) if skip_empty else self.nodes
        self.leaf_items = -(-self.nodes // self._leaf_tile) * self._leaf_tile

    def over_leaves(self, visit: Callable[[Lanes, T], T], carry: T) -> T:
        """Fold `visit(lanes, carry)` over tiles of the leaves."""
        node = jnp.arange(self.nodes)
        if not self._skip_empty:
            return visit(self._lanes(node, node, self._is_leaf), carry)
        leaf_item = jnp.cumsum(self._is_leaf) - 1
        count = leaf_item[-1] + 1
        leaves = jnp.zeros_like(node).at[jnp.where(self._is_leaf, leaf_item, self.nodes)].set(node, mode="drop")

        def visit_tile(tile: Array, carry: T) -> T:
            item = tile * self._leaf_tile + jnp.arange(self._leaf_tile)
            return visit(self._lanes(item, gather(leaves, item), item < count), carry)

        return lax.fori_loop(0, -(-count // self._leaf_tile), visit_tile, carry)

    def over_inner(self, visit: Callable[[Lanes, T], T], carry: T, *, upward: bool) -> T:
        """Fold `visit(lanes, carry)` over the schedule's tiles: children first if `upward`, and else parents first."""
        tiles = self._tiles

        def visit_tile(done: Array, carry: T) -> T:
            tile = tiles.count - 1 - done if upward else done
            return visit(self._inner_lanes(tiles.items(tile), tiles.bounds[tile + 1]), carry)

        return lax.fori_loop(0, tiles.count, visit_tile, carry)

    def all_inner(self) -> Lanes:
        """Return all the inner nodes as one tile."""
        return self._inner_lanes(jnp.arange(self.inner_items), self._tiles.bounds[-1])

    def _inner_lanes(self, item: Array, end: Array) -> Lanes:
        node = gather(self._structure.schedule.row, item)
        # The schedule of a searched forest also steps its leaves and its padding.
        return self._lanes(item, node, (item < end) & gather(self._has_child, node))

    def _lanes(self, item: Array, node: Array, is_used: Array) -> Lanes:
        return Lanes(item, node, gather(self._parent_item, node), gather(self._structure.rank, node), is_used)
