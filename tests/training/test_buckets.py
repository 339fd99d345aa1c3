"""Model folders in a bucket, which here is a dictionary. Nothing in this file can open a connection."""

import io
import json
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from etils.epath import backend, gpath
from fsspec import AbstractFileSystem

import drnn_jax as drnn
from drnn_jax import InputError, Job
from drnn_jax.cli.main import main
from drnn_jax.store.folder import folder_path, read_folder
from drnn_jax.store.migration import checkpoint_steps
from drnn_jax.training.run_folder import add_file, open_run
from tests.promises.archives import saved_models
from tests.promises.make_archive import UNFINISHED
from tests.promises.test_saved_models import assert_predicts_as_expected
from tests.training.toy import evaluate, train

RUN = "gs://mock/run"


class Bucket(AbstractFileSystem):
    """Whole files by name, and no more: it has no folders, and can neither append nor rename."""

    protocol = ("gs", "s3")
    cachable = False

    def __init__(self):
        super().__init__()
        self.files = {}
        self.history = []  # the files after each change

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        files = dict(self.files)
        inside = {name[len(path) + 1 :].split("/")[0] for name in files if name.startswith(f"{path}/")}
        names = [path] if path in files else [f"{path}/{name}" for name in sorted(inside)]
        if not names:
            raise FileNotFoundError(path)
        return [self.info(name) for name in names] if detail else names

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if path not in self.files:
            self.ls(path, detail=False)
        return {"name": path, "size": 0, "type": "file" if path in self.files else "directory"}

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            return io.BytesIO(self.files[self.info(path)["name"]])
        assert mode == "wb"
        bucket = self

        class Upload(io.BytesIO):
            def __exit__(self, *_):
                bucket.files[path] = self.getvalue()
                bucket.history.append(dict(bucket.files))

        return Upload()

    def _rm(self, path):
        del self.files[path]
        self.history.append(dict(self.files))

    def add_folder(self, folder, name="mock/run"):
        for file in filter(Path.is_file, folder.rglob("*")):
            self.files[f"{name}/{file.relative_to(folder)}"] = file.read_bytes()


@pytest.fixture(autouse=True)
def bucket(monkeypatch, tmp_path):
    mock = Bucket()
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: mock)
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(socket, "getaddrinfo", pytest.fail)
    monkeypatch.setattr(socket.socket, "connect", pytest.fail)
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    yield mock
    assert not os.listdir(tmp_path / "cwd"), "a URL was taken for a local path"


def weights(folder=RUN):
    return read_folder(folder)[1]["weights"].tolist()


@pytest.mark.parametrize("folder", [RUN, Path("s3://mock/run")])
def test_a_run_stops_resumes_and_keeps_its_metrics_and_two_checkpoints(bucket, folder):
    job = Job(tensorboard=True)
    with pytest.raises(SystemExit):
        train(folder=folder, job=job, evaluate=lambda params: os.kill(os.getpid(), signal.SIGTERM) or evaluate(params))
    assert train(folder=folder, job=job).tolist() == train().tolist() == weights(folder)
    assert [json.loads(line)["epoch"] for line in bucket.files["mock/run/metrics.jsonl"].splitlines()] == [1, 2, 3]
    assert len(bucket.ls("mock/run/checkpoints")) == len(bucket.ls("mock/run/tensorboard")) == 2


