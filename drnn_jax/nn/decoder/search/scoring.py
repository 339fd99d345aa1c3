"""A stepper under a constraint. Every search computes its states and ranks its choices through this class alone."""

import math
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.nn.arrays import FORBIDDEN, argmax, gather
from drnn_jax.nn.decoder.bits import edges_of, log_probability_of_bits
from drnn_jax.nn.decoder.constraint import Constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.nodes import Node, roots
from drnn_jax.nn.decoder.stepper import Factors, Stepper, WithFastPath, cell_of
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.rows import pad_rows, select_rows

FEWEST_CANDIDATES = 5  # A narrow beam must still see a label that is a little less likely but has surer bits.


class State(NamedTuple):
    """The states of some nodes: the model's, the constraint's and the grammar's."""

    model: PyTree
    constraint: PyTree
    grammar: PyTree = None
    is_cut: Bool[Array, "nodes"] | None = None  # At the node limit, a grammar allows only the cheapest outcomes.
    spare: Int[Array, "nodes"] | None = None  # the most nodes that an outcome may add to the smallest completion


class Outcome(NamedTuple):
    """What some nodes decided."""

    label: Int[Array, "nodes"]
    choice: Int[Array, "nodes"]  # a row of `topology.choices`
    score: Float[Array, "nodes"]  # the model's log-probability of both
    blocked: Bool[Array, "nodes"]  # nothing was allowed, so this is only a stand-in
    cut: Bool[Array, "nodes"] | None = None  # without the node limit, a sampler would have drawn another outcome


class Scores(NamedTuple):
    """Every outcome of some nodes."""

    model: Float[Array, "nodes choices labels"]  # the model's log-probability; -inf if the constraint allows nothing
    rank: Float[Array, "nodes choices labels"]  # what a search chooses by, with the constraint's score added
    blocked: Bool[Array, "nodes"]


class Candidates(NamedTuple):
    """Some labels for each node, each with every choice of bits."""

    label: Int[Array, "nodes labels"]
    score: Float[Array, "nodes labels choices"]  # the model's log-probability
    rank: Float[Array, "nodes labels choices"]  # the same with the constraint's score added
    blocked: Bool[Array, "nodes"]
    cheapest: "Candidates | None" = None  # under a grammar, one more that adds nothing to the smallest completion


