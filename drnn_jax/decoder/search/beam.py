"""Beam search over labels and bits. Step t labels node t of every hypothesis, in the wavefront's order."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, gather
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
from drnn_jax.decoder.stepper import Stepper
from drnn_jax.errors import InputError

_BLOCKED = -1e3  # ranks a hypothesis that broke the constraint below those that did not


class _Hypotheses(NamedTuple):
    """`width` for each tree, best first. They change places at every step, so they only point to their nodes."""

    queue: Int[Array, "lanes nodes"]  # each node's row in the beam's `nodes`
    path: Int[Array, "lanes nodes"]  # and, once it is labelled, in `decided`
    size: Int[Array, "lanes"]
    score: Float[Array, "lanes"]
    cut: Bool[Array, "lanes"]
    blocked: Bool[Array, "lanes"]


class _Beam(NamedTuple):
    step: Array
    hypotheses: _Hypotheses
    rank: Float[Array, "lanes"]  # their scores with rescoring
    # What every step so far has made, in rows that stay put:
    nodes: Int[Array, "rows fields"]
    states: Any
    decided: tuple[Int[Array, "rows"], Bool[Array, "rows 3"]]  # labels and bits


def beam_trees(
    stepper: Stepper,
    width: int,
    *,
    max_nodes: int,
    n_best: int = 1,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
) -> list[Decoded]:
    """The `n_best` likeliest trees that a beam of `width` finds, best first. Other arguments are as for `greedy_trees`.

    Where fewer trees exist, the rest have a score of `-inf`.
    """
    if not 1 <= n_best <= width:
        raise InputError(f"a beam of {width} cannot give the {n_best} best trees. Widen the beam.")
    trees, topology = stepper.trees, stepper.topology
    lanes, edges = trees * width, stepper.cells
    lane = jnp.arange(lanes)

    def expand(search: _Beam) -> _Beam:
        step, old = search.step, search.hypotheses
        rows, growing = lax.optimization_barrier(gather(search.nodes, old.queue[:, step])), step < old.size
        node = Node.from_rows(rows)
        states = states_of(stepper, node, growing, search.states, max(lanes // 4, 1))

        outcomes = lax.stop_gradient(stepper.outcomes(states, node.site))
        scores, blocked = rescored(outcomes, node.site, rescore)
        scores = scores.reshape(lanes, -1)
        # A finished hypothesis competes with one candidate: itself, unchanged.
        unchanged = jnp.where(jnp.arange(scores.shape[1]) == 0, 0, FORBIDDEN)
        scores = jnp.where(growing[:, None], scores + _BLOCKED * blocked[:, None], unchanged[None])
        rank, best = lax.top_k((search.rank[:, None] + scores).reshape(trees, -1), width)
        origin, outcome = jnp.divmod(best.ravel(), scores.shape[1])
        origin += lane // width * width
        choice, label = jnp.divmod(outcome, outcomes.shape[-1])

        old, rows, growing, blocked = take((old, rows, growing, blocked), origin)
        node = Node.from_rows(rows)
        goes_on = topology.goes_on(node.site, label, choice) & growing[:, None]
        new, wanted = spawn(topology, node, label, goes_on, step * lanes + origin)
        shallow = wanted & within_limits(new, max_nodes, max_depth)
        new = new.replace(index=old.size[:, None] + jnp.cumsum(shallow, axis=1) - 1)
        made = shallow & within_limits(new, max_nodes, max_depth)
        first = trees + step * lanes * edges
        new_rows = first + jnp.arange(lanes * edges).reshape(lanes, edges)
        hypotheses = _Hypotheses(
            queue=old.queue.at[lane[:, None], jnp.where(made, new.index, max_nodes)].set(new_rows),
            path=old.path.at[:, step].set(step * lanes + lane),
            size=old.size + made.sum(1),
            score=old.score + jnp.where(growing, outcomes[origin, choice, label], 0),
            cut=old.cut | (wanted & ~made).any(1),
            blocked=old.blocked | (blocked & growing),
        )
        nodes = write(search.nodes, lax.collapse(new.rows(), 0, 2), first)
        kept = write((search.states, search.decided), (states, (label, goes_on)), step * lanes)
        return _Beam(step + 1, hypotheses, rank.ravel(), nodes, *kept)

    def unsettled(search: _Beam) -> Array:
        growing = (search.step < search.hypotheses.size) & (search.rank > FORBIDDEN / 2)
        # A rank only falls as its tree grows, unless `rescore` adds to it.
        return growing.reshape(trees, width)[:, : width if rescore else n_best].any()

    room, no = lanes * max_nodes, jnp.zeros(lanes, bool)
    own_root = jnp.broadcast_to(lane[:, None] // width, (lanes, max_nodes))
    start = _Beam(
        step=jnp.array(0),
        hypotheses=_Hypotheses(own_root, jnp.zeros_like(own_root), jnp.ones(lanes, int), jnp.zeros(lanes), no, no),
        rank=jnp.where(lane % width == 0, 0, FORBIDDEN).astype(jnp.float32),
        nodes=jnp.pad(roots(jnp.arange(trees)).rows(), ((0, room * edges), (0, 0))),
        states=state_table(stepper, room),
        decided=(jnp.zeros(room, int), jnp.zeros((room, 3), bool)),
    )
    search = lax.while_loop(unsettled, expand, start)

    def result(place: int) -> Decoded:
        found, exists = take((search.hypotheses, search.rank > FORBIDDEN / 2), slice(place, None, width))
        size, score = jnp.where(exists, found.size, 0), jnp.where(exists, found.score, -jnp.inf)
        node, decided = Node.from_rows(search.nodes[found.queue]), take(search.decided, found.path)
        return Grown(node, *decided, size, score, found.cut, found.blocked).decoded(topology)

    return [result(place) for place in range(n_best)]
