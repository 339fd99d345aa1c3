"""A search and its export give the same answers, and neither gives a tree that is forbidden or unfinished."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from drnn_jax import InputError, Tree, load
from drnn_jax.cli import tree_models
from drnn_jax.engines.jax.tree_search import Found
from tests.promises.archives import saved_models

SAVED = saved_models(1)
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
def test_an_exported_json_beam_is_ranked_by_its_tags():
    parser, texts = load(SAVED / "json").parser, ["Please call Zoë!", "now call Ada Bob"]
    exported = parser.export_predictions(texts, call_export(parser, texts, beam=3))
    for own, expected in zip(exported, parser.search(texts, beam=3, n_best=3), strict=True):
        assert [found.tree for found in own] == [found.tree for found in expected]
        scores = [found.ranking_score for found in expected]
        assert [found.ranking_score for found in own] == pytest.approx(scores, abs=1e-3)


@pytest.fixture
def flawed(parser, monkeypatch):
    """Make every search give its four sentences a leaf that is sound, impossible, blocked and cut."""
    score = np.array([-1, -np.inf, -1, -1])
    leaves = np.full((4, 1), parser.codec.labels["call"]), np.full((4, 1), -1), np.zeros((4, 1), bool), np.ones(4, int)
    found = Found(*leaves, score, cut=np.arange(4) == 3, blocked=np.arange(4) == 2, ranking_score=score)
    monkeypatch.setattr("drnn_jax.predict.parser.search_all", lambda *_, **__: [(np.arange(4), [found])])


def test_predict_gives_no_tree_that_is_impossible_blocked_or_unfinished(parser, flawed):
    leaf = Tree.node("call")
    assert [len(found) for found in parser.search(["a"] * 4)] == [1, 0, 1, 1]
    assert parser.predict(["a"] * 4) == [leaf, None, None, None]
    assert parser.predict(["a"] * 4, max_nodes=1) == [leaf, None, None, leaf]


def test_the_command_writes_an_empty_record_for_each_of_those(parser, flawed, tmp_path, monkeypatch, capsys):
    (tmp_path / "input.txt").write_text("a\n" * 4)
    monkeypatch.setattr(tree_models, "load_tree_model", lambda folder: parser)
    tree_models.predict(SAVED / "trees", str(tmp_path / "input.txt"), search=tree_models.SearchFlags())
    assert capsys.readouterr().out == "call\n\n\n\n"
