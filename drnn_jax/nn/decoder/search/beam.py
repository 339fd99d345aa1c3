"""Beam search over labels and bits. Step t labels node t of every hypothesis, in the wavefront's order.

Each tree has `width` hypotheses, best first, and each hypothesis has one lane. A step has three parts: evaluate each
hypothesis's next node, rank all their outcomes, and extend the best. Hypotheses change lanes at every step, so they
only point to their nodes, which lie in a table of decisions whose rows never move.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.tree_config import LAST_PLACE
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN, take_rows, write_rows
from drnn_jax.nn.decoder.bits import edges_of
from drnn_jax.nn.decoder.constraint import Constraint, Rescore, as_constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.evaluation import Evaluated, Evaluator
from drnn_jax.nn.decoder.search.gradient import without_gradient
from drnn_jax.nn.decoder.search.nodes import Decoded, Limits, Node, TreeRows, successor, sum_of_earlier_edges
from drnn_jax.nn.decoder.search.scoring import Candidates, ConstrainedStepper
from drnn_jax.nn.decoder.search.under_grammar import constrain
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.rows import Packed, pad_rows, select_rows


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
    length_reward: float | Float[Array, ""] = 0.0,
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
        >>> from drnn_jax import load
        >>> parser = load("model")
        >>> def search(params, sentences):
        ...     return beam_trees(parser.module.stepper(params, sentences), 4, max_nodes=8, n_best=2)
        >>> best, second = jax.eval_shape(search, parser.params, parser.codec.pack_sentences(["call Bob"]))
        >>> second.score.shape
        (1,)
    """
    if not 1 <= n_best <= width:
        raise InputError(f"a beam of {width} cannot give the {n_best} best trees. Widen the beam.")
    limits = Limits.of(max_nodes, max_depth, stepper.node_limits)
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    return without_gradient(_BeamSearch(model, width, n_best, limits, length_reward).run)


class _Hypotheses(NamedTuple):
    # A labelled node's entry is the row of its decision. A waiting node's is `row * edges + edge`, which names its
    # predecessor's decision and the edge that leads on from there.
    nodes: Int[Array, "lanes nodes"]
    size: Int[Array, "lanes"]
    score: Float[Array, "lanes"]
    rank: Float[Array, "lanes"]  # the score, with the constraint's scores and the length reward added
    cut: Bool[Array, "lanes"]
    blocked: Bool[Array, "lanes"]
    spare: Int[Array, "lanes"] | None  # under a grammar, the node limit less the size of the smallest completion


class _Decision(NamedTuple):
    """A node with its outcome. The table of decisions begins with one row for each tree, which holds only its root."""

    node: Node
    label: Int[Array, "*rows"]
    has_edge: Bool[Array, "*rows 3"]
    attributes: Float[Array, "*rows width"] | None
    state_row: Int[Array, "*rows"]
    key: Int[Array, "*rows"]  # Decisions with the same key have the same successors.


class _Options(NamedTuple):
    """The ways in which each hypothesis can go on."""

    node: Node
    is_growing: Bool[Array, "lanes"]
    state_row: Int[Array, "lanes"]
    candidates: Candidates
    extra_nodes: Int[Array, "lanes labels choices"] | None = None  # what each adds to a grammar's smallest completion


class _Chosen(NamedTuple):
    """The options that make the next beam."""

    origin: Int[Array, "lanes"]  # the lane of the hypothesis that goes on
    candidate: Int[Array, "lanes"]
    choice: Int[Array, "lanes"]
    rank: Float[Array, "lanes"]


class _Beam(NamedTuple):
    step: Int[Array, ""]
    hypotheses: Packed[_Hypotheses]
    decisions: Packed[_Decision]
    evaluated: Evaluated
    refused: Float[Array, "trees"] | None  # under a grammar, the best rank of an option that did not fit the node limit


