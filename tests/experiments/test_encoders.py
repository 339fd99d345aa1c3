"""The two experiments with the tree encoder: their data, their baselines and their scores."""

import json
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

import drnn_jax as drnn
from train import autoencoder, sentiment
from train.expressions import ARITIES, is_well_formed, random_expressions
from train.fetch import locate
from train.sentiment_model import PHRASE, Treebank, read_treebank

REVIEWS = ["(4 (2 It) (4 shines))", "(0 (2 It) (0 (1 just) (0 stinks)))", "(4 (3 (2 A) (3 8\xa01/2)) (4 shines))"]


@pytest.fixture
def treebank(tmp_path):
    (path := tmp_path / "train.txt").write_text("\n".join(REVIEWS), "utf-8")
    return read_treebank(path)


def test_the_encoder_gets_the_words_and_the_shape_but_no_sentiment(treebank):
    assert treebank.trees[1] == drnn.Tree.node(PHRASE, "it", drnn.Tree.node(PHRASE, "just", "stinks"))
    assert treebank.sentiments == [[4, 2, 4], [0, 2, 0, 1, 0], [4, 3, 4, 2, 3]]
    assert treebank.trees[2].labels[-1].split() == ["8", "1/2"]


def test_other_trees_are_not_taken_for_the_treebank(tmp_path):
    (path := tmp_path / "train.txt").write_text("(2 (2 a) (2 b))\n(S (NP a) (VP b))")
    with pytest.raises(drnn.InputError, match=r"train.txt:2: a phrase has no sentiment"):
        read_treebank(path)


def test_the_real_treebank_has_its_published_size(data):
    treebank = read_treebank(locate(data, "sst/dev.txt"))
    assert len(treebank.trees) == 1101
    assert all({len(own) for own in tree.children()} == {0, 2} for tree in treebank.trees)


def test_the_baselines_score_as_counted_by_hand(treebank):
    commonest, bayes = sentiment.commonest_class(treebank), sentiment.naive_bayes(treebank)
    assert sentiment.accuracies(treebank, commonest(treebank)) == pytest.approx({"root": 200 / 3, "nodes": 400 / 13})
    assert sentiment.accuracies(treebank, bayes(treebank)) == {"root": 100}


def test_a_classifier_learns_from_given_vectors_for_the_leaves(treebank):
    # Every word is the same here, so only the vectors can tell the leaves apart.
    trees = [drnn.Tree([PHRASE] * len(tree), tree.parents) for tree in treebank.trees]
    vectors = [
        np.eye(5)[own] * [[not children] for children in tree.children()]
        for tree, own in zip(trees, treebank.sentiments, strict=True)
    ]
    bank = Treebank(trees, treebank.sentiments, vectors)
    settings = sentiment.Settings(word_vectors=False, width=8, dropout=0, epochs=40, batch=3, learning_rate=0.1)
    predict = sentiment.train_classifier(sentiment.Splits(bank, bank, bank), settings, seed=0)
    assert sentiment.accuracies(bank, predict(bank))["root"] == 100


def test_the_expressions_are_distinct_well_formed_and_of_every_size():
    trees = random_expressions(1000)
    assert len(set(trees)) == 1000 and trees == random_expressions(1000)
    assert set(map(len, trees)) == set(range(1, 16))
    assert Counter(map(drnn.Automaton.from_arities(ARITIES).accepts, trees)) == {True: 1000}
    texts = "(+ x (sin 1))", "(+ x)", "(x 1)", "(sin y)", "sin"
    assert [is_well_formed(drnn.parse_tree(text)) for text in texts] == [True, False, False, False, False]
    assert not is_well_formed(None)


@pytest.mark.slow
def test_the_grammar_makes_every_sample_of_a_barely_trained_model_valid(tmp_path, monkeypatch):
    monkeypatch.setattr(drnn, "tune_process", lambda: None)
    monkeypatch.setitem(autoencoder.SYSTEMS, "variational", autoencoder.Settings(8, latent=4, kl_weight=1))
    autoencoder.main(out=tmp_path, quick=True, systems=("variational",))
    (run,) = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert 0 < run["scores"]["free valid"] < run["scores"]["grammar valid"] == 100
    assert run["scores"]["kl"] > 0
    panels = ElementTree.parse(tmp_path / "interpolation.svg").findall("{*}g/{*}svg")
    assert len(panels) == 8
