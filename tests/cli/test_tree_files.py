import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from drnn_jax.cli import tree_files
from drnn_jax.cli.main import COMMANDS
from tests.cli.conftest import GOLD


def test_score_takes_its_flags_in_any_order(drnn):
    Path("predicted.txt").write_text("(and b a)\n\n\n")
    _, out, err = drnn("tree score gold.txt --unordered and or --json predicted.txt")
    assert {"exact": 50, "node_f1": 50, "edge_f1": 50, "trees": 2}.items() <= json.loads(out).items()
    assert "not scored: 1" in err
    assert "exact      0.00" in drnn("tree score gold.txt predicted.txt")[1]


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("a b\t(f a)\nc e\t(f c)\n", "other.txt:2: this answers 'c e'"),
        ("c d\t(f c)\na b\t(f a)\n", "other.txt:1: this answers 'c d'"),
        ('{"source": "a b", "target": 1}\n{"source": "x", "abstained": true}\n', "other.txt:2: this answers 'x'"),
        ("a b\nc d\n", "other.txt:1: this line has no tab"),
    ],
)
def test_score_refuses_a_file_that_holds_no_predictions_for_the_gold(drnn, predicted, message):
    Path("gold.txt").write_text("a b\t(f a)\nc d\t(f c)\n")
    Path("other.txt").write_text(predicted)
    status, out, err = drnn("tree score gold.txt other.txt")
    assert (status, out, err.startswith(message)) == (2, "", True)


def test_score_does_not_count_a_spreadsheets_title_row_as_a_wrong_answer(drnn):
    Path("gold.txt").write_text("My requests\t\na b\t(f a)\n")
    Path("other.txt").write_text("(f x)\n(f a)\n")
    status, _, err = drnn("tree score gold.txt other.txt")
    assert (status, err.startswith("gold.txt:1: this sentence has no tree")) == (2, True)


def test_score_takes_a_sentence_that_was_only_tokenized_or_lower_cased(drnn):
    Path("gold.txt").write_text("Call Bo.\t(f a)\n")
    Path("other.txt").write_text("call bo .\t(f a)\n")
    assert json.loads(drnn("tree score gold.txt other.txt --json")[1])["exact"] == 100


@pytest.mark.parametrize("comment", ["", "# source_text = bonjour\n"])
def test_a_translations_own_words_are_no_source_sentence(drnn, comment):
    row = "1\t{}\t_\t_\t_\t_\t0\troot\t_\t_\n"
    Path("gold.conllu").write_text(comment + row.format("hello"))
    Path("other.txt").write_text(row.format("hi"))
    for files in ("gold.conllu other.txt", "other.txt gold.conllu --format conllu"):
        assert json.loads(drnn(f"tree score {files} --json")[1])["exact"] == 0


@pytest.mark.parametrize("label", ["And", "and,or"])
def test_score_refuses_a_mistyped_unordered_label(drnn, label):
    status, _, err = drnn(f"tree score gold.txt gold.txt --unordered {label}")
    assert (status, "the gold trees have 'and'" in err) == (2, True)


def test_dependency_trees_are_scored_by_bleu_too_and_convert_to_their_words(drnn):
    tree = {"labels": list("bacd"), "parents": [-1, 0, 0, 0], "positions": [1, 0, 2, 3]}
    Path("gold.jsonl").write_text(json.dumps(tree))
    Path("predicted.txt").write_text(drnn("tree convert gold.jsonl --to conllu")[1])
    scores = json.loads(drnn("tree score gold.jsonl predicted.txt --json")[1])
    assert (scores["exact"], round(scores["bleu"])) == (100, 100)
    assert drnn("tree convert gold.jsonl --to text") == (0, "a b c d\n", "")
    assert drnn("tree convert gold.jsonl --to brackets")[2].startswith("warning: brackets does not keep")


def test_convert_goes_through_a_folder_and_back(drnn):
    assert drnn("tree convert gold.txt --to parents --out folder") == (0, "", "")
    assert drnn("tree convert --to brackets folder") == (0, GOLD, "")


def test_show_draws_each_record(drnn):
    assert drnn("tree show gold.txt")[1] == "a b\nand\n├── a\n└── b\n\n(no tree)\n\nc\nf\n└── 語\n"
    assert drnn("tree show gold.txt --first 1")[1] == "a b\nand\n├── a\n└── b\n"
    assert drnn("tree show gold.txt --svg trees.svg") == (0, "", "")
    assert ">語</text>" in Path("trees.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tree show missing\x1b.txt", "missing\\x1b.txt: cannot read"),
        ("tree show gold.txt --svg missing/trees.svg", "missing/trees.svg: No such file"),
        ("tree convert gold.txt --to parents", "--out"),
        ("tree score - -", "both be standard input"),
        (f"tree score gold.txt {os.devnull}", "ends after 0 records, but gold.txt has 3"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(drnn, command, message):
    status, out, err = drnn(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_help_lists_the_commands_and_a_wrong_one_gets_the_list(drnn):
    status, out, _ = drnn("--help")
    assert status == 0 and all(command in out for command in COMMANDS)
    status, _, err = drnn("tree grow")
    assert status == 2 and "'grow' is not a command" in err and "tree show" in err and "reorder" not in err


def test_an_interrupt_exits_130(drnn, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tree_files, "read_trees", interrupt)
    assert drnn("tree show gold.txt") == (130, "", "")


def test_a_pipe_gets_utf8_without_jax_and_may_close_early(tmp_path):
    (tmp_path / "many.txt").write_text("(語 a)\n" * 50_000, "utf-8")
    script = "import sys; from drnn_jax.cli.main import main; main(); assert 'jax' not in sys.modules"
    with subprocess.Popen(
        [sys.executable, "-c", script, "tree", "show", tmp_path / "many.txt"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline().decode() == "語\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("to", ["text", "brackets", "conllu"])
def test_a_terminal_gets_escapes_as_text_and_a_file_keeps_them(drnn, monkeypatch, to):
    Path("red.txt").write_text("\x1b[31m\t(f \x1b[31m)\n")
    assert "\x1b" in drnn(f"tree convert red.txt --to {to}")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = drnn(f"tree convert red.txt --to {to}")[1]
    assert "\x1b" not in out and "\\x1b[31m" in out and out.endswith("\n")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: allocating 9 bytes")])
def test_running_out_of_memory_gets_a_message(drnn, monkeypatch, error):
    monkeypatch.setattr(tree_files, "read_trees", Mock(side_effect=error))
    status, _, err = drnn("tree show gold.txt")
    assert (status, err.startswith("Out of memory")) == (2, True)


def test_the_file_commands_read_a_table_and_score_applies_its_columns_to_the_gold_only(drnn):
    Path("gold.jsonl").write_text('{"id": 1, "text": "call Bo", "parse": "[IN:CALL Bo ]"}\n')
    Path("predicted.txt").write_text("[IN:CALL Bo ]\n")
    table = "gold.jsonl --columns text parse --format top"
    assert drnn(f"tree convert {table} --to brackets") == (0, "call Bo\t(IN:CALL Bo)\n", "")
    assert drnn(f"tree show {table}") == (0, "call Bo\nIN:CALL\n└── Bo\n", "")
    assert json.loads(drnn(f"tree score {table} predicted.txt --json")[1])["exact"] == 100
    assert "with --columns" in drnn("tree show gold.jsonl")[2]
