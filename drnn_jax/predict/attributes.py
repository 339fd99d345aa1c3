"""Carry a forest's attributes over to the Python trees, which number their nodes in another order."""

import numpy as np

from drnn_jax.data.topology import Nodes, Topology
from drnn_jax.data.tree import Tree
from drnn_jax.data.vocabulary import UNKNOWN


def with_attributes(
    tree: Tree, topology: Topology, label: np.ndarray, parent: np.ndarray, left: np.ndarray, attributes: np.ndarray
) -> Tree:
    """Return the tree that these nodes were folded into, with each node's attributes as its value."""
    # Fold a copy whose labels are the nodes' indices. A token that the topology adds keeps its number.
    names = [own if UNKNOWN < own < topology.reserved else str(node) for node, own in enumerate(label.tolist())]
    numbered = topology.fold(Nodes(names, parent.tolist(), left.tolist()))
    # A sequence of nothing but brackets folds into one unknown node, which takes the first token's zeros.
    rows = [int(name) if name.isdigit() else 0 for name in numbered.labels]
    return Tree.build(tree.labels, tree.parents, tree.positions, values=list(attributes[rows]))
