import errno
import fcntl
import itertools
import json
import logging
import os
import shutil
import signal
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import chex
import jax
import numpy as np
import optax
import pytest
from safetensors.numpy import save_file

from drnn_jax import Batches, InputError, Job, fit
from drnn_jax.hardware import CPU
from drnn_jax.store import folder as store
from drnn_jax.store.folder import Description, folder_path, read_folder
from drnn_jax.store.migration import checkpoint_steps
from drnn_jax.training import checkpoints, loop, placement, report, saver
from drnn_jax.training.feeds import StepInfo
from drnn_jax.training.run_folder import open_run
from tests.promises.archives import saved_models
from tests.training.toy import evaluate, loss, pack, train


@pytest.fixture(autouse=True)
def logs(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "drnn_jax")


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_training_learns_and_saves_what_it_returns(tmp_path):
    weights = train(epochs=8, folder=tmp_path, job=Job(tensorboard=True, profile=tmp_path / "trace"))
    np.testing.assert_allclose(weights, [1, -2, 3], atol=0.6)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)
    assert [line["epoch"] for line in metrics(tmp_path)] == list(range(1, 9))
    assert list(tmp_path.glob("tensorboard/events*"))
    assert list(tmp_path.glob("trace/**/*.xplane.pb"))


def test_accumulation_changes_nothing_and_bfloat16_little():
    np.testing.assert_allclose(train(job=Job(accumulate=3)), train(), rtol=1e-5)
    np.testing.assert_allclose(train(job=Job(precision="bfloat16")), train(), rtol=0.05)


def test_patience_stops_early_with_the_best_parameters(tmp_path):
    seen, scores = [], iter([1, 3, 2, 2, 9])
    weights = train(9, folder=tmp_path, patience=2, evaluate=lambda p: seen.append(p) or {"score": next(scores)})
    assert len(seen) == 4
    np.testing.assert_array_equal(weights, seen[1]["weights"])


@pytest.mark.parametrize(("scores", "best"), [([1, 1, 1], 2), ([9, np.nan, 1], 0), ([np.nan, np.nan], 1)])
def test_neither_a_tie_nor_a_nan_is_a_better_score(scores, best):
    seen = []
    weights = train(9, patience=2, evaluate=lambda p: seen.append(p) or {"score": scores[len(seen) - 1]})
    assert len(seen) == len(scores)
    np.testing.assert_array_equal(weights, seen[best]["weights"])


def test_without_evaluation_the_last_parameters_win_and_patience_only_warns(tmp_path, caplog):
    train(1, folder=tmp_path, evaluate=evaluate, patience=1)
    weights = train(4, folder=tmp_path, evaluate=None, patience=1)
    np.testing.assert_array_equal(weights, train(4, evaluate=None))
    assert caplog.text.count("will not stop early") == 1
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)


def test_a_signal_during_the_last_evaluation_is_obeyed_once_the_model_is_saved(tmp_path):
    with pytest.raises(SystemExit):
        train(1, folder=tmp_path, evaluate=lambda params: os.kill(os.getpid(), signal.SIGTERM) or evaluate(params))
    np.testing.assert_array_equal(train(1, folder=tmp_path, evaluate=pytest.fail), train(1))


@pytest.mark.parametrize(
    ("own_loss", "message"),
    [(lambda w, *_: (w.sum() ** 0.5, 1), "stopped being a number"), (lambda w, *_: w.sum(), "two numbers")],
)
def test_an_infinite_last_gradient_and_a_loss_without_its_count_are_refused(own_loss, message):
    one_step = Batches(pack, totals={"size": np.ones(8, int)}, size=8, epochs=1)
    with pytest.raises(InputError, match=message):
        fit(np.zeros(3, np.float32), own_loss, one_step, optax.sgd(0.1))


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_and_the_same_call_ends_where_an_undisturbed_one_does(tmp_path, number, ending, caplog):
    with pytest.raises(ending):
        train(folder=tmp_path, evaluate=lambda params: os.kill(os.getpid(), number) or evaluate(params))
    read_folder(tmp_path)
    assert "training has not finished" in caplog.text
    np.testing.assert_array_equal(train(folder=tmp_path), train())
    assert "resuming at step" in caplog.text
    assert [line["epoch"] for line in metrics(tmp_path)] == [1, 2, 3]