class ConstrainedStepper:
    """A stepper and an optional constraint."""

    grammar: Grammar | None = None

    def __init__(self, stepper: Stepper, constraint: Constraint | None) -> None:
        self.stepper = stepper
        self.constraint = constraint
        self.trees = stepper.trees
        self.edges = stepper.cells
        self.topology = stepper.topology
        self.tuning = stepper.tuning
        self.ranks_by_label = constraint is None and isinstance(stepper.outcomes, WithFastPath)
        real_trees = self.trees if stepper.real_trees is None else stepper.real_trees
        self.is_real_tree = jnp.arange(self.trees) < real_trees

    def roots(self, tree: Int[Array, "nodes"]) -> Node:
        """Return the root of each `tree`. It has no predecessor, so zeros stand for that one's attributes."""
        return roots(tree, self.zero_attributes(len(tree)))

    def attributes(self, state: State, node: Node, label: Int[Array, "nodes"]) -> Float[Array, "nodes width"] | None:
        """Return the attributes of some nodes that have just been labelled, if the stepper makes any."""
        make = self.stepper.attributes
        return None if make is None else make(state.model, node.site, label, node.index).astype(jnp.float32)

    def zero_attributes(self, rows: int) -> Float[Array, "rows width"] | None:
        """Return room for the attributes of so many nodes, if the stepper makes any."""
        return None if self.stepper.attributes is None else jnp.zeros((rows, self.stepper.attribute_size), jnp.float32)

    def state_table(self, rows: int) -> State:
        """Return the roots' states, followed by room for so many more."""
        tree = jnp.arange(self.trees, dtype=jnp.int32)
        of_constraint = jax.vmap(self.constraint.init)(tree) if self.constraint else None
        return pad_rows(State(self.stepper.root, of_constraint), rows)

    def advance(self, state: State, site: Site, needed: Bool[Array, "nodes"]) -> State:
        """Return the states of the needed nodes at `site`, from their predecessors'. A root is given its own."""
        needed &= site.depth > 0
        of_constraint = state.constraint
        if self.constraint:
            label = jnp.where(site.rank > 0, site.previous, site.parent)
            advanced = jax.vmap(self.constraint.advance)(of_constraint, label, site.edge)
            of_constraint = select_rows(needed, advanced, of_constraint)
        return State(self._advance_model(state.model, site, needed), of_constraint)

    def scores(self, state: State, site: Site) -> Scores:
        """Score every outcome of some nodes."""
        return self.rank(self.outcomes(state, site), state, site)

    def outcomes(self, state: State, site: Site) -> Float[Array, "nodes choices labels"]:
        """Return the model's own log-probability of every outcome."""
        return self.stepper.outcomes(state.model, site).astype(jnp.float32)

    def rank(self, outcomes: Float[Array, "nodes choices labels"], state: State, site: Site) -> Scores:
        """Return the scores that follow from the model's `outcomes`."""
        return self._with_constraint(Scores(outcomes, outcomes, jnp.zeros(len(outcomes), bool)), state, site)

    def best(self, state: State, site: Site) -> Outcome:
        """Return each node's best outcome."""
        found = self.best_candidate(state, site)
        choice = found.rank[:, 0].argmax(1).astype(jnp.int32)
        score = gather(found.score, (jnp.arange(len(choice)), 0, choice))
        return Outcome(found.label[:, 0], choice, score, found.blocked)

    def best_candidate(self, state: State, site: Site) -> Candidates:
        """Return the label of each node's best outcome, with every choice of bits."""
        factors = self._factors(state, site)
        if factors:
            return self._with_bits(factors, _best_label(factors)[:, None])
        return top_candidates(self.scores(state, site), 1)

    def candidates(self, state: State, site: Site, count: int) -> Candidates:
        """Return at least `count` of the best labels for each node, or all the labels if there are fewer.

        The fast path ranks labels by their own probability, and the plain one by that of their best outcome.
        """
        factors = self._factors(state, site)
        if factors:
            return self._with_bits(factors, top_labels(factors.label, max(count, FEWEST_CANDIDATES)))
        return top_candidates(self.scores(state, site), count)

    def _with_constraint(self, scores: Scores, state: State, site: Site) -> Scores:
        constraint = self.constraint
        if constraint is None:
            return scores

        def score(state: PyTree, site: Site, choice: Array, label: Array) -> Array:
            return jnp.float32(constraint.score(state, site, label, edges_of(self.topology, site, label, choice)))

        # The user's function scores one outcome of one node. Map it over the labels, the choices and the nodes.
        over_labels = jax.vmap(score, (None, None, None, 0))
        over_choices = jax.vmap(over_labels, (None, None, 0, None))
        over_nodes = jax.vmap(over_choices, (0, 0, None, None))
        choices, labels = (jnp.arange(size, dtype=jnp.int32) for size in scores.rank.shape[1:])
        bonus = over_nodes(state.constraint, site, choices, labels)
        rank = scores.rank + jnp.nan_to_num(bonus, nan=FORBIDDEN, neginf=FORBIDDEN)

        # Where nothing is allowed, the search still has to finish the tree. Its score then says that it is no answer.
        allows_nothing = rank.max((1, 2), keepdims=True) < FORBIDDEN / 2
        return Scores(
            model=jnp.where(allows_nothing, -jnp.inf, scores.model),
            rank=jnp.where(allows_nothing, scores.rank, rank),
            blocked=scores.blocked | allows_nothing.ravel(),
        )

    def _advance_model(self, states: PyTree, site: Site, needed: Array) -> PyTree:
        if isinstance(self.stepper.advance, WithFastPath):
            return self.stepper.advance.fast(states, site, needed)
        stepped = states
        for cell in range(self.edges):
            takes_cell = needed & (cell_of(site) == cell)
            stepped = select_rows(takes_cell, self.stepper.advance(cell, states, site), stepped)
        return stepped

    def _factors(self, state: State, site: Site) -> Factors | None:
        if self.constraint or not isinstance(self.stepper.outcomes, WithFastPath):
            return None
        return self.stepper.outcomes.fast(state.model, site)

    def _with_bits(self, factors: Factors, label: Int[Array, "nodes labels"]) -> Candidates:
        of_label = jnp.log(gather(factors.label, (jnp.arange(len(label))[:, None], label)))
        logits = [logit[..., None] for logit in factors.bit_logits(factors.features, label)]
        score = of_label[..., None] + log_probability_of_bits(logits, self.topology.choices.T[:, None, None])
        score = jnp.maximum(score, FORBIDDEN)
        return Candidates(label, score, score, jnp.zeros(len(label), bool))


def top_candidates(scores: Scores, count: int) -> Candidates:
    """Return the labels whose best outcomes rank highest."""
    return candidates_at(scores, top_labels(best_ranks(scores), count))


def best_ranks(scores: Scores) -> Float[Array, "nodes labels"]:
    """Return the rank of each label's best outcome."""
    return reduce(jnp.maximum, jnp.unstack(scores.rank, axis=1))


def candidates_at(scores: Scores, label: Int[Array, "nodes given"]) -> Candidates:
    """Return these labels of each node, with every choice of bits."""
    nodes, choices, _ = scores.rank.shape
    index = jnp.arange(nodes)[:, None, None], jnp.arange(choices)[None, None], label[..., None]
    return Candidates(label, gather(scores.model, index), gather(scores.rank, index), scores.blocked)


def _best_label(factors: Factors) -> Int[Array, "nodes"]:
    """Return the label of each node's best outcome, in which each bit takes its likelier value."""
    logits = factors.bit_logits(factors.features, None)
    return argmax(factors.label / math.prod(1 + jnp.exp(-abs(logit)) for logit in logits))


def top_labels(scores: Float[Array, "nodes labels"], count: int) -> Int[Array, "nodes count"]:
    return argmax(scores)[:, None] if count == 1 else lax.top_k(scores, min(count, scores.shape[1]))[1]
