import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from drnn_jax import InputError, Tree, load, train_parser

SMALL = {"state_size": 24, "word_size": 12, "label_size": 12, "dropout": 0.0, "learning_rate": 0.02}
TWINS = ["twins"], Tree.node("f", Tree.node("g", "a"), Tree.node("g", "b"))


def quotation(words):
    return ["Say", *words, "now"], Tree.node("say", *words)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("parser") / "model"
    pairs = [quotation([f"w{n}" for n in rng.zipf(1.3, rng.integers(1, 6))]) for _ in range(300)] + [TWINS] * 30
    return train_parser(pairs, folder=folder, epochs=12, **SMALL), folder


def test_the_default_model_learns_different_children_for_like_siblings(trained):
    assert trained[0].predict([TWINS[0]]) == [TWINS[1]]


@pytest.mark.parametrize("search", [{}, {"beam": 3}, {"samples": 4, "temperature": 0.5}])
def test_a_run_of_unseen_words_is_copied_whole_and_as_it_is_spelled(trained, search):
    sentence, tree = quotation(["Zoë", "McKay", "007", "Zoë", "東京"])
    assert trained[0].predict([sentence, "", ["w1"] * 70], **search)[:2] == [tree, None]


def test_a_beam_under_a_depth_limit_gives_the_top_of_the_best_tree(trained):
    assert trained[0].predict([TWINS[0]], beam=3, max_depth=2) == [Tree.node("f", "g", "g")]


def test_a_loaded_model_predicts_what_the_saved_one_did(trained):
    parser, folder = trained
    sentences = ["Say w1 w7 now", "twins", "now now"]
    assert list(load(folder).search(sentences)) == list(parser.search(sentences))


def test_the_score_of_a_prediction_is_the_likelihood_of_its_tree(trained):
    parser, _ = trained
    sentences = ["Say a b c now", "twins"]
    found = [ranked[0] for ranked in parser.search(sentences)]
    terms = parser.likelihood([(sentence, one.tree) for sentence, one in zip(sentences, found, strict=True)])
    for one, nodes in zip(found, terms, strict=True):
        assert tuple(node.label for node in nodes) == one.tree.labels
        assert sum(node.of_label + node.of_topology for node in nodes) == pytest.approx(one.score, abs=1e-4)


CALL_EXPORTED = """
import json, sys
import jax, numpy as np
sys.modules["drnn_jax"] = None
search = jax.export.deserialize(open(sys.argv[1], "rb").read())
found = search.call(*np.array(json.loads(sys.argv[2]), np.int32))
print(json.dumps([search.platforms, {name: rows.tolist() for name, rows in found.items()}]))
"""


@pytest.mark.parametrize("search", [{}, {"beam": 2}, {"samples": 2, "temperature": 0.1}])
@pytest.mark.slow
def test_an_exported_search_serves_accelerators_and_runs_without_this_package(trained, tmp_path, search):
    parser, sentences = trained[0], ["twins", "Say w1 new now"]
    (tmp_path / "search").write_bytes(parser.export(sentences=2, length=6, **search))
    packed = parser.codec.pack_sentences(sentences, capacity={"examples": 2, "words": 5, "length": 6})
    inputs = json.dumps([packed.words.tolist(), packed.copy_labels.tolist()])
    output = subprocess.check_output([sys.executable, "-c", CALL_EXPORTED, tmp_path / "search", inputs])
    platforms, found = json.loads(output)
    assert platforms == ["cpu", "cuda", "tpu"]
    assert found["size"] == [5, 3]
    assert found["parent"][1][:3] == [-1, 0, 0]
    assert found["label"][1][:3] == [parser.codec.labels.number("say"), *packed.copy_labels[1, 1:3]]


@pytest.mark.slow
def test_an_ensemble_starts_from_word_vectors_and_is_saved_as_one_model(tmp_path):
    (tmp_path / "vectors.txt").write_text("other 0 0 0\ntwins 1 2 3.5\n")
    options = {"vectors": tmp_path / "vectors.txt", "ensemble": 2, "epochs": 1, "learning_rate": 0.0, "state_size": 4}
    train_parser([(["Twins"], TWINS[1])], folder=tmp_path / "model", **options)
    params = load(tmp_path / "model").params["params"]
    np.testing.assert_allclose(params["encoder"]["word_vectors"][:, 1], [[1, 2, 3.5]] * 2, rtol=1e-6)
    assert not np.allclose(*params["decoder"]["label_vectors"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention": False, "copy": True}, "`copy` needs attention"),
        ({"topology": "left-right"}, "need dependency trees"),
        ({"topology": "upside-down"}, "Choose one of"),
        ({"dropout": 1.0}, "below 1"),
        ({"patience": 2}, "Give `dev`"),
        ({"colour": "red"}, "no option 'colour'"),
    ],
)
def test_impossible_options_are_named_and_leave_no_folder(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_parser([TWINS], folder=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\ntwins 1 2 3\n", "vectors.txt:2: this vector has 3 numbers, but the first has 2"),
        ("twins 1 2 3\n", "have 3 numbers, but `word_size` is 2"),
        ("twins 1 x\n", "no number"),
        ("a 1 2\n", "no vector for any training word"),
    ],
)
def test_a_bad_file_of_vectors_is_named(tmp_path, text, message):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        train_parser([TWINS], vectors=tmp_path / "vectors.txt", word_size=2)


def test_a_sample_depends_on_its_record_number_and_not_on_its_neighbours(trained):
    parser = trained[0]
    options, sentences = {"samples": 4, "temperature": 0.5}, ["now w2 w3", "w1 Say"] * 4
    assert parser.predict(sentences + ["twins"] * 1000, **options)[:8] == parser.predict(sentences, **options)


@pytest.mark.parametrize("search", [{}, {"beam": 2}, {"samples": 30}])
def test_a_tree_of_unusual_size_is_searched_again_with_more_room(trained, monkeypatch, search):
    for module in ("interface", "jax.tree_engine"):
        monkeypatch.setattr(f"drnn_jax.engines.{module}.default_node_limit", lambda nodes, length: nodes)
    sentences = ["Say w1 now", "twins", "Say w1 w2 w3 w4 now"]
    found = replace(trained[0], typical_nodes=3, largest_nodes=80, engine="jax").predict(sentences, **search)
    assert found == trained[0].predict(sentences, max_nodes=80, **search)
    assert [len(tree) for tree in found] == [2, 5, 5]


@pytest.mark.parametrize(
    ("tree", "options", "expected"),
    [
        (TWINS[1], {}, (False, False)),
        (Tree.node("a", "a", "b"), {}, (True, False)),
        (Tree.node("a", "a", "b"), {"preset": "paper"}, (False, False)),
        (Tree("abc", [1, -1, 1], range(3)), {}, (False, True)),
        (Tree("aac", [1, -1, 1], range(3)), {"anchors": False}, (True, False)),
        (Tree("aac", [1, -1, 1], range(3)), {"topology": "sequence"}, (False, True)),
    ],
)
def test_bit_context_and_anchors_are_the_default_only_for_the_trees_that_they_help(
    tree, options, expected, monkeypatch
):
    monkeypatch.setattr("drnn_jax.training.recipes.train_parser.fit_parser", lambda untrained, *_, **__: untrained)
    config = train_parser([("a b", tree)], **options).codec.config
    assert (config.bit_context, config.anchors) == expected