def test_a_kill_at_any_moment_of_a_save_or_an_overwrite_leaves_a_whole_model_and_whole_checkpoints(bucket):
    old = train(1, folder=RUN).tolist()
    first_run = len(bucket.history)
    replace = {"rate": 0.01, "description": "new", "job": Job(overwrite=True), "folder": RUN}
    new = train(1, **replace).tolist()
    moments = list(bucket.history)
    final_names = {name.split("/")[2] for name in bucket.files}

    models = []
    for files in moments[first_run:]:
        bucket.files = dict(files)
        models.append(weights())
    switch = models.index(new)
    assert models == [old] * switch + [new] * (len(models) - switch)

    for files in moments[:first_run]:
        bucket.files = dict(files)
        for step in checkpoint_steps(folder_path(RUN)):
            assert all(name in files for name in moments[first_run - 1] if f"/checkpoints/{step}/" in name)

    for files in [moments[first_run // 2], *moments[first_run + switch - 1 :: len(models) // 5]]:
        bucket.files = dict(files)
        assert train(1, **replace).tolist() == new == weights()
        assert {name.split("/")[2] for name in bucket.files} - {".replacement"} == final_names


def test_a_damaged_checkpoint_is_set_aside(bucket):
    train(2, folder=RUN)
    newest = checkpoint_steps(folder_path(RUN))[0]
    for name in bucket.files:
        if f"checkpoints/{newest}/training/" in name:
            bucket.files[name] = b"damaged"
    np.testing.assert_array_equal(train(3, folder=RUN), train(3))
    assert bucket.isdir(f"mock/run/checkpoints/{newest}.damaged")


def test_other_files_are_refused_and_only_the_later_of_two_jobs_saves(bucket):
    bucket.files["mock/notes/a.txt"] = b""
    with pytest.raises(InputError, match=r"^gs://mock/notes: .*no model folder"):
        train(1, folder="gs://mock/notes")
    with open_run(folder_path(RUN), {}, 1, False) as earlier:
        train(1, folder=RUN)
        with pytest.raises(InputError, match="another job has begun"):
            earlier.save(99, None)


def test_a_bucket_that_fails_a_missing_driver_and_an_unknown_url_are_named(bucket, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("quota exceeded")

    def without_driver(name):
        raise ImportError("no gcsfs")

    with pytest.raises(InputError, match=r"could not be written \(quota exceeded\)"):
        train(1, folder=RUN, callback=lambda _: monkeypatch.setattr(Bucket, "_open", writes_fail(Bucket._open, fail)))
    with pytest.raises(InputError, match=r"^gs://mock/none: there is no such model"):
        drnn.load("gs://mock/none")
    with pytest.raises(InputError, match=r"^mock://run: this kind of URL"):
        drnn.load("mock://run")
    monkeypatch.setattr(bucket, "exists", fail)
    with pytest.raises(InputError, match=r"cannot be reached \(quota exceeded\)"):
        drnn.load(RUN)
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", without_driver)
    with pytest.raises(InputError, match="pip install"):
        drnn.load(RUN)


def writes_fail(opens, fail):
    return lambda self, path, mode, **_: opens(self, path, mode) if mode == "rb" else fail()


@pytest.mark.parametrize(("version", "name"), [(1, "json"), (2, "json"), (2, "pretrained"), (1, "gru")])
def test_a_model_loads_from_a_bucket_and_saves_to_one(bucket, version, name):
    bucket.add_folder(saved_models(version) / name)
    drnn.load(RUN).save("gs://mock/copy")
    local = drnn.load(saved_models(version) / name)
    copy = drnn.load("gs://mock/copy")
    assert copy.describe() == local.describe()
    assert copy.describe().files == local.describe().files


def test_a_json_models_calibration_can_be_added(bucket):
    add_file(folder_path(RUN) / "calibration.json", b"{}")
    assert bucket.files == {"mock/run/calibration.json": b"{}"}


@pytest.mark.slow
def test_a_run_of_format_1_that_is_copied_to_a_bucket_resumes_and_the_command_line_predicts(bucket, tmp_path, capsys):
    old = saved_models(1, "unfinished") / "trees"
    bucket.add_folder(old)
    UNFINISHED["trees"](folder=RUN)
    assert_predicts_as_expected(drnn.load(RUN), old)
    (tmp_path / "requests.txt").write_text("call Ada\n")
    main(["tree", "predict", RUN, str(tmp_path / "requests.txt")])
    assert "(" in capsys.readouterr().out
