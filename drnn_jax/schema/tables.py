"""An automaton as NumPy tables over a model's label numbers, which every engine reads."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from drnn_jax.data.arrays import padded, round_up
from drnn_jax.data.topology import CHILD, SIBLING
from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import OTHER, Automaton, Copy
from drnn_jax.schema.trimming import MOST_NODES, NOTHING, START, Rules, trim

# The flags of `allowed`. The first two have a flag for each edge, CHILD and SIBLING.
MAY_LACK = (1, 4)
MAY_HAVE = (2, 8)
CHEAPEST = 16

# Most grammars fit in these sizes, and so share compiled code.
_FEWEST_STATES = 512
_FEWEST_CLASSES = 128
_FEWEST_KINDS = 8

_MOST_PLAIN_ENTRIES = 1 << 22  # Larger tables are packed.
_MOST_ENTRIES = 1 << 26
_FORBIDDEN = (-1, -1)

_Column = tuple[tuple[int, int, int], ...]  # the rules that name one symbol, as (state, child, sibling)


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
    trimmed = trim(automaton, labels)
    rules = trimmed.rules
    may_end = np.array(trimmed.may_end)
    min_nodes = np.array(trimmed.min_nodes)
    # The fewest nodes that a list needs from each state on, where it need not have a node there.
    needed = np.where(may_end, 0, min_nodes)

    # Labels and kinds of copy that have the same rules form a class, and share a column of the tables.
    classes: dict[_Column, int] = {}
    class_of = np.array([classes.setdefault(column, len(classes)) for column in _columns(rules, labels, needed)])
    label_class, copy_class = np.split(class_of.astype(np.int32), [len(labels)])

    # Each state has a row, which starts somewhere in a flat table.
    height = round_up(len(rules), _FEWEST_STATES)
    width = round_up(len(classes), _FEWEST_CLASSES)
    is_packed = height * width > _MOST_PLAIN_ENTRIES
    row_start = _packed_rows(rules, classes, width) if is_packed else np.arange(len(rules)) * width
    size = round_up(int(row_start[-1]) + width, width) if is_packed else height * width
    allowed = np.zeros(size, np.uint8)
    child_state = np.zeros(size, np.min_scalar_type(height - 1))
    sibling_state = np.zeros_like(child_state)
    owner = np.full(size, -1, np.int32)

    def write(column: np.ndarray, state: np.ndarray, child: np.ndarray, sibling: np.ndarray) -> None:
        cost = np.minimum(1 + needed[child] + needed[sibling], MOST_NODES)
        flags = CHEAPEST * (cost == min_nodes[state])
        for edge, successor in ((CHILD, child), (SIBLING, sibling)):
            flags += MAY_LACK[edge] * may_end[successor] + MAY_HAVE[edge] * (successor != NOTHING)
        entry = row_start[state] + column
        allowed[entry] = np.where(child < 0, 0, flags)
        child_state[entry] = np.maximum(child, 0)
        sibling_state[entry] = np.maximum(sibling, 0)
        owner[entry] = state

    # Each row is filled with its state's rule for other labels, and then with the rules that name a label.
    defaults = [(state, *(row[OTHER] or _FORBIDDEN)) for state, row in enumerate(rules) if OTHER in row]
    write(np.arange(width)[:, None], *np.array(defaults, int).reshape(-1, 3).T)
    named = [(number, *rule) for column, number in classes.items() for rule in column]
    write(*np.array(named, int).reshape(-1, 4).T)

    shape = (size,) if is_packed else (height, width)
    return GrammarTables(
        allowed=allowed.reshape(shape),
        child_state=child_state.reshape(shape),
        sibling_state=sibling_state.reshape(shape),
        may_end=padded(may_end, height, dtype=bool),
        min_nodes=padded(min_nodes, height),
        label_class=label_class,
        copy_class=copy_class,
        row_start=padded(row_start, height) if is_packed else None,
        owner=owner if is_packed else None,
    )


def _packed_rows(rules: list[Rules], classes: dict[_Column, int], width: int) -> np.ndarray:
    """Start each state's row at the next place where its entries fall on free ones, as in Tarjan and Yao (1979)."""
    rows: list[list[int]] = [[] for _ in rules]
    for column, number in classes.items():
        for state, _, _ in column:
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


def _columns(rules: list[Rules], labels: Vocabulary, needed: np.ndarray) -> list[_Column]:
    """Return the column of each label, and then that of each kind of copy."""
    columns = defaultdict(list)
    costs = needed.tolist()
    for state, row in enumerate(rules):
        for symbol, rule in row.items():
            if symbol is not OTHER:
                number = len(labels) + symbol.kind if isinstance(symbol, Copy) else labels.number(symbol)
                columns[number].append((state, *(rule or _FORBIDDEN)))
        # The unknown label stands in for a copy when a sentence has no word to give, so it follows the cheapest.
        copies = [rule for symbol, rule in row.items() if rule and not isinstance(symbol, str)]
        if copies:
            columns[UNKNOWN].append((state, *min(copies, key=lambda rule: costs[rule[0]] + costs[rule[1]])))
    kinds = max((symbol.kind + 1 for symbol in set().union(*rules) if isinstance(symbol, Copy)), default=0)
    return [tuple(columns.get(number, ())) for number in range(len(labels) + round_up(kinds + 1, _FEWEST_KINDS))]