class _BeamSearch:
    def __init__(
        self, model: ConstrainedStepper, width: int, n_best: int, limits: Limits, length_reward: float | Array
    ) -> None:
        self.model = model
        self.width = width
        self.n_best = n_best
        self.limits = limits
        self.length_reward = length_reward
        is_traced = isinstance(length_reward, jax.core.Tracer)
        self.has_reward = is_traced or bool(length_reward != 0)
        # A rank only falls as its tree grows, unless a constraint or the reward adds to it.
        self.ranks_can_rise = model.constraint is not None or is_traced or bool(length_reward > 0)
        self.lanes = model.trees * width
        self.evaluator = Evaluator(model, width, limits.nodes)

    def run(self) -> list[Decoded]:
        beam = lax.while_loop(lambda beam: self._growing(beam).any(), self._step, self._start())
        return [self._result(beam, place) for place in range(self.n_best)]

    def _start(self) -> _Beam:
        model = self.model
        grammar = model.grammar
        tree, place = jnp.divmod(jnp.arange(self.lanes), self.width)
        hypotheses = _Hypotheses(
            nodes=jnp.broadcast_to(tree[:, None] * model.edges, (self.lanes, self.limits.nodes)),
            size=jnp.ones(self.lanes, int),
            score=jnp.zeros(self.lanes),
            # Only one hypothesis starts alive, because otherwise all of them would find the same tree.
            rank=jnp.where((place == 0) & model.is_real_tree[tree], 0, FORBIDDEN),
            cut=jnp.zeros(self.lanes, bool),
            blocked=jnp.zeros(self.lanes, bool),
            spare=jnp.full(self.lanes, self.limits.nodes_of(tree) - grammar.min_nodes[grammar.start])
            if grammar
            else None,
        )
        each_tree = jnp.arange(model.trees)
        no_edges = jnp.zeros((model.trees, 3), bool)
        root = model.roots(each_tree)
        root_rows = _Decision(root, 0 * each_tree, no_edges, root.site.attributes, state_row=each_tree, key=each_tree)
        return _Beam(
            step=jnp.array(0),
            hypotheses=Packed.of(hypotheses),
            decisions=pad_rows(Packed.of(root_rows), self.lanes * self.limits.nodes),
            evaluated=self.evaluator.start(),
            refused=jnp.full(model.trees, -jnp.inf, jnp.float32) if grammar else None,
        )

    def _growing(self, beam: _Beam) -> Bool[Array, "lanes"]:
        """Return which hypotheses have a node to label, in the trees whose results are still open."""
        hypotheses = beam.hypotheses.unpack()
        has_node = (beam.step < hypotheses.size) & (hypotheses.rank > FORBIDDEN / 2)
        has_node = has_node.reshape(-1, self.width)
        contenders = self.width if self.ranks_can_rise else self.n_best
        is_open = has_node[:, :contenders].any(1, keepdims=True)
        return (has_node & is_open).ravel()

    def _step(self, beam: _Beam) -> _Beam:
        beam, options = self._evaluate(beam)
        if self.model.grammar:
            beam, options = self._within_node_limit(beam, options, self.model.grammar)
        return self._extend(beam, options, self._choose(beam, options))

    def _evaluate(self, beam: _Beam) -> tuple[_Beam, _Options]:
        """Find each hypothesis's next node, and its candidate labels."""
        edges = self.model.edges
        decision_row, edge = jnp.divmod(beam.hypotheses.unpack().nodes[:, beam.step], edges)
        before = beam.decisions.take(decision_row)
        index = jnp.full(self.lanes, beam.step)
        node = successor(before.node, before.label, before.has_edge, before.attributes, before.state_row, edge, index)
        node = select_rows(index == 0, before.node, node)

        is_growing = self._growing(beam)
        key = before.key * edges + edge
        evaluated, state_row, candidates = self.evaluator.evaluate(beam.evaluated, beam.step, node, key, is_growing)
        return beam._replace(evaluated=evaluated), _Options(node, is_growing, state_row, candidates)

    def _within_node_limit(self, beam: _Beam, options: _Options, grammar: Grammar) -> tuple[_Beam, _Options]:
        """Forbid the candidates that a grammar cannot complete within the node limit.

        Hypotheses share a node's candidates, but each has its own budget. One that can afford none of them takes the
        node's cheapest instead.
        """
        hypotheses = beam.hypotheses.unpack()
        found = options.candidates
        assert hypotheses.spare is not None and beam.refused is not None and found.cheapest is not None
        state = beam.evaluated.states.grammar[options.state_row]
        tree = jnp.arange(self.lanes) // self.width
        bits = jnp.asarray(self.model.topology.choices)[None, None]
        extra_nodes = grammar.extra_nodes(state[:, None, None], tree[:, None, None], found.label[..., None], bits)
        fits = extra_nodes <= jnp.maximum(hypotheses.spare, 0)[:, None, None]

        # Remember the best of what was given up. A result that ranks below it counts as cut.
        lost = hypotheses.rank + jnp.where(fits, -jnp.inf, found.rank).max((1, 2)) + LAST_PLACE * found.blocked
        lost = jnp.where(options.is_growing, lost, -jnp.inf)
        refused = jnp.maximum(beam.refused, lost.reshape(-1, self.width).max(1))

        rank = jnp.where(fits, found.rank, -jnp.inf)
        is_stuck = rank.max((1, 2)) < FORBIDDEN / 2
        affordable = Candidates(
            label=jnp.hstack([found.label, found.cheapest.label]),
            score=jnp.hstack([found.score, found.cheapest.score]),
            rank=jnp.hstack([rank, jnp.where(is_stuck[:, None, None], found.cheapest.rank, -jnp.inf)]),
            blocked=jnp.where(is_stuck, found.cheapest.blocked, found.blocked),
        )
        extra_nodes = jnp.pad(extra_nodes, ((0, 0), (0, 1), (0, 0)))  # The cheapest adds none.
        return beam._replace(refused=refused), options._replace(candidates=affordable, extra_nodes=extra_nodes)

    def _choose(self, beam: _Beam, options: _Options) -> _Chosen:
        """Rank the options of all a tree's hypotheses together, and keep the best."""
        hypotheses = beam.hypotheses.unpack()
        found = options.candidates
        _, labels, choices = found.rank.shape
        gain = found.rank
        if self.has_reward:
            room = self._node_limit(2) - hypotheses.size[:, None, None]
            gain += self.length_reward * jnp.minimum(self._opened_nodes(options.node.site, found.label), room)
        gain = gain.reshape(self.lanes, -1) + LAST_PLACE * found.blocked[:, None]

        # A finished hypothesis competes with one option: itself, unchanged.
        unchanged = jnp.where(jnp.arange(labels * choices) == 0, 0, FORBIDDEN)[None]
        gain = jnp.where(options.is_growing[:, None], gain, unchanged).astype(jnp.float32)
        by_tree = (hypotheses.rank[:, None] + gain).reshape(self.model.trees, -1)
        rank, best = lax.top_k(by_tree, self.width)

        # `top_k` numbers the options within their tree. Turn those numbers back into lanes, labels and bits.
        origin_in_tree, outcome = jnp.divmod(best.ravel(), labels * choices)
        first_lane_of_tree = jnp.arange(self.lanes) // self.width * self.width
        candidate, choice = jnp.divmod(outcome, choices)
        return _Chosen(first_lane_of_tree + origin_in_tree, candidate, choice, rank.ravel())

    def _node_limit(self, axes: int) -> Array | int:
        """Return each lane's node limit, with so many more axes to broadcast along."""
        return self.limits.nodes_of(np.arange(self.lanes).reshape(-1, *[1] * axes) // self.width)

    def _opened_nodes(self, site: Site, label: Int[Array, "lanes labels"]) -> Int[Array, "lanes labels choices"]:
        """Return how many nodes each label leads on to, with each choice of bits."""
        topology = self.model.topology
        label, choice = jnp.broadcast_arrays(label[..., None], jnp.arange(len(topology.choices))[None, None])
        site = jax.tree.map(lambda column: column[:, None, None], site)
        return self.limits.within_depth(site, edges_of(topology, site, label, choice)).sum(-1)

    def _extend(self, beam: _Beam, options: _Options, chosen: _Chosen) -> _Beam:
        """Move the chosen hypotheses into their lanes, label their nodes, and queue those nodes' successors."""
        edges = self.model.edges
        found = options.candidates
        outcome = chosen.origin, chosen.candidate, chosen.choice
        old = take_rows(beam.hypotheses, chosen.origin).unpack()
        node = take_rows(options.node, chosen.origin)
        is_growing = options.is_growing[chosen.origin]
        state_row = options.state_row[chosen.origin]

        # Record the decisions, in this step's rows.
        label = found.label[chosen.origin, chosen.candidate]
        has_edge = edges_of(self.model.topology, node.site, label, chosen.choice) & is_growing[:, None]
        key = self.evaluator.key(state_row, chosen.candidate, chosen.choice)
        first_row = self.model.trees + beam.step * self.lanes
        attributes = None
        if self.model.stepper.attributes:
            attributes = self.model.attributes(take_rows(beam.evaluated.states, state_row), node, label)
        decision = _Decision(node, label, has_edge, attributes, state_row, key)
        decisions = write_rows(beam.decisions, Packed.of(decision), first_row)
        row = first_row + jnp.arange(self.lanes)[:, None]

        # The labelled node now points to its decision, and its successors join the end of the queue if they fit.
        wanted = has_edge[:, :edges]
        is_shallow = self.limits.within_depth(node.site, wanted)
        index = old.size[:, None] + sum_of_earlier_edges(is_shallow)
        is_made = is_shallow & (index < self._node_limit(1))
        position = jnp.arange(self.limits.nodes)[None]
        nodes = jnp.where(is_growing[:, None] & (position == beam.step), row, old.nodes)
        for edge in range(edges):
            nodes = jnp.where(is_made[:, edge, None] & (position == index[:, edge, None]), row * edges + edge, nodes)

        spare = old.spare
        if spare is not None and options.extra_nodes is not None:
            spare -= jnp.where(is_growing, options.extra_nodes[outcome], 0)
        hypotheses = _Hypotheses(
            nodes=nodes,
            size=old.size + is_made.sum(1),
            score=old.score + jnp.where(is_growing, found.score[outcome], 0),
            rank=chosen.rank,
            cut=old.cut | (wanted & ~is_made).any(1),
            blocked=old.blocked | (found.blocked[chosen.origin] & is_growing),
            spare=spare,
        )
        return beam._replace(step=beam.step + 1, hypotheses=Packed.of(hypotheses), decisions=decisions)

    def _result(self, beam: _Beam, place: int) -> Decoded:
        """Return each tree's hypothesis in this place of the final beam."""
        found = take_rows(beam.hypotheses, slice(place, None, self.width)).unpack()
        exists = found.rank > FORBIDDEN / 2
        size = jnp.where(exists, found.size, 0)
        score = jnp.where(exists, found.score, -jnp.inf)
        rank = jnp.where(score > -jnp.inf, found.rank, -jnp.inf)
        cut = found.cut if beam.refused is None else found.cut | (exists & (found.rank < beam.refused))
        is_real = jnp.arange(self.limits.nodes)[None] < size[:, None]
        decision = beam.decisions.take(jnp.where(is_real, found.nodes, 0))
        nodes = decision.node, decision.label, decision.has_edge, decision.attributes
        trees = TreeRows(*nodes, size, score, cut, found.blocked)
        return trees.decoded(self.model.topology, rank)
