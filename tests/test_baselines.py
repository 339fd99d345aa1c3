"""The benchmark's PyTorch baselines are the same model as ours."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from drnn_jax.decoder.search.wavefront import greedy_trees
from tests.decoder.samples import random_model, random_pairs, small

torch_trees = pytest.importorskip("benchmarks.torch_trees")


@pytest.fixture(scope="module", params=["default", "paper"])
def models(request):
    pairs = random_pairs(5, 8, most=14)
    codec, model, params = random_model(replace(small(request.param), dropout=0.0, word_dropout=0.0), pairs, scale=0.8)
    return codec.pack(pairs), model, params, torch_trees.TorchDRNN(codec.config, params)


def test_all_three_give_the_same_loss_from_the_same_weights(models):
    packed, model, params, theirs = models
    ours, _ = jax.jit(model.loss)(params, packed, jax.random.key(0))
    batch = torch_trees.to_batch(*packed, "cpu")
    by_node = sum(theirs.loss_by_node(batch, tree) for tree in range(8))
    np.testing.assert_allclose([theirs.loss_by_level(batch).item(), by_node.item()], [ours, ours], rtol=1e-5)


def test_both_greedy_decoders_write_the_same_labels(models):
    (sentences, _), model, params, theirs = models
    ours = jax.device_get(jax.jit(lambda: greedy_trees(model.stepper(params, sentences), max_nodes=30))())
    tree, label = theirs.greedy(torch_trees.to_text(sentences, "cpu"), 30)
    whole = np.flatnonzero(~ours.cut)
    assert len(whole)
    for index in whole:
        assert sorted(label[tree == index].tolist()) == sorted(ours.forest.label[ours.forest.tree == index])
