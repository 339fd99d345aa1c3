"""The records that the searches share: nodes that wait for a label, and finished trees."""

from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from drnn_jax.data.topology import LEFT_CHILD, NO_LABEL, NO_SIBLING, NO_TREE, SIBLING, Topology
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.forest import Forest, Site, bits_as_number, forest_from_rows


class Decoded(struct.PyTreeNode):
    """The result of a search: one tree for each input.

    Attributes:
        forest: The trees. `model.apply` accepts them as they are, and `TreeCodec.unpack` converts them. If the stepper
            makes attributes, they are in `forest.attributes`, as constants that have no gradient.
        score: The model's own log-probability of each tree, whatever temperature or constraint chose it. It is `-inf`
            where the search found no tree that the constraint allows. Asking for its gradient is an error.
        cut: Whether a limit left some of the tree's nodes ungenerated. Under a grammar, the node limit instead makes
            the search choose a smaller valid tree, and this says that it did.
        blocked: Whether the constraint forbade every outcome at some node, so that the tree is no answer. Or whether a
            grammar needed a copy that the sentence could not give, so that the unknown label stands in for it.
        ranking_score: The number by which a beam sorted the tree: `score` plus the constraint's scores and the
            length reward. In the other searches it equals `score`.

    Example:
        >>> import jax
        >>> from drnn_jax import greedy_trees, load
        >>> parser = load("model")
        >>> sentences = parser.codec.pack_sentences(["call Bob", "call Eve"])
        >>> found = jax.eval_shape(lambda: greedy_trees(parser.module.stepper(parser.params, sentences), max_nodes=8))
        >>> found.cut.shape, found.forest.label.shape
        ((2,), (16,))
    """

    forest: Forest
    score: Float[Array, "trees"]
    cut: Bool[Array, "trees"]
    blocked: Bool[Array, "trees"]
    ranking_score: Float[Array, "trees"]


class Node(struct.PyTreeNode):
    """Nodes that are known to exist. A node's predecessor is its previous sibling or, failing that, its parent."""

    site: Site
    index: Int[Array, "..."]  # This and the next two count from the root of the node's own tree.
    parent: Int[Array, "..."]
    previous_sibling: Int[Array, "..."]
    predecessor: Int[Array, "..."]  # the row where the search keeps the predecessor's state; a root's own state


class TreeRows(struct.PyTreeNode):
    """Trees as a search finishes them, one to a row."""

    node: Node
    label: Int[Array, "trees nodes"]
    has_edge: Bool[Array, "trees nodes 3"]
    attributes: Float[Array, "trees nodes width"] | None
    size: Int[Array, "trees"]
    score: Float[Array, "trees"]
    cut: Bool[Array, "trees"]
    blocked: Bool[Array, "trees"]

    def decoded(self, topology: Topology, ranking_score: Array | None = None) -> Decoded:
        node = self.node
        forest = forest_from_rows(
            self.label, node.parent, node.previous_sibling, node.site, self.has_edge, self.size, sides=topology.sides
        )
        if self.attributes is not None:
            is_real = forest.tree != NO_TREE
            forest = forest.replace(attributes=jnp.where(is_real[:, None], lax.collapse(self.attributes, 0, 2), 0))
        if ranking_score is None:
            ranking_score = self.score
        return Decoded(forest, self.score, self.cut, self.blocked, ranking_score)


def roots(tree: Int[Array, "nodes"], attributes: Float[Array, "nodes width"] | None = None) -> Node:
    """Return the root of each `tree`. A table of states begins with those of the roots."""
    zero = jnp.zeros_like(tree)
    site = Site(tree, zero + NO_LABEL, zero + NO_LABEL, zero, zero, zero > 0, zero, attributes)
    return Node(site, zero, zero + NO_PARENT, zero + NO_SIBLING, tree)


def successor(
    node: Node,
    label: Int[Array, "lanes"],
    has_edge: Bool[Array, "lanes 3"],
    attributes: Float[Array, "lanes width"] | None,
    state_row: Int[Array, "lanes"],
    edge: Int[Array, "lanes"],
    index: Int[Array, "lanes"],
) -> Node:
    """Return the node across one `edge` of each labelled node. It gets this `index` in its tree."""
    site = node.site
    is_sibling = edge == SIBLING
    new_site = Site(
        tree=site.tree,
        parent=jnp.where(is_sibling, site.parent, label),
        previous=jnp.where(is_sibling, label, NO_LABEL),
        depth=site.depth + ~is_sibling,
        rank=jnp.where(is_sibling, site.rank + 1, 0),
        left=jnp.where(is_sibling, site.left, edge == LEFT_CHILD),
        bits=bits_as_number(has_edge),
        attributes=attributes,
    )
    return Node(
        new_site,
        index,
        parent=jnp.where(is_sibling, node.parent, node.index),
        previous_sibling=jnp.where(is_sibling, node.index, NO_SIBLING),
        predecessor=state_row,
    )


class Limits(NamedTuple):
    """The most nodes and the most levels that a tree may have."""

    nodes: int
    depth: int
    own_nodes: Int[Array, "trees"] | None = None  # a limit for each tree, which is at most `nodes`

    @classmethod
    def of(cls, max_nodes: int, max_depth: int | None, own_nodes: Int[BatchArray, "trees"] | None) -> "Limits":
        """Return the limits that a search's arguments set. They must leave room for a root."""
        if max_nodes < 1 or (max_depth or 1) < 1:
            raise InputError(f"`max_nodes` is {max_nodes} and `max_depth` is {max_depth}. A limit must be at least 1.")
        return cls(max_nodes, max_depth or max_nodes, None if own_nodes is None else jnp.minimum(own_nodes, max_nodes))

    def nodes_of(self, tree: Int[BatchArray, "..."] | slice) -> Int[Array, "..."] | int:
        """Return the node limit of some trees."""
        return self.nodes if self.own_nodes is None else self.own_nodes[tree]

    def within_depth(self, site: Site, has_edge: Bool[Array, "*nodes edges"]) -> Bool[Array, "*nodes edges"]:
        """Return the edges that lead to a level that may be generated."""
        is_sibling = jnp.broadcast_to(jnp.arange(has_edge.shape[-1]) == SIBLING, has_edge.shape)
        return has_edge & (is_sibling | (site.depth[..., None] + 1 < self.depth))


def sum_of_earlier_edges(values: Shaped[Array, "lanes edges"]) -> Int[Array, "lanes edges"]:
    """Return, for each of a node's edges, the sum of `values` over the edges before it."""
    # There are at most three, and plain additions fuse with their neighbours, which `cumsum` does not.
    *earlier, _ = jnp.unstack(values.astype(jnp.int32), axis=1)
    return jnp.stack(list(accumulate(earlier, initial=jnp.zeros(len(values), jnp.int32))), axis=1)


def sum_of_earlier_lanes(group: Int[Array, "lanes"], values: Shaped[Array, "lanes"]) -> Int[Array, "lanes"]:
    """Sum the values of the lanes before each lane in its group. This is one product, which takes one kernel."""
    lane = jnp.arange(len(group))
    is_earlier = (group[:, None] == group[None]) & (lane[:, None] > lane[None])
    return jnp.dot(is_earlier, values.astype(jnp.float32), precision="highest").astype(int)