def test_a_finished_run_is_left_alone_until_it_is_given_more_epochs(tmp_path):
    first = train(2, folder=tmp_path)
    np.testing.assert_array_equal(train(2, folder=tmp_path, evaluate=pytest.fail), first)
    assert evaluate({"weights": train(4, folder=tmp_path)})["score"] > evaluate({"weights": first})["score"]
    with pytest.raises(InputError, match="`epochs` was 4"):
        train(3, folder=tmp_path)


def test_a_different_run_is_named_and_replaced_only_when_asked(tmp_path):
    first = train(1, folder=tmp_path, description=Description({"config": {"state_size": 8}, "data": {"training": "a"}}))
    changes = {"`state_size` was 8 and is now 9": (9, "a"), "training data was not the same": (8, "b")}
    for message, (size, data) in changes.items():
        description = Description({"config": {"state_size": size}, "data": {"training": data}})
        with pytest.raises(InputError, match=message):
            train(1, folder=tmp_path, description=description)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], first)
    train(1, rate=0.01, folder=tmp_path, description=description, job=Job(overwrite=True))
    assert not np.array_equal(read_folder(tmp_path)[1]["weights"], first)


def test_a_folder_of_other_files_and_a_folder_in_use_are_refused(tmp_path):
    with open_run(tmp_path / "busy", {}, 1, False), pytest.raises(InputError, match="another job"):
        train(folder=tmp_path / "busy")
    with pytest.raises(InputError, match="no model folder"):
        train(folder=tmp_path, job=Job(overwrite=True))


def test_another_programs_model_is_left_untouched(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 1, "trees": []}')
    save_file({"kernel": np.ones(2)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="no model folder"):
        train(folder=tmp_path, job=Job(overwrite=True))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.safetensors"]


def damage(checkpoint):
    for path in checkpoint.glob("model/**/d/*"):
        path.write_bytes(path.read_bytes()[:-9])


def test_training_mends_a_damaged_model_and_a_damaged_checkpoint(tmp_path, caplog):
    weights = train(1, folder=tmp_path, job=Job(checkpoint_seconds=0))
    newest, older = (tmp_path / "checkpoints" / str(step) for step in checkpoint_steps(tmp_path))
    model_file = tmp_path / "model.safetensors"
    whole = model_file.read_bytes()
    damage(newest)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)
    model_file.write_bytes(whole[:-1])
    train(1, folder=tmp_path)
    assert model_file.read_bytes() == whole
    assert f"{newest} is damaged" in caplog.text
    assert newest.with_suffix(".damaged").is_dir()

    damage(newest)
    damage(older)
    with pytest.raises(InputError, match="every checkpoint here is damaged"):
        train(2, folder=tmp_path)
    assert read_folder(tmp_path)[0]["epochs"] == 1
    model_file.write_bytes(b"")
    np.testing.assert_array_equal(train(1, folder=tmp_path, job=Job(overwrite=True)), weights)


def test_a_finished_run_needs_its_checkpoints_only_for_more_epochs(tmp_path):
    weights = train(1, folder=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for job in (Job(), Job(overwrite=True)):
        np.testing.assert_array_equal(train(1, folder=tmp_path, evaluate=pytest.fail, job=job), weights)
    with pytest.raises(InputError, match="checkpoints were deleted, so it cannot train for more `epochs`"):
        train(2, folder=tmp_path)
    with pytest.raises(InputError, match="a different run"):
        train(1, folder=tmp_path, description="other")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    np.testing.assert_array_equal(train(2, folder=tmp_path, job=Job(overwrite=True)), train(2))
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], train(2))


def test_a_kill_between_the_last_checkpoint_and_the_model_is_made_good(tmp_path, caplog):
    train(1, folder=tmp_path)
    earlier = (tmp_path / "model.safetensors").read_bytes()
    weights = train(2, folder=tmp_path)
    (tmp_path / "model.safetensors").write_bytes(earlier)
    read_folder(tmp_path)
    assert "training has not finished" in caplog.text
    train(2, folder=tmp_path, evaluate=pytest.fail)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)


