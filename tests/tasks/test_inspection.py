import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.cli.main import main
from drnn_jax.diagnostics.workloads import untrained_parser
from tests.promises.archives import saved_models

MODEL = saved_models(1) / "trees"
PAIRS = [("call Ada and Bo now", drnn.parse_tree("(and (call Ada) (call Bo))")), ("Zed", drnn.parse_tree("(call Zed)"))]


def test_the_probabilities_are_those_of_the_likelihood_and_sum_to_one():
    parser = drnn.load(MODEL)
    for (sentence, tree), look, terms in zip(PAIRS, parser.inspect(PAIRS, 99), parser.likelihood(PAIRS), strict=True):
        assert look.tree == tree and look.attention.shape == (len(tree), len(sentence.split()))
        np.testing.assert_allclose(look.attention.sum(1), 1, rtol=1e-5)
        np.testing.assert_allclose(np.log(look.probability), [term.of_label for term in terms], atol=1e-4)
        for label, own, others in zip(tree.labels, look.probability, look.alternatives, strict=True):
            names, chances = zip(*others, strict=True)
            assert label not in names and len(set(names)) == len(names)
            assert list(chances) == sorted(chances, reverse=True) and own + sum(chances) == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_an_ensemble_without_attention_names_its_stop_tokens():
    parser, _ = untrained_parser(PAIRS, "paper", state_size=4, word_size=4, label_size=4, topology="tokens", ensemble=2)
    look, terms = parser.inspect(PAIRS)[1], parser.likelihood(PAIRS)[1]
    assert look.attention is None and "<stop>" in str(look)
    assert look.tree.labels == tuple(term.label for term in terms)
    np.testing.assert_allclose(np.log(look.probability), [term.of_label for term in terms], atol=1e-4)


def test_the_command_answers_each_record_and_keeps_text_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("gold.txt").write_text("call Ada and <b>\x1b now\t(and (call Ada) (call <b>\x1b))\n\nZed\t(call Zed)\n")

    def inspect(*flags):
        main(["tree", "inspect", str(MODEL), "gold.txt", "--gold", *flags])
        return capsys.readouterr().out

    first, blank, last = inspect("--json").splitlines()
    assert not blank and [node["parent"] for node in json.loads(first)["nodes"]] == [-1, 0, 0, 1, 2]
    assert json.loads(last)["nodes"][1]["attention"] == [1.0]
    assert "\x1b" not in (text := inspect()) and "reads Zed 1.00" in text and "(no tree)" in text
    assert "<b>\\x1b" in ElementTree.fromstring(inspect("--svg", "-")).itertext()
