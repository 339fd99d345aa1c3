"""The tree model under both tunings and in mixed precision. `tests/reordering` has the same for the other family."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close, assert_trees_all_equal

import drnn_jax as drnn
from drnn_jax.engines.jax import devices
from drnn_jax.hardware import ACCELERATOR, CPU, select_tuning
from drnn_jax.memory_limit import _control_group_limits
from drnn_jax.nn.recurrence.chains import Chains
from drnn_jax.training.step import State, make_step
from tests.decoder.samples import random_model, random_pairs, small
from tests.jaxprs import bfloat16_sums, equations, primitives

KEY = jax.random.key(0)
CONFIGS = [
    small(topology="left-right"),  # which has all that the default model has
    small("paper", cell="gru", layers=2, average_children=True, topology="width-token"),
    small("paper", topology="tokens", ensemble=2),
]


def specimen(config, count=20):
    pairs = random_pairs(0, count, sided=config.topology == "left-right")
    return pairs, *random_model(config, pairs)


def training_step(codec, params, pairs, precision="float32", parts=1):
    """The real training step, and its arguments."""
    optimizer = optax.adam(0.1)
    _, batches = next(drnn.tree_batches(codec, pairs).packed(parts=parts))
    step = make_step(codec.model().loss, optimizer, devices.make_mesh(jax.devices()[:1]), precision)
    state = State(np.int32(0), params, jax.eval_shape(optimizer.init, params), params)
    return step, state, devices.StackedBatches.of(batches), np.int32([0, 1]), np.float32([0])


def test_the_environment_overrides_the_back_end_and_a_wrong_name_is_refused(monkeypatch):
    monkeypatch.delenv("DRNN_TUNING", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert select_tuning() is ACCELERATOR
    monkeypatch.setenv("DRNN_TUNING", "cpu")
    assert select_tuning() is CPU
    monkeypatch.setenv("DRNN_TUNING", "gpu")
    with pytest.raises(drnn.InputError, match="cpu or accelerator"):
        select_tuning()


def test_both_tunings_give_the_same_loss_and_gradient():
    pairs, codec, model, params = specimen(CONFIGS[0])
    found = [
        jax.jit(jax.value_and_grad(model.clone(tuning=tuning).loss, has_aux=True))(
            params, codec.pack(pairs, tile=tuning.tree_tile(len(pairs))), KEY
        )
        for tuning in (CPU, ACCELERATOR)
    ]
    assert_trees_all_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("config", CONFIGS)
def test_an_accelerator_waits_for_the_host_only_in_a_searchs_one_loop(config, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    pairs, codec, model, params = specimen(config)
    step = primitives(*training_step(codec, params, pairs, parts=2))
    assert step["scan"] and not step["while"] and not step["cond"]

    sentences = codec.pack(pairs, tile=None)[0]

    def three_searches(params):
        stepper = model.stepper(params, sentences)
        searches = drnn.greedy_trees, partial(drnn.sample_trees, key=KEY, best_of=2), partial(drnn.beam_trees, width=3)
        return [search(stepper, max_nodes=9) for search in searches]

    found = primitives(three_searches, params)
    assert (found["while"], found["cond"]) == (3, 0)


def test_a_cpu_skips_empty_tiles(monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "cpu")
    pairs, codec, _, params = specimen(small())
    _, (batch,) = next(drnn.tree_batches(codec, pairs).packed())
    in_tiles = sum(not isinstance(schedule, Chains) for schedule in schedules(batch))  # Lanes have no empty tiles.
    assert primitives(*training_step(codec, params, pairs))["while"] == 2 * in_tiles > 0  # each with its gradient


def schedules(batch):
    sentences, forest = batch
    return sentences.forward, sentences.backward, forest.plan.ancestral, *forest.plan.fraternal


@pytest.mark.parametrize("parts", [1, 8])
def test_an_accelerator_fills_half_of_the_lanes_that_it_steps(parts, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    pairs = drnn.synthetic_pairs(300) * 10
    steps = drnn.tree_batches(drnn.TreeCodec.fit(pairs), pairs, size=1024).packed(parts=parts)
    own = schedules(max(steps, key=lambda step: step[0])[1][0])
    real, stepped = np.sum([schedule.lanes_used() for schedule in own], axis=0)
    assert stepped <= 2 * real


def test_packing_and_greedy_search_follow_the_tuning_unasked(monkeypatch):
    pairs, codec, model, params = specimen(small(), count=400)
    tiles, lanes = {}, {}
    for name in ("cpu", "accelerator"):
        monkeypatch.setenv("DRNN_TUNING", name)
        sentences, forest = codec.pack(pairs)
        tiles[name] = len(forest.plan.ancestral.bounds)

        def search(params, name=name, sentences=sentences):
            stepper = model.stepper(params, sentences)

            def outcomes(state, site):
                lanes[name] = len(site.tree)
                return stepper.outcomes(state, site)

            return drnn.greedy_trees(replace(stepper, outcomes=outcomes), max_nodes=9)

        jax.eval_shape(search, params)
    assert tiles["accelerator"] < tiles["cpu"]
    assert lanes == {"cpu": 50, "accelerator": 400}


def test_a_batch_reaches_a_device_as_one_array():
    pairs, codec, _, _ = specimen(small())
    batch = codec.pack(pairs)
    stacked = devices.StackedBatches.of([batch])
    assert len(stacked.rows) == 1
    assert_trees_all_equal(stacked.batch(0), batch, strict=True)


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/\n", {"memory.max": "2000\n"}, [2000]),
        ("0::/\n", {"memory.max": "max\n"}, []),
        ("0::/job/step\n", {"job/step/memory.max": "max\n", "job/memory.max": "3000\n"}, [3000]),
        ("5:cpu,cpuacct:/box\n4:memory:/box\n", {"memory/memory.limit_in_bytes": "4000\n"}, [4000]),
    ],
)
def test_a_containers_or_a_schedulers_memory_limit_is_found(tmp_path, membership, files, limits):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_control_group_limits(tmp_path)) == limits


def test_a_cpus_tiles_follow_the_devices_part_of_the_batch(monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "cpu")
    pairs = drnn.synthetic_pairs(100) * 6
    batches = drnn.tree_batches(drnn.TreeCodec.fit(pairs), pairs, size=256)
    assert [next(batches.packed(parts=parts))[1][0][1].plan.ancestral.width for parts in (1, 16)] == [128, 16]


@pytest.mark.parametrize("config", CONFIGS)
def test_a_bfloat16_step_multiplies_in_bfloat16_and_keeps_every_long_sum_in_float32(config):
    pairs, codec, _, params = specimen(config)
    step = training_step(codec, params, pairs, "bfloat16")
    assert bfloat16_sums(*step) == []
    products = [one for one in equations(*step) if one.primitive.name == "dot_general"]
    assert {operand.aval.dtype for one in products for operand in one.invars} == {jnp.dtype("bfloat16")}


def test_a_tables_bfloat16_gradient_is_right_when_one_row_gets_thousands_of_terms():
    codec, model, params = random_model(small(), pairs := random_pairs(0, 2) * 500)
    gradient, batch = jax.jit(jax.grad(lambda p, batch: model.apply(p, *batch).tree.sum())), codec.pack(pairs)
    exact, rounded = gradient(params, batch), gradient(optax.tree.cast(params, jnp.bfloat16), batch)
    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - np.float32(b)) / np.linalg.norm(a), exact, rounded)
    assert max(jax.tree.leaves(errors)) < 0.05


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_accelerators_training_step_lowers_for_cuda_and_tpu(precision, monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    pairs, codec, _, params = specimen(small())
    step, *arguments = training_step(codec, params, pairs, precision)
    for platform in ("cuda", "tpu"):
        program = jax.export.export(step, platforms=[platform])(*arguments).mlir_module()
        assert ("xbf16>" in program) == (precision == "bfloat16")
        assert "stablehlo.case" not in program


def test_an_export_holds_each_platforms_own_search(monkeypatch):
    _, codec, _, params = specimen(small())
    loops = {}
    for platform in ("cpu", "cuda", "tpu"):
        monkeypatch.setattr("drnn_jax.engines.jax.export.PLATFORMS", (platform,))
        exported = jax.export.deserialize(bytearray(drnn.Parser(codec, params, 9).export(sentences=16, length=16)))
        loops[platform] = exported.mlir_module().count("stablehlo.while")
    assert loops["cuda"] == loops["tpu"] == 2 < loops["cpu"]  # the encoder's scan, and the wavefront
