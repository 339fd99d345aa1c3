import pytest
from hypothesis import given

from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_metrics import score_trees
from drnn_jax.errors import InputError
from drnn_jax.formats.tree_files import read_trees
from tests.trees.strategies import trees

node = Tree.node


@given(trees())
def test_a_tree_matches_itself_fully(tree):
    assert set(score_trees([tree], [tree], ignore_root=True).values()) == {100}


def test_f1_combines_the_means_and_counts_repeats():
    scores = score_trees([node("f", "a", "a", "a"), node("g")], [node("f", "a"), node("g", "b")])
    assert (scores["node_precision"], scores["node_recall"], scores["node_f1"]) == (75, 75, 75)
    assert (scores["edge_precision"], scores["edge_recall"]) == pytest.approx((50, 100 / 6))
    assert scores["edge_f1"] == pytest.approx(25)


def test_ignoring_the_root_leaves_out_its_label_and_its_edges():
    scores = score_trees([node("f", node("g", "a"))], [node("h", node("g", "a"))], ignore_root=True)
    assert (scores["exact"], scores["node_f1"], scores["edge_f1"]) == (0, 100, 100)


def test_a_missing_prediction_scores_zero():
    assert set(score_trees([node("f", "a")], [None]).values()) == {0}


def test_only_unordered_labels_may_permute_their_children():
    gold = [node("and", node("f", "a"), node("f", "b")), node("f", "a", "b")]
    predicted = [node("and", node("f", "b"), node("f", "a")), node("f", "b", "a")]
    assert score_trees(gold, predicted)["exact"] == 0
    assert score_trees(gold, predicted, unordered=["and"])["exact"] == 50


def test_word_order_counts_where_both_trees_have_one():
    before, after = Tree(["a", "b"], [-1, 0], [0, 1]), Tree(["a", "b"], [-1, 0], [1, 0])
    assert score_trees([before], [after])["exact"] == 0
    assert score_trees([before], [node("a", "b")])["exact"] == 100


@pytest.mark.parametrize("gold", [[], [node("a")]])
def test_no_predictions_are_refused(gold):
    with pytest.raises(InputError):
        score_trees(gold, [])


def test_the_flat_baseline_has_its_known_scores(data):
    records = list(read_trees(data / "synthetic/test"))
    gold, flat = [record.tree for record in records], [node("ROOT", *record.sentence) for record in records]
    assert round(score_trees(gold, flat)["edge_f1"], 1) == 87.0
    assert round(score_trees(gold, flat, ignore_root=True)["edge_f1"], 1) == 74.6


def test_bleu_takes_words_as_they_are_given_however_few():
    assert corpus_bleu([["a", "b"]], [["a", "b"]]) == pytest.approx(100)
    assert corpus_bleu([["b b", "a a"]], [["a a", "b b"]]) == corpus_bleu([["b", "a"]], [["a", "b"]])
