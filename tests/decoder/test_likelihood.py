from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close

from drnn_jax.data.tree import Tree
from drnn_jax.nn.decoder import readout
from tests.decoder.oracle import log_probability
from tests.decoder.samples import random_model, random_pairs, small


def assert_equals_the_equations(config, tile):
    pairs = random_pairs(1, 5, sided=config.topology == "left-right", most=20)
    codec, model, params = random_model(config, pairs)

    def total(params, batch):
        trees = model.apply(params, *batch).tree
        return trees.sum(), trees

    (_, found), gradients = jax.jit(jax.value_and_grad(total, has_aux=True))(params, codec.pack(pairs, tile=tile))

    leaves, structure = jax.tree.flatten(jax.tree.map(np.float64, params["params"]))

    def expected(leaves):
        return np.array([log_probability(structure.unflatten(leaves), codec, *pair) for pair in pairs])

    np.testing.assert_allclose(found, expected(leaves), rtol=1e-4)
    rng = np.random.default_rng(0)
    for index, gradient in enumerate(jax.tree.leaves(gradients)):
        direction = rng.normal(size=gradient.shape)
        ends = [expected([*leaves[:index], leaves[index] + e * direction, *leaves[index + 1 :]]) for e in (1e-5, -1e-5)]
        slope = (ends[0] - ends[1]).sum() / 2e-5
        assert (np.asarray(gradient) * direction).sum() == pytest.approx(slope, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize(
    ("config", "tile"),
    [
        (small(), 32),
        (small(anchors=True, bit_context=True, topology="left-right"), 1),
        (small(), None),
        (small(cell="gru", encoder_cell="gru"), 3),
        (small("paper"), 4),
        (small("paper", cell="gru", encoder_cell="gru", layers=2), None),
        (small(topology="left-right", cell="gru", label_first=False, autodiff=True), 5),
    ],
)
def test_log_probabilities_and_gradients_equal_the_equations_worked_node_by_node(config, tile):
    assert_equals_the_equations(config, tile)


def test_a_large_vocabulary_follows_the_same_equations(monkeypatch):
    monkeypatch.setattr(readout, "_WHOLE_ENTRIES", 1)
    monkeypatch.setattr(readout, "_LOGITS_AT_ONCE", 200)
    assert_equals_the_equations(small(anchors=True), 8)


@pytest.fixture(scope="module")
def default():
    pairs = random_pairs(2, 6)
    return pairs, *random_model(small(), pairs)


def test_padding_order_and_other_trees_never_change_a_log_probability(default):
    pairs, codec, model, params = default
    apply = jax.jit(lambda batch: model.apply(params, *batch).tree)
    roomy = {name: 2 * size + 3 for name, size in codec.capacity(pairs).items()}
    tight = apply(codec.pack(pairs))
    np.testing.assert_allclose(apply(codec.pack(pairs[::-1], capacity=roomy))[:6], tight[::-1], rtol=1e-5)
    np.testing.assert_allclose(apply(codec.pack(pairs[2:3], capacity=roomy)), [tight[2]] + [0] * 14, rtol=1e-5)


def test_stacked_forests_give_gradients_for_each_example_that_sum_to_the_batch(default):
    pairs, codec, model, params = default
    capacity = codec.capacity(*([pair] for pair in pairs))
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *(codec.pack([pair], capacity=capacity) for pair in pairs))
    gradient = jax.grad(lambda params, batch: model.apply(params, *batch).tree.sum())
    each = jax.jit(jax.vmap(gradient, (None, 0)))(params, stacked)
    together = jax.jit(gradient)(params, codec.pack(pairs))
    assert_trees_all_close(jax.tree.map(lambda rows: np.sum(np.asarray(rows), 0), each), together, atol=1e-4)


def test_forward_mode_agrees_with_reverse_mode(default):
    pairs, codec, model, params = default
    batch, plain = codec.pack(pairs), model.clone(config=replace(model.config, autodiff=True))
    _, slope = jax.jit(lambda p: jax.jvp(lambda p: plain.apply(p, *batch).tree.sum(), (p,), (p,)))(params)
    gradient = jax.jit(jax.grad(lambda p: model.apply(p, *batch).tree.sum()))
    np.testing.assert_allclose(slope, jax.jit(optax.tree.vdot)(gradient(params), params), rtol=1e-3)


def test_the_loss_weighs_its_two_terms_and_promotes_no_rank_in_silence(default):
    pairs, codec, model, params = default
    config = replace(model.config, dropout=0.0, word_dropout=0.0, smoothing=0.0, label_weight=2.0, topology_weight=0.5)
    batch = codec.pack([*pairs, ([], Tree.node("f"))])
    with jax.numpy_rank_promotion("raise"):
        total, count = jax.jit(model.clone(config=config).loss)(params, batch, jax.random.key(0))
    terms = jax.jit(model.apply)(params, *batch)
    assert count == 7
    np.testing.assert_allclose(total, -2 * terms.label.sum() - 0.5 * terms.topology.sum(), rtol=1e-5)


def test_averaging_children_divides_the_gradient_that_reaches_their_parent():
    pairs = [(["a"], Tree.node("f", "a", "b", "c"))]
    codec, model, params = random_model(small("paper"), pairs)
    batch = codec.pack(pairs)

    def gradient(model):
        return jax.jit(jax.grad(lambda p: model.apply(p, *batch).label[1:].sum()))(params)["params"]

    summed, averaged = gradient(model), gradient(model.clone(config=replace(model.config, average_children=True)))
    assert_trees_all_close(jax.tree.map(lambda x: 3 * x, averaged["encoder"]), summed["encoder"], atol=1e-5)
    assert_trees_all_close(averaged["decoder"]["fraternal_0"], summed["decoder"]["fraternal_0"], atol=1e-5)


def test_bfloat16_parameters_compute_in_bfloat16_and_score_in_float32(default):
    pairs, codec, model, params = default
    apply = jax.jit(lambda params: model.apply(params, *codec.pack(pairs)))
    low = apply(jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), params))
    assert (low.predictive.dtype, low.ancestral.dtype, low.tree.dtype) == (jnp.bfloat16, jnp.bfloat16, jnp.float32)
    np.testing.assert_allclose(low.tree, apply(params).tree, rtol=0.03)


def test_only_the_default_model_tells_the_children_of_like_siblings_apart():
    pairs = [(["s"], Tree.node("f", Tree.node("g", "a"), Tree.node("g", "b")))]
    for preset, alike in [("paper", True), ("default", False)]:
        codec, model, params = random_model(small(preset), pairs)
        states = jax.jit(model.apply)(params, *codec.pack(pairs)).predictive
        assert np.allclose(states[3], states[4]) == alike


def test_label_smoothing_mixes_in_the_mean_log_probability_of_all_labels():
    pairs = [(["s"], Tree.node(label)) for label in "abc"]
    codec, model, params = random_model(small("paper", smoothing=0.25), pairs)
    batch = codec.pack([*pairs, (["s"], Tree.node("unknown"))])
    terms = jax.jit(model.apply)(params, *batch)
    assert np.exp(terms.label).sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(terms.uniform, np.full(4, terms.label.mean()), rtol=1e-5)
    total, _ = jax.jit(model.loss)(params, batch, jax.random.key(0))
    np.testing.assert_allclose(total, -(0.75 * terms.label + 0.25 * terms.uniform + terms.topology).sum(), rtol=1e-5)
