"""A search and its export give the same answers, and neither gives a tree that is forbidden or unfinished."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from drnn_jax import InputError, Tree, load
from drnn_jax.cli import tree_models
from drnn_jax.engines.native.engine import NativeTreeEngine
from drnn_jax.engines.rows import FoundRows, join_batches
from tests.promises.archives import saved_models

SAVED = saved_models(1)
ONLY_WRITE = {"properties": {"action": {"const": "write"}}}
TEXTS = ["ring Max and Ada", "", "call Zoe and", "and ring"]


@pytest.fixture(scope="module")
def parser():
    return load(SAVED / "trees")


def call_export(parser, texts, **options):
    sizes = {"sentences": 5, "length": 8}
    search = jax.export.deserialize(bytearray(parser.export(**sizes, **options)))
    return search.call(*parser.export_inputs(texts, **sizes))


@pytest.mark.slow
def test_an_exported_beam_gives_the_answers_of_predict(parser):
    config = replace(parser.codec.config, coverage=50.0)
    parser = replace(parser, codec=replace(parser.codec, config=config))
    results = call_export(parser, TEXTS, beam=4)
    assert parser.export_answers(TEXTS, results) == parser.predict(TEXTS, beam=4)
    unranked = results | {"reranks": np.zeros(5, bool)}
    assert parser.export_answers(TEXTS, unranked) == parser.predict(TEXTS, beam=4, rerank=False)
    assert parser.export_answers(TEXTS, unranked) != parser.export_answers(TEXTS, results)
    with pytest.raises(InputError, match="only 5 rows"):
        parser.export_answers(TEXTS * 2, results)


@pytest.mark.slow
def test_a_narrowed_export_gives_the_answers_of_predict_and_never_another_function(tmp_path):
    whole = load(SAVED / "json")
    model = whole.with_schema(ONLY_WRITE)
    texts = ["Please call Zoë!", "", "Text Ada now", "now call Ada Bob"]
    (tmp_path / "schema.json").write_text(json.dumps(ONLY_WRITE))
    sizes = {"sentences": 5, "length": 8}
    path = tmp_path / "search.jax"
    flags = tree_models.ExportFlags()
    tree_models.export(SAVED / "json", out=str(path), schema=str(tmp_path / "schema.json"), search=flags, **sizes)
    results = jax.export.deserialize(bytearray(path.read_bytes())).call(*model.export_inputs(texts, **sizes))

    answers = model.export_answers(texts, results)
    assert answers == model.predict(texts)
    assert answers[:3] == [None, None, {"action": "write", "name": "Ada"}]
    assert model.export_answers(texts, results, min_confidence=1.0) == [None] * 4
    assert "label" not in results  # The first tree of the first request is the function that was removed.
    with pytest.raises(InputError, match="this model's schema"):
        whole.export_answers(texts, results)

    exported, _ = model.parser.export_predictions(texts, results)
    for own, expected in zip(exported, model.trees(texts), strict=True):
        assert [found.tree for found in own] == [found.tree for found in expected]
        scores = [found.ranking_score for found in expected]
        assert [found.ranking_score for found in own] == pytest.approx(scores, abs=1e-3)


def test_the_tree_model_under_a_narrowed_schema_is_not_exported():
    with pytest.raises(InputError, match="on the JSON model itself"):
        load(SAVED / "json").with_schema(ONLY_WRITE).parser.export()


def chains(labels, sizes, score):
    """The results of a batch, with one chain of up to three equal labels for each sentence."""
    label = np.tile(np.reshape(labels, (-1, 1, 1)), 3)
    size, score = np.reshape(sizes, (-1, 1)), np.reshape(score, (-1, 1))
    parent = np.broadcast_to([-1, 0, 1], label.shape)
    return FoundRows(label, parent, label < 0, size, score, score, cut=size < 0, blocked=size < 0)


def test_batches_are_joined_in_the_order_of_their_sentences_and_a_second_pass_wins():
    first = np.array([3, 0]), chains([7, 8, 9], [2, 3, 1], [-1.0, -2.0, -3.0])
    second = np.array([2, 0]), chains([5, 6], [2, 1], [-np.inf, -4.0])
    found = join_batches([first, second], np.array([1, 0, 1, 1]), n_best=1, tag_count=0)
    assert found.size.tolist() == [[1], [0], [0], [2]]
    assert (found.label.tolist(), found.parent.tolist()) == ([6, 7, 7], [-1, -1, 0])
    assert found.score.ravel().tolist() == [-4, -np.inf, -np.inf, -1]


@pytest.fixture
def flawed(parser, monkeypatch):
    """Make every search give its four sentences a leaf that is sound, impossible, blocked and cut."""
    rows = chains([parser.codec.labels["call"]] * 4, [1] * 4, [-1, -np.inf, -1, -1])
    rows.blocked[2] = rows.cut[3] = True
    found = join_batches([(np.arange(4), rows)], np.ones(4, int), n_best=1, tag_count=0)
    monkeypatch.setattr(NativeTreeEngine, "search", lambda *_: found)


@pytest.mark.native
def test_predict_gives_no_tree_that_is_impossible_blocked_or_unfinished(parser, flawed):
    leaf = Tree.node("call")
    assert [len(found) for found in parser.search(["a"] * 4)] == [1, 0, 1, 1]
    assert parser.predict(["a"] * 4) == [leaf, None, None, None]
    assert parser.predict(["a"] * 4, max_nodes=1) == [leaf, None, None, leaf]


@pytest.mark.native
def test_the_command_writes_an_empty_record_for_each_of_those(parser, flawed, tmp_path, monkeypatch, capsys):
    (tmp_path / "input.txt").write_text("a\n" * 4)
    monkeypatch.setattr(tree_models, "load_tree_model", lambda *_: parser)
    tree_models.predict(SAVED / "trees", str(tmp_path / "input.txt"), search=tree_models.SearchFlags())
    assert capsys.readouterr().out == "call\n\n\n\n"
