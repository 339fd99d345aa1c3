import math

import pytest

from drnn_jax.data.tree import Tree
from drnn_jax.predict.coverage import Coverage

PAIRS = [
    (["show", *words], Tree.node("and", *(word.upper() for word in words)))
    for words in (["red"], ["big"], ["old"], ["red", "big"], ["big", "old"])
]


def test_a_tree_that_leaves_a_word_out_or_adds_a_label_covers_its_sentence_less():
    coverage, sentence = Coverage.fit(PAIRS * 3), ["show", "red", "old", "unseen"]
    trees = Tree.node("and", "RED", "OLD"), Tree.node("and", "RED"), Tree.node("and", "RED", "OLD", "BIG")
    right, short, long = (coverage.score(sentence, tree) for tree in trees)
    assert right > max(short, long)


def test_the_probabilities_of_all_words_sum_to_one():
    coverage = Coverage.fit(PAIRS * 3)
    total = sum(math.exp(coverage.score([word], PAIRS[3][1])) for word in ("show", "red", "big", "old"))
    assert total == pytest.approx(1, abs=0.01)


def test_a_words_probability_is_its_mean_over_the_trees_labels_and_no_label():
    coverage = Coverage(background={"x": 0.1}, links={"f": {"x": 0.5}}, floors={"f": 0.01, "g": 0.02})
    expected = math.log((0.1 + 0.51 + 0.02) / 3)
    assert coverage.score(["x", "unseen"], Tree.node("f", "g", "g", "unseen")) == pytest.approx(expected)
