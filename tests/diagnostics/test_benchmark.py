"""`drnn benchmark` and its timing, under a clock that the tests control or with no claim about speed."""

import json
from collections import Counter
from shutil import copytree
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from drnn_jax import InputError, synthetic_parses, untrained_reorderer
from drnn_jax.cli.main import main
from drnn_jax.diagnostics import benchmark, timing
from drnn_jax.diagnostics.benchmark import run_benchmark
from drnn_jax.diagnostics.data import atis_like_pairs
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.formats.conllu import format_parse
from tests.promises.archives import saved_models

MODELS = saved_models(1)
FIGURES = [f"{name}_per_second" for name in ("train", "greedy", "beam", "packed")] + ["latency_ms", "compile_seconds"]
PAIRS = [pair for pair in synthetic_parses(30) if len(pair[0]) < 9]


@pytest.fixture
def work(monkeypatch):
    """Make work that advances a fake clock by each of some durations in turn, and by the last one after that."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def make(amount, *durations):
        waiting = iter(durations)

        def work():
            clock.now += next(waiting, durations[-1])
            return amount

        return work

    return make


def test_a_rate_leaves_out_the_first_call_and_a_ratio_compares_within_rounds(work):
    rates = timing.measure_rates({"a": work(12, 100, 1, 2, 3), "b": work(1, 100, 0.25)}, seconds=1, repeats=3)
    assert rates["a"] == (6, 4, 12, (12, 6, 4))
    assert timing.ratio(rates["a"], rates["b"]).samples == (3, 1.5, 1)


def test_compile_time_is_what_the_first_call_takes_beyond_the_second(work):
    assert timing.compile_seconds(work(1, 7, 2)) == 5


def test_generated_data_has_the_shape_of_atis_and_each_sentence_has_one_tree():
    pairs = atis_like_pairs()
    shapes = [
        (len(words), len(tree), max(tree.depths()) + 1, max(Counter(tree.parents).values())) for words, tree in pairs
    ]
    np.testing.assert_allclose(np.mean(shapes, axis=0), [10.6, 15.5, 4.4, 4.0], rtol=0.05)
    words, labels = {word for words, _ in pairs for word in words}, {x for _, tree in pairs for x in tree.labels}
    np.testing.assert_allclose([len(words), len(labels)], [433, 164], rtol=0.05)
    assert len({(tuple(words), tree) for words, tree in pairs}) == len({tuple(words) for words, _ in pairs})


@pytest.mark.slow
def test_a_sweep_names_its_best_setting_survives_a_full_device_and_leaves_the_model_alone(monkeypatch):
    model = untrained_reorderer(jax.random.key(0), [parse for parse, _ in PAIRS], model="base", state_size=4)
    before, run = jax.tree.map(np.array, model.params), TrainingSteps.run

    def run_or_fill_memory(self, transferred):
        transferred = list(transferred)
        if max(examples for examples, _ in transferred) > 40:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(self, transferred)

    monkeypatch.setattr(TrainingSteps, "run", run_or_fill_memory)
    report = run_benchmark(model, PAIRS, batch=[100, 8], precision=["float32", "bfloat16"], beam=1, seconds=0)
    fitting, full = report["settings"][:2], report["settings"][2:]
    assert full == [{"batch": 100, "precision": name, "out_of_memory": True} for name in ("float32", "bfloat16")]
    best = max(fitting, key=lambda setting: setting["train_per_second"])
    assert report["best"] == {"batch": 8, "precision": best["precision"]}
    assert report["train_per_second"] == best["train_per_second"]
    jax.tree.map(np.testing.assert_array_equal, model.params, before)


def test_programs_are_compiled_afresh_and_the_cache_is_restored(tmp_path):
    def compile_one():
        jax.jit(lambda x: x + 1)(np.float32(1))
        return len(list(tmp_path.iterdir()))

    settings = {
        "jax_enable_compilation_cache": True,
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        with benchmark._empty_compilation_caches():
            assert compile_one() == 0
        assert compile_one() > 0
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        benchmark.compilation_cache.reset_cache()


@pytest.mark.slow
def test_the_command_times_a_saved_tree_model_and_changes_no_file(tmp_path, capsys):
    model = copytree(MODELS / "trees", tmp_path / "model")
    (tmp_path / "trees").write_text("(f a b)\n(g b)\n")
    (tmp_path / "sentences").write_text("a b\nb\n")
    files = {path: path.read_bytes() for path in model.rglob("*") if path.is_file()}
    data = [str(tmp_path / "trees"), "--source", str(tmp_path / "sentences")]
    main(["benchmark", str(model), *data, "--batch", "4", "--beam", "2", "--seconds", "0", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["unit"], report["examples"], report["beam"], report["best"]["batch"]) == ("trees", 2, 2, 4)
    assert all(0 < report[name] < np.inf for name in FIGURES)
    assert {path: path.read_bytes() for path in model.rglob("*") if path.is_file()} == files


@pytest.mark.slow
def test_the_command_times_a_saved_reorderer(tmp_path, capsys):
    (tmp_path / "parses").write_text("".join(format_parse(parse) for parse, _ in PAIRS))
    links = (" ".join(f"{word}-{place}" for place, word in enumerate(order)) for _, order in PAIRS)
    (tmp_path / "links").write_text("\n".join(links))
    data = [str(tmp_path / "parses"), "--alignments", str(tmp_path / "links")]
    parses = [parse for parse, _ in PAIRS]
    untrained_reorderer(jax.random.key(0), parses, model="base", state_size=4).save(tmp_path / "model")
    main(["benchmark", str(tmp_path / "model"), *data, "--batch", "4", "--seconds", "0"])
    out = capsys.readouterr().out
    assert "sentences/s" in out
    assert "beam 4" in out
    assert out.endswith("Training is fastest with --batch 4 --precision float32.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MODELS / "trees"], "MODEL needs DATA"),
        (["--source", "sentences"], "Give MODEL and DATA too"),
        ([MODELS / "gru", "parses"], "--alignments FILE"),
        ([MODELS / "trees", "trees", "--alignments", "links"], "Leave --alignments out"),
        (["--batch", "0"], "--batch is 0"),
        (["--beam", "0"], "--beam is 0"),
        (["--seconds", "nan"], "--seconds is nan"),
    ],
)
def test_bad_arguments_exit_with_a_remedy(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["benchmark", *map(str, arguments)])
    assert message in capsys.readouterr().err


def test_data_needs_its_model():
    with pytest.raises(InputError, match="go together"):
        run_benchmark(pairs=PAIRS)
