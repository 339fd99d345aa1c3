"""The encoder benchmark's PyTorch baselines are the same model as ours."""

import jax
import numpy as np
import pytest

from drnn_jax import TreeCodec, tree_batches
from tests.decoder.samples import random_pairs, random_params

pytest.importorskip("torch")

from benchmarks.encoder import classifier
from benchmarks.torch_encoder import TorchClassifier, to_batch
from train.sentiment_model import generated_treebank


def test_all_three_give_the_same_loss_and_gradient_from_the_same_weights():
    trees = generated_treebank(5).trees + [tree for _, tree in random_pairs(0, 12, most=14)]
    codec, rng = TreeCodec.fit(trees), np.random.default_rng(0)
    values = {"sentiment": [rng.integers(5, size=len(tree)) for tree in trees]}
    _, forest, values = batch = next(iter(tree_batches(codec, trees, size=12, node_values=values, node_order="labels")))
    model = classifier(codec, width=6)
    params = random_params(model, forest, values)
    (ours, count), gradient = jax.jit(jax.value_and_grad(model.loss, has_aux=True))(params, batch, jax.random.key(0))

    ready = to_batch(forest, values["sentiment"], "cpu")
    assert len(ready.roots) == count
    for by_level in True, False:
        theirs = TorchClassifier(params)
        (loss := theirs.loss(ready, by_level)).backward()
        assert loss.item() == pytest.approx(float(ours), rel=1e-5)
        for own, expected in zip(theirs.parameters(), TorchClassifier(gradient).parameters(), strict=True):
            np.testing.assert_allclose(own.grad, expected.detach(), atol=1e-4, rtol=1e-4)
