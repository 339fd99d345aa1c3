"""Which engine answers, and what a process that only searches does without."""

import json
import logging
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import drnn_jax as drnn
from drnn_jax import InputError, hardware
from drnn_jax.data.tree_config import Search
from drnn_jax.engines.interface import TreeQuery
from drnn_jax.engines.native import library
from drnn_jax.predict.engines import TreeEngines
from tests.promises.archives import saved_models

SAVED = saved_models(2)
HEAVY = ["jax", "jaxlib", "jaxtyping", "flax", "optax", "orbax", "platformdirs", "rich", "sacrebleu"]


@pytest.fixture(scope="module")
def parser():
    return drnn.load(SAVED / "trees")


def chosen(parser, wanted=None, sentences=1, search=None, **config):
    spec = replace(parser.codec.spec, config=replace(parser.codec.config, **config))
    engine = TreeEngines(spec, parser.params, wanted).for_search(TreeQuery(search or Search(), 9), sentences)
    return type(engine).__name__.removesuffix("TreeEngine").lower()


def run_python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], input="call Ada\n", capture_output=True, text=True)


@pytest.mark.native
def test_the_native_engine_runs_what_it_covers_and_jax_the_rest(parser):
    assert chosen(parser) == chosen(parser, search=Search(beam=3)) == "native"
    assert chosen(parser, "jax") == chosen(parser, search=Search(samples=1)) == chosen(parser, ensemble=2) == "jax"


@pytest.mark.native
def test_only_a_large_call_goes_to_an_accelerator_and_never_after_a_fork(parser, monkeypatch):
    monkeypatch.setattr("drnn_jax.predict.engines.has_accelerator", lambda: True)
    assert chosen(parser, sentences=4096) == "jax"
    assert chosen(parser, sentences=100) == chosen(parser, "native", sentences=4096) == "native"
    monkeypatch.setattr("drnn_jax.runtime._forked_after_start", True)
    assert chosen(parser, sentences=4096) == "native"


@pytest.mark.parametrize(("installed", "expected"), [((), False), (("jax_plugins",), True), (("libtpu",), True)])
def test_jax_is_asked_for_an_accelerator_only_if_a_plugin_is_installed(installed, expected, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(hardware, "find_spec", lambda name: name in installed)
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    assert hardware.has_accelerator.__wrapped__() is expected


@pytest.fixture
def unloaded_library(monkeypatch):
    """The module that finds the library, with nothing remembered before or after the test."""
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)
    remembering = [library.load_library, library.native_status, library.is_usable]
    for function in remembering:
        function.cache_clear()
    yield library
    for function in remembering:
        function.cache_clear()


def test_without_the_library_jax_answers_quietly_and_asking_for_native_says_why(
    parser, unloaded_library, monkeypatch, caplog
):
    monkeypatch.setattr(unloaded_library, "library_path", lambda: None)
    assert chosen(parser) == "jax"
    assert not caplog.records
    with pytest.raises(InputError, match="trees: the native engine was not built"):
        drnn.load(SAVED / "trees", engine="native")


@pytest.mark.native
def test_a_stale_library_gets_one_warning_once_it_would_have_searched(parser, unloaded_library, monkeypatch, caplog):
    monkeypatch.setattr(unloaded_library, "source_checksum", lambda: 0)
    assert chosen(parser, "jax") == chosen(parser, search=Search(samples=1)) == chosen(parser, ensemble=2) == "jax"
    assert not caplog.records
    assert chosen(parser) == chosen(parser) == "jax"
    (warning,) = caplog.messages
    assert "other sources. Install drnn-jax again" in warning


@pytest.mark.native
def test_asking_for_native_where_it_cannot_serve_says_why():
    for name in ("trees", "json"):
        with pytest.raises(InputError, match="does not cover sampling"):
            drnn.load(SAVED / name, engine="native").predict(["call Ada"], samples=1)
    with pytest.raises(InputError, match="does not cover the reordering models"):
        drnn.load(SAVED / "context", engine="native")
    with pytest.raises(InputError, match="Choose one of native, jax"):
        drnn.load(SAVED / "trees", engine="fast")


def test_a_json_model_that_its_folder_narrows_keeps_the_named_engine(tmp_path):
    drnn.load(SAVED / "json").with_schema({"properties": {"action": {"const": "write"}}}).save(tmp_path)
    model = drnn.load(tmp_path, engine="jax")
    assert model.masks
    assert model.parser.engine == model.searcher.engine == "jax"


def test_a_parser_that_has_searched_can_be_pickled(parser):
    trees = parser.predict(["call Ada"], beam=2)
    assert pickle.loads(pickle.dumps(parser)).predict(["call Ada"], beam=2) == trees


SERVE = """
import multiprocessing, sys
import drnn_jax as drnn
from drnn_jax.cli.main import main

for folder in sys.argv[2:]:
    main(["tree", "predict", folder, sys.argv[1]])
model = drnn.load(folder)
answer = lambda: model.predict(["Please call Zoë!"] * 3000)
before = answer()
worker = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(answer() != before))
worker.start()
worker.join()
assert worker.exitcode == 0
print(*sys.modules)
"""


@pytest.mark.native
def test_predicting_imports_nothing_heavy_and_works_after_a_fork(tmp_path):
    (tmp_path / "input.txt").write_text("call Ada\n")
    done = run_python(SERVE, tmp_path / "input.txt", SAVED / "trees", SAVED / "json")
    assert done.returncode == 0, done.stderr
    tree, record, modules = done.stdout.splitlines()
    assert tree == "(call Ada)"
    assert json.loads(record)["source"] == "call Ada"
    assert not {*HEAVY, "filelock"} & set(modules.split())


WITHOUT_JAX = f"""
import sys

class Missing:
    def find_spec(name, path, target=None):
        return None if name in {HEAVY} else finder.find_spec(name, path, target)

finder = next(finder for finder in sys.meta_path if getattr(finder, "__name__", "") == "PathFinder")
sys.meta_path[sys.meta_path.index(finder)] = Missing
import drnn_jax as drnn
from drnn_jax.cli.main import main

drnn.tune_process()
parser = drnn.load(sys.argv[1] + "/trees")
for attempt in [
    lambda: drnn.train_parser,
    lambda: drnn.TreeModel,
    lambda: parser.predict(["a"], samples=1),
    lambda: parser.likelihood([("a", drnn.Tree.node("call"))]),
    lambda: parser.export(),
    lambda: parser.codec.pack_sentences(["a"]),
    lambda: drnn.load(sys.argv[1] + "/pretrained").predict(["a"]),
    lambda: drnn.load(sys.argv[1] + "/context").module,
    lambda: main(["check"]),
    lambda: main(["tree", "predict", sys.argv[1] + "/trees", "--engine", "jax"]),
]:
    try:
        attempt()
    except (drnn.InputError, SystemExit) as error:
        print(error, file=sys.stderr)
"""


def test_without_jax_whatever_needs_it_says_what_to_do():
    done = run_python(WITHOUT_JAX, SAVED)
    assert (done.returncode, done.stderr.count("and then install drnn-jax")) == (0, 10), done.stderr
