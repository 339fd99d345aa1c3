"""A tree as a model's input: its labels take the place of a sentence's words."""

from collections.abc import Sequence

from drnn_jax.data.tree import NO_PARENT, Tree, depth_first_order


class SourceTree(tuple[str, ...]):
    """A tree's labels in depth-first order, which remember the tree's shape.

    Attributes:
        parents: The position of each label's parent, which is earlier than its own, or `NO_PARENT`.

    >>> source = SourceTree.of(Tree.node("f", Tree.node("g", "a"), "b"))
    >>> tuple(source), source.parents
    (('f', 'g', 'a', 'b'), (-1, 0, 1, 0))
    """

    parents: Sequence[int] = ()

    @classmethod
    def of(cls, tree: Tree) -> "SourceTree":
        """Lay a tree out."""
        order = depth_first_order(tree)
        position = {node: index for index, node in enumerate(order)}
        source = cls(tree.labels[node] for node in order)
        source.parents = tuple(position.get(tree.parents[node], NO_PARENT) for node in order)
        return source
