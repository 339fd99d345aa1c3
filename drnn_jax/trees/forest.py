"""A batch of trees as arrays. Nothing under `jit` sees a Python tree."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, Shaped

from drnn_jax.arrays import BatchArray, gather, padded, segment_positions
from drnn_jax.recurrence.dropout import serials
from drnn_jax.recurrence.schedule import Schedule, column_schedule, initial, schedule
from drnn_jax.trees.tree import NO_PARENT

NO_SIBLING = NO_TREE = NO_LABEL = -1
CHILD, SIBLING, LEFT_CHILD = range(3)
"""The columns of `Forest.goes_on`. Where left children are told apart, CHILD is a right one."""

BLOCK = 16
"""Nodes of one tree that attend to their sentence in one product."""


class Blocks(struct.PyTreeNode):
    """The nodes in blocks that each belong to one tree, so that attention costs time linear in the batch."""

    tree: Int[BatchArray, "blocks"]
    node: Int[BatchArray, "blocks block"] | None = None  # None if the nodes already lie block by block
    slot: Int[BatchArray, "nodes"] | None = None  # each node's place in the blocks, flattened

    def spread(self, rows: Shaped[Array, "nodes *rest"]) -> Shaped[Array, "blocks block *rest"]:
        return rows.reshape(len(self.tree), -1, *rows.shape[1:]) if self.node is None else gather(rows, self.node)

    def collect(self, blocks: Shaped[Array, "blocks block *rest"]) -> Shaped[Array, "nodes *rest"]:
        rows = blocks.reshape(-1, *blocks.shape[2:])
        return rows if self.slot is None else gather(rows, self.slot)


class Site(struct.PyTreeNode):
    """Where a node stands: what is known of it before it is labelled."""

    tree: Int[Array, "..."]  # its tree's row in the batch
    parent: Int[Array, "..."]  # its parent's label; NO_LABEL at a root
    previous: Int[Array, "..."]  # its previous sibling's label; NO_LABEL at a first child
    depth: Int[Array, "..."]  # 0 at a root
    rank: Int[Array, "..."]  # how many elder siblings it has on its side
    left: Bool[Array, "..."]  # whether it is a left child


class Forest(struct.PyTreeNode):
    """A batch of trees, one after another. Padding nodes belong to no tree.

    Packing lays each tree out breadth-first, with all padding last. A search gives each tree a row of equal
    length, in the order of generation. Either way a node comes after its parent and its previous sibling.
    """

    label: Int[BatchArray, "nodes"]  # from the vocabulary's size upward, a position in the sentence to copy from
    parent: Int[BatchArray, "nodes"]  # NO_PARENT at a root
    previous_sibling: Int[BatchArray, "nodes"]  # NO_SIBLING at a first child
    tree: Int[BatchArray, "nodes"]  # NO_TREE for padding
    depth: Int[BatchArray, "nodes"]
    rank: Int[BatchArray, "nodes"]
    left: Bool[BatchArray, "nodes"]  # left children run outward from their head, in a sibling chain of their own
    goes_on: Bool[BatchArray, "nodes 3"]  # has a CHILD, a next SIBLING, a LEFT_CHILD
    serial: Int[BatchArray, "nodes"]  # keys the node's dropout
    ancestral: Schedule  # steps the nodes that have children
    fraternal: tuple[Schedule, ...]  # steps the nodes that have a next sibling: one schedule for each side
    blocks: Blocks

    @property
    def trees(self) -> int:
        """How many trees the forest has room for."""
        return self.ancestral.initials

    def sites(self) -> Site:
        def label_of(node: Array) -> Array:
            return jnp.where(node < 0, NO_LABEL, gather(self.label, node))

        parent, previous = map(label_of, map(jnp.asarray, (self.parent, self.previous_sibling)))
        return Site(jnp.maximum(self.tree, 0), parent, previous, *map(jnp.asarray, (self.depth, self.rank, self.left)))

    def sum_by_tree(self, values: Shaped[Array, "nodes"]) -> Shaped[Array, "trees"]:
        return jnp.zeros(self.trees, values.dtype).at[self.tree].add(jnp.where(self.tree == NO_TREE, 0, values))


def has_elder_sibling(parent: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Which nodes follow a sibling on their own side, in breadth-first trees that lie one after another."""
    return (parent != NO_PARENT) & (parent == np.roll(parent, 1)) & (left == np.roll(left, 1))


