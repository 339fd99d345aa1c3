"""The ways to predict a tree's shape (appendix A and section 4.3), and the sequence baseline.

Each one runs the same decoder on a rewritten tree. A topology says which nodes to add, and which bits are predicted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from drnn_jax.data.tree import NO_PARENT, Tree, positions_from_sides
from drnn_jax.errors import InputError

NO_SIBLING = NO_TREE = NO_LABEL = -1

CHILD, SIBLING, LEFT_CHILD = range(3)
"""The edges that lead on from a node, and the columns of `Forest.has_edge`: to its first child, its next sibling, and
its first left child. Where left children are told apart, `CHILD` leads to the first right child."""

# These labels are reserved.
STOP = 1  # It ends a list of siblings, or closes a bracket of a flattened tree.
OPEN = 2  # It opens a bracket.


class Nodes(NamedTuple):
    """A tree as the decoder writes it. A node comes after its parent and its previous sibling."""

    labels: Sequence[str | int]  # a number is a reserved label
    parents: Sequence[int]
    left: Sequence[bool]


@dataclass(frozen=True)
class Topology:
    """How trees become nodes and back, and what a node predicts besides its label. A `Stepper` holds one.

    Example:
        >>> Topology.named("bits").choices.astype(int).tolist()
        [[0, 0], [0, 1], [1, 0], [1, 1]]
    """

    unfold: Callable[[Tree], Nodes]
    fold: Callable[[Nodes], Tree]
    bits: tuple[int, ...]  # the edges whose presence is predicted
    implied: tuple[int, ...] = ()  # the edges that every label but STOP has
    sides: int = 1  # the number of fraternal cells
    reserved: int = 1  # the number of labels that stand for no string, including the unknown label

    @staticmethod
    def named(name: str) -> "Topology":
        """Look a topology up, for a stepper of your own.

        Args:
            name: A value of `TreeConfig.topology`.

        Returns:
            The topology.

        Example:
            >>> Topology.named("left-right").sides
            2
        """
        if name not in TOPOLOGIES:
            raise InputError(f"there is no topology {name!r}. Choose one of {', '.join(TOPOLOGIES)}.")
        return TOPOLOGIES[name]

    @property
    def choices(self) -> np.ndarray:
        """Every setting of the predicted bits, one to a row. A node's choice is the number of a row."""
        return np.array(list(product([False, True], repeat=len(self.bits))), bool)


def _plain(tree: Tree) -> Nodes:
    return Nodes(tree.labels, tree.parents, [False] * len(tree))


def _breadth_first(tree: Tree, family: Callable[[int, list[int]], Sequence[tuple[int | None, bool]]]) -> Nodes:
    """List the nodes, where `family(node, children)` gives a node's children and their sides. None is a stop token."""
    children = tree.children()
    order: list[int | None] = [0]
    parents = [NO_PARENT]
    left = [False]
    for index, node in enumerate(order):
        for child, side in () if node is None else family(node, children[node]):
            order.append(child)
            parents.append(index)
            left.append(side)
    return Nodes([STOP if node is None else tree.labels[node] for node in order], parents, left)


def _with_stops(under_leaves: bool) -> Callable[[Tree], Nodes]:
    def family(node: int, children: list[int]) -> Sequence[tuple[int | None, bool]]:
        return [(child, False) for child in (*children, None)] if children or under_leaves else []

    return lambda tree: _breadth_first(tree, family)


def _without_stops(nodes: Nodes) -> Tree:
    kept = [node for node, label in enumerate(nodes.labels) if label != STOP]
    place = {node: index for index, node in enumerate(kept)}
    parents = [place.get(nodes.parents[node], NO_PARENT) for node in kept]
    return Tree.build([str(nodes.labels[node]) for node in kept], parents)


def _unfold_sides(tree: Tree) -> Nodes:
    positions = tree.positions
    if positions is None:
        remedy = "Train on CoNLL-U, or choose another `topology`."
        raise InputError(f"left and right children need dependency trees. {remedy}")

    def family(head: int, children: list[int]) -> Sequence[tuple[int | None, bool]]:
        before = sum(positions[child] < positions[head] for child in children)
        return [(child, True) for child in children[:before][::-1]] + [(child, False) for child in children[before:]]

    nodes = _breadth_first(tree, family)
    if _fold_sides(nodes) != tree:
        raise InputError("the tree is not projective, so left and right children cannot give its sentence back.")
    return nodes


def _fold_sides(nodes: Nodes) -> Tree:
    positions = positions_from_sides(nodes.parents, nodes.left)
    return Tree.build([str(label) for label in nodes.labels], nodes.parents, positions)


def _chain(tokens: Sequence[str | int]) -> Nodes:
    return Nodes(tokens, range(NO_PARENT, len(tokens) - 1), [False] * len(tokens))


def _flatten(tree: Tree) -> Nodes:
    inner = set(tree.parents)
    tokens: list[str | int] = []
    for node, entering in tree.walk():
        if node in inner:
            tokens += [OPEN, tree.labels[node]] if entering else [STOP]
        elif entering:
            tokens.append(tree.labels[node])
    return _chain(tokens)


def _unflatten(nodes: Nodes) -> Tree:
    """Rebuild a tree. A sequence model may leave its brackets unbalanced, so what falls outside goes under the root."""
    labels: list[str] = []
    parents: list[int] = []
    opened: list[int] = []
    for token, before in zip(nodes.labels, [None, *nodes.labels], strict=False):
        if token == STOP:
            del opened[-1:]
        elif isinstance(token, str):
            parents.append(opened[-1] if opened else 0 if labels else NO_PARENT)
            if before == OPEN:
                opened.append(len(labels))
            labels.append(token)
    return Tree.build(labels or ["<unk>"], parents or [NO_PARENT])


def _flat_sentence(nodes: Nodes) -> Tree:
    words = [word for word in nodes.labels if isinstance(word, str)] or ["<unk>"]
    return Tree.build(words, [NO_PARENT] + [0] * (len(words) - 1), range(len(words)))


TOPOLOGIES = {
    "bits": Topology(_plain, _without_stops, bits=(CHILD, SIBLING)),
    "width-token": Topology(_with_stops(False), _without_stops, bits=(CHILD,), implied=(SIBLING,), reserved=2),
    "tokens": Topology(_with_stops(True), _without_stops, bits=(), implied=(CHILD, SIBLING), reserved=2),
    "left-right": Topology(_unfold_sides, _fold_sides, bits=(CHILD, SIBLING, LEFT_CHILD), sides=2),
    "sequence": Topology(_flatten, _unflatten, bits=(CHILD,), sides=0, reserved=3),
}

SENTENCE = Topology(lambda tree: _chain(tree.words()), _flat_sentence, bits=(CHILD,), sides=0, reserved=3)
"""The sequence decoder's topology for dependency trees. It writes their words, and puts them under the first word."""