def test_a_run_of_format_1_opens_and_resumes_after_a_kill_at_any_moment_of_its_upgrade(tmp_path, monkeypatch):
    folder = shutil.copytree(saved_models(1, "unfinished") / "context", tmp_path / "run")
    description, params = read_folder(folder)
    entries = {name: entry for name, entry in description.items() if name != "format_version"}
    _, leaves = checkpoints.read_newest(folder)
    like = checkpoints.Checkpoint(params, leaves[len(jax.tree.leaves(params)) : -4], checkpoints.Progress(0))

    def resume(path):
        with open_run(path, entries, entries["epochs"], False) as run:
            return jax.tree.leaves(run.resume(like))

    def replace_and_copy(path, content, replace_file=store.replace_file):
        replace_file(path, content)
        moments.append(shutil.copytree(folder, tmp_path / path.name))

    moments = []
    with monkeypatch.context() as patch:
        patch.setattr(store, "replace_file", replace_and_copy)
        resume(folder)
    assert [read_folder(moment)[0]["format_version"] for moment in moments] == [1, 2]
    for moment in moments:
        chex.assert_trees_all_equal(read_folder(moment)[1], params)
        chex.assert_trees_all_equal(resume(moment), leaves)
        shutil.rmtree(moment / "checkpoints")
        chex.assert_trees_all_equal(read_folder(moment)[1], params)


def test_a_loss_that_is_no_number_ends_the_run_and_keeps_the_last_good_model(tmp_path):
    weights = train(1, folder=tmp_path)
    with pytest.raises(InputError, match=r"stopped being a number.*is kept"):
        train(3, rate=1e12, folder=tmp_path)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)


class Line(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray


@pytest.mark.parametrize("process", [0, 1])
def test_parameters_of_any_kind_and_an_optimiser_that_reads_the_loss_resume(tmp_path, monkeypatch, process):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.jax, "process_index", lambda: process)
        handlers = checkpoints._type_handlers()
    monkeypatch.setattr(checkpoints, "_type_handlers", lambda: handlers)

    def line_loss(params, batch, key):
        return loss({"weights": params[10].weights + params[10].bias * params[2]}, batch, key)

    params = {10: Line(np.zeros(3, np.float32), np.ones(3, np.float32)), 2: np.array(0.5, "bfloat16")}
    optimizer = optax.chain(optax.adam(0.1, mu_dtype="bfloat16"), optax.contrib.reduce_on_plateau())
    batches = Batches(pack, totals={"size": np.ones(90, int)}, size=8, epochs=1)
    first = fit(params, line_loss, batches, optimizer, folder=tmp_path)
    assert first[10].weights.all()
    (tmp_path / "model.safetensors").unlink()
    from_checkpoint = fit(params, line_loss, batches, optimizer, folder=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    from_model = fit(params, line_loss, batches, optimizer, folder=tmp_path)
    chex.assert_trees_all_equal(first, from_checkpoint, from_model)
    chex.assert_trees_all_equal_dtypes(first, from_checkpoint, from_model)


@pytest.mark.parametrize("job", [Job(coordinator="localhost:1", processes=2, process=0), Job(cluster="detect")])
def test_fit_says_that_it_cannot_join_other_processes(job):
    with pytest.raises(InputError, match=r"jax\.distributed\.initialize"):
        train(job=job)


def test_a_users_description_may_hold_any_keys_and_any_change_is_refused(tmp_path):
    description = {"data": "train.txt", "checksum": "abc", "config": {"rate": 1}}
    first, again = (train(1, folder=tmp_path, description=description) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    for other in (None, {"data": "train.txt"}, description | {"config": {"rate": 1, "l2": 1}}):
        with pytest.raises(InputError, match="description entry differs"):
            train(1, folder=tmp_path, description=other)


def test_a_description_may_hold_numpy_values_and_nothing_else_that_json_lacks(tmp_path):
    description = {"rate": np.float32(0.5), "size": np.int64(8), "copy": np.True_, "layers": np.arange(2)}
    plain = {"rate": 0.5, "size": 8, "copy": True, "layers": [0, 1]}
    weights = train(1, folder=tmp_path, description=description)
    np.testing.assert_array_equal(train(1, folder=tmp_path, description=plain, evaluate=pytest.fail), weights)
    with pytest.raises(InputError, match=r"`description` cannot be saved as JSON \(it holds a set\)"):
        train(1, folder=tmp_path / "new", description={"labels": {"a"}})
    assert not (tmp_path / "new").exists()


def test_a_local_folder_may_have_a_colon_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old:/run/checkpoints/5").mkdir(parents=True)
    for name in ("run-12:30/model", "C:/model", "/data/gs:/run", "old:/run"):
        assert folder_path(name) == Path(name)


def fail_locks_with(number, monkeypatch):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_gets_a_model_and_only_the_later_of_two_jobs_saves(tmp_path, monkeypatch, number):
    fail_locks_with(number, monkeypatch)
    with open_run(tmp_path, {}, 1, False) as earlier:
        weights = train(1, folder=tmp_path)
        with pytest.raises(InputError, match="another job has begun"):
            earlier.save(99, None)
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], weights)


