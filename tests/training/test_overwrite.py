"""Under `overwrite`, a folder holds the old model until the new one is whole."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from drnn_jax import InputError, Job, load, parse_tree, train_parser
from drnn_jax.store.folder import Description, read_folder
from tests.promises.archives import saved_models
from tests.training.toy import evaluate, train

NEW = {"epochs": 2, "rate": 0.01, "description": "new", "job": Job(overwrite=True)}
FILES = [".lock", "checkpoints", "metrics.jsonl", "model.json", "model.safetensors", "notes.txt"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    train(1, folder=folder)
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


def weights(folder):
    return read_folder(folder)[1]["weights"].tolist()


def stop(params):
    os.kill(os.getpid(), signal.SIGTERM)
    return evaluate(params)


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_stopped_run_leaves_the_old_model_and_resumes(folder, trained, overwrite):
    with pytest.raises(SystemExit):
        train(folder=folder, evaluate=stop, **NEW)
    assert weights(folder) == weights(trained)
    assert (folder / "metrics.jsonl").read_text() == (trained / "metrics.jsonl").read_text()

    evaluated = []
    train(
        folder=folder,
        evaluate=lambda params: evaluated.append(1) or evaluate(params),
        **NEW | {"job": Job(overwrite=overwrite)},
    )
    assert len(evaluated) == 1
    assert weights(folder) == train(**NEW).tolist()
    assert len((folder / "metrics.jsonl").read_text().splitlines()) == 2
    assert sorted(path.name for path in folder.iterdir()) == FILES


def test_a_run_that_diverges_leaves_the_old_model_and_does_not_block_the_next(folder, trained):
    with pytest.raises(InputError, match="The earlier model is kept"):
        train(folder=folder, **NEW | {"rate": 1e12, "description": "wild"})
    assert weights(folder) == weights(trained)
    assert train(folder=folder, **NEW).tolist() == weights(folder) != weights(trained)


def test_the_files_of_a_run_arrive_with_its_model(folder):
    (folder / "schema.json").write_text("old")
    new = NEW | {"description": Description({"family": "new"}, {"schema.json": b"new", "encoder/fixed": b"new"})}
    with pytest.raises(SystemExit):
        train(folder=folder, evaluate=stop, **new)
    assert (folder / "schema.json").read_text() == "old"
    train(folder=folder, **new)
    assert (folder / "schema.json").read_text() == (folder / "encoder/fixed").read_text() == "new"


def test_a_kill_at_any_moment_of_the_exchange_leaves_a_whole_model(folder, tmp_path, monkeypatch):
    moments = []

    def with_snapshot(function):
        def call(source, *arguments):
            result = function(source, *arguments)
            if Path(source).is_relative_to(folder) and {".incoming", ".replaced"} & set(os.listdir(folder)):
                moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
            return result

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", with_snapshot(Path.rename))
        patch.setattr(Path, "replace", with_snapshot(Path.replace))
        new = train(folder=folder, **NEW).tolist()
    assert len(moments) > 6
    for moment in moments[:: len(moments) // 6] + moments[-2:]:
        assert weights(moment) == new
        assert train(folder=moment, evaluate=pytest.fail, **NEW).tolist() == new
        assert sorted(path.name for path in moment.iterdir()) == FILES


@pytest.mark.slow
def test_a_model_that_replaces_its_own_initial_model_resumes_from_it(tmp_path, monkeypatch):
    folder = shutil.copytree(saved_models(1) / "trees", tmp_path / "model")
    pairs = [("ring Ada", parse_tree("(dial Ada)"))] * 8
    options = {"init": folder, "folder": folder, "epochs": 9, "batch": 4, "job": Job(overwrite=True)}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("drnn_jax.training.report.Reporter.step", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        patch.setattr("drnn_jax.training.report.Reporter.epoch", lambda *_, **__: None)
        train_parser(pairs, **options)
    assert "dial" not in load(folder).codec.labels
    train_parser(pairs, **options)
    assert "dial" in load(folder).codec.labels
    assert len((folder / "metrics.jsonl").read_text().splitlines()) < 9
