"""How the JAX engine groups sentences of very different lengths."""

import pytest

from drnn_jax.data.tree_config import Search
from drnn_jax.engines.interface import TreeQuery
from drnn_jax.engines.jax import tree_engine
from drnn_jax.predict.numbering import number_sentences
from tests.decoder.samples import random_model, random_pairs, small


@pytest.mark.slow
def test_rare_lengths_and_repeats_share_one_search_and_each_keeps_its_own_node_limit(monkeypatch):
    codec, _, params = random_model(small("paper"), random_pairs(0, 3))
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 50  # No tree ends of itself.
    limits = []
    compiled_search = tree_engine._compiled_search
    monkeypatch.setattr(tree_engine, "_compiled_search", lambda *key: limits.append(key[-1]) or compiled_search(*key))
    sentences = number_sentences(codec, [["a"] * length for length in (300, 3, 70, 190, 100)])
    found = tree_engine.JaxTreeEngine(codec.spec, params).search(sentences, TreeQuery(Search(), largest_nodes=160))
    assert limits == [80, 480]
    assert found.size.ravel().tolist() == [480, 200, 200, 240, 200] and found.cut.all()
