"""Greedy and sampled decoding, as a wavefront inside one loop.

A labelled node puts its first child and its next sibling on a queue that the whole batch shares. Each turn labels
a tile of nodes from its head. The queue is first in, first out, so a tree's nodes are made in the same order whatever
else is in the batch.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import argmax, gather
from drnn_jax.decoder.search.expansion import (
    Decoded,
    Grown,
    Node,
    Rescore,
    rescored,
    roots,
    spawn,
    state_table,
    states_of,
    take,
    within_limits,
    write,
)
from drnn_jax.decoder.stepper import Outcome, Stepper

_COLDEST = 1e-9

Decide = Callable[[Any, Node], tuple[Outcome, Bool[Array, "lanes"]]]
"""From some nodes' states to their outcomes, and whether `rescore` allowed none."""


def greedy_trees(
    stepper: Stepper, *, max_nodes: int, max_depth: int | None = None, rescore: Rescore | None = None, tile: int = 128
) -> Decoded:
    """Give each node its likeliest label and bits.

    Args:
        stepper: From `model.stepper(params, inputs)`.
        max_nodes: A tree that reaches this size is closed off, and flagged as `cut`.
        max_depth: Generate only this many levels, as in table 2. The last level keeps the model's own bits.
        rescore: A constraint or a score of one's own.
        tile: How many nodes are labelled at once.
    """

    def decide(states: Any, node: Node) -> tuple[Outcome, Array]:
        if stepper.likeliest and not rescore:
            return stepper.likeliest(states, node.site), jnp.zeros(len(node.index), bool)
        outcomes = stepper.outcomes(states, node.site)
        scores, blocked = rescored(outcomes, node.site, rescore)
        label, lane = argmax(reduce(jnp.maximum, jnp.unstack(scores, axis=1))), jnp.arange(len(scores))
        choice = scores[lane, :, label].argmax(1)
        return Outcome(label, choice, outcomes[lane, choice, label]), blocked

    return _grow(stepper, decide, max_nodes, max_depth, tile).decoded(stepper.topology)


def sample_trees(
    stepper: Stepper,
    key: Array,
    *,
    max_nodes: int,
    temperature: float = 1.0,
    best_of: int = 1,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    tile: int = 128,
) -> Decoded:
    """Draw a tree for each input, or keep the likeliest of `best_of` draws. Other arguments are as for `greedy_trees`.

    `key` is one key, or one for each tree, which makes a tree's draw independent of its place in the batch.
    """
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    keys = key if key.ndim else jax.random.split(key, stepper.trees)

    def decide(attempt: Array, states: Any, node: Node) -> tuple[Outcome, Array]:
        outcomes = stepper.outcomes(states, node.site)
        scores, blocked = rescored(outcomes, node.site, rescore)
        lane, choices = jnp.arange(len(scores)), scores.shape[1]

        def noise(key: Array, index: Array) -> Array:
            # The labels' comes last, so that padding the sentence only adds noise at the end.
            key = jax.random.fold_in(jax.random.fold_in(key, attempt), index)
            return jax.random.gumbel(key, (choices + scores.shape[2],))

        # The label is drawn first and then its bits, which takes far less noise than drawing both at once.
        for_choice, for_label = jnp.split(jax.vmap(noise)(keys[node.site.tree], node.index), [choices], axis=1)
        tempered = (scores - scores.max((1, 2), keepdims=True)) / jnp.maximum(temperature, _COLDEST)
        label = argmax(jnp.log(reduce(jnp.add, jnp.unstack(jnp.exp(tempered), axis=1))) + for_label)
        choice = (tempered[lane, :, label] + for_choice).argmax(1)
        return Outcome(label, choice, outcomes[lane, choice, label]), blocked

    draws = lax.map(lambda n: _grow(stepper, partial(decide, n), max_nodes, max_depth, tile), jnp.arange(best_of))
    # A tree that the node limit cut short has fewer terms in its score, which must not favour it.
    overflowed = draws.cut & (draws.size == max_nodes)
    best = jnp.lexsort((-draws.score, overflowed, draws.blocked), axis=0)[0]
    return take(draws, (best, jnp.arange(stepper.trees))).decoded(stepper.topology)


