import math

import nltk
import pytest

import drnn_jax as drnn
from train import baselines
from train.pcfg import Grammar


def depth_first(tree):
    return [tree.labels[node] for node, entering in tree.walk() if entering][1:]


@pytest.mark.parametrize("siblings", [False, True])
def test_the_pcfg_finds_a_parse_as_likely_as_that_of_nltk(siblings):
    trees = [tree for _, tree in drnn.synthetic_pairs(60)]
    grammar = Grammar(trees, siblings)
    nested = [tree for tree in trees if max(tree.depths()) > 1 and len(tree) < 7][:4]
    assert nested
    for words in map(depth_first, nested):
        score, tree = grammar.parse(words)
        assert depth_first(tree) == words
        assert score == pytest.approx(math.log(next(nltk.ViterbiParser(grammar.pcfg).parse(words)).prob()))


def test_the_pcfg_nests_what_training_nested_and_leaves_the_unknown_flat():
    grammar = Grammar([drnn.parse_tree(text) for text in ("(R (A B) C)", "(R C (A B B B))")], siblings=False)
    assert grammar.parse(list("ABBBBC"))[1] == drnn.parse_tree("(R (A B B B B) C)")
    assert grammar.parse(list("AZ")) == (-math.inf, drnn.parse_tree("(R A Z)"))


def test_retrieval_counts_word_order_and_votes_among_equals():
    train = [("a b", 1), ("b a", 2), ("c", 3), ("c", 4), ("c", 4), ("c d e f", 5)]
    assert baselines.nearest([(text.split(), n) for text, n in train], [["b", "a", "z"], ["c", "z"]]) == [2, 4]


def test_the_classifier_learns_which_words_matter():
    pairs = [
        ([verb, thing, filler], (thing, f"{thing}.{verb}"))
        for verb in ("save", "post")
        for thing in ("photo", "link")
        for filler in ("now", "please", "daily")
    ]
    assert baselines.classifier(pairs, pairs)([["kindly", "link", "post"]]) == [("link", "link.post")]


def test_the_glossary_explains_shared_words_away():
    french, english = ["la maison", "la fleur", "une fleur"], ["the house", "the flower", "a flower"]
    found = baselines.glossary([text.split() for text in french], [text.split() for text in english])
    assert found == {"la": "the", "maison": "house", "fleur": "flower", "une": "a"}
