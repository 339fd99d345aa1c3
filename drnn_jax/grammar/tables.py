"""An automaton as arrays over a model's label numbers, which the searches read under `jit`."""

from collections import defaultdict
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, Integer, UInt8

from drnn_jax.arrays import BatchArray, gather, padded, round_up
from drnn_jax.errors import InputError
from drnn_jax.grammar.automaton import OTHER, Automaton, Copy
from drnn_jax.grammar.trimming import MOST_NODES, NOTHING, START, Rules, trim
from drnn_jax.text.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.trees.forest import CHILD, SIBLING

MAY_LACK, MAY_HAVE, CHEAPEST = (1, 4), (2, 8), 16
"""The flags of `Grammar.allowed`. The first two have a flag for each edge, CHILD and SIBLING."""

_FEWEST_STATES, _FEWEST_CLASSES, _FEWEST_KINDS = 512, 128, 8  # Most grammars fit in these, and share compiled code.
_MOST_ENTRIES = 1 << 26
_MOST_PLAIN_ENTRIES = 1 << 22  # Larger tables are packed.


class Grammar(struct.PyTreeNode):
    """An automaton that has been compiled for one label vocabulary. Every tree search takes it as `grammar=`.

    It is a PyTree whose arrays are padded to a few sizes, so a jitted search that takes it as an argument seldom
    compiles again for another grammar. Labels that every state treats alike share a class, which is a column here.

    Attributes:
        allowed: Flags that are zero where a label may not stand. Otherwise they say which of the node's edges may be
            absent, which may be present, and whether the label begins a smallest completion.
        child_state: The state of a node's first child.
        sibling_state: The state of a node's next sibling.
        may_end: Whether there may be no node in a state.
        min_nodes: The fewest nodes that finish a list of siblings, given that a node stands in this state.
        label_class: The class of each label of the vocabulary.
        copy_class: The class of a copy from each kind of position. The last entry serves all higher kinds.
        kinds: The kind of each position of each sentence, or None if all are of kind 0.
        row_start: None unless the grammar is large. Then its first three tables are flat, their rows overlap where
            they are empty, and this says where each state's row starts.
        owner: For flat tables, the state to which each entry belongs.

    Example:
        >>> from drnn_jax import TreeCodec, greedy_trees, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> grammar = Grammar.compile(Automaton.from_trees(tree for _, tree in pairs), codec.labels)
        >>> model, (sentences, forest) = codec.model(), codec.pack(pairs)
        >>> def decode(params, grammar):
        ...     return greedy_trees(model.stepper(params, sentences), max_nodes=8, grammar=grammar)
        >>> jax.eval_shape(decode, jax.eval_shape(model.init, jax.random.key(0), sentences, forest), grammar).cut.shape
        (3,)
    """

    start: ClassVar[int] = START

    allowed: UInt8[BatchArray, "*table"]
    child_state: Integer[BatchArray, "*table"]
    sibling_state: Integer[BatchArray, "*table"]
    may_end: Bool[BatchArray, "states"]
    min_nodes: Int[BatchArray, "states"]
    label_class: Int[BatchArray, "labels"]
    copy_class: Int[BatchArray, "kinds"]
    kinds: Integer[BatchArray, "trees length"] | None = None
    row_start: Int[BatchArray, "states"] | None = None
    owner: Int[BatchArray, "entries"] | None = None

    @classmethod
    def compile(cls, automaton: Automaton, labels: Vocabulary) -> "Grammar":
        """Compile an automaton. Rules are dropped if the vocabulary lacks their label, or no finite tree uses them.

        Args:
            automaton: The trees to allow.
            labels: The model's label vocabulary, `codec.labels`.

        Returns:
            The grammar. If it would allow no tree, or be too large, `InputError` is raised instead.

        Example:
            >>> from drnn_jax import parse_tree
            >>> Grammar.compile(Automaton.from_template(parse_tree("(f _ _)")), Vocabulary(["f"])).smallest_tree
            3
        """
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
        grammar = cls(allowed, child_state, sibling_state, *vectors)
        return grammar.replace(row_start=padded(row_start, shape[0]), owner=owner) if is_packed else grammar

    def with_kinds(self, kinds: Integer[BatchArray, "trees length"]) -> "Grammar":
        """Say what kind each position of a batch's sentences is, for the automaton's `Copy` symbols.

        Args:
            kinds: A number from 0 up for each position, in the shape of `sentences.words`.

        Returns:
            The grammar for that batch.

        Example:
            >>> numbers = Automaton(0, [{Copy(1): (1, 1)}, {}], [False, True])
            >>> Grammar.compile(numbers, Vocabulary([])).with_kinds(np.array([[0, 1, 0]])).kinds.shape
            (1, 3)
        """
        return self.replace(kinds=kinds)

    @property
    def smallest_tree(self) -> int:
        """The number of nodes in the smallest tree that the grammar allows. It must not be a traced argument."""
        return int(np.asarray(self.min_nodes)[START])

    def check_node_limit(self, max_nodes: int) -> None:
        """Refuse a limit that no tree meets. Nothing is checked if the grammar is a traced argument."""
        if not isinstance(self.min_nodes, jax.core.Tracer) and max_nodes < self.smallest_tree:
            raise InputError(
                f"`max_nodes` is {max_nodes}, but the grammar's smallest tree has {self.smallest_tree} nodes. Raise it."
            )

    def flags(self, state: Int[Array, "nodes"], tree: Int[Array, "nodes"], columns: int) -> UInt8[Array, "nodes _"]:
        """Return the flags of each of a model's labels and positions, of which there are `columns` together."""
        length, labels = columns - len(self.label_class), len(self.label_class)
        if length < 0 or (length and self.kinds is not None and self.kinds.shape[1] != length):
            raise InputError(
                f"the grammar does not fit the model's {columns} labels and positions. Compile it with this model's "
                "label vocabulary, and give `with_kinds` a kind for each position of the padded sentences."
            )
        copies = self._class(tree[:, None], labels + jnp.arange(length)[None])
        of_labels = self._look_up(self.allowed, state[:, None], self.label_class[None])
        return jnp.hstack([of_labels, self._look_up(self.allowed, state[:, None], copies)])

    def successors(self, state: Int[Array, "..."], tree: Int[Array, "..."], label: Int[Array, "..."]) -> list[Array]:
        """Return the states of the first child and of the next sibling of some nodes. The arrays broadcast."""
        index = state, self._class(tree, label)
        return [self._look_up(table, *index).astype(jnp.int32) for table in (self.child_state, self.sibling_state)]

    def extra_nodes(self, state: Array, tree: Array, label: Array, has_edge: Bool[Array, "... edges"]) -> Array:
        """Return how many nodes a label and its bits add to the smallest completion of their tree."""
        child, sibling = (gather(self.min_nodes, own) for own in self.successors(state, tree, label))
        return 1 + has_edge[..., CHILD] * child + has_edge[..., SIBLING] * sibling - gather(self.min_nodes, state)

    def _look_up(self, table: BatchArray, state: Array, column: BatchArray) -> Array:
        if self.row_start is None or self.owner is None:
            return gather(table, (state, column))
        entry = gather(self.row_start, state) + column
        return jnp.where(gather(self.owner, entry) == state, gather(table, entry), 0)

    def _class(self, tree: Array, label: Array) -> Array:
        position = label - len(self.label_class)
        kind = 0 if self.kinds is None else gather(self.kinds, (tree, position)).astype(jnp.int32)
        return jnp.where(position < 0, gather(self.label_class, label), gather(self.copy_class, kind))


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
