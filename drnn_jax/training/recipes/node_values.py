"""Pack a user's own targets and features for the nodes of some trees, in the order of their forest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from drnn_jax.data.arrays import padded, segment_positions, segment_starts
from drnn_jax.data.topology import NO_TREE
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.options import check_type
from drnn_jax.predict.codec import Pair, TreeCodec

NodeValues: TypeAlias = Sequence[ArrayLike] | Mapping[str, Sequence[ArrayLike]]
"""For each tree, an array with a row for each node. Or a dictionary of several such lists."""

NodeOrder: TypeAlias = Literal["given", "labels"]
"""Whether rows follow the nodes as they were given to `Tree(labels, parents)`, or as they are in `tree.labels`."""


def pack_node_values(
    codec: TreeCodec,
    trees: Sequence[Pair | Tree],
    node_values: NodeValues,
    forest: Forest,
    *,
    node_order: NodeOrder | None = None,
) -> Any:
    """Lay out your own values for the nodes of some trees, as their forest lays out the nodes.

    Args:
        codec: The codec that packed the trees.
        trees: The trees, alone or with their sentences.
        node_values: For each tree, an array with a row for each node. Or a dictionary of several such lists.
        forest: The packed trees.
        node_order: The rows follow `tree.labels`, except for a tree that has renumbered the nodes of your lists or
            your file. You must then say whether they follow the nodes as they were `"given"`, or its `"labels"`.
            A tree's own `values` need no such word.

    Returns:
        An array with a row for each node of the forest, or a dictionary of them. Padding gets zeros, and so does a
        token that the topology adds.

    Example:
        >>> trees = [Tree.node("f", "a"), Tree.node("b")]
        >>> codec = TreeCodec.fit(trees)
        >>> forest = codec.pack_trees(trees, capacity={"nodes": 4})
        >>> pack_node_values(codec, trees, [[7, 8], [9]], forest).tolist()
        [7, 8, 9, 0]
    """
    arrays = NodeArrays.of(codec, trees, node_values, node_order)
    tree = np.asarray(forest.tree)
    if not np.array_equal(tree[tree != NO_TREE], segment_positions(arrays.sizes)[0]):
        raise InputError("the forest does not hold these trees. Give the `trees` that were packed into it, in order.")
    return arrays.pack(np.arange(len(trees)), len(tree))


@dataclass(frozen=True)
class NodeArrays:
    """The values of any number of trees, end to end in the order in which a forest holds their nodes."""

    columns: np.ndarray | dict[str, np.ndarray]
    sizes: np.ndarray  # of each tree in a forest

    @classmethod
    def of(
        cls, codec: TreeCodec, pairs: Sequence[Pair | Tree], values: NodeValues, node_order: NodeOrder | None = None
    ) -> "NodeArrays":
        """Check the values against their trees, and put them in order."""
        if node_order is not None:
            check_type("node_order", node_order, NodeOrder)
        trees = [pair if isinstance(pair, Tree) else pair[1] for pair in pairs]
        sizes = np.array([len(tree) for tree in trees], int)
        rows = None
        if codec.config.topology != "bits" or codec.config.unordered:
            # The forest has other nodes, or another order. A node that the topology adds reads a last row of zeros.
            written = [codec.written_nodes(tree) for tree in trees]
            starts = zip(segment_starts(sizes), written, strict=True)
            rows = np.array([-1 if node is None else start + node for start, nodes in starts for node in nodes], int)
            sizes = np.array([len(nodes) for nodes in written], int)

        def column(name: str, arrays: Sequence[ArrayLike]) -> np.ndarray:
            joined = _join(name, arrays, trees, node_order)
            return joined if rows is None else padded(joined, len(joined) + 1, dtype=joined.dtype)[rows]

        if isinstance(values, Mapping):
            return cls({name: column(f"`node_values`[{name!r}]", arrays) for name, arrays in values.items()}, sizes)
        return cls(column("`node_values`", values), sizes)

    def pack(self, indices: np.ndarray, nodes: int) -> Any:
        """Return the values of the trees at `indices`, padded with zeros to this many nodes."""
        sizes = self.sizes[indices]
        rows = np.repeat(self._starts[indices], sizes) + segment_positions(sizes)[1]
        return jax.tree.map(lambda column: padded(column.take(rows, axis=0), nodes, dtype=column.dtype), self.columns)

    @cached_property
    def _starts(self) -> np.ndarray:
        return segment_starts(self.sizes)


def _join(name: str, values: Sequence[ArrayLike], trees: Sequence[Tree], node_order: NodeOrder | None) -> np.ndarray:
    """Concatenate one array for each tree, in the order of its labels and in the dtype that JAX would give them."""
    if len(values) != len(trees):
        raise InputError(f"{name} has {len(values)} entries, but there are {len(trees)} trees. Give one for each.")
    try:
        arrays = [np.asarray(rows) for rows in values] or [np.zeros(0)]
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give every node a row of the same shape.") from None
    for number, (array, tree) in enumerate(zip(arrays, trees, strict=False)):
        if array.dtype.kind in "OSU":
            raise InputError(f"{name} holds {array.dtype} values for tree {number}. Convert them to numbers.")
        expected = (len(tree), *arrays[0].shape[1:])
        if array.shape != expected:
            raise InputError(
                f"{name} has the shape {array.shape} for tree {number}, which needs {expected}. "
                "Give every node a row of the same shape."
            )
        if tree.given_order is None or node_order == "labels" or values[number] is tree.values:
            continue
        arrays[number] = array[list(tree.given_order)]
        if node_order is None and not np.array_equal(arrays[number], array, equal_nan=True):
            raise InputError(
                f"the nodes of tree {number} were renumbered when it was made, so the order of {name} is ambiguous. "
                "Set `node_order='given'` if the rows follow the lists or the file that it was made from, or "
                "`node_order='labels'` if they follow `tree.labels`."
            )
    joined = np.concatenate(arrays)
    return joined.astype(jax.dtypes.canonicalize_dtype(joined.dtype), copy=False)
