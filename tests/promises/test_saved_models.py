"""Models that released versions saved still open and resume, and predict what they did."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import chex
import jax
import pytest

import drnn_jax as drnn
from drnn_jax.nn.decoder.readout import Readout
from drnn_jax.store.folder import FORMAT_VERSION, read_folder
from tests.promises.archives import archive, saved_models
from tests.promises.make_archive import GERMAN_REQUESTS, UNFINISHED, predictions

VERSIONS = range(1, FORMAT_VERSION + 1)


def each_folder(kind):
    folders = [folder for version in VERSIONS for folder in sorted(saved_models(version, kind).iterdir())]
    return pytest.mark.parametrize("folder", folders, ids=lambda path: f"{path.parts[-3]}-{path.name}")


def assert_predicts_as_expected(model, folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = predictions(model)
    assert found["results"] == expected["results"]
    assert found["scores"] == pytest.approx(expected["scores"], abs=1e-3)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@each_folder("finished")
def test_a_saved_model_predicts_what_it_did_and_its_folder_stays_as_it_was(folder):
    before = contents(folder)
    assert_predicts_as_expected(drnn.load(folder), folder)
    assert_predicts_as_expected(drnn.load(folder, engine="jax"), folder)
    assert contents(folder) == before


def test_a_saved_model_keeps_the_numbers_of_its_language():
    answers = drnn.load(saved_models(2) / "german").predict(GERMAN_REQUESTS)
    assert [answer["amount"] for answer in answers] == [21, 1200, 7]


@each_folder("unfinished")
@pytest.mark.slow
def test_an_unfinished_run_resumes_and_ends_where_it_would_have(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    UNFINISHED[folder.name](folder=copy)
    shutil.rmtree(copy / "checkpoints")
    assert_predicts_as_expected(drnn.load(copy), folder)
    assert json.loads((copy / "metrics.jsonl").read_text().splitlines()[0])["epoch"] > 1
    UNFINISHED[folder.name](folder=copy)  # The folder is still taken for the same run.


@pytest.mark.parametrize("name", ["json", "pretrained", "context"])
def test_saving_an_old_model_upgrades_it_whole(name, tmp_path):
    old = saved_models(1) / name
    model = drnn.load(old)
    model.save(tmp_path)
    description, params = read_folder(tmp_path)
    assert description["format_version"] == FORMAT_VERSION
    assert not (tmp_path / "checkpoints").exists()
    chex.assert_trees_all_equal(params, read_folder(old)[1], strict=True)
    upgraded = drnn.load(tmp_path)
    assert upgraded.describe() == model.describe()
    assert upgraded.describe().files == model.describe().files
    if name == "json":
        assert upgraded.calibrations.keys() == {"greedy", "beam"}


WITHOUT_JAX = """
import sys
sys.modules.update(dict.fromkeys(["jax", "flax", "orbax", "tensorstore"]))
from drnn_jax.store.folder import Description, read_folder, save_model
save_model(sys.argv[3], Description({}), read_folder(sys.argv[2])[1])
read_folder(sys.argv[1])
"""


def test_only_format_1_needs_jax_and_orbax_and_it_says_so(tmp_path):
    command = [sys.executable, "-c", WITHOUT_JAX, saved_models(1) / "trees", saved_models(2) / "trees", tmp_path]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert re.search(r"InputError: .* only Orbax can read\. Run pip install", errors), errors
    assert (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("version", VERSIONS)
def test_every_format_has_a_model_of_each_family_and_nothing_of_the_machine_that_made_it(version):
    descriptions = [json.loads(path.read_text()) for path in saved_models(version).glob("*/model.json")]
    assert {description["family"] for description in descriptions} == {"trees", "json", "reordering"}
    assert {description["format_version"] for description in descriptions} == {version}
    with zipfile.ZipFile(archive(version)) as packed:
        assert not [name for name in packed.namelist() if re.search(rb"/(home|tmp|Users|var)/", packed.read(name))]


@pytest.mark.parametrize(
    ("words", "labels", "rank"), [(1024, 1024, 1024), (1025, 1024, 64), (2, 2048, 2048), (2, 2049, 64)]
)
def test_the_lexicon_is_factored_at_the_sizes_that_saved_models_assume(words, labels, rank):
    lexicon = Readout(labels, words, drnn.TreeConfig()).init_with_output
    table = jax.eval_shape(lambda: lexicon(jax.random.key(0), method=lambda readout: readout.lexicon))[0]
    assert table.shape == (words, rank)
