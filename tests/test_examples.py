"""Every script in `examples/` uses only public names, and runs with its own assertions holding."""

import ast
import http.client
import io
import json
import os
import runpy
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import drnn_jax
from examples import voice_assistant
from tests.promises.archives import saved_models

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SCRIPTS = sorted(EXAMPLES.glob("*.py"))
EXPERIMENTS = [script for script in SCRIPTS if script.stem not in ("voice_assistant", "web_service")]
SAVED = saved_models(2)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_an_example_uses_only_public_names(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used |= {prefix + alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("drnn", "drnn_jax"):
            used.add(f"drnn_jax.{node.attr}")
    ours = {name.removeprefix("drnn_jax.") for name in used if name.startswith("drnn_jax.")}
    assert ours and ours <= set(drnn_jax.__all__)


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.stem)
@pytest.mark.slow
def test_an_example_runs_and_prints_its_result(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.fixture(scope="module")
def send():
    """Start the web service under gunicorn, and return a function that sends it a request."""
    with socket.create_server(("127.0.0.1", 0)) as listener:  # A request waits here until a worker has started.
        address = listener.getsockname()
        command = [sys.executable, "-m", "gunicorn", "--preload", "--workers", "2", "--no-control-socket"]
        command += ["--bind", f"fd://{listener.fileno()}", "--pythonpath", EXAMPLES, "web_service:application"]
        environment = os.environ | {"MODEL": str(SAVED / "json")}
        server = subprocess.Popen(command, cwd=ROOT, env=environment, pass_fds=[listener.fileno()])

    def send(body, method="POST"):
        with closing(http.client.HTTPConnection(*address, timeout=120)) as connection:
            connection.request(method, "/", body)
            response = connection.getresponse()
            assert response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response)

    with server:
        yield send
        server.terminate()


@pytest.mark.native
@pytest.mark.parametrize("text", ["Please call Zoë!", "", 'Text <b>"\x1b[2J\\ now', "Text \ud800 now", "a " * 990])
def test_the_service_answers_as_the_model_does(send, text):
    (answer,) = drnn_jax.load(SAVED / "json").search([text])
    expected = {"target": answer.target, "confidence": answer.confidence, "abstained": answer.abstained}
    assert send(json.dumps({"source": text})) == (200, expected | {"errors": list(answer.errors)})


@pytest.mark.native
def test_the_service_reads_a_body_in_chunks_and_with_a_byte_order_mark(send):
    status, content = send(iter([b'\xef\xbb\xbf{"source": "Please ', 'call Zoë!"}'.encode()]))
    assert (status, content["target"]) == (200, {"action": "dial", "name": "Zoë"})


@pytest.mark.native
@pytest.mark.parametrize(
    ("method", "body", "status", "cause"),
    [
        ("POST", b"", 400, "not JSON"),
        ("POST", b"call Ada", 400, "not JSON"),
        ("POST", '{"source": "Zoë"}'.encode("latin-1"), 400, "UTF-8"),
        pytest.param("POST", b"[" * 2000, 400, "not JSON", id="deep"),
        ("POST", b'["call Ada"]', 400, "no text"),
        ("POST", b'{"source": 7}', 400, "no text"),
        pytest.param("POST", b" " * 2001, 413, "over 2000 bytes", id="long"),
        ("GET", None, 405, "POST"),
    ],
)
def test_the_service_says_what_is_wrong_with_a_request(send, method, body, status, cause):
    found, content = send(body, method)
    assert found == status
    assert cause in content["error"]


@pytest.mark.native
def test_the_service_does_not_start_with_a_tree_model(monkeypatch):
    monkeypatch.setenv("MODEL", str(SAVED / "trees"))
    with pytest.raises(drnn_jax.InputError, match="trained on JSON"):
        runpy.run_path(str(EXAMPLES / "web_service.py"))


def test_the_assistant_acts_asks_and_declines(monkeypatch, capsys):
    heard = ["Please call Zoë!", "Text Jonathon now", "Yes.", "Text Jonathon now", "no", "", "Text Jonathon now"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(heard)))
    monkeypatch.setattr(sys, "argv", ["voice_assistant.py", str(SAVED / "json")])
    monkeypatch.setattr(voice_assistant, "ACT_FROM", 0.81)  # This tiny model is never as sure as a real one.
    voice_assistant.main()
    corrected = {"action": "write", "name": "Jonathan"}
    assert capsys.readouterr().out.splitlines() == [
        "Doing {'action': 'dial', 'name': 'Zoë Ångström'}",
        f"Did you mean {corrected}?",
        f"Doing {corrected}",
        f"Did you mean {corrected}?",
        "Cancelled.",
        "Sorry, I cannot do that.",
        f"Did you mean {corrected}?",
        "Cancelled.",
    ]


@pytest.fixture
def run_job(tmp_path):
    """Return a function that runs the Slurm script with a given `drnn`. Its `srun` starts one task, here."""

    def run_job(drnn, *arguments):
        programs = {
            "srun": '#!/bin/sh\nwhile [ "$1" != drnn ]; do shift; done\nexec "$@"',
            "scontrol": '#!/bin/sh\necho scontrol "$@"',
            "drnn": drnn,
        }
        for name, text in programs.items():
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "SLURM_JOB_ID": "42"}
        command = ["bash", EXAMPLES / "slurm_job.sh", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)

    return run_job


@pytest.mark.parametrize(("status", "requeued"), [(0, []), (2, []), (143, ["scontrol requeue Incomplete 42"])])
def test_the_job_is_requeued_only_after_a_signal(run_job, status, requeued):
    job = run_job(f'#!/bin/sh\nprintf "%s\\n" "$@"\nexit {status}', "my data.txt")
    assert job.returncode == status
    assert job.stdout.splitlines() == ["tree", "train", "my data.txt", *requeued]


PRE_EMPTED_ONCE = f"""#!{sys.executable}
import os
from drnn_jax.cli.main import main
from drnn_jax.training.report import Reporter
from tests.promises.make_archive import stop_early

if not os.path.exists("model"):
    Reporter.step = stop_early
main()
"""


@pytest.mark.slow
def test_a_pre_empted_job_resumes_and_finishes(run_job, tmp_path):
    (tmp_path / "train.txt").write_text("call Ada\t(call Ada)\n")
    arguments = ["train.txt", "--out", "model", "--state-size", "8", "--epochs", "20"]
    stopped = run_job(PRE_EMPTED_ONCE, *arguments)
    assert (stopped.returncode, stopped.stdout) == (143, "scontrol requeue Incomplete 42\n"), stopped.stderr
    resumed = run_job(PRE_EMPTED_ONCE, *arguments)
    assert (resumed.returncode, resumed.stdout) == (0, ""), resumed.stderr
    assert "resuming at step" in resumed.stderr
