"""No command damages a file."""

import errno
import os
import resource
import stat
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import pytest

from drnn_jax.formats.output import write_files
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
    assert drnn("tree convert gold.txt --to top --out link") == (0, "", "")
    assert Path("link").is_symlink() and Path("gold.txt").read_text("utf-8") == "a b\t[and a b ]\n\nc\t[f 語 ]\n"
    assert stat.S_IMODE(Path("gold.txt").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("a.tsv", "id\ttext\ttree\n7\ta\t(f a)\n", "--columns text tree --to brackets"),
        ("a.txt", GOLD, "--to text"),
        ("a.txt", "# checked in March\n" + GOLD, "--to brackets"),
        ("a.txt", GOLD, "--source sentences --to brackets"),
        ("a.conllu", PARSE, "--to conllu"),
        ("a.jsonl", '{"labels": ["a", "b"], "parents": [-1, 0], "positions": [1, 0]}', "--to brackets"),
        ("a.jsonl", '{"id": 7, "source": "a", "labels": ["f"], "parents": [-1]}', "--to jsonl"),
        ("a.jsonl", '{"id": 7, "source": "a", "target": 1}', "--to json"),
        ("a.jsonl", '{"source": "a  b", "target": 1}', "--to brackets"),
        ("a.tsv", "Title\tAuthor\tCode\na\tAda\t(f (a))\n", "--format ifttt --to ifttt"),
    ],
)
def test_convert_never_replaces_its_input_with_less(drnn, name, text, flags):
    Path(name).write_text(text, "utf-8")
    Path("sentences").write_text("x\n\ny\n")
    Path("link").symlink_to(name)
    before = files()
    for out in (name, "link"):
        status, _, err = drnn(f"tree convert {name} {flags} --out {out}")
        assert (status, "would lose" in err, files()) == (2, True, before)
    assert drnn(f"tree convert {name} {flags} --out other")[0] == 0


@pytest.mark.parametrize(
    "command",
    [
        "folder --source sentences --to parents --out folder",
        "folder --to brackets --out folder/t.toks",
        "gold.txt --source sentences --to text --out sentences",
    ],
)
def test_convert_never_replaces_a_folders_file_or_its_sentences_with_less(drnn, command):
    drnn("tree convert gold.txt --to parents --out folder")
    Path("sentences").write_text("x\n\ny\n")
    before = files()
    status, _, err = drnn(f"tree convert {command}")
    assert (status, "would lose" in err, files()) == (2, True, before)


def test_convert_replaces_its_input_if_nothing_is_lost(drnn):
    formats = ["brackets", "jsonl", "conllu", "prolog", "top", "prefix", "ifttt", "brackets"]
    for old, new in pairwise(formats):
        assert drnn(f"tree convert gold.txt --format {old} --to {new} --out gold.txt") == (0, "", "")
    assert Path("gold.txt").read_text("utf-8") == GOLD
    drnn("tree convert gold.txt --to parents --out folder")
    assert drnn("tree convert folder --to parents --out folder") == (0, "", "")


def test_a_picture_never_replaces_a_file_of_the_model(drnn):
    Path("model").mkdir()
    Path("model/model.json").write_text("{}")
    status, _, err = drnn("tree inspect model gold.txt --svg model/model.json")
    assert (status, "part of the model" in err) == (2, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")
def test_a_replaced_file_keeps_its_owner_and_group(drnn):
    os.chown("gold.txt", 1234, 5678)
    write_files({"gold.txt": "new"})
    assert (Path("gold.txt").stat().st_uid, Path("gold.txt").stat().st_gid) == (1234, 5678)


def test_a_file_is_replaced_even_if_its_owner_cannot_be_kept(drnn, monkeypatch):
    old = Path("gold.txt").stat()
    chown = Mock(side_effect=PermissionError)
    monkeypatch.setattr(os, "chown", chown)
    write_files({"gold.txt": "new"})
    assert [call.args[1:] for call in chown.call_args_list] == [(-1, old.st_gid), (old.st_uid, -1)]
    assert Path("gold.txt").read_text() == "new"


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
