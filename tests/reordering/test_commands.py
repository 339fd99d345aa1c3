import json
import re
import subprocess
import sys

import pytest

from drnn_jax.data.parse import Parse
from drnn_jax.data.synthetic_parses import synthetic_parses
from drnn_jax.errors import InputError
from drnn_jax.formats.conllu import format_parse, read_parses
from drnn_jax.training.recipes.train_reorderer import train_reorderer

SHORT = [pair for pair in synthetic_parses(300, seed=0) if len(pair[0]) <= 16]
SMALL = ["--model", "gru", "--state-size", 16, "--epochs", 4, "--learning-rate", 0.02]
ODD = [(Parse([], [], [], []), []), (Parse(["New York"], ["NOUN"], ["root"], [-1]), [0])]


def write(folder, name, pairs):
    parses, links = folder / f"{name}.conllu", folder / f"{name}.align"
    parses.write_text("".join(format_parse(parse) for parse, _ in pairs))
    links.write_text("".join(" ".join(f"{w}-{to}" for to, w in enumerate(order)) + "\n" for _, order in pairs))
    return parses, links


@pytest.mark.slow
def test_a_model_learns_the_toy_language_and_answers_every_record(drnn, tmp_path):
    held_out, model = SHORT[200:220] + ODD + SHORT[220:240], tmp_path / "model"
    train, (parses, links) = write(tmp_path, "train", SHORT[:200] + ODD), write(tmp_path, "test", held_out)
    command = "train", *train, "--dev", parses, links, "--out", model, *SMALL
    assert "dev score 100.00" in drnn(*command).err
    assert "already finished" in drnn(*command).err
    assert "--lexical was False" in drnn(*command, "--lexical", status=2).err

    for to in ("text", "permutation", "conllu"):
        applied = drnn("apply", model, "--to", to, stdin=parses.read_text())
        assert applied == drnn("oracle", parses, links, "--to", to)
    carried = drnn("apply", model, parses, "--to", "alignment", "--alignments", links).out
    assert carried.splitlines() == [" ".join(f"{w}-{w}" for w in range(len(order))) for _, order in held_out]
    assert "go together" in drnn("apply", model, parses, "--to", "alignment", status=2).err
    assert "--beam is 0" in drnn("apply", model, parses, "--beam", 0, status=2).err

    foreign = format_parse(Parse("abcd", ["NN", "NE", "ART", "DET"], ["det"] * 4, [-1, 0, 0, 0]))
    assert "75% of the tags in these sentences are unknown" in drnn("apply", model, stdin=foreign, status=2).err


def test_the_oracle_writes_text_permutations_and_parses(drnn, tmp_path):
    pairs = [(Parse("abc", "ABC", "pqr", [-1, 2, 0]), [0, 2, 1]), *ODD]
    files = write(tmp_path, "some", pairs)
    assert drnn("oracle", *files).out == "a c b\n\nNew_York\n"
    assert drnn("oracle", *files, "--to", "permutation").out == "0 2 1\n\n0\n"
    (tmp_path / "out.conllu").write_text(drnn("oracle", *files, "--to", "conllu").out)
    assert list(read_parses(tmp_path / "out.conllu")) == [Parse("acb", "ACB", "prq", [-1, 0, 1]), ODD[0][0], ODD[1][0]]


def test_scores_stand_beside_the_source_order(drnn, tmp_path):
    files = write(tmp_path, "some", SHORT[:9] + ODD)
    orders = drnn("oracle", *files, "--to", "permutation").out
    source = json.loads(drnn("score", *files, "--json").out)
    best = json.loads(drnn("score", *files, "-", "--json", stdin=orders).out)
    assert (best["bleu"], best["tau"], best["frs"]) == pytest.approx((100, 1, 1))
    assert best["source_bleu"] == source["bleu"] < 90
    assert re.search(r"source order.*\nreordered +100.00.*\ngain +\+", drnn("score", *files, "-", stdin=orders).out)


def test_show_draws_and_lists_actions(drnn, tmp_path):
    parses, _ = write(tmp_path, "some", [(Parse("ab", "AB", "pq", [-1, 0]), [1, 0]), *ODD])
    assert "DOWN b  EMIT b\nUP  EMIT a" in drnn("show", parses, "--actions", stdin="1 0\n\n0\n").out
    drnn("show", parses, "--svg", tmp_path / "one.svg", "--first", 1, stdin="1 0\n\n0\n")
    assert ">a<" in (svg := (tmp_path / "one.svg").read_text()) and "York" not in svg


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ("0-0\n2-1\n", r"bad.align:2: link 2-1 needs 3 source words, but sentence 2 of .*some.conllu has 2\."),
        ("0-0\n0:1\n", r"bad.align:2: '0:1' is not a link"),
        ("0-0\n", r"bad.align: the file ends after 1 record, but .*some.conllu has 2"),
        ("\n\n0-0\n", r"some.conllu: the file ends after 2 records"),
    ],
)
def test_bad_links_name_their_place_and_leave_no_folder(drnn, tmp_path, links, message):
    parses, _ = write(tmp_path, "some", [(Parse("ab", "AB", "pq", [-1, 0]), [1, 0])] * 2)
    (tmp_path / "bad.align").write_text(links)
    assert re.search(message, drnn("train", parses, tmp_path / "bad.align", "--out", tmp_path / "model", status=2).err)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("line", ["1 2", "0 0", "0", "a b", "-1 0", ""])
def test_a_bad_permutation_names_its_line(drnn, tmp_path, line):
    files = write(tmp_path, "some", [(Parse("ab", "AB", "pq", [-1, 0]), [1, 0])] * 2)
    assert drnn("score", *files, "-", stdin=f"0 1\n{line}\n", status=2).err.startswith("standard input:2: ")


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([], {}, "nothing to train on"),
        ([(SHORT[0][0], [0])], {}, "pair 0 is no permutation"),
        (SHORT, {"model": "lstm"}, "Choose one of"),
        (SHORT, {"stat": 3}, "no option 'stat'"),
    ],
)
def test_training_refuses_bad_arguments(pairs, options, message):
    with pytest.raises(InputError, match=message):
        train_reorderer(pairs, **options)


def test_the_commands_start_without_jax():
    code = "import sys, drnn_jax.cli.reorder_models; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("parses", "links", "expected"),
    [
        (
            "reorder-de-en/test.de.conllu.gz",
            "reorder-de-en/test.giza.align",
            {"bleu": 60.64, "tau": 0.8930, "frs": 0.7010},
        ),
        ("pud/de.conllu.gz", "pud/de-en.simalign.align", {"bleu": 61.44, "tau": (1 + 0.846) / 2}),
        ("pud/ja.conllu.gz", "pud/ja-en.simalign.align", {"bleu": 55.65, "tau": (1 + 0.494) / 2}),
    ],
)
def test_the_source_order_scores_what_the_corpora_state(drnn, data, parses, links, expected):
    scores = json.loads(drnn("score", data / parses, data / links, "--json").out)
    for name, value in expected.items():
        assert scores[name] == pytest.approx(value, abs=0.005 if name == "bleu" else 0.0003)