class _Labelled(NamedTuple):
    label: Int[Array, "queue"]
    goes_on: Bool[Array, "queue 3"]
    score: Float[Array, "queue"]
    blocked: Bool[Array, "queue"]


class _Wave(NamedTuple):
    queue: Int[Array, "queue fields"]  # every node so far; those before `head` are labelled
    states: Any
    labelled: _Labelled
    head: Array
    tail: Array
    size: Int[Array, "trees"]
    cut: Bool[Array, "trees"]


def _grow(stepper: Stepper, decide: Decide, max_nodes: int, max_depth: int | None, tile: int) -> Grown:
    trees, topology, lanes = stepper.trees, stepper.topology, min(tile, 2 * stepper.trees)
    room = trees * max_nodes + lanes

    def turn(wave: _Wave) -> _Wave:
        lane = jnp.arange(lanes)
        node = Node.from_rows(lax.optimization_barrier(gather(wave.queue, wave.head + lane)))  # or XLA copies the queue
        taken = lane < wave.tail - wave.head
        states = states_of(stepper, node, taken, wave.states, max(lanes // 4, 1))

        (label, choice, score), blocked = lax.stop_gradient(decide(states, node))
        goes_on = topology.goes_on(node.site, label, choice)
        labelled = _Labelled(label, goes_on, score, blocked)

        new, wanted = spawn(topology, node, label, goes_on & taken[:, None], wave.head + lane)
        tree, shallow = new.site.tree, wanted & within_limits(new, max_nodes, max_depth)
        new = new.replace(index=wave.size[tree] + _count_earlier(node.site.tree, shallow))
        made = shallow & within_limits(new, max_nodes, max_depth)
        at = jnp.where(made, wave.tail + _count_earlier(0 * lane, made), room)

        return _Wave(
            queue=wave.queue.at[at].set(new.rows()),
            states=write(wave.states, states, wave.head),
            labelled=write(wave.labelled, labelled, wave.head),
            head=wave.head + taken.sum(),
            tail=wave.tail + made.sum(),
            size=wave.size.at[tree].add(made),
            cut=wave.cut.at[tree].max(wanted & ~made),
        )

    start = _Wave(
        queue=roots(jnp.arange(room) % trees).rows(),
        states=state_table(stepper, room),
        labelled=_Labelled(jnp.zeros(room, int), jnp.zeros((room, 3), bool), jnp.zeros(room), jnp.zeros(room, bool)),
        head=jnp.array(0),
        tail=jnp.array(trees),
        size=jnp.ones(trees, int),
        cut=jnp.zeros(trees, bool),
    )
    wave = lax.while_loop(lambda wave: wave.head < wave.tail, turn, start)

    place, queue = jnp.arange(room), Node.from_rows(wave.queue)
    tree = jnp.where(place < wave.tail, queue.site.tree, trees)
    rows = jnp.zeros((trees, max_nodes), int).at[tree, queue.index].set(place)
    (label, goes_on, score, blocked), real = take(wave.labelled, rows), jnp.arange(max_nodes) < wave.size[:, None]
    score, blocked = score.sum(-1, where=real), blocked.any(-1, where=real)
    return Grown(Node.from_rows(wave.queue[rows]), label, goes_on, wave.size, score, wave.cut, blocked)


def _count_earlier(group: Int[Array, "lanes"], counted: Bool[Array, "lanes edges"]) -> Int[Array, "lanes edges"]:
    """How many that are `counted` come before each one, in the lanes of its own group."""
    lane, (_, edges), ones = jnp.arange(len(group)), counted.shape, counted.astype(jnp.float32)
    above = (group[:, None] == group[None]) & (lane[:, None] > lane[None])
    return (jnp.dot(above, ones.sum(1), precision="highest")[:, None] + ones @ np.tri(edges, k=-1).T).astype(int)
