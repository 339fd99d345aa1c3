"""Tables that are read by their columns."""

import csv
import gzip
import io
import json
import re
from typing import get_args

import pytest

from drnn_jax import InputError, Tree, format_record, read_pairs, read_trees
from drnn_jax.formats.notations import Notation
from drnn_jax.formats.sentences import read_sentences

ROWS = [["7", 'say "hi", Ada', "(say hi Ada)"], ["8", "play jazz", "(play jazz)"]]
PAIRS = [(["say", '"hi",', "Ada"], Tree.node("say", "hi", "Ada")), (["play", "jazz"], Tree.node("play", "jazz"))]
HEADER = ["id", "text", "parse"]
NAMES = "text", "parse"


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


TABLES = [
    ("a.tsv", as_tsv([HEADER, *ROWS]), NAMES),
    ("a.txt", as_tsv(ROWS), (2, 3)),
    ("a.txt", as_tsv(row[::-1] for row in ROWS), ("2", "1")),
    ("a.csv", as_csv([[" ID", "Text ", "PARSE"], *ROWS, ["", "", ""]]), NAMES),
    ("a.CSV", "\ufeff" + as_csv(ROWS), (2, 3)),
    ("a.jsonl", as_jsonl(dict(zip(HEADER, row, strict=True)) for row in ROWS), NAMES),
    ("a.jsonl", as_jsonl({"text": text.split(), "parse": tree} for _, text, tree in ROWS), NAMES),
    ("a.jsonl", as_jsonl(ROWS), (2, 3)),
]


@pytest.mark.parametrize(("name", "text", "columns"), TABLES)
def test_every_kind_of_table_gives_the_same_pairs(save, caplog, name, text, columns):
    for path in (save(text, name), save(gzip.compress(text.encode()), f"{name}.gz")):
        assert read_pairs(path, columns=columns) == PAIRS
        for sentences in (read_sentences(path, columns[0]), read_sentences(path, default_column=columns[0])):
            assert list(sentences)[:2] == ['say "hi", Ada', "play jazz"]
    assert not caplog.text


@pytest.mark.parametrize("format", get_args(Notation))
def test_a_cell_may_hold_any_notation(save, format):
    rows = [[" ".join(words), format_record(tree, format)] for words, tree in PAIRS]
    assert read_pairs(save(as_csv(rows), "a.csv"), format, columns=(1, 2)) == PAIRS


def test_a_blank_row_is_a_record_and_a_quoted_line_break_is_not(save):
    path = save('\ntext,parse\n"a\nb","(f\na)"\n\nc,\n', "a.csv")
    assert [(record.sentence, record.tree, record.line) for record in read_trees(path, columns=NAMES)] == [
        (("a", "b"), Tree.node("f", "a"), 3),
        (None, None, 6),
        (("c",), None, 7),
    ]


