"""A user's own values stay with their nodes, whatever order a forest gives those."""

import numpy as np
import pytest

from drnn_jax import InputError, Tree, TreeCodec, TreeConfig, pack_node_values, parse_tree, tree_batches
from tests.decoder.samples import random_pairs


@pytest.mark.parametrize(
    "options", [{}, {"unordered": ("f", "g")}, {"topology": "tokens"}, {"topology": "left-right"}], ids=str
)
def test_values_follow_their_nodes_through_every_batch(options):
    trees = [tree for _, tree in random_pairs(0, 30, sided=options.get("topology") == "left-right")]
    codec = TreeCodec.fit(trees, TreeConfig(**options))
    values = {
        "label": [codec.labels.numbers(tree.labels) for tree in trees],
        "place": [[[number + 0.5, depth] for depth in tree.depths()] for number, tree in enumerate(trees)],
    }
    batches, seen = tree_batches(codec, trees, size=7, epochs=2, node_values=values, node_order="labels"), []
    for _, forest, own in batches:
        is_given = forest.label >= codec.labels.reserved
        np.testing.assert_array_equal(own["label"], forest.label * is_given)
        np.testing.assert_array_equal(own["place"][:, 1], forest.depth * is_given)
        assert (own["label"].dtype, own["place"].dtype) == (np.int32, np.float32)
        seen += own["place"][(forest.depth == 0) & (forest.tree >= 0), 0].tolist()
    assert sorted(seen) == sorted([number + 0.5 for number in range(30)] * 2)
    assert len(list(batches)) == len(batches) == batches.steps

    forest = codec.pack_trees(trees)
    packed = pack_node_values(codec, trees, values["label"], forest, node_order="labels")
    np.testing.assert_array_equal(packed, forest.label * (forest.label >= codec.labels.reserved))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2]], "has 1 entries, but there are 2 trees"),
        ({"y": [[1, 2], [3, 4]]}, r"\['y'\] has the shape \(2,\) for tree 1, which needs \(1,\)"),
        ([[1, 2], 3], r"has the shape \(\) for tree 1"),
        ([[[1], [2, 3]], [[4]]], "rows of different lengths"),
        ([["a", "b"], ["c"]], "Convert them to numbers"),
    ],
)
def test_values_that_do_not_fit_their_trees_are_refused(values, message):
    codec = TreeCodec.fit(trees := [parse_tree("(f a)"), parse_tree("b")])
    with pytest.raises(InputError, match=message):
        pack_node_values(codec, trees, values, codec.pack_trees(trees))


def test_a_forest_of_other_trees_is_refused():
    codec = TreeCodec.fit(trees := [parse_tree("(f a)"), parse_tree("b")])
    with pytest.raises(InputError, match="does not hold these trees"):
        pack_node_values(codec, trees, [[1, 2], [3]], codec.pack_trees(trees[::-1]))


@pytest.mark.parametrize("positions", [None, range(4)])
def test_the_values_of_a_renumbered_tree_follow_the_order_that_is_named_or_are_refused(positions):
    labels = ["a", "g", "f", "b"]
    codec = TreeCodec.fit(trees := [Tree(labels, [1, 2, -1, 2], positions)])
    forest = codec.pack_trees(trees)
    given, own = [codec.labels.numbers(labels)], [codec.labels.numbers(trees[0].labels)]
    np.testing.assert_array_equal(pack_node_values(codec, trees, given, forest, node_order="given"), forest.label)
    np.testing.assert_array_equal(pack_node_values(codec, trees, own, forest, node_order="labels"), forest.label)
    with pytest.raises(InputError, match="tree 0 were renumbered"):
        pack_node_values(codec, trees, given, forest)


def test_a_tree_whose_nodes_the_user_never_numbered_needs_no_order():
    codec = TreeCodec.fit(trees := [parse_tree("(f (g a) b)"), Tree.node("f", Tree.node("g", "a"), "b")])
    assert pack_node_values(codec, trees, [range(4)] * 2, codec.pack_trees(trees)).tolist() == [0, 1, 2, 3] * 2
