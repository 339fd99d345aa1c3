"""An ordered, labelled tree. It is stored in flat tuples, so no method recurses and any depth works."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from drnn_jax.errors import InputError

NO_PARENT = -1
"""The parent of a root."""


@dataclass(frozen=True, init=False, slots=True)
class Tree:
    """A labelled tree, given by each node's parent.

    Nodes may be given in any order, and siblings keep their relative order. The tree renumbers its nodes
    breadth-first, so the root is node 0, and equal trees compare and hash equal.

    Args:
        labels: Each node's label.
        parents: The index of each node's parent, or `NO_PARENT` (-1) for the root.
        positions: For a dependency tree, each word's position in its sentence, counted from 0. The positions then
            decide the order of siblings.
        values: Anything of your own for each node. `tree.values[i]` belongs to `tree.labels[i]`, however the nodes are
            renumbered or sorted. Comparing trees ignores the values.

    Attributes:
        given_order: The index that each node had in the arguments, or None if no node was renumbered.

    >>> Tree(["a", "f", "b"], [1, -1, 1]) == Tree.node("f", "a", "b")
    True
    """

    labels: tuple[str, ...]
    parents: tuple[int, ...]
    positions: tuple[int, ...] | None
    given_order: tuple[int, ...] | None = field(compare=False, repr=False)
    values: tuple[Any, ...] | None = field(compare=False, repr=False)

    def __init__(
        self,
        labels: Sequence[str],
        parents: Sequence[int],
        positions: Sequence[int] | None = None,
        *,
        values: Sequence[Any] | None = None,
    ) -> None:
        size = len(labels)
        if len(parents) != size:
            raise InputError(f"the tree has {size} labels but {len(parents)} parents. Give one parent for each label.")
        if values is not None and len(values) != size:
            raise InputError(f"the tree has {size} labels but {len(values)} values. Give one value for each label.")
        if positions is not None and sorted(positions) != list(range(size)):
            raise InputError(f"the positions of {size} words must be the numbers 0 to {size - 1}, once each.")
        children: list[list[int]] = [[] for _ in range(size + 1)]  # The last list holds the roots.
        for node in range(size) if positions is None else sorted(range(size), key=positions.__getitem__):
            if not NO_PARENT <= parents[node] < size:
                cause = f"the parent of {labels[node]!r} is not one of the tree's {size} nodes"
                raise InputError(f"{cause}. Check the parents.")
            children[parents[node]].append(node)
        order = children.pop()
        if len(order) > 1 or not size:
            raise InputError(f"the tree has {len(order)} roots. Give exactly one node no parent.")
        for node in order:  # The list is its own queue, so it ends up breadth-first.
            order.extend(children[node])
        new_index = {node: index for index, node in enumerate(order)}
        if len(order) < size:
            unreachable = next(node for node in range(size) if node not in new_index)
            cause = f"the parents form a cycle, so {labels[unreachable]!r} never reaches a root"
            raise InputError(f"{cause}. Break the cycle.")
        object.__setattr__(self, "labels", tuple(sys.intern(str(labels[node])) for node in order))
        object.__setattr__(self, "parents", tuple(new_index.get(parents[node], NO_PARENT) for node in order))
        object.__setattr__(self, "positions", None if positions is None else tuple(positions[node] for node in order))
        object.__setattr__(self, "given_order", None if order == list(range(size)) else tuple(order))
        object.__setattr__(self, "values", None if values is None else tuple(values[node] for node in order))

    @classmethod
    def build(
        cls,
        labels: Sequence[str],
        parents: Sequence[int],
        positions: Sequence[int] | None = None,
        *,
        values: Sequence[Any] | None = None,
    ) -> "Tree":
        """Make a tree from nodes whose numbers no user has seen, as in brackets. It has no `given_order`."""
        tree = cls(labels, parents, positions, values=values)
        object.__setattr__(tree, "given_order", None)
        return tree

    @classmethod
    def node(cls, label: str, *children: "Tree | str", value: Any = None) -> "Tree":
        """Build a tree from its root and its subtrees.

        Args:
            label: The root's label.
            *children: The subtrees, from left to right. A string is a leaf.
            value: The root's entry in `values`. If only some nodes have one, the others get None.

        Returns:
            The tree.

        >>> Tree.node("f", Tree.node("g", "a"), "b").labels
        ('f', 'g', 'b', 'a')
        """
        labels = [label]
        parents = [NO_PARENT]
        values = [value]
        for child in children:
            subtree = cls([child], [NO_PARENT]) if isinstance(child, str) else child
            parents += [0, *(parent + len(labels) for parent in subtree.parents[1:])]
            labels += subtree.labels
            values += subtree.values or [None] * len(subtree)
        return cls.build(labels, parents, values=values if any(own is not None for own in values) else None)

    @classmethod
    def from_sides(cls, labels: Sequence[str], parents: Sequence[int], left: Sequence[bool]) -> "Tree":
        """Build a projective dependency tree from the side of its head on which each word lies.

        Args:
            labels: Each node's word. Node 0 is the root, and the children on each side are listed nearest first.
            parents: The index of each node's head.
            left: Whether each node comes before its head.

        Returns:
            The tree, with its `positions`.

        >>> Tree.from_sides(["cat", "black", "the"], [-1, 0, 0], [False, True, True]).words()
        ['the', 'black', 'cat']
        """
        return cls(labels, parents, positions_from_sides(parents, left))

    def __len__(self) -> int:
        return len(self.labels)

    def _repr_svg_(self) -> str:
        """Return the picture that a notebook shows."""
        from drnn_jax.data.drawing import draw_svg  # That module imports this one.

        return draw_svg([self])

    def children(self) -> list[list[int]]:
        """List the children of every node.

        Returns:
            For each node, the indices of its children from left to right.

        >>> Tree.node("f", "a", "b").children()
        [[1, 2], [], []]
        """
        children: list[list[int]] = [[] for _ in self.labels]
        for node in range(1, len(self)):
            children[self.parents[node]].append(node)
        return children

    def depths(self) -> list[int]:
        """Compute the depth of every node.

        Returns:
            Each node's distance from the root.

        >>> Tree.node("f", Tree.node("g", "a"), "b").depths()
        [0, 1, 1, 2]
        """
        depths = [0]
        for parent in self.parents[1:]:
            depths.append(depths[parent] + 1)
        return depths

    def walk(self) -> Iterator[tuple[int, bool]]:
        """Traverse the tree depth-first.

        Returns:
            An iterator that yields `(node, True)` on entering a node, and `(node, False)` on leaving it.

        >>> list(Tree.node("f", "a").walk())
        [(0, True), (1, True), (1, False), (0, False)]
        """
        children = self.children()
        stack = [(0, True)]
        while stack:
            node, entering = stack.pop()
            yield node, entering
            if entering:
                stack += [(node, False), *((child, True) for child in reversed(children[node]))]

    def words(self) -> list[str]:
        """List the tree's words.

        Returns:
            The sentence of a dependency tree, or the leaves of any other tree from left to right.

        >>> Tree.node("f", Tree.node("g", "a"), "b").words()
        ['a', 'b']
        """
        if self.positions is not None:
            return [label for _, label in sorted(zip(self.positions, self.labels, strict=True))]
        inner = set(self.parents)
        return [self.labels[node] for node in depth_first_order(self) if node not in inner]

    def projective(self) -> "Tree":
        """Remove the crossing arcs of a dependency tree, and keep its sentence.

        A word that is cut off from its head is attached to the nearest ancestor that it can reach without a crossing.

        Returns:
            The projective tree. Any tree that is projective already, or is no dependency tree, is returned unchanged.

        >>> Tree(["a", "b", "c"], [2, -1, 1], range(3)).projective() == Tree(["a", "b", "c"], [1, -1, 1], range(3))
        True
        """
        if self.positions is None:
            return self
        # A depth-first walk enters a node's descendants after that node, and before it leaves it.
        entered = [0] * len(self)
        exited = [0] * len(self)
        for time, (node, entering) in enumerate(self.walk()):
            (entered if entering else exited)[node] = time

        # A block is a finished subtree over adjacent words, whose root has no head yet. From the bottom up, each node
        # adopts the blocks of its descendants that touch its own. The other blocks wait for an ancestor.
        parents = list(self.parents)
        block_at: dict[int, tuple[int, int]] = {}  # for each end of a block, its root and its other end
        for node in reversed(range(len(self))):
            ends = {-1: self.positions[node], 1: self.positions[node]}
            for side in ends:
                while ends[side] + side in block_at:
                    root, far_end = block_at[ends[side] + side]
                    if not entered[node] < entered[root] < exited[node]:
                        break
                    parents[root] = node
                    ends[side] = far_end
            block_at[ends[-1]] = node, ends[1]
            block_at[ends[1]] = node, ends[-1]
        if tuple(parents) == self.parents:
            return self
        return Tree.build(self.labels, parents, self.positions, values=self.values)

    def sorted(self, unordered: Collection[str]) -> "Tree":
        """Put the children of some labels in a canonical order, by label and then by subtree.

        Args:
            unordered: The labels whose children may come in any order.

        Returns:
            The sorted tree. A dependency tree is returned unchanged.

        >>> Tree.node("and", "b", "a").sorted(["and"]) == Tree.node("and", "a", "b")
        True
        """
        order = self.sorting_order(unordered)
        if order == list(range(len(self))):
            return self
        new_index = {node: index for index, node in enumerate(order)}
        parents = tuple(new_index.get(self.parents[node], NO_PARENT) for node in order)
        values = None if self.values is None else tuple(self.values[node] for node in order)
        return breadth_first_tree(tuple(self.labels[node] for node in order), parents, values)

    def sorting_order(self, unordered: Collection[str]) -> list[int]:
        """Return the index in this tree of each node of `sorted(unordered)`."""
        unordered = [unordered] if isinstance(unordered, str) else unordered
        if self.positions is not None or not any(label in unordered for label in self.labels):
            return list(range(len(self)))
        # Ranking each level's subtrees from the bottom up compares them without recursion.
        children = self.children()
        rank: dict[int, int] = {}
        for _, level in groupby(reversed(range(len(self))), key=self.depths().__getitem__):
            keys = {}
            for node in level:
                if self.labels[node] in unordered:
                    children[node].sort(key=rank.__getitem__)
                keys[node] = (self.labels[node], tuple(rank[child] for child in children[node]))
            rank_of_key = {key: index for index, key in enumerate(sorted(set(keys.values())))}
            rank |= {node: rank_of_key[key] for node, key in keys.items()}
        order = [0]
        for node in order:
            order.extend(children[node])
        return order


def depth_first_order(tree: Tree) -> list[int]:
    """Return the nodes in the order in which a depth-first walk enters them."""
    return [node for node, entering in tree.walk() if entering]


def positions_from_sides(parents: Sequence[int], left: Sequence[bool]) -> list[int]:
    """Return each word's position in the sentence, for the arguments of `Tree.from_sides`."""
    before: list[list[int]] = [[] for _ in parents]
    after: list[list[int]] = [[] for _ in parents]
    for node in range(1, len(parents)):
        (before if left[node] else after)[parents[node]].append(node)
    # Read the tree in order: a word comes up once to be put between its dependents, and again to take its position.
    positions = [0] * len(parents)
    next_position = 0
    stack = [(0, False)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            positions[node] = next_position
            next_position += 1
        else:
            stack += [(child, False) for child in reversed(after[node])]
            stack += [(node, True), *((child, False) for child in before[node])]
    return positions


def breadth_first_tree(
    labels: tuple[str, ...], parents: tuple[int, ...], values: tuple[Any, ...] | None = None
) -> Tree:
    """Build a tree from valid nodes that are already breadth-first. Skipping the checks makes it ten times faster."""
    tree = object.__new__(Tree)
    object.__setattr__(tree, "labels", labels)
    object.__setattr__(tree, "parents", parents)
    object.__setattr__(tree, "positions", None)
    object.__setattr__(tree, "given_order", None)
    object.__setattr__(tree, "values", values)
    return tree
