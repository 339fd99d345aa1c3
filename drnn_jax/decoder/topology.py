"""The ways to predict a tree's shape (appendix A and section 4.3), and the sequence baseline.

Each one is the same decoder on a rewritten tree: it says which nodes to add, and which bits are predicted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from drnn_jax.errors import InputError
from drnn_jax.trees.forest import CHILD, LEFT_CHILD, SIBLING, Site
from drnn_jax.trees.tree import NO_PARENT, Tree

STOP, OPEN = 1, 2
"""Reserved labels. STOP ends a family, or closes a bracket of a flattened tree."""


class Nodes(NamedTuple):
    """A tree as the decoder writes it. A node comes after its parent and its previous sibling."""

    labels: Sequence[str | int]  # a number is a reserved label
    parents: Sequence[int]
    left: Sequence[bool]


@dataclass(frozen=True)
class Topology:
    """How trees become nodes and back, and what a node predicts besides its label."""

    unfold: Callable[[Tree], Nodes]
    fold: Callable[[Nodes], Tree]
    bits: tuple[int, ...]  # the columns of `goes_on` that are predicted
    implied: tuple[int, ...] = ()  # those that hold for every label but STOP
    sides: int = 1  # fraternal cells
    reserved: int = 1  # labels that stand for no string, the unknown one included

    @property
    def choices(self) -> Bool[np.ndarray, "choices bits"]:
        """Every setting of the predicted bits."""
        return np.array(list(product([False, True], repeat=len(self.bits))), bool)

    def goes_on(self, site: Site, label: Int[Array, "nodes"], choice: Int[Array, "nodes"]) -> Bool[Array, "nodes 3"]:
        """All three bits of nodes that drew `label` and a row of `choices`."""
        table = np.zeros((len(self.choices), 3), bool)
        table[:, list(self.bits)] = self.choices
        implied = np.isin(np.arange(3), self.implied)[None] & (label != STOP)[..., None]
        return (jnp.asarray(table)[choice] | implied) & ((site.depth > 0)[:, None] | (np.arange(3) != SIBLING)[None])

    def barred_bit(
        self, edge: int, site: Site, label: Int[Array, "#nodes labels"] | None
    ) -> Bool[Array, "nodes #labels"]:
        """Where a predicted bit must be off: a root has no sibling, and a stop token no child."""
        barred = (site.depth == 0)[:, None] & (edge == SIBLING)
        return barred | (label == STOP) if self.implied and label is not None else barred

    def barred_stop(self, site: Site, bits: Bool[Array, "#nodes bits"] | None) -> Bool[Array, "nodes"]:
        """Where a stop token cannot stand: at a root, or where a bit has promised a real node."""
        barred = site.rank == 0 if CHILD in self.bits else site.depth == 0
        return barred if bits is None else barred | bits.any(-1)


def _plain(tree: Tree) -> Nodes:
    return Nodes(tree.labels, tree.parents, [False] * len(tree))


def _breadth_first(tree: Tree, family: Callable[[int, list[int]], Sequence[tuple[int | None, bool]]]) -> Nodes:
    """The nodes when `family(node, children)` gives each one's children and their sides. None is a stop token."""
    children, order, parents, left = tree.children(), list[int | None]([0]), [NO_PARENT], [False]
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
    return Tree(
        [str(nodes.labels[node]) for node in kept], [place.get(nodes.parents[node], NO_PARENT) for node in kept]
    )


def _outward(tree: Tree) -> Nodes:
    if (positions := tree.positions) is None:
        raise InputError(
            "left and right children need dependency trees. Train on CoNLL-U, or choose another --topology."
        )

    def family(head: int, children: list[int]) -> Sequence[tuple[int | None, bool]]:
        before = sum(positions[child] < positions[head] for child in children)
        return [(child, True) for child in children[:before][::-1]] + [(child, False) for child in children[before:]]

    nodes = _breadth_first(tree, family)
    if _inward(nodes) != tree:
        raise InputError("the tree is not projective, so left and right children cannot give its sentence back.")
    return nodes


def _inward(nodes: Nodes) -> Tree:
    return Tree.from_sides([str(label) for label in nodes.labels], nodes.parents, nodes.left)


def _chain(tokens: Sequence[str | int]) -> Nodes:
    return Nodes(tokens, range(NO_PARENT, len(tokens) - 1), [False] * len(tokens))


def _flatten(tree: Tree) -> Nodes:
    inner, tokens = set(tree.parents), list[str | int]()
    for node, entering in tree.walk():
        if node in inner:
            tokens += [OPEN, tree.labels[node]] if entering else [STOP]
        elif entering:
            tokens.append(tree.labels[node])
    return _chain(tokens)


def _unflatten(nodes: Nodes) -> Tree:
    """A sequence model may leave its brackets unbalanced. What falls outside them goes under the root."""
    labels, parents, opened = list[str](), list[int](), list[int]()
    for token, before in zip(nodes.labels, [None, *nodes.labels], strict=False):
        if token == STOP:
            del opened[-1:]
        elif isinstance(token, str):
            parents.append(opened[-1] if opened else 0 if labels else NO_PARENT)
            opened += [len(labels)] * (before == OPEN)
            labels.append(token)
    return Tree(labels or ["<unk>"], parents or [NO_PARENT])


def _flat_sentence(nodes: Nodes) -> Tree:
    words = [word for word in nodes.labels if isinstance(word, str)] or ["<unk>"]
    return Tree(words, [NO_PARENT] + [0] * (len(words) - 1), range(len(words)))


TOPOLOGIES = {
    "bits": Topology(_plain, _without_stops, bits=(CHILD, SIBLING)),
    "width-token": Topology(_with_stops(False), _without_stops, bits=(CHILD,), implied=(SIBLING,), reserved=2),
    "tokens": Topology(_with_stops(True), _without_stops, bits=(), implied=(CHILD, SIBLING), reserved=2),
    "left-right": Topology(_outward, _inward, bits=(CHILD, SIBLING, LEFT_CHILD), sides=2),
    "sequence": Topology(_flatten, _unflatten, bits=(CHILD,), sides=0, reserved=3),
}

SENTENCE = Topology(lambda tree: _chain(tree.words()), _flat_sentence, bits=(CHILD,), sides=0, reserved=3)
"""What the sequence decoder makes of dependency trees: it writes their words, and hangs them under the first."""