def pack_forest(
    label: np.ndarray,
    parent: np.ndarray,
    left: np.ndarray,
    depth: np.ndarray,
    sizes: np.ndarray,
    example: np.ndarray,
    *,
    sides: int,
    tile: int | None,
    capacity: dict[str, int],
) -> Forest:
    """Pack trees of `sizes` nodes, each breadth-first with `parent` counting from its own root.

    The children on one side of a node must lie together. `example` numbers the trees, for dropout.
    """
    count, nodes = len(label), capacity["nodes"]
    index, (tree, position) = np.arange(count), segment_positions(sizes)
    is_root, has_elder = parent == NO_PARENT, has_elder_sibling(parent, left)
    parent = np.where(is_root, NO_PARENT, parent + index - position)
    previous = padded(np.where(has_elder, index - 1, NO_SIBLING), nodes, NO_SIBLING)
    rank = index - np.maximum.accumulate(np.where(has_elder, 0, index))

    goes_on = np.zeros((nodes, 3), bool)
    goes_on[parent[~is_root], np.where(left[~is_root], LEFT_CHILD, CHILD)] = True
    goes_on[index[has_elder] - 1, SIBLING] = True
    left = padded(left, nodes, dtype=bool)
    ancestral = schedule(
        padded(np.where(is_root, initial(tree), parent), nodes),
        goes_on[:, CHILD] | goes_on[:, LEFT_CHILD],
        width=tile,
        items=capacity["inner"],
        longest=capacity["depth"],
        initials=capacity["examples"],
    )
    fraternal = tuple(
        schedule(
            previous, goes_on[:, SIBLING] & (left == side), width=tile, items=capacity[name], longest=capacity["width"]
        )
        for side, name in enumerate(("elder", "left_elder")[:sides])
    )

    blocks = -(-sizes // BLOCK)
    slot = (np.cumsum(blocks) - blocks)[tree] * BLOCK + position
    node = np.zeros((capacity["blocks"], BLOCK), np.int32)
    node.flat[slot] = index
    return Forest(
        label=padded(label, nodes),
        parent=padded(parent, nodes, NO_PARENT),
        previous_sibling=previous,
        tree=padded(tree, nodes, NO_TREE),
        depth=padded(depth, nodes),
        rank=padded(rank, nodes),
        left=left,
        goes_on=goes_on,
        serial=padded(serials(example[tree], position), nodes),
        ancestral=ancestral,
        fraternal=fraternal,
        blocks=Blocks(padded(segment_positions(blocks)[0], len(node)), node, padded(slot, nodes)),
    )


def row_forest(
    label: Int[Array, "trees nodes"],
    parent: Int[Array, "trees nodes"],
    previous_sibling: Int[Array, "trees nodes"],
    site: Site,
    goes_on: Bool[Array, "trees nodes 3"],
    sizes: Int[Array, "trees"],
    *,
    sides: int,
) -> Forest:
    """The forest of trees that lie one to a row. Its schedules are static, so it can be made under `jit`."""
    trees, nodes = label.shape
    tree = jnp.arange(trees)[:, None]
    real = jnp.arange(nodes) < sizes[:, None]
    parent, previous = (jnp.where(real & (x >= 0), x + tree * nodes, NO_PARENT) for x in (parent, previous_sibling))
    return Forest(
        label=jnp.where(real, label, 0).ravel(),
        parent=parent.ravel(),
        previous_sibling=previous.ravel(),
        tree=jnp.where(real, tree, NO_TREE).ravel(),
        depth=site.depth.ravel(),
        rank=site.rank.ravel(),
        left=site.left.ravel(),
        goes_on=(goes_on & real[..., None]).reshape(-1, 3),
        serial=jnp.arange(trees * nodes),
        ancestral=column_schedule(jnp.where(parent == NO_PARENT, initial(tree), parent), initials=trees),
        fraternal=(column_schedule(previous),) * sides,
        blocks=Blocks(jnp.arange(trees)),
    )
