"""Reduce an automaton to the states and rules that some finite tree over a vocabulary uses."""

import heapq
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import OTHER, Automaton, Numbering, Symbol, named_labels

# The first two states of a trimmed automaton: the one that allows no node, and the root's.
NOTHING = 0
START = 1

MOST_NODES = 1 << 28
"""Larger counts of nodes are cut to this, so that sums of a few fit in 32 bits."""

Rules: TypeAlias = Mapping[Symbol, tuple[int, int] | None]
"""A state's rules. None forbids a symbol that `OTHER` would allow."""


class Trimmed(NamedTuple):
    """The useful states of an automaton."""

    rules: list[Rules]
    may_end: list[bool]
    min_nodes: list[int]  # the fewest nodes that finish a list of siblings, from a node in that state on


def trim(automaton: Automaton, labels: Container[str]) -> Trimmed:
    """Drop each rule whose label `labels` lacks, or that no finite tree completes, and each state that is then lost."""
    missing = {label for label in named_labels(automaton) if label not in labels}
    rules: list[Rules] = list(automaton.rules)
    if missing:
        rules = [{symbol: rule for symbol, rule in row.items() if symbol not in missing} for row in rules]

    # A root has no sibling, so it gets a state of its own, even if other nodes share the automaton's start.
    nothing = len(rules)
    start = nothing + 1
    may_end = [*map(bool, automaton.may_end), True, False]
    at_root = rules[automaton.start].items()
    rules += [{}, {symbol: (rule[0], nothing) if rule and may_end[rule[1]] else None for symbol, rule in at_root}]

    fewest = _fewest_nodes(rules, may_end)
    if start not in fewest:
        raise InputError(_why_empty(missing))
    if fewest[start] >= MOST_NODES:
        raise InputError(f"the grammar's smallest tree has over {MOST_NODES:,} nodes. Allow a smaller one.")

    # Number the states that the root leads to. One in which no node can be finished becomes NOTHING.
    numbering = Numbering([nothing, start])
    kept: list[Rules] = []
    for state in numbering.states:
        renumbered = {}
        for rule in dict.fromkeys(rules[state].values()):  # Many labels share a rule.
            if rule and all(may_end[end] or end in fewest for end in rule):
                child, sibling = (numbering[end] if end in fewest else NOTHING for end in rule)
                renumbered[rule] = (child, sibling)
        row = {symbol: rule and renumbered.get(rule) for symbol, rule in rules[state].items()}
        # A symbol needs no rule of its own where `OTHER` says the same.
        default = row.get(OTHER)
        kept.append({symbol: rule for symbol, rule in row.items() if rule != default or (rule and symbol is OTHER)})
    states = numbering.states
    return Trimmed(kept, [may_end[state] for state in states], [fewest.get(state, 0) for state in states])


def _fewest_nodes(rules: Sequence[Rules], may_end: Sequence[bool]) -> dict[int, int]:
    """Return the cost of each state that has a finite one, by Knuth's generalisation of Dijkstra's algorithm."""
    # A rule costs one node, plus the cost of each of its two successors that needs a node.
    waiting_for = defaultdict(list)
    heap = []
    for state, row in enumerate(rules):
        for rule in filter(None, set(row.values())):
            needed = [end for end in rule if not may_end[end]]
            if not needed:
                heap.append((1, state))
            for end in needed:
                waiting_for[end].append((state, needed))
    heapq.heapify(heap)

    # The cheapest offer for a state is final. It may complete a rule of another state, which then gets an offer.
    fewest: dict[int, int] = {}
    while heap:
        cost, done = heapq.heappop(heap)
        if done not in fewest:
            fewest[done] = cost
            for state, needed in waiting_for[done]:
                if state not in fewest and all(end in fewest for end in needed):
                    offer = 1 + sum(fewest[end] for end in needed)
                    heapq.heappush(heap, (min(offer, MOST_NODES), state))
    return fewest


def _why_empty(missing: set[str]) -> str:
    if not missing:
        return "the grammar allows no finite tree. Give every list of children a way to end."
    names = ", ".join(map(repr, sorted(missing)[:5])) + (" and more" if len(missing) > 5 else "")
    return (
        f"the grammar allows no finite tree of the model's labels, which lack {names}. Check the spelling. "
        "A word that is copied from the sentence is no label, so put a hole in its place."
    )
