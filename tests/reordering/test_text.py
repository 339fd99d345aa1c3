"""Reordering of tokenized text, with the saved model of words alone."""

import json
from itertools import permutations

import jax
import numpy as np
import pytest

from drnn_jax import Parse, load, train_reorderer
from tests.promises.archives import saved_models

SAVED = saved_models(1)


def test_a_model_of_text_needs_no_flag_and_answers_every_line(drnn):
    lines = drnn("apply", SAVED / "text", stdin="Ada bread eats\r\n\nbread  Ada eats\n||| # 1\n").out.splitlines()
    assert lines[:3] == ["Ada eats bread", "", "Ada eats bread"]
    assert sorted(lines[3].split()) == ["#", "1", "|||"]


def test_the_best_orders_are_those_of_brute_force(drnn):
    words, reorderer = ["Ada", "bread", "eats"], load(SAVED / "text")
    every = np.array([list(permutations(range(3)))])
    sentences = reorderer.pack([Parse.of_words(words)])
    scores = jax.jit(reorderer.module.apply)(reorderer.params, sentences, every).sum(-1)[0]

    lines = drnn("apply", SAVED / "text", "--n-best", 8, stdin=" ".join(words) + "\n\nAda\n").out.splitlines()
    found, empty, single = (json.loads(line)["orders"] for line in lines)
    assert [one["order"] for one in found] == every[0, np.argsort(-scores)].tolist()
    assert [one["score"] for one in found] == pytest.approx(sorted(scores.tolist(), reverse=True), abs=1e-3)
    assert all(one["text"].split() == [words[word] for word in one["order"]] for one in found)
    assert (empty, single) == ([{"order": [], "score": 0, "text": ""}], [{"order": [0], "score": 0, "text": "Ada"}])


def test_the_commands_without_a_model_read_text(drnn, tmp_path):
    text, links, flag = tmp_path / "some.txt", tmp_path / "some.align", ("--format", "text")
    text.write_text("a b c d\n\n# |||\n")
    links.write_text("0-0 1-3 2-1 3-2\n\n0-1 1-0\n")
    assert drnn("oracle", text, links, *flag).out == "a c d b\n\n||| #\n"
    orders = drnn("oracle", text, links, *flag, "--to", "permutation").out
    assert json.loads(drnn("score", text, links, "-", *flag, "--json", stdin=orders).out)["tau"] == 1
    assert "|||" in drnn("show", text, *flag, stdin=orders).out
    assert "--format text" in drnn("oracle", text, links, status=2).err


def test_what_needs_a_parse_says_so(drnn, tmp_path):
    command = "train", "a.txt", "a.align", "--format", "text", "--model", "gru", "--out", tmp_path / "model"
    assert "needs a dependency parse" in drnn(*command, status=2).err
    assert "needs dependency parses" in drnn("apply", SAVED / "gru", "--format", "text", status=2).err
    assert "parse" in drnn("apply", SAVED / "text", "--to", "conllu", stdin="a b\n", status=2).err


@pytest.mark.slow
def test_training_warns_if_the_model_does_not_beat_the_source_order(caplog):
    parse = Parse(*["abcd"] * 3, [-1, 0, 0, 0])
    options = {"model": "base", "state_size": 2, "epochs": 1}
    train_reorderer([(parse, [3, 2, 1, 0])] * 8, dev=[(parse, [0, 1, 2, 3])], **options)
    assert "does not beat the source order" in caplog.text and "the source order scores 100.00" in caplog.text
