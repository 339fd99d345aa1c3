"""An automaton as NumPy tables over a model's label numbers, which every engine reads."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from drnn_jax.data.arrays import padded, round_up
from drnn_jax.data.topology import CHILD, SIBLING
from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import OTHER, Automaton, Copy
from drnn_jax.schema.trimming import MOST_NODES, NOTHING, START, Rules, trim

MAY_LACK, MAY_HAVE, CHEAPEST = (1, 4), (2, 8), 16
"""The flags of `Grammar.allowed`. The first two have a flag for each edge, CHILD and SIBLING."""


_FEWEST_STATES, _FEWEST_CLASSES, _FEWEST_KINDS = 512, 128, 8  # Most grammars fit in these, and share compiled code.


_MOST_ENTRIES = 1 << 26


_MOST_PLAIN_ENTRIES = 1 << 22  # Larger tables are packed.


class GrammarTables(NamedTuple):
    """The arrays of a `Grammar`, whose docstring describes them. A tree's root is in the state `START`."""

    allowed: np.ndarray
    child_state: np.ndarray
    sibling_state: np.ndarray
    may_end: np.ndarray
    min_nodes: np.ndarray
    label_class: np.ndarray
    copy_class: np.ndarray
    row_start: np.ndarray | None = None
    owner: np.ndarray | None = None

    @property
    def smallest_tree(self) -> int:
        """The number of nodes in the smallest tree that the grammar allows."""
        return int(self.min_nodes[START])


def compile_tables(automaton: Automaton, labels: Vocabulary) -> GrammarTables:
    """Compile an automaton for a vocabulary. Raise InputError if it would allow no tree, or be too large."""
    rules, may_end, min_nodes = trim(automaton, labels)
    # The fewest nodes that a list needs from each state on, where it need not have a node there.
    needed = np.where(may_end, 0, min_nodes)
    kinds = max((symbol.kind + 1 for symbol in set().union(*rules) if isinstance(symbol, Copy)), default=0)
    columns = _columns(rules, labels, needed)
    classes: dict[tuple[Any, ...], int] = {}
    class_of = [
        classes.setdefault(tuple(columns.get(column, ())), len(classes))
        for column in range(len(labels) + round_up(kinds + 1, _FEWEST_KINDS))
    ]
    shape = round_up(len(rules), _FEWEST_STATES), round_up(len(classes), _FEWEST_CLASSES)
    named = [(number, *entry) for column, number in classes.items() for entry in column]
    is_packed = shape[0] * shape[1] > _MOST_PLAIN_ENTRIES
    row_start = _packed_rows(rules, named, shape[1]) if is_packed else np.arange(len(rules)) * shape[1]
    size = round_up(int(row_start[-1]) + shape[1], shape[1]) if is_packed else shape[0] * shape[1]

    state_type = np.min_scalar_type(shape[0] - 1)
    owner = np.full(size, -1, np.int32)
    tables = [*(np.zeros(size, dtype) for dtype in (np.uint8, state_type, state_type)), owner]
    ends, fewest = np.array(may_end), np.array(min_nodes)

    def entries(state: np.ndarray, child: np.ndarray, sibling: np.ndarray) -> tuple[np.ndarray, ...]:
        flags = CHEAPEST * (np.minimum(1 + needed[child] + needed[sibling], MOST_NODES) == fewest[state])
        for edge, end in ((CHILD, child), (SIBLING, sibling)):
            flags += MAY_LACK[edge] * ends[end] + MAY_HAVE[edge] * (end != NOTHING)
        return np.where(child < 0, 0, flags), np.maximum(child, 0), np.maximum(sibling, 0), state

    # Each row is filled with its state's rule for other labels, and then with the rules that name a label.
    defaults = [(state, *rule) for state, own in enumerate(rules) if (rule := own.get(OTHER))]
    state, *default_ends = np.array(defaults, int).reshape(-1, 3).T
    for table, values in zip(tables, entries(state, *default_ends), strict=True):
        table[row_start[state, None] + np.arange(shape[1])] = values[:, None]
    number, state, *named_ends = np.array(named, int).reshape(-1, 4).T
    for table, values in zip(tables, entries(state, *named_ends), strict=True):
        table[row_start[state] + number] = values
    label_class, copy_class = np.split(np.array(class_of, np.int32), [len(labels)])
    vectors = padded(ends, shape[0], dtype=bool), padded(fewest, shape[0]), label_class, copy_class
    allowed, child_state, sibling_state = (table if is_packed else table.reshape(shape) for table in tables[:3])
    grammar = GrammarTables(allowed, child_state, sibling_state, *vectors)
    return grammar._replace(row_start=padded(row_start, shape[0]), owner=owner) if is_packed else grammar


def _packed_rows(rules: list[Rules], named: list[tuple[int, ...]], width: int) -> np.ndarray:
    """Start each state's row at the next place where its entries fall on free ones, as in Tarjan and Yao (1979)."""
    rows: list[list[int]] = [[] for _ in rules]
    for number, state, *_ in named:
        rows[state].append(number)
    is_taken = np.zeros(_MOST_ENTRIES + width, bool)
    starts = []
    start = 0
    end = 0
    for state_rules, row in zip(rules, rows, strict=True):
        if state_rules.get(OTHER):  # Such a row is full, so it shares no entry.
            start = end
            is_taken[start : start + width] = True
        else:
            while any(is_taken[start + number] for number in row):
                start += 1
            is_taken[start:][row] = True
        end = start + width
        if end > _MOST_ENTRIES:
            cause = f"its tables need over {_MOST_ENTRIES:,} entries"
            raise InputError(f"the grammar is too large to compile: {cause}. Simplify it.")
        starts.append(start)
    return np.array(starts)


def _columns(rules: list[Rules], labels: Vocabulary, needed: np.ndarray) -> dict[int, list[tuple[int, int, int]]]:
    """Return the rules that name each label and each kind of copy, as (state, child, sibling). -1 forbids the label.

    The unknown label stands in for a copy when a sentence has no word to give, so it follows the cheapest such rule.
    """
    columns, costs = defaultdict(list), needed.tolist()
    for state, own in enumerate(rules):
        for symbol, rule in own.items():
            if symbol is not OTHER:
                column = len(labels) + symbol.kind if isinstance(symbol, Copy) else labels.number(symbol)
                columns[column].append((state, *(rule or (-1, -1))))
        if copies := [rule for symbol, rule in own.items() if rule and not isinstance(symbol, str)]:
            columns[UNKNOWN].append((state, *min(copies, key=lambda rule: costs[rule[0]] + costs[rule[1]])))
    return columns
