"""The contract between prediction and an engine: numbered tokens and options in, arrays of nodes and scores out.

An engine knows configs and arrays. It knows nothing of strings, of JSON or of reranking.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.batching import padded_length
from drnn_jax.data.numbered import NumberedSentences, Words
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.schema.tables import GrammarTables

if TYPE_CHECKING:
    from drnn_jax.nn.decoder.constraint import Constraint

_LEAST_NODES = 64

Params: TypeAlias = Any
"""A model's parameters, as nested dictionaries of arrays. Importing jaxtyping's `PyTree` would import JAX."""


@dataclass(frozen=True)
class TreeModelSpec:
    """All that decides the shapes of a tree model's parameters: its config, and the sizes of its vocabularies."""

    config: TreeConfig
    labels: int
    words: int
    features: int = 0
    tags: int = 0
    pretrained: Architecture | None = None


@dataclass(frozen=True)
class TreeQuery:
    """How to search.

    Attributes:
        search: The user's options. `n_best` is the number of trees wanted for each sentence, and `rerank` is unused.
        largest_nodes: The size of the largest training tree.
        typical_nodes: A size that nearly all the training trees keep within. It may save work, but changes no result.
        grammar: The trees that may be written.
        constraint: The user's own JAX functions.
        first_record: The number of the first sentence in its stream. A sentence's samples depend on its number.
    """

    search: Search
    largest_nodes: int
    typical_nodes: int = 0
    grammar: GrammarTables | None = None
    constraint: "Constraint | None" = None
    first_record: int = 0

    def node_limit(self, length: int) -> int:
        """Return the size at which the tree of a sentence of this many tokens is cut. Refuse one that no tree meets."""
        smallest_tree = self.grammar.smallest_tree if self.grammar else 0
        max_nodes = self.search.max_nodes
        if max_nodes and max_nodes < smallest_tree:
            cause = f"`max_nodes` is {max_nodes}, but the grammar's smallest tree has {smallest_tree} nodes"
            raise InputError(f"{cause}. Raise it.")
        return max_nodes or default_node_limit(max(self.largest_nodes, smallest_tree), length)


def default_node_limit(training_nodes: int, length: int) -> int:
    """Return a node limit 25% above the largest of the training trees' size, the padded length and 64."""
    return max(training_nodes, padded_length(length), _LEAST_NODES) * 5 // 4


class FoundTrees(NamedTuple):
    """The `n_best` trees of each sentence, best first.

    The first three arrays have an entry for each node. The trees lie end to end in the order of `size.ravel()`, and a
    node comes after its parent and its previous sibling. Trees are built fastest from nodes that are breadth-first.
    Where a sentence has fewer trees, as an empty one has none, the others have a size of 0 and scores of `-inf`.

    Attributes:
        label: The node's label. From the size of the vocabulary upward, it is a position to copy from.
        parent: The node's parent, counted from its tree's root, which has -1.
        left: Whether the node is a left child.
        size: The number of nodes in each tree, as `[sentences, n_best]`. The next four have the same shape.
        score: As in `Decoded`.
        ranking_score: As in `Decoded`.
        cut: As in `Decoded`.
        blocked: As in `Decoded`.
        tags: For a model with a tagger, the log-probability of each tag at each token, as `[tokens, tags]`.
    """

    label: np.ndarray
    parent: np.ndarray
    left: np.ndarray
    size: np.ndarray
    score: np.ndarray
    ranking_score: np.ndarray
    cut: np.ndarray
    blocked: np.ndarray
    tags: np.ndarray | None = None


class Encoded(NamedTuple):
    """An encoder's results for some sentences, before any tagger. One engine may hand them to another.

    Attributes:
        states: The state of each token, as `[tokens, width]`.
        summary: The summary of each sentence, as `[sentences, width]`. That of an empty sentence is not used.
    """

    states: np.ndarray
    summary: np.ndarray


class TreeEngine(Protocol):
    """Runs one tree model, given its `TreeModelSpec` and parameters. Several threads may call it at once."""

    def search(self, sentences: NumberedSentences, query: TreeQuery) -> FoundTrees:
        """Find the best trees of some sentences. Those of one sentence do not depend on the others."""
        ...

    def warm_up_calls(self, length: int, sentences: int) -> Iterable[list[int]]:
        """Return the sentences' lengths of some calls, after which no call within these limits has to prepare more."""
        ...


@dataclass(frozen=True)
class OrderModelSpec:
    """All that decides the shapes of a reordering model's parameters."""

    config: ReorderConfig
    features: int
    tags: int
    relations: int
    words: int = 0
    pretrained: Architecture | None = None


class FoundOrders(NamedTuple):
    """The `n_best` orders of each sentence, best first.

    Attributes:
        order: The position that each order takes at each step, as `[words, n_best]` with the sentences end to end.
        score: Each order's log-probability, as `[sentences, n_best]`. It is `-inf` where a sentence has no more.
    """

    order: np.ndarray
    score: np.ndarray


class OrderEngine(Protocol):
    """Runs one reordering model, given its `OrderModelSpec` and parameters. Several threads may call it at once."""

    def search(self, words: Words, beam: int, n_best: int) -> FoundOrders:
        """Find the best orders of some sentences. The beam is at least `n_best` wide."""
        ...
