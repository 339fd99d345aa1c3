"""Loading from folders, and from a mock of the Hub's client. Nothing here uses the network."""

import hashlib
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock, call

import jax
import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.errors import InputError
from drnn_jax.nn.pretrained.model import load_pretrained
from drnn_jax.training.run_folder import open_run
from tests.text.tiny import write_tiny_encoder

hub = pytest.importorskip("huggingface_hub")
errors = pytest.importorskip("huggingface_hub.errors")
safetensors = pytest.importorskip("safetensors.numpy")

COMMIT = "0123456789" * 4


@pytest.fixture
def folder(tmp_path):
    return write_tiny_encoder(tmp_path / COMMIT)


@pytest.fixture(autouse=True)
def download(monkeypatch):
    monkeypatch.setattr(hub, "hf_hub_download", mock := Mock(side_effect=AssertionError("nothing is to be fetched")))
    return mock


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    safetensors.save_file(change({name: values.copy() for name, values in safetensors.load_file(path).items()}), path)


def test_a_task_prefix_and_old_names_load_alike(folder):
    def renamed(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    plain = load_pretrained(folder)
    edit_weights(folder, lambda weights: {renamed(name): weights[name] for name in weights} | {"cls.bias": np.ones(3)})
    old = load_pretrained(folder)
    jax.tree.map(np.testing.assert_array_equal, old.params, plain.params)
    assert old.revision != plain.revision


def test_three_files_are_fetched_from_one_commit(folder, download):
    download.side_effect = lambda name, file, revision: str(folder / file)
    encoder = load_pretrained("someone/model", "v1")
    assert (encoder.name, encoder.revision) == ("someone/model", COMMIT)
    first, *later = download.call_args_list
    assert first.kwargs == {"revision": "v1"} and all(call.kwargs == {"revision": COMMIT} for call in later)
    assert {call.args[1] for call in download.call_args_list} == {"config.json", "tokenizer.json", "model.safetensors"}


def test_no_weights_are_fetched_for_an_unsupported_model(folder, download):
    edit_json(folder / "config.json", model_type="gpt2")
    download.side_effect = lambda name, file, revision: str(folder / file)
    with pytest.raises(InputError, match="its model_type is 'gpt2'"):
        load_pretrained("someone/model")
    assert download.call_count == 1


def hub_error(name, status=None):
    """An error of the Hub's client, made without its constructor, whose arguments depend on the version."""
    kind = getattr(errors, name)
    error = kind.__new__(kind)
    error.__cause__ = OSError()
    error.__cause__.response = status and Mock(status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (hub_error("RepositoryNotFoundError"), "neither a folder nor a model"),
        (hub_error("HFValidationError"), "neither a folder nor a model"),
        (hub_error("GatedRepoError"), "gated model"),
        (hub_error("RevisionNotFoundError"), "has no revision 'v1'"),
        (hub_error("LocalEntryNotFoundError"), "cannot be reached"),
        (hub_error("LocalEntryNotFoundError", 503), "answered with status 503"),
        (hub_error("EntryNotFoundError"), "has no config.json"),
        (OSError("No space left on device"), "failed .No space left on device"),
    ],
)
def test_a_failed_download_names_its_cause(download, error, message):
    download.side_effect = error
    with pytest.raises(InputError, match=message):
        load_pretrained("someone/model", "v1")


