"""Beam search over labels and bits. Step t labels node t of every hypothesis, in the wavefront's order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drnn_jax.arrays import FORBIDDEN
from drnn_jax.decoder.growth import (
    Decoded,
    Grown,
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


class _Beam(NamedTuple):
    step: Array
    hypotheses: Grown  # `width` rows for each tree, best first
    rank: Float[Array, "lanes"]  # their scores with rescoring
    states: Any  # of every node labelled so far, step by step; they stay put when hypotheses change places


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
    lanes = trees * width
    lane = jnp.arange(lanes)

    def expand(search: _Beam) -> _Beam:
        step, old = search.step, search.hypotheses
        node, growing = take(old.node, (slice(None), step)), step < old.size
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

        old, node, growing, blocked = take((old, node, growing, blocked), origin)
        goes_on = topology.goes_on(node.site, label, choice) & growing[:, None]
        new, wanted = spawn(topology, node, label, goes_on, step * lanes + origin)
        shallow = wanted & within_limits(new, max_nodes, max_depth)
        new = new.replace(index=old.size[:, None] + jnp.cumsum(shallow, axis=1) - 1)
        made = shallow & within_limits(new, max_nodes, max_depth)
        at = lane[:, None], jnp.where(made, new.index, max_nodes)
        hypotheses = Grown(
            node=jax.tree.map(lambda rows, fresh: rows.at[at].set(fresh), old.node, new),
            label=old.label.at[:, step].set(label),
            goes_on=old.goes_on.at[:, step].set(goes_on),
            size=old.size + made.sum(1),
            score=old.score + jnp.where(growing, outcomes[origin, choice, label], 0),
            cut=old.cut | (wanted & ~made).any(1),
            blocked=old.blocked | (blocked & growing),
        )
        return _Beam(step + 1, hypotheses, rank.ravel(), write(search.states, states, step * lanes))

    def unsettled(search: _Beam) -> Array:
        growing = (search.step < search.hypotheses.size) & (search.rank > FORBIDDEN / 2)
        return growing.reshape(trees, width)[:, :n_best].any()

    shape, no = (lanes, max_nodes), jnp.zeros(lanes, bool)
    start = _Beam(
        step=jnp.array(0),
        hypotheses=Grown(
            node=roots(jnp.broadcast_to(lane[:, None] // width, shape)),
            label=jnp.zeros(shape, int),
            goes_on=jnp.zeros((*shape, 3), bool),
            size=jnp.ones(lanes, int),
            score=jnp.zeros(lanes),
            cut=no,
            blocked=no,
        ),
        rank=jnp.where(lane % width == 0, 0, FORBIDDEN).astype(jnp.float32),
        states=state_table(stepper, max_nodes * lanes),
    )
    search = lax.while_loop(unsettled, expand, start)
    exists = search.rank > FORBIDDEN / 2
    found = search.hypotheses.replace(
        score=jnp.where(exists, search.hypotheses.score, -jnp.inf), size=jnp.where(exists, search.hypotheses.size, 0)
    )
    return [take(found, slice(place, None, width)).decoded(topology) for place in range(n_best)]
