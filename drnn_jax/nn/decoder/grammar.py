"""An automaton as arrays over a model's label numbers, which the searches read under `jit`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, Integer, UInt8

from drnn_jax.data.topology import CHILD, SIBLING
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import BatchArray, gather
from drnn_jax.schema.automaton import Automaton
from drnn_jax.schema.tables import compile_tables
from drnn_jax.schema.trimming import START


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
        >>> from drnn_jax import greedy_trees, load, parse_tree
        >>> parser = load("model")
        >>> grammar = Grammar.compile(Automaton.from_template(parse_tree("(_ _ _)")), parser.codec.labels)
        >>> def decode(params, sentences, grammar):
        ...     return greedy_trees(parser.module.stepper(params, sentences), max_nodes=8, grammar=grammar)
        >>> jax.eval_shape(decode, parser.params, parser.codec.pack_sentences(["call Bob"]), grammar).cut.shape
        (1,)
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
        return cls(**compile_tables(automaton, labels)._asdict())

    def with_kinds(self, kinds: Integer[BatchArray, "trees length"]) -> "Grammar":
        """Say what kind each position of a batch's sentences is, for the automaton's `Copy` symbols.

        Args:
            kinds: A number from 0 up for each position, in the shape of `sentences.words`.

        Returns:
            The grammar for that batch.

        Example:
            >>> from drnn_jax import Copy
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
        labels = len(self.label_class)
        length = columns - labels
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
        child, sibling = (gather(self.min_nodes, successor) for successor in self.successors(state, tree, label))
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
