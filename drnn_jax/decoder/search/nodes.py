"""The records that the searches share: nodes that wait for a label, and finished trees."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.decoder.topology import Topology
from drnn_jax.errors import InputError
from drnn_jax.trees.forest import (
    LEFT_CHILD,
    NO_LABEL,
    NO_SIBLING,
    SIBLING,
    Forest,
    Site,
    bits_as_number,
    forest_from_rows,
)
from drnn_jax.trees.tree import NO_PARENT


class Decoded(struct.PyTreeNode):
    """The result of a search: one tree for each input.

    Attributes:
        forest: The trees. `model.apply` accepts them as they are, and `TreeCodec.unpack` converts them.
        score: The model's own log-probability of each tree, whatever temperature or constraint chose it.
        cut: Whether a limit left some of the tree's nodes ungenerated. Under a grammar, the node limit instead makes
            the search choose a smaller valid tree, and this says that it did.
        blocked: Whether the constraint forbade every outcome at some node, and so was ignored there. Or whether a
            grammar needed a copy that the sentence could not give, so that the unknown label stands in for it.
        ranking_score: The number by which a beam sorted the tree: `score` plus the constraint's scores and the
            length reward. In the other searches it equals `score`.

    Example:
        >>> from drnn_jax import TreeCodec, greedy_trees, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> model, (sentences, forest) = codec.model(), codec.pack(pairs)
        >>> params = jax.eval_shape(model.init, jax.random.key(0), sentences, forest)
        >>> found = jax.eval_shape(lambda params: greedy_trees(model.stepper(params, sentences), max_nodes=8), params)
        >>> found.cut.shape, found.forest.label.shape
        ((3,), (24,))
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

    def to_rows(self) -> Int[Array, "... fields"]:
        """Return these nodes as one array, which takes one operation to read or write."""
        return jnp.stack(jax.tree.leaves(self), axis=-1, dtype=jnp.int32)

    @staticmethod
    def from_rows(rows: Int[Array, "... fields"]) -> "Node":
        """Undo `to_rows`."""
        *site, left, bits, index, parent, previous_sibling, predecessor = jnp.unstack(rows, axis=-1)
        return Node(Site(*site, left > 0, bits), index, parent, previous_sibling, predecessor)  # type: ignore[call-arg]


class TreeRows(struct.PyTreeNode):
    """Trees as a search finishes them, one to a row."""

    node: Node
    label: Int[Array, "trees nodes"]
    has_edge: Bool[Array, "trees nodes 3"]
    size: Int[Array, "trees"]
    score: Float[Array, "trees"]
    cut: Bool[Array, "trees"]
    blocked: Bool[Array, "trees"]

    def decoded(self, topology: Topology, ranking_score: Array | None = None) -> Decoded:
        links = self.node.parent, self.node.previous_sibling
        forest = forest_from_rows(self.label, *links, self.node.site, self.has_edge, self.size, sides=topology.sides)
        return Decoded(
            forest, self.score, self.cut, self.blocked, self.score if ranking_score is None else ranking_score
        )


def roots(tree: Int[Array, "nodes"]) -> Node:
    """Return the root of each `tree`. A table of states begins with those of the roots."""
    zero = jnp.zeros_like(tree)
    site = Site(tree, zero + NO_LABEL, zero + NO_LABEL, zero, zero, zero > 0, zero)
    return Node(site, zero, zero + NO_PARENT, zero + NO_SIBLING, tree)


def successors(
    node: Node, label: Int[Array, "lanes"], has_edge: Bool[Array, "lanes 3"], state_row: Int[Array, "lanes"], edges: int
) -> Node:
    """Return the node across each edge of each labelled node, as `[lanes, edges]`. Their `index` is not yet set."""

    def across(edge: Array) -> Node:
        site, sideways = node.site, edge == SIBLING
        new_site = Site(
            tree=site.tree,
            parent=jnp.where(sideways, site.parent, label),
            previous=jnp.where(sideways, label, NO_LABEL),
            depth=site.depth + ~sideways,
            rank=jnp.where(sideways, site.rank + 1, 0),
            left=jnp.where(sideways, site.left, edge == LEFT_CHILD),
            bits=bits_as_number(has_edge),
        )
        links = jnp.where(sideways, node.parent, node.index), jnp.where(sideways, node.index, NO_SIBLING)
        return Node(new_site, node.index, *links, state_row)

    return jax.vmap(across, out_axes=1)(jnp.arange(edges))


def check_limits(max_nodes: int, max_depth: int | None) -> None:
    """Refuse limits that leave no room for a root."""
    if max_nodes < 1 or (max_depth or 1) < 1:
        raise InputError(f"`max_nodes` is {max_nodes} and `max_depth` is {max_depth}. A limit must be at least 1.")