def test_any_other_failure_to_lock_is_raised(tmp_path, monkeypatch):
    fail_locks_with(errno.EIO, monkeypatch)
    with pytest.raises(OSError, match="Input/output"):
        train(1, folder=tmp_path)


def test_training_goes_on_while_a_checkpoint_is_copied_and_that_checkpoint_resumes_exactly(tmp_path, monkeypatch):
    epochs, third_epoch_ended, fetch = itertools.count(1), threading.Event(), saver.fetch

    def late_fetch(state):
        assert third_epoch_ended.wait(60), "the loop waited for the copy"
        return fetch(state)

    def count_epochs(params):
        if next(epochs) == 3:
            third_epoch_ended.set()
        return evaluate(params)

    monkeypatch.setattr(saver, "fetch", late_fetch)
    weights = train(folder=tmp_path, evaluate=count_epochs)
    last, first = checkpoint_steps(tmp_path)
    assert first == metrics(tmp_path)[0]["step"]
    shutil.rmtree(tmp_path / "checkpoints" / str(last))
    (tmp_path / "model.safetensors").unlink()
    np.testing.assert_array_equal(train(folder=tmp_path), weights)


def test_without_evaluation_the_loop_waits_only_for_its_first_and_last_steps(tmp_path, monkeypatch):
    events, make_step, fetch = [], placement.make_step, loop.fetch

    def logged(letter, function):
        return lambda *arguments: events.append(letter) or function(*arguments)

    monkeypatch.setattr(placement, "make_step", lambda *arguments: logged("S", make_step(*arguments)))
    monkeypatch.setattr(loop, "fetch", logged("f", fetch))
    train(folder=tmp_path, evaluate=None)
    assert [line["epoch"] for line in metrics(tmp_path)] == [1, 2, 3]
    # Three steps stay ahead of the losses that are read. The last three losses and the model are fetched at the end.
    assert "".join(events) == "Sf" + "SSS" + "Sf" * (metrics(tmp_path)[-1]["step"] - 4) + "ffff"


@pytest.mark.parametrize("steps", [4, 200])
def test_tiny_epochs_report_the_true_speed_although_their_losses_arrive_in_a_burst(tmp_path, monkeypatch, steps):
    clock = SimpleNamespace(perf_counter=lambda: now)
    monkeypatch.setattr(report, "time", clock)
    now, batches = 0, Batches(pack, totals={"size": np.ones(8, int)}, size=8, epochs=steps)
    with report.Reporter(batches, 0, tmp_path, Job(), CPU, silent=False) as reporter:
        for step in range(1, steps + 1):
            # Compiling takes 20 seconds and a step of 8 examples takes one. Later losses are read three steps late.
            now = 20 + (1 if step == 1 else min(step + 3, steps))
            reporter.step(step, StepInfo(8, step, True, step == steps), 1.0, {})
            reporter.epoch(step, {}, best=False)
    speeds = [line["examples_per_second"] for line in metrics(tmp_path)]
    assert max(speeds) < 8.6
    assert speeds[-1] >= 8


def test_the_first_line_names_the_tuning_and_a_bad_one_makes_no_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    train(1)
    assert "with the accelerator tuning" in caplog.messages[0]
    monkeypatch.setenv("DRNN_TUNING", "gpu")
    with pytest.raises(InputError, match="DRNN_TUNING is 'gpu'"):
        train(1, folder=tmp_path / "run")
    assert not list(tmp_path.iterdir())
