"""A batch of trees as arrays. Nothing under `jit` sees a Python tree."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped

from drnn_jax.data.topology import CHILD, LEFT_CHILD, NO_LABEL, NO_SIBLING, NO_TREE, SIBLING
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import BatchArray, gather, gather_or_zeros
from drnn_jax.nn.precision import at_least_float32
from drnn_jax.nn.recurrence.schedule import Schedule, column_schedule, initial

BIT_PATTERNS = 8


class Blocks(struct.PyTreeNode):
    """The nodes in blocks that each belong to one tree, so that the cost of attention is linear in the batch."""

    tree: Int[BatchArray, "blocks"]
    node: Int[BatchArray, "blocks block"] | None = None  # None if the nodes already lie block by block
    slot: Int[BatchArray, "nodes"] | None = None  # each node's place in the flattened blocks

    def to_blocks(self, rows: Shaped[Array, "nodes *rest"]) -> Shaped[Array, "blocks block *rest"]:
        """Arrange the nodes' rows block by block."""
        return rows.reshape(len(self.tree), -1, *rows.shape[1:]) if self.node is None else gather(rows, self.node)

    def to_nodes(self, blocks: Shaped[Array, "blocks block *rest"]) -> Shaped[Array, "nodes *rest"]:
        """Undo `to_blocks`."""
        rows = blocks.reshape(-1, *blocks.shape[2:])
        return rows if self.slot is None else gather(rows, self.slot)


class Plan(struct.PyTreeNode):
    """How a model computes over a forest. It follows from the trees' shapes, and says nothing new about them."""

    ancestral: Schedule  # steps the nodes that have children
    fraternal: tuple[Schedule, ...]  # steps the nodes that have a next sibling, with one schedule for each side
    blocks: Blocks
    dropout_id: Int[BatchArray, "nodes"]


class Site(struct.PyTreeNode):
    """What is known about a node before it is labelled. Each field has one entry for each node.

    Args:
        tree: The row of the node's tree in the batch.
        parent: The parent's label, or -1 at a root.
        previous: The previous sibling's label, or -1 at a first child.
        depth: The distance from the root.
        rank: The number of elder siblings on the node's side.
        left: Whether the node is a left child.
        bits: The `has_edge` of the previous sibling or, failing that, of the parent, as the digits of a binary number:
            1 for a child, 2 for a sibling and 4 for a left child. It is 0 at a root. Only a model with `bit_context`
            needs it.
        attributes: The attributes of that same node, and zeros at a root. It is None unless the nodes have attributes.

    Example:
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> trees = [parse_tree("(f a b)")]
        >>> TreeCodec.fit(trees).pack_trees(trees).sites().rank.tolist()
        [0, 0, 1]
    """

    tree: Int[Array, "..."]
    parent: Int[Array, "..."]
    previous: Int[Array, "..."]
    depth: Int[Array, "..."]
    rank: Int[Array, "..."]
    left: Bool[Array, "..."]
    bits: Int[Array, "..."] | None = None
    attributes: Float[Array, "..."] | None = None

    @property
    def edge(self) -> Int[Array, "..."]:
        """The edge by which a node is reached from its previous sibling or its parent."""
        return jnp.where(self.rank > 0, SIBLING, jnp.where(self.left, LEFT_CHILD, CHILD))


def bits_as_number(has_edge: Bool[BatchArray, "*nodes 3"]) -> Int[Array, "*nodes"]:
    """Return each node's three bits as one number below `BIT_PATTERNS`, as `Site.bits` holds them."""
    child, sibling, left_child = jnp.unstack(jnp.asarray(has_edge, jnp.int32), axis=-1)
    return child + 2 * sibling + 4 * left_child


