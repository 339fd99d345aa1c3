"""The reordering models under both tunings, in mixed precision, and with 64-bit defaults."""

from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close

import drnn_jax as drnn
from drnn_jax.engines.jax import devices
from drnn_jax.engines.jax.order_search import search_batch
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.reordering.layers import count_before
from drnn_jax.training.recipes.train_reorderer import reorder_loss, training_loss
from drnn_jax.training.step import State, make_step
from tests.jaxprs import equations, primitives
from tests.reordering.conftest import random_parse, random_reorderer, shuffled

KEY = jax.random.key(0)
MODELS = ["base", "gru", "fragment", "context"]
PARSES = [random_parse(length, length, roots=1 + length % 2) for length in (12, 1, 0, 7, 2, 15, 9)]
PAIRS = [(parse, shuffled(len(parse), 0)) for parse in PARSES]


def batch_of(reorderer, pairs, tuning=None):
    sentences = reorderer.pack([parse for parse, _ in pairs], tuning=tuning)
    return sentences, drnn.pack_orders([order for _, order in pairs], sentences)


def training_step(reorderer, precision="float32"):
    """The real training step, and its arguments."""
    params, optimizer, mesh = reorderer.params, optax.adam(0.1), devices.make_mesh(jax.devices()[:1])
    _, batches = next(drnn.order_batches(reorderer, PAIRS).packed())
    step = make_step(training_loss(reorderer.module), optimizer, mesh, precision)
    state = State(np.int32(0), params, jax.eval_shape(optimizer.init, params), params)
    return step, state, devices.StackedBatches.of(batches), np.int32([0, 1]), np.float32([0])


def test_both_tunings_give_the_same_loss_and_gradient(reorderer):
    gradient = jax.jit(jax.value_and_grad(reorder_loss, 1, has_aux=True), static_argnums=0)
    found = [
        gradient(reorderer.module.clone(tuning=tuning), reorderer.params, batch_of(reorderer, PAIRS, tuning), KEY)
        for tuning in (CPU, ACCELERATOR)
    ]
    assert_trees_all_close(*found, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("beam", [1, 100])  # The wide beam makes groups of two sentences, and the last is not full.
def test_the_cpus_compact_search_finds_every_order_that_the_accelerators_plain_search_finds(reorderer, beam):
    search = jax.jit(search_batch, static_argnums=(0, 1))
    compact, plain = (
        search(reorderer.module.clone(tuning=tuning), beam, reorderer.params, reorderer.pack(PARSES, tuning=tuning))
        for tuning in (CPU, ACCELERATOR)
    )
    np.testing.assert_array_equal(compact.order, plain.order)
    np.testing.assert_allclose(compact.log_probability, plain.log_probability, atol=1e-4)


@pytest.mark.parametrize("model", ["fragment", "context"])
def test_an_accelerator_never_waits_for_the_host(model, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    reorderer = random_reorderer(model)
    module, sentences = reorderer.module, reorderer.pack(PARSES)

    def searches(params):
        scorer = module.scorer(params, sentences)
        return drnn.greedy_orders(scorer), drnn.sample_orders(scorer, KEY), search_batch(module, 4, params, sentences)

    for found in (primitives(*training_step(reorderer)), primitives(searches, reorderer.params)):
        assert found["scan"] and not found["while"] and not found["cond"]


def test_an_accelerator_steps_at_most_three_lanes_for_each_item(reorderer, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    steps = drnn.order_batches(reorderer, drnn.synthetic_parses(300) * 7, size=1024).packed()
    _, ((sentences, _),) = max(steps, key=lambda step: step[0])
    schedules = sentences.forward, sentences.backward or sentences.fragments.schedule
    real, stepped = np.sum([schedule.lanes_used() for schedule in schedules], axis=0)
    assert stepped <= 3 * real


@pytest.mark.parametrize("model", MODELS)
def test_a_bfloat16_step_keeps_every_sum_in_float32(model):
    dtypes = defaultdict(set)
    for equation in equations(*training_step(random_reorderer(model), "bfloat16")):
        dtypes[equation.primitive.name].update(str(result.aval.dtype) for result in equation.outvars)
    assert "bfloat16" in dtypes["dot_general"]
    assert "bfloat16" not in dtypes["scatter-add"] | dtypes["reduce_sum"]


def test_words_are_counted_exactly_beyond_256_in_bfloat16():
    reorderer, words = random_reorderer("context"), 300
    sentences = reorderer.pack([drnn.Parse("u" * words, "A" * words, "p" * words, [-1] + [0] * (words - 1))])
    remaining = np.arange(words)[None, None] < np.array([300, 299, 298])[None, :, None]
    np.testing.assert_array_equal(count_before(remaining)[0, 0], np.arange(words))

    def coverage(module, sentences):
        memory, last = module.encode_pairs(sentences, module.encode(sentences)), jnp.zeros((1, 3), int)
        state = jnp.zeros((1, 3, 8), jnp.bfloat16)
        return module.query(sentences, memory, drnn.Prefix(last, last, remaining), state).coverage[1].value

    params = optax.tree.cast(reorderer.params, jnp.bfloat16)
    category = jax.jit(lambda sentences: reorderer.module.apply(params, sentences, method=coverage))(sentences)
    assert (category[0, :, 0] // 4 % 3).tolist() == [0, 1, 2]  # how many of the root's 299 dependents were emitted


@pytest.mark.parametrize(("model", "tuning"), [("fragment", "cpu"), ("context", "accelerator")])
@pytest.mark.slow
def test_packing_and_the_searches_give_the_same_with_64_bit_defaults(model, tuning, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", tuning)
    reorderer = random_reorderer(model)

    def run():
        module, (sentences, orders) = reorderer.module, batch_of(reorderer, PAIRS)

        def searches(params):
            scorer = module.scorer(params, sentences)
            coldest = drnn.sample_orders(scorer, KEY, 0.0)
            return search_batch(module, 2, params, sentences), coldest, module.apply(params, sentences, orders)

        return jax.device_get((jax.tree.leaves(sentences), jax.jit(searches)(reorderer.params)))

    expected = run()
    with jax.enable_x64():
        found = run()
    assert_trees_all_close(found, expected, atol=1e-4)
    assert [leaf.dtype for leaf in jax.tree.leaves(found)] == [leaf.dtype for leaf in jax.tree.leaves(expected)]


def test_the_accelerators_bfloat16_step_lowers_for_cuda_and_tpu(reorderer, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    step, *arguments = training_step(reorderer, "bfloat16")
    program = jax.export.export(step, platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert "xbf16>" in program


def test_an_export_holds_each_platforms_own_search(monkeypatch):
    reorderer, loops = random_reorderer("gru"), {}
    for platform in ("cpu", "cuda", "tpu"):
        monkeypatch.setattr("drnn_jax.engines.jax.export.PLATFORMS", (platform,))
        program = jax.export.deserialize(bytearray(reorderer.export(reorderer.pack(PARSES)))).mlir_module()
        loops[platform] = program.count("stablehlo.while")
    assert loops == {"cpu": 3, "cuda": 1, "tpu": 1}  # A CPU loops over groups, steps and candidates.


def test_the_loop_is_told_which_parameters_stay_in_float32(monkeypatch):
    monkeypatch.setattr("drnn_jax.training.recipes.run._initial_parameters", lambda *_: None)
    monkeypatch.setattr("drnn_jax.training.recipes.run.fit", lambda params, loss, *_, **__: loss)
    loss = drnn.train_reorderer(drnn.synthetic_parses(2)).params
    assert loss.is_rounded("params/recurrent/input_0") and not loss.is_rounded("params/theta")
