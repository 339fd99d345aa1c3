"""Greedy and sampled decoding, as a wavefront inside one loop.

A labelled node puts its first child and its next sibling on a queue that the whole batch shares. Each turn labels
a tile of nodes from its head. The queue is first in, first out, so a tree's nodes are made in the same order whatever
else is in the batch.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.decoder.growth import (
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
from drnn_jax.decoder.stepper import Stepper
from drnn_jax.trees.forest import NO_TREE

Perturb = Callable[[Float[Array, "lanes choices labels"], Node], Float[Array, "lanes choices labels"]]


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
    grown = _grow(stepper, lambda scores, _: scores, max_nodes, max_depth, rescore, tile)
    return grown.decoded(stepper.topology)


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

    def draw(attempt: Array) -> Grown:
        def one(scores: Array, key: Array, index: Array) -> Array:
            key = jax.random.fold_in(jax.random.fold_in(key, attempt), index)
            # Drawn label by label, so that padding the sentence only adds noise at the end.
            return scores + temperature * jax.random.gumbel(key, scores.shape[::-1]).T

        def perturb(scores: Array, node: Node) -> Array:
            return jax.vmap(one)(scores, keys[node.site.tree], node.index)

        return _grow(stepper, perturb, max_nodes, max_depth, rescore, tile)

    draws = lax.map(draw, jnp.arange(best_of))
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
    queue: Node  # every node so far; those before `head` are labelled
    states: Any
    labelled: _Labelled
    head: Array
    tail: Array
    size: Int[Array, "trees"]
    cut: Bool[Array, "trees"]


def _grow(
    stepper: Stepper, perturb: Perturb, max_nodes: int, max_depth: int | None, rescore: Rescore | None, tile: int
) -> Grown:
    trees, topology, lanes = stepper.trees, stepper.topology, min(tile, 2 * stepper.trees)
    room = trees * max_nodes + lanes

    def turn(wave: _Wave) -> _Wave:
        node = jax.tree.map(lambda rows: lax.dynamic_slice_in_dim(rows, wave.head, lanes), wave.queue)
        lane = jnp.arange(lanes)
        taken = lane < wave.tail - wave.head
        states = states_of(stepper, node, taken, wave.states, max(lanes // 4, 1))

        outcomes = lax.stop_gradient(stepper.outcomes(states, node.site))
        scores, blocked = rescored(outcomes, node.site, rescore)
        scores = perturb(scores, node)
        label = _argmax(reduce(jnp.maximum, jnp.unstack(scores, axis=1)))
        choice = scores[lane, :, label].argmax(1)
        goes_on = topology.goes_on(node.site, label, choice)
        labelled = _Labelled(label, goes_on, outcomes[lane, choice, label], blocked)

        new, wanted = spawn(topology, node, label, goes_on & taken[:, None], wave.head + lane)
        new, wanted = jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), (new, wanted))
        tree, shallow = new.site.tree, wanted & within_limits(new, max_nodes, max_depth)
        new = new.replace(index=wave.size[tree] + _count_earlier(tree, shallow))
        made = shallow & within_limits(new, max_nodes, max_depth)
        at = jnp.where(made, wave.tail + jnp.cumsum(made) - 1, room)

        return _Wave(
            queue=jax.tree.map(lambda rows, fresh: rows.at[at].set(fresh), wave.queue, new),
            states=write(wave.states, states, wave.head),
            labelled=write(wave.labelled, labelled, wave.head),
            head=wave.head + taken.sum(),
            tail=wave.tail + made.sum(),
            size=wave.size.at[tree].add(made),
            cut=wave.cut.at[tree].max(wanted & ~made),
        )

    start = _Wave(
        queue=roots(jnp.arange(room) % trees),
        states=state_table(stepper, room),
        labelled=_Labelled(jnp.zeros(room, int), jnp.zeros((room, 3), bool), jnp.zeros(room), jnp.zeros(room, bool)),
        head=jnp.array(0),
        tail=jnp.array(trees),
        size=jnp.ones(trees, int),
        cut=jnp.zeros(trees, bool),
    )
    wave = lax.while_loop(lambda wave: wave.head < wave.tail, turn, start)

    place = jnp.arange(room)
    tree = jnp.where(place < wave.tail, wave.queue.site.tree, trees)
    rows = jnp.zeros((trees, max_nodes), int).at[tree, wave.queue.index].set(place)
    (label, goes_on, score, blocked), real = take(wave.labelled, rows), jnp.arange(max_nodes) < wave.size[:, None]
    score, blocked = score.sum(-1, where=real), blocked.any(-1, where=real)
    return Grown(take(wave.queue, rows), label, goes_on, wave.size, score, wave.cut, blocked)


def _count_earlier(group: Int[Array, "lanes"], counted: Bool[Array, "lanes"]) -> Int[Array, "lanes"]:
    """For each `counted` lane, how many others of its group come before it."""
    lane = jnp.arange(len(group))
    group, order = lax.sort_key_val(jnp.where(counted, group, NO_TREE), lane)
    first = lax.cummax(jnp.where(group == jnp.roll(group, 1), 0, lane))
    return jnp.zeros_like(lane).at[order].set(lane - first)


def _argmax(scores: Float[Array, "lanes labels"]) -> Int[Array, "lanes"]:
    """Twice as fast as `argmax` on a CPU, where only plain reductions of floats are vectorised."""
    index = jnp.arange(scores.shape[1], dtype=jnp.float32)[None]
    return jnp.where(scores < scores.max(1, keepdims=True), jnp.inf, index).min(1).astype(int)
