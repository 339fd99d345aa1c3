"""Greedy and sampled decoding, as a wavefront inside one loop.

A labelled node puts its first child and its next sibling on a queue that the whole batch shares. Each turn of the
loop labels some nodes from the head of the queue. The queue is first in, first out, so a tree's nodes are made
in the same order whatever else is in the batch.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from drnn_jax.arrays import argmax, gather, take_rows, write_rows
from drnn_jax.decoder.search.nodes import Decoded, Node, TreeRows, check_limits, roots, successors
from drnn_jax.decoder.search.scoring import (
    ConstrainedStepper,
    Outcome,
    State,
    over_needed_lanes,
    scatter_rows,
    select_rows,
    skips_lanes,
)
from drnn_jax.decoder.search.under_grammar import constrain
from drnn_jax.decoder.stepper import Stepper
from drnn_jax.grammar.tables import Grammar
from drnn_jax.trees.constraint import Constraint, Rescore, as_constraint

_LOWEST_TEMPERATURE = 1e-9
_TILES_IN_A_TURN = 8


def greedy_trees(
    stepper: Stepper,
    *,
    max_nodes: int,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    tile: int = 128,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> Decoded:
    """Give each node its likeliest label and bits.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        max_nodes: A tree that reaches this size is closed off, and flagged as `cut`.
        max_depth: Generate only this many levels, as in the paper's table 2. The last level keeps its own bits.
        rescore: `rescore(site, label)` is added to that label's log-probability. `-inf` forbids the label.
        tile: How many nodes are labelled at once.
        constraint: A constraint with state, in place of `rescore`.
        grammar: Only the trees of this grammar are written, even at `max_nodes`, but `max_depth` may break it.

    Returns:
        One tree for each input.

    Example:
        >>> from drnn_jax import TreeCodec, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> model, (sentences, forest) = codec.model(), codec.pack(pairs)
        >>> def decode(params):
        ...     return greedy_trees(model.stepper(params, sentences), max_nodes=8)
        >>> jax.eval_shape(decode, jax.eval_shape(model.init, jax.random.key(0), sentences, forest)).score.shape
        (3,)
    """
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    trees = _decode(model, lambda state, node: model.best(state, node.site), max_nodes, max_depth, tile)
    return trees.decoded(stepper.topology)


def sample_trees(
    stepper: Stepper,
    key: Array,
    *,
    max_nodes: int,
    temperature: float | Float[Array, ""] = 1.0,
    best_of: int = 1,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    tile: int = 128,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> Decoded:
    """Draw a tree for each input.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        key: One key, or one for each tree, which makes a tree's draw independent of its place in the batch.
        max_nodes: As for `greedy_trees`.
        temperature: Divides the log-probabilities.
        best_of: Draw this many trees, and keep the likeliest.
        max_depth: As for `greedy_trees`.
        rescore: As for `greedy_trees`.
        tile: As for `greedy_trees`.
        constraint: As for `greedy_trees`.
        grammar: As for `greedy_trees`.

    Returns:
        One tree for each input.

    Example:
        >>> from drnn_jax import TreeCodec, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> model, (sentences, forest), key = codec.model(), codec.pack(pairs), jax.random.key(0)
        >>> def draw(params):
        ...     return sample_trees(model.stepper(params, sentences), key, max_nodes=8, temperature=0.7)
        >>> jax.eval_shape(draw, jax.eval_shape(model.init, key, sentences, forest)).score.shape
        (3,)
    """
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    keys = key if key.ndim else jax.random.split(key, stepper.trees)

    def decide(attempt: Array, state: State, node: Node) -> Outcome:
        outcomes, ranks, blocked = model.scores(state, node.site)
        lane, (_, choices, labels) = jnp.arange(len(ranks)), ranks.shape

        def noise(key: Array, index: Array) -> Array:
            # The labels' noise comes last, so that padding the sentence only adds noise at the end.
            key = jax.random.fold_in(jax.random.fold_in(key, attempt), index)
            return jax.random.gumbel(key, (choices + labels,), jnp.float32)

        # The label is drawn first and then its bits, which takes far less noise than drawing both at once.
        for_choice, for_label = jnp.split(jax.vmap(noise)(keys[node.site.tree], node.index), [choices], axis=1)
        tempered = (ranks - ranks.max((1, 2), keepdims=True)) / jnp.maximum(temperature, _LOWEST_TEMPERATURE)
        label = argmax(jnp.log(reduce(jnp.add, jnp.unstack(jnp.exp(tempered), axis=1))) + for_label)
        choice = (tempered[lane, :, label] + for_choice).argmax(1)
        return Outcome(label, choice, outcomes[lane, choice, label], blocked)

    def draw(attempt: Array) -> TreeRows:
        return _decode(model, partial(decide, attempt), max_nodes, max_depth, tile)

    def flaws(trees: TreeRows) -> Array:
        # A tree that the node limit cut short has fewer terms in its score, which must not favour it.
        return 2 * trees.blocked + (trees.cut & (trees.size == max_nodes) if max_depth else trees.cut)

    def keep_best(attempt: Array, best: TreeRows) -> TreeRows:
        new = draw(attempt)
        is_better = jnp.where(flaws(new) == flaws(best), new.score > best.score, flaws(new) < flaws(best))
        return select_rows((attempt == 0) | is_better, new, best)

    if best_of == 1:
        return draw(jnp.int32(0)).decoded(stepper.topology)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw, jnp.int32(0)))
    return lax.fori_loop(0, best_of, keep_best, nothing).decoded(stepper.topology)


class _Labelled(NamedTuple):
    label: Int[Array, "queue"]
    has_edge: Bool[Array, "queue 3"]
    score: Float[Array, "queue"]
    blocked: Bool[Array, "queue"]


class _Budget(NamedTuple):
    """How a grammar's trees stand against the node limit."""

    spare: Int[Array, "trees"]  # the limit, less the size of the tree's smallest completion
    first_cut: Int[Array, "trees"]  # From this node on, only the cheapest outcomes are allowed.

    def spend(self, node: Node, extra: Int[Array, "lanes"], is_real: Bool[Array, "lanes"]) -> tuple["_Budget", Array]:
        """Pay for the `extra` nodes of a turn's choices, and return whether they all fitted.

        If some did not, nothing is paid. Each tree is cut at its first such choice, and the turn must be taken again.
        """
        tree, is_free = node.site.tree, is_real & (node.index < self.first_cut[node.site.tree])
        extra = jnp.where(is_free, extra, 0)
        exceeds = is_free & (_count_earlier(tree, extra[:, None])[:, 0] + extra > self.spare[tree])
        fits = ~exceeds.any()
        first_cut = self.first_cut.at[jnp.where(exceeds, tree, len(self.spare))].min(node.index, mode="drop")
        return _Budget(self.spare.at[tree].add(-extra * fits), first_cut), fits


