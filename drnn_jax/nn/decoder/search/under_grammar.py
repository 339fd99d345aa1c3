"""A stepper under a grammar, which masks labels and bits, and may be under a constraint too."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN
from drnn_jax.nn.decoder.constraint import Constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.scoring import (
    FEWEST_CANDIDATES,
    Candidates,
    ConstrainedStepper,
    Scores,
    State,
    best_ranks,
    candidates_at,
    top_candidates,
    top_labels,
)
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.nn.packing.forest import Site
from drnn_jax.schema.tables import CHEAPEST, MAY_HAVE, MAY_LACK

# The native engine's beam has the same two thresholds.
_UNLIKELY = math.log(1e-30)
_LEAST_LIKELY = -87.33  # the logarithm of the smallest probability that float32 holds


def constrain(
    stepper: Stepper, constraint: Constraint | None, grammar: Grammar | None, max_nodes: int
) -> ConstrainedStepper:
    """Return the stepper as a search with these arguments sees it."""
    if grammar is None:
        return ConstrainedStepper(stepper, constraint)
    if stepper.topology != TOPOLOGIES["bits"]:
        raise InputError("a grammar needs a model whose `topology` is bits. Train such a model, or give no grammar.")
    if grammar.kinds is not None and len(grammar.kinds) != stepper.trees:
        raise InputError(
            f"the grammar has kinds for {len(grammar.kinds)} sentences, but the batch has {stepper.trees}. "
            "Give `with_kinds` a row for each, including those of padding."
        )
    grammar.check_node_limit(max_nodes)
    return GrammarStepper(stepper, constraint, jax.tree.map(jnp.asarray, grammar))


class GrammarStepper(ConstrainedStepper):
    """A stepper whose outcomes rank `-inf` unless a grammar allows them.

    A node is `blocked` if the constraint forbids all that the grammar allows. It is also blocked
    if the grammar needs a copy that the sentence cannot give, and the unknown label stands in for it.
    """

    grammar: Grammar

    def __init__(self, stepper: Stepper, constraint: Constraint | None, grammar: Grammar) -> None:
        super().__init__(stepper, constraint)
        self.grammar = grammar

    def state_table(self, rows: int) -> State:
        return super().state_table(rows)._replace(grammar=jnp.full(self.trees + rows, self.grammar.start, jnp.int32))

    def advance(self, state: State, site: Site, needed: Bool[Array, "nodes"]) -> State:
        is_sibling = site.rank > 0
        label = jnp.where(is_sibling, site.previous, site.parent)
        child, sibling = self.grammar.successors(state.grammar, site.tree, label)
        advanced = jnp.where(needed & (site.depth > 0), jnp.where(is_sibling, sibling, child), state.grammar)
        return super().advance(state, site, needed)._replace(grammar=advanced)

    def rank(self, outcomes: Float[Array, "nodes choices labels"], state: State, site: Site) -> Scores:
        labels = outcomes.shape[2]
        allowed = self._allowed_choices(self._flags(state, site, labels))
        if state.spare is not None:
            allowed &= self._extra_nodes(state, site, labels) <= state.spare[:, None, None]
        of_allowed = jnp.where(allowed, outcomes, -jnp.inf)
        of_known = jnp.where(jnp.arange(labels)[None, None] == UNKNOWN, -jnp.inf, of_allowed)
        is_stuck = of_known.max((1, 2)) < FORBIDDEN / 2
        rank = jnp.where(is_stuck[:, None, None], of_allowed, of_known)
        return self._with_constraint(Scores(outcomes, rank, is_stuck), state, site)

    def best_candidate(self, state: State, site: Site) -> Candidates:
        return top_candidates(self.scores(state, site), 1)

    def candidates(self, state: State, site: Site, count: int) -> Candidates:
        """Return the best labels of each node, and apart from them one that begins a smallest completion.

        Labels are ranked as they are without a grammar, unless all that it allows at a node is very unlikely. They
        are then ranked by their best outcomes.
        """
        count = max(count, FEWEST_CANDIDATES)
        outcomes = self.outcomes(state, site)
        allowed = self.rank(outcomes, state, site)
        cheapest = self.rank(outcomes, state._replace(is_cut=jnp.ones_like(state.grammar, bool)), site)
        if not self.ranks_by_label:
            return top_candidates(allowed, count)._replace(cheapest=top_candidates(cheapest, 1))

        of_label = reduce(jnp.logaddexp, jnp.unstack(outcomes, axis=1))
        is_likely = ~cheapest.blocked & (cheapest.rank.max((1, 2)) >= _UNLIKELY)  # The cheapest are among the allowed.
        is_dropped = is_likely[:, None] & (of_label <= _LEAST_LIKELY)

        def top(scores: Scores, count: int) -> Candidates:
            scores = scores._replace(rank=jnp.where(is_dropped[:, None], -jnp.inf, scores.rank))
            best = best_ranks(scores)
            order = jnp.where(is_likely[:, None] & (best > FORBIDDEN / 2), of_label, best)
            return candidates_at(scores, top_labels(order, count))

        return top(allowed, count)._replace(cheapest=top(cheapest, 1))

    def _extra_nodes(self, state: State, site: Site, labels: int) -> Int[Array, "nodes choices labels"]:
        """Return how many nodes each outcome adds to the smallest completion of its tree."""
        label = jnp.arange(labels)[None, None]
        bits = jnp.asarray(self.topology.choices)[None, :, None]
        return self.grammar.extra_nodes(state.grammar[:, None, None], site.tree[:, None, None], label, bits)

    def _flags(self, state: State, site: Site, columns: int) -> UInt8[Array, "nodes labels"]:
        """Return the grammar's flags. A cut tree keeps only the cheapest labels, and only the edges that they need."""
        flags = self.grammar.flags(state.grammar, site.tree, columns)
        if state.is_cut is None:
            return flags
        optional = (flags & sum(MAY_LACK)) << 1  # An edge's MAY_HAVE is the flag after its MAY_LACK.
        return jnp.where(state.is_cut[:, None], jnp.where(flags & CHEAPEST, flags & ~optional, 0), flags)

    def _allowed_choices(self, flags: UInt8[Array, "nodes labels"]) -> Bool[Array, "nodes choices labels"]:
        """Return whether each label may take each choice of bits."""
        needs = np.where(self.topology.choices, MAY_HAVE, MAY_LACK).sum(1, dtype=np.uint8)[None, :, None]
        return (jnp.expand_dims(flags, 1) & needs) == needs
