"""Whole jobs in processes of their own: killed, on several devices, and on several hosts."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from drnn_jax.store.folder import read_folder
from drnn_jax.store.migration import checkpoint_steps

pytestmark = pytest.mark.slow


def start(*arguments, devices=1, module="tests.training.toy", before=()):
    return subprocess.Popen(
        [*before, sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, log = process.communicate(timeout=300)
    assert process.returncode == 0, log
    return json.loads(output.splitlines()[-1])


def two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [json.dumps({"coordinator": address, "processes": 2, "process": index}) for index in range(2)]


def await_progress(process, folder):
    before = checkpoint_steps(folder)[:1]
    while checkpoint_steps(folder)[:1] == before and process.poll() is None:
        time.sleep(0.01)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return finish(start(tmp_path_factory.mktemp("run"), "{}"))


def test_a_job_killed_while_it_saves_ends_bit_for_bit_the_same(tmp_path, undisturbed):
    for delay in random.Random(0).sample(range(300), 3):
        with start(tmp_path, "{}") as job:
            await_progress(job, tmp_path)
            time.sleep(delay / 1000)
            assert job.poll() is None
            job.kill()
    assert finish(start(tmp_path, "{}")) == undisturbed


def test_two_hosts_stop_together_and_the_run_resumes_on_four_devices(tmp_path, undisturbed):
    jobs = [start(tmp_path, options) for options in two_processes()]
    await_progress(jobs[0], tmp_path)
    jobs[1].terminate()
    logs = [job.communicate(timeout=300)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [143, 143], logs
    assert "2 x cpu in 2 processes" in logs[0]
    assert "Training on" not in logs[1]
    np.testing.assert_allclose(finish(start(tmp_path, "{}", devices=4)), undisturbed, rtol=1e-5)


def test_a_run_on_a_local_disk_is_found_when_its_host_is_no_longer_process_0(tmp_path, undisturbed):
    with start(tmp_path / "old", "{}") as job:
        await_progress(job, tmp_path / "old")
        job.terminate()
    jobs = [start(tmp_path / disk, options) for disk, options in zip(("new", "old"), two_processes(), strict=True)]
    results = [job.communicate(timeout=300) for job in jobs]
    assert "resuming at step" in results[1][1]
    for output, _ in results:
        np.testing.assert_allclose(json.loads(output.splitlines()[-1]), undisturbed, rtol=1e-5)
    np.testing.assert_allclose(read_folder(tmp_path / "old")[1]["weights"], undisturbed, rtol=1e-5)
    assert not (tmp_path / "new").exists()


def test_when_process_0_is_refused_the_other_stops_with_a_message_too(tmp_path):
    (tmp_path / "notes.txt").touch()
    first, second = [job.communicate(timeout=300)[1] for job in [start(tmp_path, own) for own in two_processes()]]
    assert "no model folder" in first
    assert "process 0 could not go on" in second


def test_a_full_disk_is_named_and_the_last_model_is_kept(tmp_path, undisturbed):
    with start(tmp_path, "{}") as job:
        await_progress(job, tmp_path)
        job.terminate()
    kept = read_folder(tmp_path)[1]["weights"]
    # A limit on the size of files fails writes as a full disk does.
    job = start(tmp_path, "{}", before=["sh", "-c", 'ulimit -f 1; exec "$@"', "sh"])
    assert "a checkpoint could not be written" in job.communicate(timeout=300)[1]
    np.testing.assert_array_equal(read_folder(tmp_path)[1]["weights"], kept)
    assert finish(start(tmp_path, "{}")) == undisturbed


def test_a_worker_that_is_forked_after_jax_has_started_is_told_to_use_spawn(tmp_path):
    before, *after = finish(start(tmp_path, module="tests.training.forking"))
    assert before == "done"
    assert ["spawn" in message for message in after] == [True] * 4


def test_the_tree_model_has_the_same_loss_and_gradient_on_any_devices():
    def step(options="{}", devices=1):
        return start(options, devices=devices, module="tests.training.one_step")

    one, two, four = finish(step(devices=4))
    np.testing.assert_allclose([two, four], [one, one], atol=1e-5, rtol=1e-5)
    for host in [step(options) for options in two_processes()]:
        np.testing.assert_allclose(finish(host), [one], atol=1e-5, rtol=1e-5)


def test_sharded_parameters_stay_sharded_and_end_where_those_of_one_device_do(tmp_path):
    def train(folder, cases, options="{}", devices=4):
        return start(tmp_path / folder, options, json.dumps(cases), devices=devices, module="tests.training.sharded")

    adam, lbfgs = finish(train("one", [["whole", "adam"], ["whole", "lbfgs"]], devices=1))
    rows_on_a_device = {"explicit": 16, "auto": 16, "explicit, with data": 32, "auto, with data": 32, "whole": 64}
    cases = [[mesh, "adam"] for mesh in rows_on_a_device] + [["whole", "lbfgs"], ["explicit, with data", "lbfgs"]]
    results = list(zip(cases, finish(train("four", cases)), strict=True))
    assert [result["rows"] for _, result in results] == [[31.5, 31.5]] * len(cases)
    case = ["auto, with data", "adam"]  # Each host has half of the table.
    hosts = [train("hosts", [case], options, devices=2) for options in two_processes()]
    results += [(case, *finish(host)) for host in hosts]
    for (mesh, optimizer), result in results:
        np.testing.assert_allclose(result["table"], (adam if optimizer == "adam" else lbfgs)["table"], atol=1e-4)
        # The table, its average and the optimiser's copies, at each of two checkpoints
        assert len(result["held"]) >= 8
        assert set(result["held"]) == {rows_on_a_device[mesh]}


def test_two_hosts_share_a_stream_and_resume_it_and_are_refused_if_theirs_differ(tmp_path):
    hosts = [start(tmp_path, options, module="tests.training.two_streams") for options in two_processes()]
    expected = 0
    for mean in [0.5, 2.5, 4.5, 6, 0.5, 2.5]:  # The last of the seven batches is alone in its step.
        expected += 0.1 * (mean - expected)
    for value, refusal in map(finish, hosts):
        assert value == pytest.approx(expected, rel=1e-5)
        assert "the processes' `batches` differ" in refusal
