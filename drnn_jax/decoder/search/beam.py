"""Beam search over labels and bits. Step t labels node t of every hypothesis, in the wavefront's order.

A node's state depends only on its ancestors and elder siblings. Hypotheses that differ elsewhere
therefore share the node, so the search evaluates each distinct node once, and looks the result up afterwards.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, gather, take_rows, write_rows
from drnn_jax.decoder.search.nodes import Decoded, Node, TreeRows, check_limits, roots, successors
from drnn_jax.decoder.search.scoring import (
    Candidates,
    State,
    over_needed_lanes,
    scatter_rows,
    skips_lanes,
)
from drnn_jax.decoder.search.under_grammar import constrain
from drnn_jax.decoder.stepper import Stepper
from drnn_jax.decoder.topology import Topology
from drnn_jax.errors import InputError
from drnn_jax.grammar.tables import Grammar
from drnn_jax.trees.constraint import Constraint, Rescore, as_constraint
from drnn_jax.trees.forest import SIBLING, Site

_SCORED_TILE = 64
LAST_PLACE = -1e3
"""A score that ranks a flawed hypothesis, such as one that broke the constraint, below the others."""


class _Hypotheses(NamedTuple):
    """`width` hypotheses for each tree, best first. They move at every step, so they only point to their nodes."""

    queue: Int[Array, "lanes nodes"]  # each node's row in `_Beam.nodes`
    path: Int[Array, "lanes nodes"]  # each labelled node's row in `_Beam.decisions`
    size: Int[Array, "lanes"]
    score: Float[Array, "lanes"]
    cut: Bool[Array, "lanes"]
    blocked: Bool[Array, "lanes"]
    spare: Any  # under a grammar, the node limit less the size of each one's smallest completion


class _Beam(NamedTuple):
    step: Array
    hypotheses: _Hypotheses
    rank: Float[Array, "lanes"]  # the hypotheses' scores, with the constraint's added
    refused: Any  # under a grammar, the best rank in each tree's beam of a choice that did not fit the node limit
    # The remaining fields hold what all the steps so far have made, in rows that never move.
    nodes: Int[Array, "rows fields"]
    keys: Int[Array, "rows"]  # Two nodes have the same key if they have the same predecessor, its decision, and edge.
    decisions: tuple[Int[Array, "rows"], Bool[Array, "rows 3"]]  # labels and edges
    states: State  # the roots' own, and then those of the evaluated nodes
    candidates: Candidates  # of the evaluated nodes, in the same rows
    evaluated_at: Int[Array, "keys"]  # each key's row in those two, or a larger number if it has none yet


def beam_trees(
    stepper: Stepper,
    width: int,
    *,
    max_nodes: int,
    n_best: int = 1,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
    length_reward: float = 0.0,
) -> list[Decoded]:
    """Search for the likeliest trees with a beam.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        width: The number of hypotheses that are kept for each input.
        max_nodes: As for `greedy_trees`.
        n_best: The number of trees to return for each input.
        max_depth: As for `greedy_trees`.
        rescore: As for `greedy_trees`.
        constraint: As for `greedy_trees`.
        grammar: As for `greedy_trees`. A tree is `cut` if `max_nodes` stopped a hypothesis that ranked above it.
        length_reward: What a hypothesis gains in rank for each node that it opens. It is no part of `score`.

    Returns:
        `n_best` results, best first. Where an input has fewer trees, the others have a score of `-inf`.

    Example:
        >>> from drnn_jax import TreeCodec, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> model, (sentences, forest) = codec.model(), codec.pack(pairs)
        >>> def search(params):
        ...     return beam_trees(model.stepper(params, sentences), 4, max_nodes=8, n_best=2)
        >>> best, second = jax.eval_shape(search, jax.eval_shape(model.init, jax.random.key(0), sentences, forest))
        >>> second.score.shape
        (3,)
    """
    if not 1 <= n_best <= width:
        raise InputError(f"a beam of {width} cannot give the {n_best} best trees. Widen the beam.")
    check_limits(max_nodes, max_depth)
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    trees, edges, lanes = model.trees, model.edges, model.trees * width
    lane, rows, grammar = jnp.arange(lanes), lanes * max_nodes, model.grammar

    table = model.state_table(rows)
    one = jax.eval_shape(lambda: model.candidates(take_rows(table, lane[:1]), roots(lane[:1]).site, width))
    _, labels, choices = one.score.shape
    labels += bool(one.cheapest)
    variants = choices if stepper.reads_bits else 1  # the different successors of one label across one edge

    def evaluate_new(beam: _Beam, node: Node, key: Array, is_growing: Array) -> tuple[_Beam, Array]:
        """Evaluate the nodes that no hypothesis has reached before, and return each node's row of results."""
        own_row = trees + beam.step * lanes + lane
        evaluated_at = beam.evaluated_at.at[jnp.where(is_growing, key, len(beam.evaluated_at))].min(own_row)
        row = jnp.where(is_growing, gather(evaluated_at, key), 0)

        def advance(states: State, own: Array, is_real: Array) -> State:
            new = model.advance(take_rows(states, node.predecessor[own]), take_rows(node.site, own), is_real)
            return scatter_rows(states, own_row[own], is_real, new)

        def score(candidates: Candidates, own: Array, is_real: Array) -> Candidates:
            new = model.candidates(take_rows(states, own_row[own]), take_rows(node.site, own), width)
            return scatter_rows(candidates, own_row[own], is_real, new)

        if skips_lanes(model.tuning, lanes):
            # About two nodes of each tree are new. One wide tile of them fills the cells' products.
            states = over_needed_lanes(advance, beam.states, row == own_row, tile=2 * trees)
            candidates = over_needed_lanes(score, beam.candidates, row == own_row, tile=min(2 * trees, _SCORED_TILE))
        else:
            state = model.advance(take_rows(beam.states, node.predecessor), node.site, is_growing)
            new = state, model.candidates(state, node.site, width)
            states, candidates = write_rows((beam.states, beam.candidates), new, own_row[0])
        return beam._replace(states=states, candidates=candidates, evaluated_at=evaluated_at), row

    def within_limit(beam: _Beam, found: Candidates, row: Array, is_growing: Array) -> tuple[Candidates, Array, Array]:
        """Forbid the candidates that a grammar cannot complete within the node limit.

        Hypotheses share a node's candidates, but each has its own budget. One that can afford none of them takes the
        node's cheapest instead. Also return each candidate's extra nodes, and the new `refused`.
        """
        assert grammar
        state, tree, cheapest = beam.states.grammar[row], lane // width, found.cheapest
        bits = jnp.asarray(model.topology.choices)[None, None]
        extra = grammar.extra_nodes(state[:, None, None], tree[:, None, None], found.label[..., None], bits)
        fits = extra <= jnp.maximum(beam.hypotheses.spare, 0)[:, None, None]
        lost = beam.rank + jnp.where(fits, -jnp.inf, found.rank).max((1, 2)) + LAST_PLACE * found.blocked
        refused = jnp.maximum(beam.refused, jnp.where(is_growing, lost, -jnp.inf).reshape(trees, width).max(1))
        rank = jnp.where(fits, found.rank, -jnp.inf)
        is_stuck = rank.max((1, 2)) < FORBIDDEN / 2
        affordable = Candidates(
            label=jnp.hstack([found.label, cheapest.label]),
            score=jnp.hstack([found.score, cheapest.score]),
            rank=jnp.hstack([rank, jnp.where(is_stuck[:, None, None], cheapest.rank, -jnp.inf)]),
            blocked=jnp.where(is_stuck, cheapest.blocked, found.blocked),
        )
        return affordable, jnp.pad(extra, ((0, 0), (0, 1), (0, 0))), refused

    def extend(beam: _Beam) -> _Beam:
        step, old = beam.step, beam.hypotheses
        # Without the barrier, XLA copies the whole table of nodes at every step.
        node_rows, key = lax.optimization_barrier(take_rows((beam.nodes, beam.keys), old.queue[:, step]))
        is_growing = growing(beam)
        beam, row = evaluate_new(beam, Node.from_rows(node_rows), key, is_growing)
        found = take_rows(beam.candidates, row)
        if grammar:
            found, extra, refused = within_limit(beam, found, row, is_growing)
            beam = beam._replace(refused=refused)

        # A finished hypothesis competes with one candidate: itself, unchanged.
        unchanged = jnp.where(jnp.arange(labels * choices) == 0, 0, FORBIDDEN)[None]
        ranks = found.rank
        if length_reward:
            opened = _opened_nodes(model.topology, Node.from_rows(node_rows).site, found.label, max_depth or max_nodes)
            ranks += length_reward * jnp.minimum(opened, max_nodes - old.size[:, None, None])
        gains = ranks.reshape(lanes, -1) + LAST_PLACE * found.blocked[:, None]
        gains = jnp.where(is_growing[:, None], gains, unchanged).astype(jnp.float32)
        rank, best = lax.top_k((beam.rank[:, None] + gains).reshape(trees, -1), width)
        origin, outcome = jnp.divmod(best.ravel(), labels * choices)
        origin, (candidate, choice) = origin + lane // width * width, jnp.divmod(outcome, choices)

        old, node_rows, row, is_growing = take_rows((old, node_rows, row, is_growing), origin)
        node, label = Node.from_rows(node_rows), found.label[origin, candidate]
        has_edge = model.topology.has_edge(node.site, label, choice) & is_growing[:, None]
        new, wanted = successors(node, label, has_edge, row, edges), has_edge[:, :edges]
        is_shallow = wanted & (new.site.depth < (max_depth or max_nodes))
        new = new.replace(index=old.size[:, None] + jnp.cumsum(is_shallow, axis=1) - 1)
        made = is_shallow & (new.index < max_nodes)
        # Evaluated rows start after the roots' states, so these keys start after the roots' keys.
        decision = (row * labels + candidate) * variants + choice % variants
        new_keys = decision[:, None] * edges + jnp.arange(edges)[None]
        first_row = trees + step * lanes * edges
        new_rows = first_row + jnp.arange(lanes * edges).reshape(lanes, edges)
        hypotheses = _Hypotheses(
            queue=old.queue.at[lane[:, None], jnp.where(made, new.index, max_nodes)].set(new_rows),
            path=old.path.at[:, step].set(step * lanes + lane),
            size=old.size + made.sum(1),
            score=old.score + jnp.where(is_growing, found.score[origin, candidate, choice], 0),
            cut=old.cut | (wanted & ~made).any(1),
            blocked=old.blocked | (found.blocked[origin] & is_growing),
            spare=grammar and old.spare - jnp.where(is_growing, extra[origin, candidate, choice], 0),
        )
        new_nodes = lax.collapse(new.to_rows(), 0, 2), new_keys.ravel()
        nodes, keys = write_rows((beam.nodes, beam.keys), new_nodes, first_row)
        decisions = write_rows(beam.decisions, (label, has_edge), step * lanes)
        return beam._replace(
            step=step + 1, hypotheses=hypotheses, rank=rank.ravel(), nodes=nodes, keys=keys, decisions=decisions
        )

    def growing(beam: _Beam) -> Bool[Array, "lanes"]:
        """Return which hypotheses have a node to label, in the trees whose results are still open."""
        has_node = ((beam.step < beam.hypotheses.size) & (beam.rank > FORBIDDEN / 2)).reshape(trees, width)
        # A rank only falls as its tree grows, unless a constraint or the reward adds to it.
        is_open = has_node[:, : width if model.constraint or length_reward > 0 else n_best].any(1, keepdims=True)
        return (has_node & is_open).ravel()

    own_root, no = jnp.broadcast_to(lane[:, None] // width, (lanes, max_nodes)), jnp.zeros(lanes, bool)
    size, score = jnp.ones(lanes, int), jnp.zeros(lanes, jnp.float32)
    spare = grammar and jnp.full(lanes, max_nodes - grammar.min_nodes[grammar.start])
    start = _Beam(
        step=jnp.array(0),
        hypotheses=_Hypotheses(own_root, 0 * own_root, size, score, no, no, spare),
        rank=jnp.where((lane % width == 0) & model.is_real_tree[lane // width], 0, FORBIDDEN).astype(jnp.float32),
        refused=grammar and jnp.full(trees, -jnp.inf, jnp.float32),
        nodes=jnp.pad(roots(jnp.arange(trees)).to_rows(), ((0, rows * edges), (0, 0))),
        keys=jnp.pad(jnp.arange(trees), (0, rows * edges)),
        decisions=(jnp.zeros(rows, jnp.int32), jnp.zeros((rows, 3), bool)),
        states=table,
        candidates=jax.tree.map(lambda leaf: jnp.zeros((trees + rows, *leaf.shape[1:]), leaf.dtype), one),
        evaluated_at=jnp.full((trees + rows) * labels * variants * edges, trees + rows, int),
    )
    beam = lax.while_loop(lambda beam: growing(beam).any(), extend, start)

    def result(place: int) -> Decoded:
        found, rank = take_rows((beam.hypotheses, beam.rank), slice(place, None, width))
        exists = rank > FORBIDDEN / 2
        size, (score, rank) = (
            jnp.where(exists, found.size, 0),
            (jnp.where(exists, own, -jnp.inf) for own in (found.score, rank)),
        )
        node, decisions = Node.from_rows(beam.nodes[found.queue]), take_rows(beam.decisions, found.path)
        cut = found.cut | (exists & (rank < beam.refused)) if grammar else found.cut
        return TreeRows(node, *decisions, size, score, cut, found.blocked).decoded(model.topology, rank)

    return [result(place) for place in range(n_best)]


def _opened_nodes(
    topology: Topology, site: Site, label: Int[Array, "lanes labels"], max_depth: int
) -> Int[Array, "lanes labels choices"]:
    """Return how many nodes above `max_depth` each label leads on to, with each choice of bits."""
    outcomes = jnp.broadcast_arrays(label[..., None], jnp.arange(len(topology.choices))[None, None])
    site = jax.tree.map(lambda column: column[:, None, None], site)
    has_edge = topology.has_edge(site, *outcomes)
    return jnp.where(site.depth + 1 < max_depth, has_edge.sum(-1), has_edge[..., SIBLING])