def test_a_cell_may_be_longer_than_the_csv_modules_limit(save):
    [(_, tree)] = read_pairs(save(f"a,(f {'x' * 200_000})\n", "a.csv"), columns=(1, 2))
    assert len(tree.labels[1]) == 200_000


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("a.tsv", as_tsv([HEADER, *ROWS]), None, ":1: .*1 'id', 2 'text', 3 'parse'.*`columns`"),
        ("a.tsv", "a\t\tb\t(f b)\n", None, "4 columns: 1 'a', 2 '', 3 'b'"),
        ("a.tsv", "text\tparse\n", None, r"header.*`columns=\('text', 'parse'\)`"),
        ("a.csv", as_csv([HEADER, *ROWS]), None, "looks like CSV, with 3 columns.*`columns`"),
        ("a.txt", '"a, b","(f a)"\n', None, "looks like CSV"),
        ("a.txt", "a b,(f a)\n", None, "looks like CSV"),
        ("a.txt", "job(A),loc(A,b)\n", None, "prolog"),
        ("a.jsonl", '{"text": "a", "parse": "f"}', None, "keys 'text', 'parse'.*`columns`"),
        ("a.tsv", as_tsv([HEADER, *ROWS]), ("text", "tree"), "no column 'tree'.*3 'parse'"),
        ("a.tsv", as_tsv(ROWS), (2, 4), "no column 4"),
        ("a.tsv", as_tsv(ROWS), (0, 1), "counted from 1"),
        ("a.tsv", as_tsv(ROWS), ("text", 3), "a name and a number"),
        ("a.tsv", as_tsv(ROWS), (2, "2"), "twice"),
        ("a.tsv", as_tsv(ROWS), "ab", "two columns"),
        ("a.txt", as_csv([HEADER, *ROWS]), NAMES, r"ends in \.csv"),
        ("a.tsv", '"text"\t"parse"\n', NAMES, "in quotes"),
        ("a.csv", "text;parse\n", NAMES, "semicolons"),
        ("piped", '{"text": "a", "parse": "f"}', NAMES, "looks like JSON"),
        ("a.tsv", "text\tparse\ttext\n", NAMES, "2 columns named 'text'"),
        ("a.tsv", "text\tparse\na\n", NAMES, ":2: the first row has 2 columns"),
        ("a.csv", "text,parse\nhi, Ada,(f a)\n", NAMES, ":2: .*outside quotes"),
        ("a.csv", 'text,parse\n"a,f\nb,g\n', NAMES, ":2: .*not valid CSV"),
        ("a.csv", "text,parse\na,f\nb,(g\n", NAMES, ":3: .*never closed"),
        ("a.csv", "text,parse\na,[IN:A b ]\n", NAMES, "format='top'"),
        ("a.csv", "text,parse\n", NAMES, "empty"),
        ("a.jsonl", '{"text": "a", "parse": "f"}\n{"text": "b"}', NAMES, ":2: there is no key 'parse'"),
        ("a.jsonl", '{"text": "a", "parse": ["f", ["g"]]}', NAMES, "is a list"),
    ],
)
def test_a_bad_table_names_its_cause(save, name, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_pairs(save(text, name), columns=columns)


@pytest.mark.parametrize(
    ("text", "columns", "count", "warning"),
    [
        (as_tsv([HEADER, *ROWS] * 2), NAMES, 4, ":4: the header row is repeated"),
        (as_tsv([HEADER, *ROWS]), (2, 3), 3, ":1: this looks like a header"),
        (as_tsv(ROWS), (3, 2), 2, "sentence's column first"),
        ("a\tf\nb\tc\tg\n", (1, 2), 2, ":2: .*number of columns"),
        ('"say ""hi"""\tf\n', (1, 2), 1, "in quotes"),
    ],
)
def test_a_doubtful_table_gets_a_warning(save, caplog, text, columns, count, warning):
    text = text.replace('say "hi", Ada', "say hi Ada")
    assert len(read_pairs(save(text), columns=columns)) == count
    assert any(re.search(warning, message) for message in caplog.messages)


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("a.tsv", as_tsv([HEADER, *ROWS]), "id"),
        ("a.tsv", "7\tplay jazz\n8\tstop it\n", "7"),
        ("a.csv", as_csv([HEADER, *ROWS]), "id,text,parse"),
        ("piped", as_csv([HEADER, *ROWS]), "id,text,parse"),
        ("piped", '{"text": "a"}\n{"text": "b"}\n', '{"text": "a"}'),
    ],
)
def test_a_table_that_is_read_as_sentences_gets_one_warning(save, caplog, name, text, first):
    [sentence, *_] = read_sentences(save(text, name))
    assert sentence == first
    [warning] = caplog.messages
    assert "`column`" in warning


@pytest.mark.parametrize("column", [None, "text", 4])
@pytest.mark.parametrize("first", ["text", '"Hello," she said', "well, yes", "1,000", "{a} b"])
def test_plain_sentences_ignore_a_default_column(save, caplog, column, first):
    assert list(read_sentences(save(f"{first}\n\nb\t(f b)\n"), default_column=column)) == [first, "", "b"]
    assert not caplog.text


def test_a_default_second_column_of_two_gets_a_warning(save, caplog):
    assert list(read_sentences(save("7\tplay jazz\n"), default_column=2)) == ["play jazz"]
    assert "`column=1`" in caplog.text


def test_topv2_is_read_as_it_is_distributed(data):
    pairs = read_pairs(data / "topv2/reminder_train_25spis.tsv", "top", columns=("utterance", "seqlogical"))
    assert len(pairs) == 493
    assert all(tree.labels[0].startswith("IN:") for _, tree in pairs)
