"""No command damages a file."""

import errno
import os
import resource
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.cli.conftest import GOLD

PARSE = "1\ta\t_\tX\t_\t_\t0\troot\t_\t_\n"


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run(command, **options):
    """Run a shell command in a new process, in which `drnn` is the command line."""
    script = f'drnn() {{ "{sys.executable}" -B -m drnn_jax "$@"; }}; {command}'
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(script, shell=True, capture_output=True, env=environment, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_a_write_that_fails_halfway_leaves_the_input_whole(drnn):
    Path("gold.txt").write_text(GOLD * 1000, "utf-8")
    before = files()
    status, _, err = run(
        "drnn tree convert gold.txt --to jsonl --out gold.txt",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert (status, err.startswith("gold.txt: File too large")) == (2, True)
    assert files() == before


@pytest.mark.parametrize(
    ("command", "successes"),
    [
        ("tree convert gold.txt --to text --out old", 0),
        ("tree convert gold.txt --to top --out new.gz", 0),
        ("tree convert gold.txt --to parents --out .", 2),
        ("tree show gold.txt --svg old", 0),
        ("reorder show parses orders --svg old", 0),
    ],
)
def test_a_full_disk_changes_no_file(drnn, monkeypatch, command, successes):
    for name, text in {"old": "x", "t.toks": "x", "t.parents": "0", "parses": PARSE, "orders": "0"}.items():
        Path(name).write_text(text)
    before = files()
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None] * successes + [OSError(errno.ENOSPC, "No space")]))
    status, _, err = drnn(command)
    assert (status, "No space" in err, files()) == (2, True, before)


def test_convert_replaces_its_input_through_a_link_and_keeps_its_permissions(drnn):
    Path("link").symlink_to("gold.txt")
    Path("gold.txt").chmod(0o640)
    assert drnn("tree convert gold.txt --to text --out link") == (0, "", "")
    assert Path("link").is_symlink() and Path("gold.txt").read_text("utf-8") == "a b\n\n語\n"
    assert stat.S_IMODE(Path("gold.txt").stat().st_mode) == 0o640


def test_a_pipe_and_an_open_descriptor_are_written_directly(drnn):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), encoding="utf-8") as pipe:
        assert drnn("tree convert gold.txt --to brackets --out pipe")[0] == 0
        assert pipe.read() == GOLD and Path("pipe").is_fifo()
    run("echo first > log; drnn tree convert gold.txt --to brackets --out /dev/stdout >> log")
    assert Path("log").read_text("utf-8") == "first\n" + GOLD


@pytest.mark.parametrize(
    "command",
    [
        "tree show gold.txt --svg gold.txt",
        "tree show gold.txt --svg link",
        "tree show link --svg ./gold.txt",
        "tree show folder --source gold.txt --svg gold.txt",
        "tree show folder --svg folder/s.toks",
        "reorder show parses orders --svg parses",
        "reorder show parses orders --svg orders",
    ],
)
def test_a_picture_never_replaces_an_input(drnn, command):
    drnn("tree convert gold.txt --to parents --out folder")
    Path("link").symlink_to("gold.txt")
    Path("parses").write_text(PARSE)
    Path("orders").write_text("0")
    before = files()
    status, _, err = drnn(command)
    assert (status, "--svg would replace it" in err, files()) == (2, True, before)


def test_a_picture_never_replaces_the_file_behind_standard_input(drnn):
    assert run("drnn tree show --svg gold.txt < gold.txt")[0] == 2
    assert Path("gold.txt").read_text("utf-8") == GOLD


def test_a_dash_is_standard_output(drnn):
    assert drnn("tree convert gold.txt --to brackets --out -") == (0, GOLD, "")
    assert drnn("tree convert gold.txt --to text --out -") == (0, "a b\n\n語\n", "")
    assert drnn("tree show gold.txt --svg -")[1].startswith("<svg")
    for command in ("tree convert gold.txt --to parents", "tree train gold.txt", "reorder train a b"):
        assert "writes a folder" in drnn(f"{command} --out -")[2]
    assert not Path("-").exists()


def test_a_closed_stream_stops_only_a_command_that_needs_it(drnn):
    for command, stream in (("drnn tree show gold.txt >&-", "output"), ("drnn tree show <&-", "input")):
        status, _, err = run(command)
        assert (status, err.count("\n"), err.startswith(f"standard {stream} is closed")) == (2, 1, True)
    assert run("drnn tree convert gold.txt --to brackets --out copy >&- && cat copy") == (0, GOLD, "")
    assert run("drnn tree show missing 2>&-") == (2, "", "")
