"""A stepper under a constraint. Every search computes its states and ranks its choices through this class alone."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, argmax, gather, take_rows
from drnn_jax.decoder.stepper import Factors, Stepper, WithFastPath, cell_of
from drnn_jax.decoder.topology import log_probability_of_bits
from drnn_jax.grammar.tables import MAY_HAVE, MAY_LACK, Grammar
from drnn_jax.hardware import Tuning
from drnn_jax.trees.constraint import Constraint
from drnn_jax.trees.forest import CHILD, SIBLING, Site

T = TypeVar("T")

_MANY_LABELS, _SHORTLIST = 1024, 32  # With more labels than the first, greedy search tries so many before the rest.
_UNCERTAIN_TILE = 8
FEWEST_CANDIDATES = 5  # A narrow beam must still see a label that is a little less likely but has surer bits.
_FEWEST_LANES = 16  # With fewer, picking out the needed lanes costs more than computing all of them.


class State(NamedTuple):
    """The states of some nodes: the model's, the constraint's and the grammar's."""

    model: Any
    constraint: Any
    grammar: Any = None
    is_cut: Any = None  # whether the grammar allows only the cheapest outcomes, because of the node limit


class Outcome(NamedTuple):
    """What some nodes decided."""

    label: Int[Array, "nodes"]
    choice: Int[Array, "nodes"]  # a row of `topology.choices`
    score: Float[Array, "nodes"]  # the model's log-probability of both
    blocked: Bool[Array, "nodes"]  # the constraint allowed nothing, and was ignored


class Candidates(NamedTuple):
    """Some labels for each node, each with every choice of bits."""

    label: Int[Array, "nodes labels"]
    score: Float[Array, "nodes labels choices"]  # the model's log-probability
    rank: Float[Array, "nodes labels choices"]  # the same with the constraint's score added
    blocked: Bool[Array, "nodes"]
    cheapest: Any = None  # under a grammar, one more candidate that adds nothing to its tree's smallest completion


