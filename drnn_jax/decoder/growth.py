"""What every search shares: how a labelled node spawns others, how choices are ranked, and the result."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN
from drnn_jax.decoder.stepper import ANCESTRAL
from drnn_jax.decoder.topology import Topology
from drnn_jax.trees.forest import HISTORY, LEFT_CHILD, NO_LABEL, NO_SIBLING, SIBLING, Forest, Site, row_forest
from drnn_jax.trees.tree import NO_PARENT

T = TypeVar("T")

Rescore = Callable[[Site, Int[Array, ""]], Float[Array, ""]]
"""`rescore(site, label)` is added to that label's log-probability at that one site. `-inf` forbids the label."""


class Decoded(struct.PyTreeNode):
    """One tree for each input."""

    forest: Forest  # as log-probability takes it
    score: Float[Array, "trees"]  # the model's own log-probability, whatever temperature or rescoring chose the tree
    cut: Bool[Array, "trees"]  # a limit left nodes ungenerated
    blocked: Bool[Array, "trees"]  # at some node `rescore` forbade every label, and so was ignored there


class Node(struct.PyTreeNode):
    """A node that is known to exist. Indices count from its own tree's root."""

    site: Site
    index: Int[Array, "..."]
    parent: Int[Array, "..."]
    previous_sibling: Int[Array, "..."]
    spawner: Int[Array, "..."]  # where the search keeps the state of its previous sibling, or else of its parent

    @property
    def cell(self) -> Int[Array, "..."]:
        """The cell that computes its state from its spawner's."""
        return jnp.where(self.site.rank == 0, ANCESTRAL, 1 + self.site.left)


class Grown(struct.PyTreeNode):
    """Trees as a search builds them, one to a row."""

    node: Node  # [..., nodes]
    label: Int[Array, "... nodes"]
    goes_on: Bool[Array, "... nodes 3"]
    size: Int[Array, "..."]
    score: Float[Array, "..."]
    cut: Bool[Array, "..."]
    blocked: Bool[Array, "..."]

    def decoded(self, topology: Topology) -> Decoded:
        node = self.node
        links = node.parent, node.previous_sibling
        forest = row_forest(self.label, *links, node.site, self.goes_on, self.size, sides=topology.sides)
        return Decoded(forest, self.score, self.cut, self.blocked)


def roots(tree: Int[Array, "..."]) -> Node:
    """The root of each `tree`."""
    zero = jnp.zeros_like(tree)
    site = Site(tree, zero + NO_LABEL, jnp.full((*tree.shape, HISTORY), NO_LABEL), zero, zero, zero > 0)
    return Node(site, zero, zero + NO_PARENT, zero + NO_SIBLING, zero)


def spawn(
    topology: Topology, node: Node, label: Int[Array, "lanes"], goes_on: Bool[Array, "lanes 3"], kept_at: Array
) -> tuple[Node, Bool[Array, "lanes edges"]]:
    """Each node's first child, next sibling and first left child, and which of these it has. Indices are unset."""

    def across(edge: Array) -> Node:
        site, sideways = node.site, edge == SIBLING
        new_site = Site(
            tree=site.tree,
            parent=jnp.where(sideways, site.parent, label),
            history=jnp.hstack([label[:, None], site.history[:, :-1]]),
            depth=site.depth + ~sideways,
            rank=jnp.where(sideways, site.rank + 1, 0),
            left=jnp.where(sideways, site.left, edge == LEFT_CHILD),
        )
        links = jnp.where(sideways, node.parent, node.index), jnp.where(sideways, node.index, NO_SIBLING)
        return Node(new_site, node.index, *links, kept_at)

    edges = 1 + topology.sides
    return jax.vmap(across, out_axes=1)(jnp.arange(edges)), goes_on[:, :edges]


def within_limits(node: Node, max_nodes: int, max_depth: int | None) -> Bool[Array, "..."]:
    return (node.index < max_nodes) & (node.site.depth < (max_depth or max_nodes))


def rescored(
    outcomes: Float[Array, "lanes choices labels"], site: Site, rescore: Rescore | None
) -> tuple[Float[Array, "lanes outcomes"], Bool[Array, "lanes"]]:
    """The scores to choose by, flattened, and the lanes at which `rescore` allows nothing that the model does."""
    lanes, blocked = len(outcomes), jnp.zeros(len(outcomes), bool)
    if rescore:
        bonus = jax.vmap(jax.vmap(rescore, (None, 0)), (0, None))(site, jnp.arange(outcomes.shape[-1]))
        changed = outcomes + jnp.nan_to_num(bonus, nan=FORBIDDEN, neginf=FORBIDDEN)[:, None]
        blocked = changed.max((1, 2)) < FORBIDDEN / 2
        outcomes = jnp.where(blocked[:, None, None], outcomes, changed)
    return outcomes.reshape(lanes, -1), blocked


def take(rows: T, index: object) -> T:
    """`rows[index]` of every array in a record."""
    return jax.tree.map(lambda array: array[index], rows)


def select(condition: Bool[Array, "lanes"], yes: T, no: T) -> T:
    """Row by row, one record or the other."""
    return jax.tree.map(lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), yes, no)