class _Wavefront(NamedTuple):
    queue: Int[Array, "queue fields"]  # every node so far; those before `head` are labelled
    labelled: _Labelled
    states: State  # the roots' states, and then a ring with the states of recent turns
    turn: Array
    head: Array
    tail: Array
    size: Int[Array, "trees"]
    cut: Bool[Array, "trees"]
    budget: _Budget | None


def _decode(
    model: ConstrainedStepper,
    decide: Callable[[State, Node], Outcome],
    max_nodes: int,
    max_depth: int | None,
    tile: int,
) -> TreeRows:
    """Grow every tree of the batch, where `decide` chooses the outcomes of a tile of nodes."""
    check_limits(max_nodes, max_depth)
    trees, edges, grammar = model.trees, model.edges, model.grammar
    # On a CPU a turn advances several tiles together, which fills the cells' products, and labels only those in use.
    lanes = min(tile * (_TILES_IN_A_TURN if skips_lanes(model.tuning, tile) else 1), 2 * trees)
    queue_rows = trees * max_nodes + lanes
    # A state is needed only until the nodes that were waiting when it was made, and its own successors, are labelled.
    most_waiting = trees * ((max_nodes * (edges - 1) + 1) // edges + 1)
    ring_turns = most_waiting // lanes + 2

    def decide_real_lanes(state: State, node: Node, is_real: Array) -> Outcome:
        def decide_tile(outcome: Outcome, own: Array, own_is_real: Array) -> Outcome:
            return scatter_rows(outcome, own, own_is_real, decide(*take_rows((state, node), own)))

        if lanes <= tile:
            return decide(state, node)
        undecided = Outcome(*(jnp.zeros(lanes, dtype) for dtype in (jnp.int32, jnp.int32, jnp.float32, bool)))
        return over_needed_lanes(decide_tile, undecided, is_real, tile)

    def take_turn(wave: _Wavefront) -> _Wavefront:
        lane = jnp.arange(lanes)
        # Without the barrier, XLA copies the whole queue on every turn.
        node = Node.from_rows(lax.optimization_barrier(gather(wave.queue, wave.head + lane)))
        is_real = lane < wave.tail - wave.head
        state = model.advance(take_rows(wave.states, node.predecessor), node.site, is_real)
        is_cut = wave.budget and node.index >= wave.budget.first_cut[node.site.tree]
        label, choice, score, blocked = decide_real_lanes(state._replace(is_cut=is_cut), node, is_real)
        has_edge = model.topology.has_edge(node.site, label, choice)
        budget, is_kept = wave.budget, jnp.array(True)
        if grammar and budget:
            extra = grammar.extra_nodes(state.grammar, node.site.tree, label, has_edge)
            budget, is_kept = budget.spend(node, jnp.minimum(extra, max_nodes), is_real)
            is_real &= is_kept

        first_state = trees + wave.turn % ring_turns * lanes
        new = successors(node, label, has_edge, first_state + lane, edges)
        wanted = has_edge[:, :edges] & is_real[:, None]
        is_shallow = wanted & (new.site.depth < (max_depth or max_nodes))
        new = new.replace(index=wave.size[new.site.tree] + _count_earlier(node.site.tree, is_shallow))
        made = is_shallow & (new.index < max_nodes)
        queue_row = jnp.where(made, wave.tail + _count_earlier(0 * lane, made), queue_rows)

        return _Wavefront(
            queue=wave.queue.at[queue_row].set(new.to_rows()),
            labelled=write_rows(wave.labelled, _Labelled(label, has_edge, score, blocked), wave.head),
            states=write_rows(wave.states, state, first_state),
            turn=wave.turn + is_kept,
            head=wave.head + is_real.sum(),
            tail=wave.tail + made.sum(),
            size=wave.size.at[node.site.tree].add(made.sum(1)),
            cut=wave.cut.at[node.site.tree].max((wanted & ~made).any(1)),
            budget=budget,
        )

    column, limit = partial(jnp.zeros, queue_rows), jnp.full(trees, max_nodes, jnp.int32)
    start = _Wavefront(
        queue=roots(jnp.arange(queue_rows) % trees).to_rows(),
        labelled=_Labelled(column(jnp.int32), jnp.zeros((queue_rows, 3), bool), column(jnp.float32), column(bool)),
        states=model.state_table(ring_turns * lanes),
        turn=jnp.array(0),
        head=jnp.array(0),
        tail=model.is_real_tree.sum(),
        size=model.is_real_tree.astype(int),
        cut=jnp.zeros(trees, bool),
        budget=_Budget(limit - grammar.min_nodes[grammar.start], limit) if grammar else None,
    )
    wave = lax.while_loop(lambda wave: wave.head < wave.tail, take_turn, start)

    place, queue = jnp.arange(queue_rows), Node.from_rows(wave.queue)
    tree = jnp.where(place < wave.tail, queue.site.tree, trees)
    rows = jnp.zeros((trees, max_nodes), int).at[tree, queue.index].set(place)
    label, has_edge, score, blocked = take_rows(wave.labelled, rows)
    is_real = jnp.arange(max_nodes)[None] < wave.size[:, None]
    score, blocked = score.sum(-1, where=is_real), blocked.any(-1, where=is_real)
    cut = wave.cut | (wave.budget.first_cut < max_nodes) if wave.budget else wave.cut
    return TreeRows(Node.from_rows(wave.queue[rows]), label, has_edge, wave.size, score, cut, blocked)


def _count_earlier(group: Int[Array, "lanes"], counted: Shaped[Array, "lanes edges"]) -> Int[Array, "lanes edges"]:
    """Return the sum of the `counted` entries that come before each entry, among the lanes of its own group."""
    lane, ones = jnp.arange(len(group)), counted.astype(jnp.float32)
    is_earlier = (group[:, None] == group[None]) & (lane[:, None] > lane[None])
    in_earlier_lanes = jnp.dot(is_earlier, ones.sum(1), precision="highest")
    return (in_earlier_lanes[:, None] + ones @ np.tri(counted.shape[1], k=-1, dtype=np.float32).T).astype(int)
