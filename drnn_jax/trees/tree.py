"""An ordered, labelled tree. It is stored flat, so nothing recurses and depth is no limit."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from drnn_jax.errors import InputError

NO_PARENT = -1


@dataclass(frozen=True, init=False, slots=True)
class Tree:
    """A labelled tree, given by each node's parent.

    Nodes may come in any order; siblings keep the order in which they come. They are stored breadth-first,
    so equal trees compare and hash equal. A dependency tree also has `positions`, each word's place in its
    sentence, and these then order the siblings.

    >>> Tree(["a", "f", "b"], [1, -1, 1]) == Tree.node("f", "a", "b")
    True
    """

    labels: tuple[str, ...]
    parents: tuple[int, ...]  # NO_PARENT at the root, which is node 0
    positions: tuple[int, ...] | None

    def __init__(self, labels: Sequence[str], parents: Sequence[int], positions: Sequence[int] | None = None) -> None:
        size = len(labels)
        if len(parents) != size:
            raise InputError(f"the tree has {size} labels but {len(parents)} parents. Give one parent for each label.")
        if positions is not None and sorted(positions) != list(range(size)):
            raise InputError(f"the positions of {size} words must be the numbers 0 to {size - 1}, once each.")
        children: list[list[int]] = [[] for _ in range(size + 1)]  # the last list holds the roots
        for node in range(size) if positions is None else sorted(range(size), key=positions.__getitem__):
            if not NO_PARENT <= parents[node] < size:
                raise InputError(
                    f"the parent of {labels[node]!r} is none of the tree's {size} nodes. Check the parents."
                )
            children[parents[node]].append(node)
        order = children.pop()
        if len(order) > 1 or not size:
            raise InputError(f"the tree has {len(order)} roots. Give exactly one node no parent.")
        for node in order:
            order.extend(children[node])
        place = {node: index for index, node in enumerate(order)}
        if len(order) < size:
            lost = next(node for node in range(size) if node not in place)
            raise InputError(f"the parents form a cycle, so {labels[lost]!r} never reaches a root. Break the cycle.")
        object.__setattr__(self, "labels", tuple(sys.intern(str(labels[node])) for node in order))
        object.__setattr__(self, "parents", tuple(place.get(parents[node], NO_PARENT) for node in order))
        object.__setattr__(self, "positions", None if positions is None else tuple(positions[node] for node in order))

    @classmethod
    def node(cls, label: str, *children: "Tree | str") -> "Tree":
        """The tree with this root and these subtrees. A string is a leaf."""
        labels, parents = [label], [NO_PARENT]
        for child in children:
            subtree = cls([child], [NO_PARENT]) if isinstance(child, str) else child
            parents += [0, *(parent + len(labels) for parent in subtree.parents[1:])]
            labels += subtree.labels
        return cls(labels, parents)

    @classmethod
    def from_sides(cls, labels: Sequence[str], parents: Sequence[int], left: Sequence[bool]) -> "Tree":
        """The projective dependency tree in which the nodes marked `left` precede their heads.

        Node 0 is the root, and the children on each side come outward from their head.
        """
        before: list[list[int]] = [[] for _ in labels]
        after: list[list[int]] = [[] for _ in labels]
        for node in range(1, len(labels)):
            (before if left[node] else after)[parents[node]].append(node)
        positions, stack, written = [0] * len(labels), [(0, False)], 0
        while stack:
            node, opened = stack.pop()
            if opened:
                positions[node] = written
                written += 1
            else:
                stack += [(child, False) for child in reversed(after[node])]
                stack += [(node, True), *((child, False) for child in before[node])]
        return cls(labels, parents, positions)

    def __len__(self) -> int:
        return len(self.labels)

    def children(self) -> list[list[int]]:
        """Each node's children, in order."""
        children: list[list[int]] = [[] for _ in self.labels]
        for node in range(1, len(self)):
            children[self.parents[node]].append(node)
        return children

    def depths(self) -> list[int]:
        """Each node's distance from the root."""
        depths = [0]
        for parent in self.parents[1:]:
            depths.append(depths[parent] + 1)
        return depths

    def walk(self) -> Iterator[tuple[int, bool]]:
        """Go depth-first, yielding `(node, True)` on entering a node and `(node, False)` on leaving it."""
        children, stack = self.children(), [(0, True)]
        while stack:
            node, entering = stack.pop()
            yield node, entering
            if entering:
                stack += [(node, False), *((child, True) for child in reversed(children[node]))]

    def words(self) -> list[str]:
        """The sentence of a dependency tree; the leaves, from left to right, of any other."""
        if self.positions is not None:
            return [label for _, label in sorted(zip(self.positions, self.labels, strict=True))]
        inner = set(self.parents)
        return [self.labels[node] for node, entering in self.walk() if entering and node not in inner]

    def sorted(self, unordered: Collection[str]) -> "Tree":
        """This tree with the children of `unordered` labels in a canonical order, by label and then by subtree."""
        unordered = [unordered] if isinstance(unordered, str) else unordered
        if self.positions is not None or not any(label in unordered for label in self.labels):
            return self
        children, depths = self.children(), self.depths()
        levels: list[list[int]] = [[] for _ in range(depths[-1] + 1)]
        for node, depth in enumerate(depths):
            levels[depth].append(node)
        # Ranking each level's subtrees from the bottom up compares them without recursion.
        rank = [0] * len(self)
        for level in reversed(levels):
            keys = {}
            for node in level:
                if self.labels[node] in unordered:
                    children[node].sort(key=rank.__getitem__)
                keys[node] = (self.labels[node], tuple(rank[child] for child in children[node]))
            ranks = {key: index for index, key in enumerate(sorted(set(keys.values())))}
            for node in level:
                rank[node] = ranks[keys[node]]
        order = [0, *(child for family in children for child in family)]
        place = {node: index for index, node in enumerate(order)}
        return Tree([self.labels[node] for node in order], [place.get(self.parents[node], NO_PARENT) for node in order])
