"""A stepper under a grammar, which masks labels and bits, and may be under a constraint too."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN, take_rows
from drnn_jax.nn.decoder.constraint import Constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.scoring import (
    FEWEST_CANDIDATES,
    Candidates,
    ConstrainedStepper,
    Scores,
    State,
    best_label,
    top_candidates,
    top_labels,
)
from drnn_jax.nn.decoder.stepper import Factors, Stepper
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.rows import over_needed_lanes, scatter_rows
from drnn_jax.schema.tables import CHEAPEST, MAY_HAVE, MAY_LACK

_UNDERFLOW = math.log(1e-30)  # The fast path works with probabilities, which it cannot trust below this.
_UNDERFLOW_TILE = 4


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
        allowed = self._allowed_choices(self._flags(state, site, labels), axis=1)
        of_allowed = jnp.where(allowed, outcomes, -jnp.inf)
        of_known = jnp.where(jnp.arange(labels)[None, None] == UNKNOWN, -jnp.inf, of_allowed)
        is_stuck = of_known.max((1, 2)) < FORBIDDEN / 2
        rank = jnp.where(is_stuck[:, None, None], of_allowed, of_known)
        return self._with_constraint(Scores(outcomes, rank, is_stuck), state, site)

    def best_candidate(self, state: State, site: Site) -> Candidates:
        def fast(factors: Factors) -> Candidates:
            factors, flags = self._mask(factors, state, site)
            return self._with_allowed_bits(factors, flags, best_label(factors, self.tuning, flags)[:, None])

        return self._fast_unless_underflow(fast, partial(self._plain_candidates, count=1), state, site)

    def candidates(self, state: State, site: Site, count: int) -> Candidates:
        """Return the best labels of each node, and apart from them one that begins a smallest completion."""
        count = max(count, FEWEST_CANDIDATES)

        def with_cheapest(top: Callable[[State, int], Candidates], state: State) -> Candidates:
            cut = state._replace(is_cut=jnp.ones_like(state.grammar, bool))
            return top(state, count)._replace(cheapest=top(cut, 1))

        def fast(factors: Factors) -> Candidates:
            def top(state: State, count: int) -> Candidates:
                masked, flags = self._mask(factors, state, site)
                return self._with_allowed_bits(masked, flags, top_labels(masked.label, count))

            return with_cheapest(top, state)

        def plain(state: State, site: Site) -> Candidates:
            outcomes = self.outcomes(state, site)
            return with_cheapest(lambda state, count: top_candidates(self.rank(outcomes, state, site), count), state)

        return self._fast_unless_underflow(fast, plain, state, site)

    def _fast_unless_underflow(
        self,
        fast: Callable[[Factors], Candidates],
        plain: Callable[[State, Site], Candidates],
        state: State,
        site: Site,
    ) -> Candidates:
        """Take the fast path, and then the plain one for the nodes at which all that is allowed is too improbable."""
        # Where lanes cannot be skipped, the plain path would run for all of them anyway.
        factors = self._factors(state, site) if self.tuning.skip_padding else None
        if factors is None:
            return plain(state, site)
        found = fast(factors)
        underflows = found.rank.max((1, 2)) < _UNDERFLOW
        if found.cheapest:
            underflows |= found.cheapest.rank.max((1, 2)) < _UNDERFLOW

        def again(found: Candidates, lanes: Array, is_real: Array) -> Candidates:
            return scatter_rows(found, lanes, is_real, plain(*take_rows((state, site), lanes)))

        return over_needed_lanes(again, found, underflows, _UNDERFLOW_TILE)

    def _flags(self, state: State, site: Site, columns: int) -> UInt8[Array, "nodes labels"]:
        """Return the grammar's flags. A cut tree keeps only the cheapest labels, and only the edges that they need."""
        flags = self.grammar.flags(state.grammar, site.tree, columns)
        if state.is_cut is None:
            return flags
        optional = (flags & sum(MAY_LACK)) << 1  # An edge's MAY_HAVE is the flag after its MAY_LACK.
        return jnp.where(state.is_cut[:, None], jnp.where(flags & CHEAPEST, flags & ~optional, 0), flags)

    def _allowed_choices(self, flags: UInt8[Array, "nodes labels"], axis: int) -> Bool[Array, "..."]:
        """Return whether each label may take each choice of bits, along a new `axis`."""
        needs = np.where(self.topology.choices, MAY_HAVE, MAY_LACK).sum(1, dtype=np.uint8)
        needs = np.expand_dims(needs, (0, 3 - axis))
        return (jnp.expand_dims(flags, axis) & needs) == needs

    def _mask(self, factors: Factors, state: State, site: Site) -> tuple[Factors, UInt8[Array, "nodes labels"]]:
        columns = factors.label.shape[1]
        flags = self._flags(state, site, columns)
        is_allowed = (flags > 0) & (jnp.arange(columns) != UNKNOWN)[None]
        return factors._replace(label=jnp.where(is_allowed, factors.label, 0)), flags

    def _with_allowed_bits(self, factors: Factors, flags: Array, label: Int[Array, "nodes given"]) -> Candidates:
        found = self._with_bits(factors, label)
        allowed = self._allowed_choices(jnp.take_along_axis(flags, label, axis=1), axis=2)
        return found._replace(rank=jnp.where(allowed, found.rank, -jnp.inf))
