import math

import pytest

from drnn_jax import Tree
from drnn_jax.decoder.search.coverage import Coverage


def test_a_words_probability_is_its_mean_over_the_trees_labels_and_no_label():
    coverage = Coverage(background={"x": 0.1}, links={"f": {"x": 0.5}}, floors={"f": 0.01, "g": 0.02})
    expected = math.log((0.1 + 0.51 + 0.02) / 3)
    assert coverage.score(["x", "unseen"], Tree.node("f", "g", "g", "unseen")) == pytest.approx(expected)


def test_a_tree_that_leaves_a_word_out_scores_lower():
    names = ["a", "b", "c"]
    pairs = [([x, y], Tree.node("f", x.upper(), y.upper())) for x in names for y in names if x != y]
    coverage = Coverage.fit(pairs)
    assert all(coverage.links[name.upper()][name] > 0.9 for name in names)
    assert coverage.score(["a", "b"], Tree.node("f", "A", "B")) > coverage.score(["a", "b"], Tree.node("f", "A"))