class Forest(struct.PyTreeNode):
    """A batch of trees, one after another. Each field but `plan` has one entry for each node.

    Packing lays each tree out breadth-first, with all padding last. A search gives each tree a row of equal length,
    in the order of generation. Either way, a node comes after its parent and its previous sibling.

    Attributes:
        label: The label's number. From the vocabulary's size upward, it is a position in the sentence to copy from.
        parent: The parent's index in the forest, or -1 at a root.
        previous_sibling: The previous sibling's index in the forest, or -1 at a first child.
        tree: The number of the node's tree, or -1 for padding.
        depth: The distance from the root.
        rank: The number of elder siblings on the node's side.
        left: Whether the node is a left child. Left children run outward from their head, as siblings of their own.
        has_edge: Three bits: whether the node has a child, a next sibling and a left child.
        plan: The schedules, attention blocks and dropout ids with which a model computes over these trees.
        attributes: A vector of your own, or None. The node's children and next sibling read it along with its label.
        input_label: The label that they read, or None for the node's own. The model still predicts `label`.

    Example:
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> trees = [parse_tree("(f (g a) b)"), parse_tree("(h c)")]
        >>> forest = TreeCodec.fit(trees).pack_trees(trees)
        >>> forest.tree.tolist(), forest.parent.tolist()
        ([0, 0, 0, 0, 1, 1], [-1, 0, 0, 1, -1, 4])
    """

    label: Int[BatchArray, "nodes"]
    parent: Int[BatchArray, "nodes"]
    previous_sibling: Int[BatchArray, "nodes"]
    tree: Int[BatchArray, "nodes"]
    depth: Int[BatchArray, "nodes"]
    rank: Int[BatchArray, "nodes"]
    left: Bool[BatchArray, "nodes"]
    has_edge: Bool[BatchArray, "nodes 3"]
    plan: Plan
    attributes: Float[BatchArray, "nodes width"] | None = None
    input_label: Int[BatchArray, "nodes"] | None = None

    @property
    def trees(self) -> int:
        """The number of trees that the forest has room for."""
        return self.plan.ancestral.initials

    def sites(self) -> Site:
        """Describe each node as a search sees it before it chooses the label.

        Returns:
            A `Site` with one entry for each node.

        Example:
            >>> from drnn_jax import TreeCodec, parse_tree
            >>> trees = [parse_tree("(f a)")]
            >>> codec = TreeCodec.fit(trees)
            >>> codec.pack_trees(trees).sites().parent.tolist() == [-1, codec.labels["f"]]
            True
        """

        def label_of(node: BatchArray) -> Array:
            return jnp.where(node < 0, NO_LABEL, gather(self.label, node))

        self._check_own_fields()
        depth, rank, left = map(jnp.asarray, (self.depth, self.rank, self.left))
        predecessor = jnp.where(self.previous_sibling < 0, self.parent, self.previous_sibling)
        bits = jnp.where(predecessor < 0, 0, gather(bits_as_number(self.has_edge), predecessor))
        tree = jnp.maximum(self.tree, 0)
        attributes = None if self.attributes is None else gather_or_zeros(self.attributes, predecessor)
        return Site(tree, label_of(self.parent), label_of(self.previous_sibling), depth, rank, left, bits, attributes)

    def roots(self) -> Int[Array, "trees"]:
        """Find the root of each tree.

        Returns:
            Each root's index among the nodes, or -1 for a tree that is only padding.

        Example:
            >>> from drnn_jax import TreeCodec, parse_tree
            >>> trees = [parse_tree("(f (g a) b)"), parse_tree("(h c)")]
            >>> TreeCodec.fit(trees).pack_trees(trees, capacity={"examples": 3}).roots().tolist()
            [0, 4, -1]
        """
        number = jnp.arange(1, len(self.parent) + 1)
        return self.sum_by_tree(jnp.where(self.parent == NO_PARENT, number, 0)) - 1

    def sum_by_tree(self, values: Shaped[BatchArray, "nodes"]) -> Shaped[Array, "trees"]:
        """Sum a value over the nodes of each tree.

        Args:
            values: One number for each node. Those of padding nodes are ignored.

        Returns:
            One sum for each tree.

        Example:
            >>> from drnn_jax import TreeCodec, parse_tree
            >>> trees = [parse_tree("(f (g a) b)"), parse_tree("(h c)")]
            >>> forest = TreeCodec.fit(trees).pack_trees(trees)
            >>> forest.sum_by_tree(forest.depth).tolist()
            [4, 1]
        """
        real = jnp.where(self.tree == NO_TREE, 0, values)
        terms = at_least_float32(real) if jnp.issubdtype(real.dtype, jnp.floating) else real
        return jnp.zeros(self.trees, terms.dtype).at[self.tree].add(terms).astype(real.dtype)

    def _check_own_fields(self) -> None:
        """Refuse a field that the user has set, unless it has a row for each node."""
        nodes = len(self.label)
        for name, axes, wanted in ("attributes", 2, f"({nodes}, width)"), ("input_label", 1, f"({nodes},)"):
            field = getattr(self, name)
            if field is not None and (jnp.ndim(field) != axes or len(field) != nodes):
                raise InputError(f"the forest's `{name}` has the shape {jnp.shape(field)}. It must be {wanted}.")


def forest_from_rows(
    label: Int[Array, "trees nodes"],
    parent: Int[Array, "trees nodes"],
    previous_sibling: Int[Array, "trees nodes"],
    site: Site,
    has_edge: Bool[Array, "trees nodes 3"],
    sizes: Int[Array, "trees"],
    *,
    sides: int,
) -> Forest:
    """Return the forest of trees that lie one to a row. Its plan needs no host, so this works under `jit`."""
    trees, nodes = label.shape
    tree = jnp.arange(trees)[:, None]
    is_real = jnp.arange(nodes)[None] < sizes[:, None]
    # Links count from their tree's root, and must count from the start of the forest.
    parent = jnp.where(is_real & (parent >= 0), parent + tree * nodes, NO_PARENT)
    previous_sibling = jnp.where(is_real & (previous_sibling >= 0), previous_sibling + tree * nodes, NO_SIBLING)
    plan = Plan(
        ancestral=column_schedule(jnp.where(parent == NO_PARENT, initial(tree), parent), initials=trees),
        fraternal=(column_schedule(previous_sibling),) * sides,
        blocks=Blocks(jnp.arange(trees)),
        dropout_id=jnp.arange(trees * nodes),
    )
    return Forest(
        label=jnp.where(is_real, label, 0).ravel(),
        parent=parent.ravel(),
        previous_sibling=previous_sibling.ravel(),
        tree=jnp.where(is_real, tree, NO_TREE).ravel(),
        depth=site.depth.ravel(),
        rank=site.rank.ravel(),
        left=site.left.ravel(),
        has_edge=(has_edge & is_real[..., None]).reshape(-1, 3),
        plan=plan,
    )
