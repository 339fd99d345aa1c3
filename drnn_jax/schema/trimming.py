"""Reduce an automaton to the states and rules that some finite tree over a vocabulary uses."""

import heapq
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import OTHER, Automaton, Symbol

NOTHING, START = 0, 1
"""The first two states of a trimmed automaton: the one that allows no node, and the root's."""

MOST_NODES = 1 << 28
"""Larger counts of nodes are cut to this, so that sums of a few fit in 32 bits."""

Rules: TypeAlias = Mapping[Symbol, tuple[int, int] | None]
"""A state's rules. None forbids a symbol that `OTHER` would allow."""


def trim(automaton: Automaton, labels: Container[str]) -> tuple[list[Rules], list[bool], list[int]]:
    """Return each useful state's rules, whether it may end, and the fewest nodes that finish a list from a node there.

    A rule is dropped if `labels` lacks its label, or if no finite tree completes it.
    """
    missing = {symbol for symbol in set().union(*automaton.rules) if isinstance(symbol, str) and symbol not in labels}
    rules: list[Rules] = [
        own if missing.isdisjoint(own) else {symbol: rule for symbol, rule in own.items() if symbol not in missing}
        for own in automaton.rules
    ]
    # A root has no sibling, so it gets a state of its own, even if other nodes share the automaton's start.
    nothing, start, may_end = len(rules), len(rules) + 1, [*automaton.may_end, True, False]
    at_root = rules[automaton.start].items()
    rules += [{}, {symbol: (rule[0], nothing) if rule and may_end[rule[1]] else None for symbol, rule in at_root}]
    fewest = _fewest_nodes(rules, may_end)
    if start not in fewest:
        raise InputError(_why_empty(missing))
    if fewest[start] >= MOST_NODES:
        raise InputError(f"the grammar's smallest tree has over {MOST_NODES:,} nodes. Allow a smaller one.")

    states, numbers, kept = [nothing, start], {nothing: NOTHING, start: START}, list[Rules]()

    def number(state: int) -> int:
        if state not in fewest:
            return NOTHING
        if numbers.setdefault(state, len(states)) == len(states):
            states.append(state)
        return numbers[state]

    for state in states:
        renumbered = {
            rule: (number(rule[0]), number(rule[1]))
            for rule in dict.fromkeys(rules[state].values())
            if rule and all(may_end[end] or end in fewest for end in rule)
        }
        own = {symbol: rule and renumbered.get(rule) for symbol, rule in rules[state].items()}
        default = own.get(OTHER)
        kept.append({symbol: rule for symbol, rule in own.items() if rule != default or (rule and symbol is OTHER)})
    return kept, [bool(may_end[state]) for state in states], [fewest.get(state, 0) for state in states]


def _fewest_nodes(rules: Sequence[Rules], may_end: Sequence[bool]) -> dict[int, int]:
    """Return the cost of each state that has a finite one, by Knuth's generalisation of Dijkstra's algorithm."""
    fewest, waiting_for, heap = dict[int, int](), defaultdict(list), []
    for state, own in enumerate(rules):
        for rule in filter(None, set(own.values())):
            if not (needed := [end for end in rule if not may_end[end]]):
                heap.append((1, state))
            for end in needed:
                waiting_for[end].append((state, needed))
    heapq.heapify(heap)
    while heap:
        cost, done = heapq.heappop(heap)
        if done not in fewest:
            fewest[done] = cost
            for state, needed in waiting_for[done]:
                if state not in fewest and all(end in fewest for end in needed):
                    heapq.heappush(heap, (min(1 + sum(fewest[end] for end in needed), MOST_NODES), state))
    return fewest


def _why_empty(missing: set[str]) -> str:
    if not missing:
        return "the grammar allows no finite tree. Give every list of children a way to end."
    names = ", ".join(map(repr, sorted(missing)[:5])) + " and more" * (len(missing) > 5)
    return (
        f"the grammar allows no finite tree of the model's labels, which lack {names}. Check the spelling. "
        "A word that is copied from the sentence is no label, so put a hole in its place."
    )
