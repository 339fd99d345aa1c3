"""Keep a grammar's trees within the node limit, although a turn of the wavefront labels several nodes of a tree.

A tree's cost is the size of its smallest completion, and each choice adds some extra nodes to it. What a node can
afford depends on the choices before it in the queue, which the same turn may be making. So a turn is checked
afterwards. If it spent too much, nothing is paid, and it is taken again with tighter masks.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from drnn_jax.nn.decoder.search.nodes import Node, sum_of_earlier_lanes
from drnn_jax.nn.decoder.search.scoring import State


class GreedyBudget(NamedTuple):
    """From a tree's first choice that does not fit, only the outcomes that add nothing to its cost are allowed."""

    spare: Int[Array, "trees"]  # the limit, less the tree's cost
    first_cut: Int[Array, "trees"]  # the index of the node that made that choice, or the limit

    @classmethod
    def start(cls, limit: Int[Array, "trees"], smallest_tree: Int[Array, ""], lanes: int) -> Self:
        return cls(limit - smallest_tree, first_cut=limit)

    def restrict(self, state: State, node: Node) -> State:
        """Tell the grammar what each node of a turn may choose."""
        return state._replace(is_cut=node.index >= self.first_cut[node.site.tree])

    def spend(self, node: Node, extra: Int[Array, "lanes"], is_real: Bool[Array, "lanes"]) -> tuple[Self, Array]:
        """Pay for the `extra` nodes of a turn's choices if they all fit, and return whether they do."""
        tree = node.site.tree
        is_free = is_real & (node.index < self.first_cut[tree])
        extra = jnp.where(is_free, extra, 0)
        exceeds = is_free & (sum_of_earlier_lanes(tree, extra) + extra > self.spare[tree])
        fits = ~exceeds.any()
        first_cut = self.first_cut.at[jnp.where(exceeds, tree, len(self.spare))].min(node.index, mode="drop")
        return self._replace(spare=self.spare.at[tree].add(-extra * fits), first_cut=first_cut), fits


class SamplingBudget(NamedTuple):
    """Each node draws among the outcomes that fit into what the nodes before it have left.

    A first try masks too little, because it cannot know what the turn's earlier lanes spend. A draw is the largest of
    some fixed noisy scores, so one that fits is also what the true mask gives. Each try therefore settles a tree's
    lanes up to the first that does not fit, and gives that one its true mask for the next try.
    """

    spare: Int[Array, "trees"]  # the limit, less the tree's cost before this turn
    spent: Int[Array, "lanes"]  # the extra nodes of the settled lanes before each lane in its tree

    @classmethod
    def start(cls, limit: Int[Array, "trees"], smallest_tree: Int[Array, ""], lanes: int) -> Self:
        return cls(jnp.maximum(limit - smallest_tree, 0), spent=jnp.zeros(lanes, int))

    def restrict(self, state: State, node: Node) -> State:
        """Tell the grammar what each node of a turn may choose."""
        return state._replace(spare=self.spare[node.site.tree] - self.spent)

    def spend(self, node: Node, extra: Int[Array, "lanes"], is_real: Bool[Array, "lanes"]) -> tuple[Self, Array]:
        """Pay for the `extra` nodes of a turn's choices if they all fit, and return whether they do."""
        tree = node.site.tree
        # Only a node at which nothing is allowed can overdraw its own mask. Charging it no more ends the tries.
        extra = jnp.where(is_real, jnp.clip(extra, 0, self.spare[tree] - self.spent), 0)
        is_settled = sum_of_earlier_lanes(tree, extra) + extra <= self.spare[tree]
        fits = is_settled.all()
        spent = jnp.where(fits, 0, sum_of_earlier_lanes(tree, extra * is_settled))
        return self._replace(spare=self.spare.at[tree].add(-extra * fits), spent=spent), fits
