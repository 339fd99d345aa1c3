"""The loop of greedy and sampled decoding, which grows all the trees of a batch as one wavefront.

A labelled node puts its first child and its next sibling on a queue that the whole batch shares. Each turn of the
loop labels some nodes from the head of the queue. The queue is first in, first out, so a tree's nodes are made
in the same order whatever else is in the batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.nn.arrays import take_rows, write_rows
from drnn_jax.nn.decoder.bits import edges_of
from drnn_jax.nn.decoder.search.budget import GreedyBudget, SamplingBudget
from drnn_jax.nn.decoder.search.nodes import (
    Limits,
    Node,
    TreeRows,
    successor,
    sum_of_earlier_edges,
    sum_of_earlier_lanes,
)
from drnn_jax.nn.decoder.search.scoring import ConstrainedStepper, Outcome, State
from drnn_jax.nn.rows import Packed, scatter_rows


class _Labelled(NamedTuple):
    label: Int[Array, "*nodes"]
    has_edge: Bool[Array, "*nodes 3"]
    score: Float[Array, "*nodes"]
    blocked: Bool[Array, "*nodes"]
    cut: Bool[Array, "*nodes"]  # A limit kept one of its successors from being made, or changed its outcome.
    attributes: Float[Array, "*nodes width"] | None


class _Wave(NamedTuple):
    queue: Packed[Node]  # every node so far; those before `head` are labelled
    labelled: Packed[_Labelled]  # in the same rows
    states: State  # the roots' states, and then a ring with the states of recent turns
    turn: Int[Array, ""]
    head: Int[Array, ""]
    tail: Int[Array, ""]
    size: Int[Array, "trees"]
    budget: GreedyBudget | SamplingBudget | None


class Wavefront:
    """Grows every tree of a batch. `decide(state, node)` chooses the outcomes of `tile` nodes at a time."""

    def __init__(
        self,
        model: ConstrainedStepper,
        decide: Callable[[State, Node], Outcome],
        limits: Limits,
        tile: int | None,
        budget: type[GreedyBudget | SamplingBudget],
    ) -> None:
        self._model = model
        self._decide = decide
        self._limits = limits
        self._budget = budget
        self._lanes = min(tile or model.tuning.wavefront_tile(model.trees), 2 * model.trees)
        self._queue_rows = model.trees * limits.nodes + self._lanes
        # A state is needed until the nodes that were waiting when it was made, and its own successors, are labelled.
        most_waiting = model.trees * ((limits.nodes * (model.edges - 1) + 1) // model.edges + 1)
        self._ring_turns = most_waiting // self._lanes + 2

    def run(self) -> TreeRows:
        """Return the finished trees."""
        return self._result(lax.while_loop(lambda wave: wave.head < wave.tail, self._take_turn, self._start()))

    def _start(self) -> _Wave:
        model = self._model
        rows = self._queue_rows
        no = jnp.zeros(rows, bool)
        attributes = model.zero_attributes(rows)
        unlabelled = _Labelled(jnp.zeros(rows, int), jnp.zeros((rows, 3), bool), jnp.zeros(rows), no, no, attributes)
        budget = None
        if model.grammar:
            limit = jnp.full(model.trees, self._limits.nodes_of(slice(None)), jnp.int32)
            budget = self._budget.start(limit, model.grammar.min_nodes[model.grammar.start], self._lanes)
        return _Wave(
            queue=Packed.of(model.roots(jnp.arange(rows) % model.trees)),
            labelled=Packed.of(unlabelled),
            states=model.state_table(self._ring_turns * self._lanes),
            turn=jnp.array(0),
            head=jnp.array(0),
            tail=model.is_real_tree.sum(),
            size=model.is_real_tree.astype(int),
            budget=budget,
        )

    def _take_turn(self, wave: _Wave) -> _Wave:
        model = self._model
        lane = jnp.arange(self._lanes)

        # Take nodes from the head of the queue, compute their states, and label them.
        node = wave.queue.take(wave.head + lane)
        tree = node.site.tree
        taken = jnp.minimum(wave.tail - wave.head, self._lanes)
        state = model.advance(take_rows(wave.states, node.predecessor), node.site, lane < taken)
        outcome = self._decide(wave.budget.restrict(state, node) if wave.budget else state, node)
        attributes = model.attributes(state, node, outcome.label)
        has_edge = edges_of(model.topology, node.site, outcome.label, outcome.choice)

        # Under a grammar, a turn whose choices cannot be completed within the node limit is taken again.
        budget = wave.budget
        is_kept = jnp.array(True)
        if model.grammar and budget:
            extra = model.grammar.extra_nodes(state.grammar, tree, outcome.label, has_edge)
            budget, is_kept = budget.spend(node, jnp.minimum(extra, self._limits.nodes), lane < taken)
            taken *= is_kept

        # Number the successors within their trees, and make those that fit the limits.
        wanted = has_edge[:, : model.edges] & (lane < taken)[:, None]
        is_shallow = self._limits.within_depth(node.site, wanted)
        index = wave.size[tree, None] + _count_earlier(tree, is_shallow)
        is_made = is_shallow & (index < self._limits.nodes_of(tree[:, None]))

        # Append them to the queue. They will find their predecessors' states in this turn's part of the ring.
        first_state = model.trees + wave.turn % self._ring_turns * self._lanes
        edge = jnp.broadcast_to(jnp.arange(model.edges), index.shape)
        across_each_edge = jax.vmap(successor, in_axes=(None, None, None, None, None, 1, 1), out_axes=1)
        new = across_each_edge(node, outcome.label, has_edge, attributes, first_state + lane, edge, index)
        new = jax.tree.map(lambda field: lax.collapse(field, 0, 2), new)
        queue_row = wave.tail + _count_earlier(0 * lane, is_made)

        cut = (wanted & ~is_made).any(1)
        if outcome.cut is not None:
            cut |= outcome.cut
        labelled = _Labelled(outcome.label, has_edge, outcome.score, outcome.blocked, cut, attributes)
        return _Wave(
            queue=scatter_rows(wave.queue, queue_row.ravel(), is_made.ravel(), Packed.of(new)),
            labelled=write_rows(wave.labelled, Packed.of(labelled), wave.head),
            states=write_rows(wave.states, state, first_state),
            turn=wave.turn + is_kept,
            head=wave.head + taken,
            tail=wave.tail + is_made.sum(),
            size=wave.size.at[tree].add(is_made.sum(1)),
            budget=budget,
        )

    def _result(self, wave: _Wave) -> TreeRows:
        """Sort the queue's nodes into one row for each tree."""
        trees = self._model.trees
        queue = wave.queue.unpack()
        queue_row = jnp.arange(self._queue_rows)
        tree = jnp.where(queue_row < wave.tail, queue.site.tree, trees)  # Writes past the last tree are dropped.
        rows = jnp.zeros((trees, self._limits.nodes), int).at[tree, queue.index].set(queue_row)
        labelled = wave.labelled.take(rows)

        is_real = jnp.arange(self._limits.nodes)[None] < wave.size[:, None]
        score = labelled.score.sum(-1, where=is_real)
        blocked = labelled.blocked.any(-1, where=is_real)
        cut = labelled.cut.any(-1, where=is_real)
        if isinstance(wave.budget, GreedyBudget):
            cut |= wave.budget.first_cut < self._limits.nodes_of(slice(None))
        node = wave.queue.take(rows)
        return TreeRows(node, labelled.label, labelled.has_edge, labelled.attributes, wave.size, score, cut, blocked)


def _count_earlier(group: Int[Array, "lanes"], counted: Bool[Array, "lanes edges"]) -> Int[Array, "lanes edges"]:
    """Count the true entries that come before each entry, among the lanes of its own group."""
    return sum_of_earlier_lanes(group, counted.sum(1))[:, None] + sum_of_earlier_edges(counted)