class ConstrainedStepper:
    """A stepper and an optional constraint. No gradient flows through its results."""

    grammar: Grammar | None = None

    def __init__(self, stepper: Stepper, constraint: Constraint | None) -> None:
        self.stepper, self.constraint = stepper, constraint
        self.trees, self.edges, self.topology = stepper.trees, stepper.cells, stepper.topology
        self.tuning = stepper.tuning
        self.is_real_tree = jnp.arange(self.trees) < (self.trees if stepper.real_trees is None else stepper.real_trees)

    def state_table(self, rows: int) -> State:
        """Return the roots' states, followed by room for so many more."""
        tree = jnp.arange(self.trees, dtype=jnp.int32)
        root = State(lax.stop_gradient(self.stepper.root), self.constraint and jax.vmap(self.constraint.init)(tree))
        return jax.tree.map(lambda own: jnp.pad(own, [(0, rows)] + [(0, 0)] * (own.ndim - 1)), root)

    def advance(self, state: State, site: Site, needed: Bool[Array, "nodes"]) -> State:
        """Return the states of the needed nodes at `site`, from their predecessors'. A root is given its own."""
        needed &= site.depth > 0
        own = state.constraint
        if self.constraint:
            label = jnp.where(site.rank > 0, site.previous, site.parent)
            own = select_rows(needed, jax.vmap(self.constraint.advance)(own, label, site.edge), own)
        return lax.stop_gradient(State(self._advance_model(state.model, site, needed), own))

    def scores(self, state: State, site: Site) -> tuple[Array, Array, Bool[Array, "nodes"]]:
        """Return every outcome's log-probability, the same with the constraint's score added, and `blocked`."""
        outcomes = self.outcomes(state, site)
        return outcomes, *self.ranks(outcomes, state, site)

    def outcomes(self, state: State, site: Site) -> Float[Array, "nodes choices labels"]:
        """Return the model's own log-probability of every outcome."""
        return lax.stop_gradient(self.stepper.outcomes(state.model, site)).astype(jnp.float32)

    def ranks(self, outcomes: Float[Array, "nodes choices labels"], state: State, site: Site) -> tuple[Array, Array]:
        """Return the outcomes with the constraint's score added, and `blocked`."""
        if not (constraint := self.constraint):
            return outcomes, jnp.zeros(len(outcomes), bool)

        def score(state: Any, site: Site, choice: Array, label: Array) -> Array:
            return jnp.float32(constraint.score(state, site, label, self.topology.has_edge(site, label, choice)))

        over_outcomes = jax.vmap(jax.vmap(score, (None, None, None, 0)), (None, None, 0, None))
        choices, labels = (jnp.arange(size, dtype=jnp.int32) for size in outcomes.shape[1:])
        bonus = lax.stop_gradient(jax.vmap(over_outcomes, (0, 0, None, None))(state.constraint, site, choices, labels))
        ranks = outcomes + jnp.nan_to_num(bonus, nan=FORBIDDEN, neginf=FORBIDDEN)
        blocked = ranks.max((1, 2)) < FORBIDDEN / 2
        return jnp.where(blocked[:, None, None], outcomes, ranks), blocked

    def best(self, state: State, site: Site) -> Outcome:
        """Return each node's best outcome."""
        found = self.best_candidate(state, site)
        choice = found.rank[:, 0].argmax(1).astype(jnp.int32)
        return Outcome(
            found.label[:, 0], choice, gather(found.score, (jnp.arange(len(choice)), 0, choice)), found.blocked
        )

    def best_candidate(self, state: State, site: Site) -> Candidates:
        """Return the label of each node's best outcome, with every choice of bits."""
        if factors := self._factors(state, site):
            return self._with_bits(factors, best_label(factors, self.tuning)[:, None])
        return self._plain_candidates(state, site, 1)

    def candidates(self, state: State, site: Site, count: int) -> Candidates:
        """Return at least `count` of the best labels for each node, or all the labels if there are fewer.

        The fast path ranks labels by their own probability, and the plain one by that of their best outcome.
        """
        if factors := self._factors(state, site):
            return self._with_bits(factors, top_labels(factors.label, max(count, FEWEST_CANDIDATES)))
        return self._plain_candidates(state, site, count)

    def _plain_candidates(self, state: State, site: Site, count: int) -> Candidates:
        return top_candidates(*self.scores(state, site), count)

    def _advance_model(self, states: Any, site: Site, needed: Array) -> Any:
        if isinstance(self.stepper.advance, WithFastPath):
            return self.stepper.advance.fast(states, site, needed)

        def step(cell: int, stepped: Any, lanes: Array, is_real: Array) -> Any:
            new = self.stepper.advance(cell, take_rows(states, lanes), take_rows(site, lanes))
            return scatter_rows(stepped, lanes, is_real, lax.stop_gradient(new))

        stepped = states
        for cell in range(self.edges):
            own = needed & (cell_of(site) == cell)
            if skips_lanes(self.tuning, len(own)):
                stepped = over_needed_lanes(partial(step, cell), stepped, own, tile=len(own) // 4)
            else:
                stepped = select_rows(own, self.stepper.advance(cell, states, site), stepped)
        return stepped

    def _factors(self, state: State, site: Site) -> Factors | None:
        if self.constraint or not isinstance(self.stepper.outcomes, WithFastPath):
            return None
        label, features, bit_logits = self.stepper.outcomes.fast(state.model, site)
        return Factors(lax.stop_gradient(label), lax.stop_gradient(features), bit_logits)

    def _with_bits(self, factors: Factors, label: Int[Array, "nodes labels"]) -> Candidates:
        of_label = jnp.log(gather(factors.label, (jnp.arange(len(label))[:, None], label)))
        logits = [own[..., None] for own in _bit_logits(factors, label)]
        score = of_label[..., None] + log_probability_of_bits(logits, self.topology.choices.T[:, None, None])
        score = jnp.maximum(score, FORBIDDEN)
        return Candidates(label, score, score, jnp.zeros(len(label), bool))


def top_candidates(outcomes: Array, ranks: Array, blocked: Bool[Array, "nodes"], count: int) -> Candidates:
    """Return the labels whose best outcomes rank highest, from the results of `ConstrainedStepper.scores`."""
    label = top_labels(reduce(jnp.maximum, jnp.unstack(ranks, axis=1)), count)
    index = jnp.arange(len(label))[:, None, None], jnp.arange(ranks.shape[1])[None, None], label[..., None]
    return Candidates(label, gather(outcomes, index), gather(ranks, index), blocked)


def _bit_logits(factors: Factors, labels: Array | None) -> list[Array]:
    return lax.stop_gradient(factors.bit_logits(factors.features, labels))


def _with_best_bits(factors: Factors, labels: Array | None, flags: Array | None) -> Float[Array, "nodes labels"]:
    """Return the probability of some labels, or of all, when each bit takes the likeliest value that it may."""
    of_label, logits = factors.label, _bit_logits(factors, labels)
    if labels is not None:
        of_label, flags = jax.tree.map(lambda own: jnp.take_along_axis(own, labels, axis=1), (of_label, flags))
    best = map(abs, logits) if flags is None else map(partial(_best_allowed_logit, flags), (CHILD, SIBLING), logits)
    return of_label / math.prod(1 + jnp.exp(-own) for own in best)


def _best_allowed_logit(flags: Array, edge: int, logit: Array) -> Array:
    return jnp.where(flags & MAY_LACK[edge], jnp.where(flags & MAY_HAVE[edge], abs(logit), -logit), logit)


def best_label(factors: Factors, tuning: Tuning, flags: Array | None = None) -> Int[Array, "nodes"]:
    """Return the label of each node's best outcome, exactly. A grammar's `flags` limit the bits of each label."""
    nodes, labels = factors.label.shape
    if not skips_lanes(tuning, nodes):
        return argmax(_with_best_bits(factors, None, flags))
    shortlist = top_labels(factors.label, _SHORTLIST if labels > _MANY_LABELS else 1)
    joint, node = _with_best_bits(factors, shortlist, flags), jnp.arange(nodes)
    # Bits only lower a probability, so a label off the list can win only if it is likelier than the best outcome.
    best = joint.max(1, keepdims=True)
    listed_rivals = (gather(factors.label, (node[:, None], shortlist)) >= best).sum(1)
    is_uncertain = (factors.label >= best).astype(jnp.float32).sum(1) > listed_rivals

    def among_all_labels(label: Array, lanes: Array, is_real: Array) -> Array:
        own = factors._replace(label=factors.label[lanes], features=take_rows(factors.features, lanes))
        return scatter_rows(label, lanes, is_real, argmax(_with_best_bits(own, None, take_rows(flags, lanes))))

    return over_needed_lanes(among_all_labels, gather(shortlist, (node, argmax(joint))), is_uncertain, _UNCERTAIN_TILE)


def top_labels(scores: Float[Array, "nodes labels"], count: int) -> Int[Array, "nodes count"]:
    return argmax(scores)[:, None] if count == 1 else lax.top_k(scores, min(count, scores.shape[1]))[1]


def skips_lanes(tuning: Tuning, lanes: int) -> bool:
    """Return whether it pays to pick out the needed lanes, instead of computing all of them and masking."""
    return tuning.skip_padding and lanes >= _FEWEST_LANES


def over_needed_lanes(visit: Callable[[T, Array, Array], T], carry: T, needed: Bool[Array, "lanes"], tile: int) -> T:
    """Fold `visit(carry, lanes, is_real)` over tiles of the needed lanes. The last tile is padded."""
    order, count = jnp.argsort(~needed), needed.sum()

    def visit_tile(index: Array, carry: T) -> T:
        place = index * tile + jnp.arange(tile)
        return visit(carry, gather(order, place), place < count)

    return lax.fori_loop(0, (count + tile - 1) // tile, visit_tile, carry)


def select_rows(condition: Bool[Array, "rows"], where_true: T, where_false: T) -> T:
    """Choose between the rows of two records of arrays. The result has the dtypes of the second."""
    return jax.tree.map(
        lambda new, old: jax.vmap(jnp.where)(condition, new, old).astype(old.dtype), where_true, where_false
    )


def scatter_rows(record: T, rows: Int[Array, "rows"], is_real: Bool[Array, "rows"], new: T) -> T:
    """Write the real rows of `new` into a record of arrays, at `rows`."""

    def scatter(old: Array, new: Array) -> Array:
        return old.at[jnp.where(is_real, rows, len(old))].set(new.astype(old.dtype), mode="drop")

    return jax.tree.map(scatter, record, new)
