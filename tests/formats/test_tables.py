"""Tables that are read by their columns."""

import csv
import gzip
import io
import json
from typing import get_args

import pytest

from drnn_jax import InputError, Tree, format_record, read_pairs, read_trees
from drnn_jax.formats.notations import Notation
from drnn_jax.formats.sentences import read_requests, read_sentences

ROWS = [["7", 'say "hi", Ada', "(say hi Ada)"], ["8", "play jazz", "(play jazz)"]]
PAIRS = [(["say", '"hi",', "Ada"], Tree.node("say", "hi", "Ada")), (["play", "jazz"], Tree.node("play", "jazz"))]
HEADER = ["id", "text", "parse"]
NAMES = "text", "parse"


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


OBJECTS = [dict(zip(["Id", "Text", "PARSE"], row, strict=True)) for row in ROWS]
TITLED = [["Requests, March", "", ""], ["", "", ""], HEADER, *ROWS]
TABLES = [
    ("a.csv", as_csv([HEADER, *ROWS], delimiter=";"), NAMES),
    ("a.csv", as_csv(ROWS, delimiter=";"), (2, 3)),
    ("a.csv", "sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";"), NAMES),
    ("a.csv", as_csv([HEADER, *ROWS], delimiter="\t"), NAMES),
    ("a.txt", as_csv([HEADER, *ROWS]), NAMES),
    ("a.tsv", as_csv([HEADER, *ROWS], delimiter="\t"), NAMES),
    ("a.tsv", as_csv(ROWS, delimiter="\t"), (2, 3)),
    ("a.tsv", as_csv([HEADER, *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL), NAMES),
    ("a.csv", as_csv(TITLED), NAMES),
    ("a.csv", as_csv(TITLED, delimiter=";"), NAMES),
    ("a.tsv", "Requests\n" + as_tsv([HEADER, *ROWS]), NAMES),
    ("a.tsv", as_tsv([HEADER, ROWS[0], HEADER, ROWS[1]]), NAMES),
    ("a.json", json.dumps(OBJECTS), NAMES),
    ("a.json", "\n" + json.dumps(OBJECTS, indent=2), NAMES),
    ("a.json", json.dumps(ROWS), (2, 3)),
    ("a.txt", json.dumps(OBJECTS, indent=2), NAMES),
    ("a.txt", as_jsonl(OBJECTS), NAMES),
    ("a.jsonl", "\n".join(json.dumps(record, indent=2) for record in OBJECTS), NAMES),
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
        ("a.txt", as_csv(ROWS), (2, 3), r"ends in \.csv"),
        ("a.csv", "stop;stop(it)\n", None, "looks like CSV"),
        ("a.csv", "play, then stop,(and play stop)\n", (1, 2), ":1: a comma outside quotes"),
        ("a.csv", "play, then stop, (and play stop)\n", (1, 2), ":1: a comma outside quotes"),
        ("a.csv", "stop,(stop)\nplay,then stop,(and play stop)\n", (1, 2), ":2: .*outside quotes"),
        ("a.csv", "pay 1,000,(pay)\nstop,(stop)\n", (1, 2), ":2: .*outside quotes"),
        ("a.csv", "text,parse,note\nplay, then stop,(and play stop),\n", NAMES, ":2: a comma outside quotes"),
        ("a.csv", "text,parse,note\nstop,(stop),\npay 1,000,(pay),\n", NAMES, ":3: .*outside quotes"),
        ("a.csv", "play, then stop;(and play stop)\n", (1, 2), "a comma or a semicolon"),
        ("a.tsv", "a\tf\nb\tc\tg\n", (1, 2), ":2: an earlier row has 2"),
        ("a.tsv", "id\ttext\tparse\tnote\nb\t(f b)\tgood\n", NAMES, ":2: an earlier row has 4"),
        ("a.tsv", as_tsv([HEADER, *ROWS]), (2, 3), ":1: this looks like a header"),
        ("a.tsv", as_tsv([["Nr", "Satz", "Baum"], *ROWS]), (2, 3), ":1: this looks like a header"),
        ("a.csv", "text,intent\nplay jazz,music\n", (1, 2), ":1: this looks like a header"),
        ("a.tsv", as_tsv([ROWS[0], HEADER, ROWS[1]]), NAMES, ":1: this row is above the header"),
        ("a.tsv", as_tsv(ROWS[1:]), (3, 2), "Swap"),
        ("a.csv", as_csv(TITLED), ("text", "tree"), ":3: there is no column 'tree'"),
        ("a.json", json.dumps(OBJECTS), None, "keys 'Id', 'Text'.*`columns`"),
        ("a.json", json.dumps({"data": OBJECTS}), NAMES, "keys 'data'"),
        ("a.json", '[\n{"text": "a", "parse": "f"},\n{"text": "b"}\n]', NAMES, ":3: there is no key 'parse'"),
        ("a.json", '[\n{"text": "a", "parse": "f"}\n{"text": "b"}\n]', NAMES, ":3: this is not JSON"),
        ("a.json", '[{"text": "a", "text": "b", "parse": "f"}]', NAMES, "'text' twice"),
        ("a.json", '[{"Text": "a", "TEXT": "b", "parse": "f"}]', NAMES, "both 'Text' and 'TEXT'"),
        ("a.tsv", "text\tparse\ttext\n", NAMES, "2 columns named 'text'"),
        ("a.tsv", "text\tparse\na\n", NAMES, ":2: an earlier row has 2 columns"),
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


def test_a_typed_csv_file_may_have_a_space_after_each_comma(save):
    assert read_pairs(save("8, play jazz, (play jazz)\n", "a.csv"), columns=(2, 3)) == PAIRS[1:]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "piped"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_examples_may_be_one_array_with_keys_in_any_case(save, name, indent):
    examples = [{"Source": "call  Ada", "Target": {"Name": "Ada"}}, {"source": "stop", "target": None}]
    path = save(json.dumps(examples, indent=indent), name)
    assert [(record.sentence.text, record.target) for record in read_trees(path)] == [
        ("call  Ada", {"Name": "Ada"}),
        ("stop", None),
    ]
    assert list(read_requests(path)) == ["call  Ada", "stop"]


@pytest.mark.parametrize("read", [read_sentences, read_requests])
@pytest.mark.parametrize("default_column", [None, "utterance", 4])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", as_tsv([HEADER, *ROWS])),
        ("a.tsv", as_tsv(ROWS)),
        ("a.txt", "7\tplay jazz\n8\tstop it\n"),
        ("a.txt", "q7\tstop\n"),
        ("a.txt", "7\tplay jazz (loud)\n"),
        ("a.txt", "music\tplay jazz\n"),
        ("a.txt", "Item 7\tplay jazz\n"),
        ("a.txt", "Nr\tSatz\n7\tplay jazz\n"),
        ("a.txt", "sentence\nplay jazz\n"),
        ("a.txt", "My requests\n\nid\ttext\n7\tplay jazz\n"),
        ("a.txt", "My requests\n\nid,text\n7,play jazz\n"),
        ("a.csv", "Text\nplay jazz\n"),
        ("a.csv", "play jazz\nplay, then stop\n"),
        ("a.csv", "a7;play jazz\n"),
        ("a.csv", as_csv([HEADER, *ROWS])),
        ("piped", as_csv([HEADER, *ROWS])),
        ("piped", "7,play jazz\n"),
        ("piped", "Nr;Satz\nq7;play jazz\n"),
        ("a.tsv", '"play jazz"\t"(play jazz)"\n'),
        ("piped", '{"text": "a"}\n{"text": "b"}\n'),
        ("piped", json.dumps(OBJECTS, indent=2)),
    ],
)
def test_a_table_is_not_read_as_sentences(save, read, default_column, name, text):
    with pytest.raises(InputError, match="`column`"):
        list(read(save(text, name), None, default_column))


@pytest.mark.parametrize("read", [read_sentences, read_requests])
@pytest.mark.parametrize(
    ("name", "text", "default_column"),
    [
        ("piped", json.dumps(['say "hi", Ada', "play jazz"]), None),
        ("a.json", json.dumps(['say "hi", Ada', "play jazz"], indent=2), "text"),
        ("a.csv", as_csv([row[1]] for row in ROWS), None),
        ("a.txt", as_csv([row[1]] for row in ROWS), None),
        ("a.csv", 'Text\nsay "hi", Ada\nplay jazz\n', "text"),
        ("a.tsv", as_tsv(row[:2] for row in ROWS), 2),
    ],
)
def test_the_sentences_of_other_files_are_found(save, read, name, text, default_column):
    assert list(read(save(text, name), None, default_column)) == ['say "hi", Ada', "play jazz"]


@pytest.mark.parametrize("column", [None, "text", 2, 4])
@pytest.mark.parametrize("first", ["hello, text", '"Hello," she said', "1,000", "{a} b", "[1]", "你好,世界"])
def test_plain_sentences_ignore_a_default_column(save, column, first):
    assert list(read_sentences(save(f"{first}\n\nb\t(f b)\n"), default_column=column)) == [first, "", "b"]


def test_a_default_column_number_never_chooses_ids_or_trees(save):
    assert list(read_sentences(save("play jazz\t(play jazz)\n"), default_column=2)) == ["play jazz"]
    with pytest.raises(InputError, match="`column`"):
        list(read_sentences(save("7\tplay jazz\n"), default_column=1))


@pytest.mark.parametrize("read", [read_sentences, read_requests])
def test_a_json_file_is_never_read_as_plain_sentences(save, read):
    with pytest.raises(InputError, match=":1: this is not JSON"):
        list(read(save('// exported today\n{"source": "a"}\n', "a.jsonl")))


def test_the_lines_of_a_tree_are_not_read_as_sentences(save):
    with pytest.raises(InputError, match="tree goes on"):
        list(read_sentences(save("Bo hums\t(S (NP Bo)\n  (VP hums))\n")))


def test_topv2_is_read_as_it_is_distributed(data):
    pairs = read_pairs(data / "topv2/reminder_train_25spis.tsv", "top", columns=("utterance", "seqlogical"))
    assert len(pairs) == 493
    assert all(tree.labels[0].startswith("IN:") for _, tree in pairs)
