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

    allowed: UInt8[BatchArray, "states classes"]
    child_state: Integer[BatchArray, "states classes"]
    sibling_state: Integer[BatchArray, "states classes"]
    may_end: Bool[BatchArray, "states"]
    min_nodes: Int[BatchArray, "states"]
    label_class: Int[BatchArray, "labels"]
    copy_class: Int[BatchArray, "kinds"]
    kinds: Integer[BatchArray, "trees length"] | None = None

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
        if shape[0] * shape[1] > _MOST_ENTRIES:
            raise InputError(
                f"the grammar has {len(rules):,} states and {len(classes):,} classes of labels, which is too large to "
                "compile. Simplify it."
            )

        state_type = np.min_scalar_type(shape[0] - 1)
        tables = np.zeros(shape, np.uint8), np.zeros(shape, state_type), np.zeros(shape, state_type)
        ends, fewest = np.array(may_end), np.array(min_nodes)

        def entries(state: np.ndarray, child: np.ndarray, sibling: np.ndarray) -> tuple[np.ndarray, ...]:
            flags = CHEAPEST * (np.minimum(1 + needed[child] + needed[sibling], MOST_NODES) == fewest[state])
            for edge, end in ((CHILD, child), (SIBLING, sibling)):
                flags += MAY_LACK[edge] * ends[end] + MAY_HAVE[edge] * (end != NOTHING)
            return np.where(child < 0, 0, flags), np.maximum(child, 0), np.maximum(sibling, 0)

        # Each row is filled with its state's rule for other labels, and then with the rules that name a label.
        defaults = [(state, *rule) for state, own in enumerate(rules) if (rule := own.get(OTHER))]
        state, *default_ends = np.array(defaults, int).reshape(-1, 3).T
        for table, values in zip(tables, entries(state, *default_ends), strict=True):
            table[state] = values[:, None]
        named = [(number, *entry) for column, number in classes.items() for entry in column]
        number, state, *named_ends = np.array(named, int).reshape(-1, 4).T
        for table, values in zip(tables, entries(state, *named_ends), strict=True):
            table[state, number] = values
        label_class, copy_class = np.split(np.array(class_of, np.int32), [len(labels)])
        return cls(*tables, padded(ends, shape[0], dtype=bool), padded(fewest, shape[0]), label_class, copy_class)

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
        of_labels = gather(self.allowed, (state[:, None], self.label_class[None]))
        return jnp.hstack([of_labels, gather(self.allowed, (state[:, None], copies))])

    def successors(self, state: Int[Array, "..."], tree: Int[Array, "..."], label: Int[Array, "..."]) -> list[Array]:
        """Return the states of the first child and of the next sibling of some nodes. The arrays broadcast."""
        index = state, self._class(tree, label)
        return [gather(table, index).astype(jnp.int32) for table in (self.child_state, self.sibling_state)]

    def extra_nodes(self, state: Array, tree: Array, label: Array, has_edge: Bool[Array, "... edges"]) -> Array:
        """Return how many nodes a label and its bits add to the smallest completion of their tree."""
        child, sibling = (gather(self.min_nodes, own) for own in self.successors(state, tree, label))
        return 1 + has_edge[..., CHILD] * child + has_edge[..., SIBLING] * sibling - gather(self.min_nodes, state)

    def _class(self, tree: Array, label: Array) -> Array:
        position = label - len(self.label_class)
        kind = 0 if self.kinds is None else gather(self.kinds, (tree, position)).astype(jnp.int32)
        return jnp.where(position < 0, gather(self.label_class, label), gather(self.copy_class, kind))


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
