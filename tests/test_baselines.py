"""The benchmark's PyTorch baselines are the same model as ours."""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest

from drnn_jax import Tree, TreeCodec, fit, greedy_trees, tree_batches
from drnn_jax.diagnostics.data import atis_like_pairs
from tests.decoder.samples import random_model, random_pairs, small

torch = pytest.importorskip("torch")

from benchmarks import torch_runtime, torch_trees, trees  # noqa: E402


@pytest.fixture(scope="module", params=["default", "paper"])
def models(request):
    pairs = random_pairs(5, 8, most=14)
    codec, model, params = random_model(replace(small(request.param), dropout=0.0, word_dropout=0.0), pairs, scale=0.8)
    return codec.pack(pairs), model, params, torch_trees.TorchDRNN(codec.config, params)


def test_every_form_gives_our_loss_from_the_same_weights(models):
    packed, model, params, theirs = models
    ours, _ = jax.jit(model.loss)(params, packed, jax.random.key(0))
    whole, bucketed = (torch_trees.to_batch(*packed, "cpu", growth) for growth in (math.inf, 1.2))
    assert len(whole.buckets) == 1 < len(bucketed.buckets)
    by_node = sum(theirs.loss_by_node(whole, tree) for tree in range(8))
    losses = [theirs.loss_by_level(whole), theirs.loss_by_level(bucketed), by_node]
    np.testing.assert_allclose([loss.item() for loss in losses], [ours] * 3, rtol=1e-5)


def tree_at(index, tree, label, parent):
    """Build one tree from nodes whose parents are numbered across the whole batch."""
    nodes = np.flatnonzero(np.asarray(tree) == index).tolist()
    parents = [nodes.index(above) if above >= 0 else -1 for above in np.asarray(parent)[nodes]]
    return Tree(np.asarray(label)[nodes].tolist(), parents)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_both_greedy_decoders_write_the_same_trees(preset):
    # Random weights write only tiny trees and endless ones, so the model is trained a little.
    pairs = random_pairs(5, 8, most=14)
    config = replace(small(preset), state_size=16, dropout=0.0, word_dropout=0.0)
    codec, model, params = random_model(config, pairs, scale=0.3)
    params = fit(params, model.loss, tree_batches(codec, pairs, size=8, epochs=100), optax.adam(0.03))
    sentences, _ = codec.pack(pairs + random_pairs(6, 8))
    ours = jax.device_get(jax.jit(lambda: greedy_trees(model.stepper(params, sentences), max_nodes=30))())
    nodes = torch_trees.TorchDRNN(config, params).greedy(torch_trees.to_text(sentences, "cpu"), 30)
    whole = np.flatnonzero(~ours.cut)
    expected = [tree_at(index, ours.forest.tree, ours.forest.label, ours.forest.parent) for index in whole]
    assert [tree_at(index, *nodes) for index in whole] == expected
    assert sum(max(tree.depths()) > 1 and len(set(tree.parents)) < len(tree) for tree in expected) >= 3


def test_length_buckets_remove_most_of_the_padding_in_attention():
    pairs = atis_like_pairs(512)
    packed, real = TreeCodec.fit(pairs).pack(pairs), sum(len(words) * len(tree) for words, tree in pairs)
    whole, bucketed = (sum(map(math.prod, torch_trees.to_batch(*packed, "cpu", g).buckets)) for g in (math.inf, 1.2))
    assert bucketed < 1.5 * real < 3 * real < whole


def test_decoding_batches_end_at_their_size_or_where_the_length_has_grown():
    batches = trees.cut(["x" * length for length in (2, 8, 9, 12, 13, 14, 30)], size=3, growth=1.5)
    assert [list(map(len, batch)) for batch in batches] == [[2, 8, 9], [12, 13, 14], [30]]


def test_no_tensor_is_made_on_the_default_device(models):
    """With `meta` as the default, such a tensor has no values. On a GPU it would be on the wrong device."""
    packed, _, _, theirs = models
    batch = torch_trees.to_batch(*packed, "cpu", 1.2)

    def results():
        return theirs.loss_by_level(batch), theirs.loss_by_node(batch, 0), *theirs.greedy(batch.text, 30)

    expected = results()
    with torch.device("meta"):
        found = results()
    assert all(map(torch.equal, found, expected))


@pytest.mark.slow
def test_every_way_of_running_replicas_does_each_job_once(monkeypatch):
    monkeypatch.setattr(torch_runtime, "available_cores", lambda: 2)
    with torch_runtime.with_replicas({"jobs": [partial(int, 1), partial(int, 10), partial(int, 100)]}) as ways:
        totals = {name.removeprefix("jobs, "): work() for name, work in ways.items()}
    assert totals == dict.fromkeys(["threads 2", "replica threads 2", "replica processes 2"], 111)


def test_a_comparison_across_devices_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="this PyTorch cannot use"):
        torch_runtime.torch_device()
