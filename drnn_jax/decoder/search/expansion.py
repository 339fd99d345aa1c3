"""What every search shares: how a labelled node spawns others, how choices are ranked, and the result."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, gather
from drnn_jax.decoder.stepper import ANCESTRAL, Stepper
from drnn_jax.decoder.topology import Topology
from drnn_jax.trees.forest import LEFT_CHILD, NO_LABEL, NO_SIBLING, SIBLING, Forest, Site, row_forest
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

    def rows(self) -> Int[Array, "... fields"]:
        """These nodes as one array, which takes one operation to read or write."""
        return jnp.stack(jax.tree.leaves(self), axis=-1, dtype=int)

    @staticmethod
    def from_rows(rows: Int[Array, "... fields"]) -> "Node":
        like, structure = jax.tree.flatten(jax.eval_shape(roots, np.int32(0)))
        columns = zip(jnp.unstack(rows, axis=-1), like, strict=True)
        return jax.tree.unflatten(structure, [column.astype(leaf.dtype) for column, leaf in columns])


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
    site = Site(tree, zero + NO_LABEL, zero + NO_LABEL, zero, zero, zero > 0)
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
            previous=jnp.where(sideways, label, NO_LABEL),
            depth=site.depth + ~sideways,
            rank=jnp.where(sideways, site.rank + 1, 0),
            left=jnp.where(sideways, site.left, edge == LEFT_CHILD),
        )
        links = jnp.where(sideways, node.parent, node.index), jnp.where(sideways, node.index, NO_SIBLING)
        return Node(new_site, node.index, *links, kept_at)

    edges = 1 + topology.sides
    return jax.vmap(across, out_axes=1)(jnp.arange(edges)), goes_on[:, :edges]


def state_table(stepper: Stepper, rows: int) -> Any:
    """Room for the states of `rows` nodes."""
    return jax.tree.map(lambda root: jnp.zeros((rows, *root.shape[1:]), root.dtype), stepper.root)


def states_of(stepper: Stepper, node: Node, wanted: Bool[Array, "lanes"], table: Any, tile: int) -> Any:
    """The states of the `wanted` nodes, from their spawners' in `table`.

    Each node needs one step of one cell, so the nodes are sorted by cell, and each cell steps only its own.
    """
    lanes = len(wanted)
    cell_of = jnp.where(wanted & (node.site.depth > 0), node.cell, stepper.cells)
    states = take(lax.stop_gradient(stepper.root), node.site.tree)
    if not stepper.tuning.skip_padding:
        for cell in range(stepper.cells):
            stepped = lax.stop_gradient(stepper.advance(cell, take(table, node.spawner), node.site))
            states = jax.tree.map(partial(jax.vmap(jnp.where), cell_of == cell), stepped, states)
        return states
    order = jnp.argsort(cell_of)

    def step(cell: int, start: Array, end: Array, index: Array, states: Any) -> Any:
        place = start + index * tile + jnp.arange(tile)
        own = gather(order, place)
        stepped = lax.stop_gradient(stepper.advance(cell, take(table, node.spawner[own]), take(node.site, own)))
        return jax.tree.map(lambda old, new: old.at[jnp.where(place < end, own, lanes)].set(new), states, stepped)

    for cell in range(stepper.cells):
        start, end = jnp.sum(cell_of < cell), jnp.sum(cell_of <= cell)
        states = lax.fori_loop(0, (end - start + tile - 1) // tile, partial(step, cell, start, end), states)
    return states


def within_limits(node: Node, max_nodes: int, max_depth: int | None) -> Bool[Array, "..."]:
    return (node.index < max_nodes) & (node.site.depth < (max_depth or max_nodes))


def rescored(
    outcomes: Float[Array, "lanes choices labels"], site: Site, rescore: Rescore | None
) -> tuple[Float[Array, "lanes choices labels"], Bool[Array, "lanes"]]:
    """The scores to choose by, and the lanes at which `rescore` allows nothing that the model does."""
    blocked = jnp.zeros(len(outcomes), bool)
    if rescore:
        bonus = jax.vmap(jax.vmap(rescore, (None, 0)), (0, None))(site, jnp.arange(outcomes.shape[-1]))
        changed = outcomes + jnp.nan_to_num(bonus, nan=FORBIDDEN, neginf=FORBIDDEN)[:, None]
        blocked = changed.max((1, 2)) < FORBIDDEN / 2
        outcomes = jnp.where(blocked[:, None, None], outcomes, changed)
    return outcomes, blocked


def take(rows: T, index: object) -> T:
    """`rows[index]` of every array in a record."""
    return jax.tree.map(lambda array: array[index], rows)


def write(rows: T, fresh: T, start: Array) -> T:
    """A record of arrays with `fresh` in place from row `start` on."""
    return jax.tree.map(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), rows, fresh)
