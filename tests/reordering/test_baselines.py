"""The benchmark compares like with like."""

import jax
import numpy as np
import pytest

from tests.reordering.conftest import random_parse, random_reorderer, shuffled

torch = pytest.importorskip("torch")

from benchmarks.torch_reorder import TorchReorderer  # noqa: E402


def test_pytorch_gives_our_loss_and_our_orders_both_alone_and_batched():
    reorderer, parses = random_reorderer("gru"), [random_parse(13, seed, roots=1 + seed % 2) for seed in range(5)]
    orders, indices = np.array([shuffled(13, seed) for seed in range(5)]), np.arange(5)
    theirs, words = TorchReorderer(reorderer).eval(), reorderer.features.words(parses)
    ours = -jax.jit(reorderer.module.apply)(reorderer.params, reorderer.pack(parses), orders).sum(axis=1)
    np.testing.assert_allclose([theirs.loss(words, one, orders[one]).item() for one in indices[:, None]], ours, 1e-5)
    np.testing.assert_allclose(theirs.loss(words, indices, orders).item(), ours.sum(), 1e-5)
    alone = [theirs.beam(words, one, 4)[0] for one in indices[:, None]]
    assert alone == theirs.beam(words, indices, 4) == list(reorderer.reorder(parses))


class OneDevice(torch.overrides.TorchFunctionMode):
    """Refuses an operation on tensors of two devices, as a GPU does. The `meta` device alone lets many of them pass."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in jax.tree.leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert len({tensor.device for tensor in tensors}) < 2, function
        return function(*args, **kwargs or {})


def test_every_operation_runs_on_the_device_of_the_weights():
    reorderer, parses = random_reorderer("gru"), [random_parse(5, seed) for seed in range(2)]
    theirs, words, indices = TorchReorderer(reorderer).to("meta"), reorderer.features.words(parses), np.arange(2)
    with OneDevice():
        loss = theirs.loss(words, indices, np.array([shuffled(5, seed) for seed in range(2)]))
        history = theirs.eval().beam_history(words, indices, 4)
    assert loss.device.type == history.device.type == "meta"