@pytest.mark.parametrize(
    ("file", "message"),
    [("config.json", "no config.json"), ("tokenizer.json", "no tokenizer.json"), ("model.safetensors", "Pickled")],
)
def test_a_missing_or_damaged_file_is_named(folder, file, message):
    (folder / "pytorch_model.bin").write_bytes(b"never opened")
    for damaged in ((folder / file).read_bytes()[:-20], b"\xff", b"3"):
        (folder / file).write_bytes(damaged)
        with pytest.raises(InputError, match=f"{file}.* cannot be read"):
            load_pretrained(folder)
    (folder / file).unlink()
    with pytest.raises(InputError, match=message):
        load_pretrained(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config", {"model_type": "mpnet"}, "its model_type is 'mpnet'"),
        ("config", {"position_embedding_type": "alibi"}, "its position_embedding_type is 'alibi'"),
        ("config", {"is_decoder": True}, "its is_decoder is True"),
        ("config", {"hidden_act": "silu"}, "its activation is 'silu'"),
        ("config", {"hidden_size": None}, "gives None for hidden_size"),
        ("config", {"num_attention_heads": 3}, "heads do not divide"),
        ("config", {"num_hidden_layers": 2}, "no tensor encoder.layer.1"),
        ("config", {"intermediate_size": 7}, r"shape \(16, 8\), not floats of shape \(7, 8\)"),
        ("config", {"vocab_size": 5}, "the model has only 5"),
        ("config", {"max_position_embeddings": 2}, "no room for text"),
        ("tokenizer", {"post_processor": None}, "no special token"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(folder, file, changes, message):
    edit_json(folder / f"{file}.json", **changes)
    with pytest.raises(InputError, match=message):
        load_pretrained(folder)


def test_quantised_weights_and_a_folders_revision_are_refused(folder):
    with pytest.raises(InputError, match="has no revisions"):
        load_pretrained(folder, "v1")
    edit_weights(folder, lambda weights: {name: values.astype(np.int8) for name, values in weights.items()})
    with pytest.raises(InputError, match="is I8"):
        load_pretrained(folder)


@pytest.mark.parametrize("library", ["safetensors", "tokenizers", "huggingface_hub"])
def test_a_missing_library_names_the_extra(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf'needs {library}. Run pip install ".\[pretrained\]"'):
        load_pretrained("someone/model")


def test_importing_the_package_imports_no_optional_library():
    optional = {"safetensors", "tokenizers", "huggingface_hub", "transformers", "torch"}
    program = f"import sys, drnn_jax.nn.pretrained.model; assert not {optional} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])


def shard(folder):
    weights = safetensors.load_file(folder / "model.safetensors")
    shard_of = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file in set(shard_of.values()):
        safetensors.save_file({name: weights[name] for name in weights if shard_of[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "model.safetensors").unlink()


def test_sharded_weights_load_alike_and_a_missing_shard_is_named(folder):
    whole = load_pretrained(folder)
    assert whole.revision == "sha256:" + hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    shard(folder)
    jax.tree.map(np.testing.assert_array_equal, load_pretrained(folder).params, whole.params)
    (folder / "model-1.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model-1\.safetensors"):
        load_pretrained(folder)
    edit_json(folder / "model.safetensors.index.json", weight_map={"a": "../other.safetensors"})
    with pytest.raises(InputError, match="own folder"):
        load_pretrained(folder)


def test_a_setting_that_is_null_has_its_default(folder):
    edit_json(folder / "config.json", model_type="roberta", pad_token_id=None, layer_norm_eps=None, hidden_act=None)
    architecture = load_pretrained(folder).architecture
    assert (architecture.positions, architecture.epsilon, architecture.activation) == (30, 1e-12, "gelu")


def test_a_revision_may_follow_the_name(folder, download):
    download.side_effect = lambda name, file, revision: str(folder / file)
    assert load_pretrained("someone/model@v1").name == "someone/model"
    assert download.call_args_list[0] == call("someone/model", "config.json", revision="v1")


@pytest.mark.parametrize("family", ["trees", "json", "reordering"])
def test_a_run_resumes_at_its_own_commit_when_the_hub_has_a_newer_one(folder, tmp_path, download, monkeypatch, family):
    def open_folder(*_, folder, description, **__):
        """Stand in for training: open the run, and leave the trace of a checkpoint."""
        with open_run(folder, description, 1, False):
            (folder / "checkpoints/1").mkdir(parents=True, exist_ok=True)
        revisions.append(description["pretrained"]["revision"])

    for module in ("fit_parser", "train_reorderer"):
        monkeypatch.setattr(f"drnn_jax.training.recipes.{module}.run_training", open_folder)
    train = {
        "trees": partial(drnn.train_parser, [("call me", drnn.Tree.node("call"))]),
        "json": partial(drnn.train_json, [("call me", {"name": "me"})]),
        "reordering": partial(drnn.train_reorderer, drnn.synthetic_parses(2)),
    }[family]
    revisions = []
    for newest in (folder, write_tiny_encoder(tmp_path / ("f" * 40), width=4)):
        download.side_effect = lambda name, file, revision, head=newest.name: str(tmp_path / (revision or head) / file)
        train(encoder="someone/model", folder=tmp_path / "model")
    assert revisions == [COMMIT, COMMIT]
