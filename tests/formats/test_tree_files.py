"""What holds for every tree format."""

import contextlib
import shutil
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, format_of, stream_format
from drnn_jax.formats.record import Record
from drnn_jax.formats.sentences import read_sentences
from drnn_jax.formats.tree_files import format_record, read_predictions, read_trees, write_trees
from tests.trees.strategies import AWKWARD, awkward_labels, deep, trees, wide

FORMATS = [format for format in get_args(Format) if format != "json"]  # That holds only the trees of JSON values.
STREAMS = [format for format in FORMATS if format != "parents"]
TREE = Tree.node("f", Tree.node("g", "é"), "b")
RECORDS = [Record(("a", "語"), TREE, 1), Record(None, None, 2), Record(("c",), Tree.node("c"), 3)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")

    def written(records, format, suffix=""):
        path = folder / f"trees.{format}{suffix}"
        shutil.rmtree(path, ignore_errors=True)
        write_trees(records, format, path)
        return path

    return written


def contents(records):
    return [(record.sentence or None, record.tree) for record in records]


@pytest.mark.parametrize("format", FORMATS)
@given(st.lists(trees(awkward_labels), min_size=1, max_size=3), st.sampled_from([None, ("(a", '"b"', "[c],")]))
def test_any_tree_survives_a_round_trip(written, format, forest, sentence):
    records = [Record(sentence, tree, 0) for tree in forest]
    assert contents(read_trees(written(records, format), format)) == contents(records)


@pytest.mark.parametrize("format", FORMATS)
def test_every_awkward_label_survives_in_every_place(written, format):
    node = Tree.node
    forest = [
        tree for x in AWKWARD for tree in (node(x), node(x, x), node(x, x, x), node(x, node(x, x, x), node(x, x)))
    ]
    path = written([Record(None, tree, 0) for tree in forest], format)
    assert [record.tree for record in read_trees(path, format)] == forest


@pytest.mark.parametrize("format", ["jsonl", "conllu"])
@given(trees(awkward_labels, positions=True))
def test_word_order_survives_where_the_format_has_it(written, format, tree):
    assert [record.tree for record in read_trees(written([Record(None, tree, 0)], format))] == [tree]


@pytest.mark.parametrize("format", FORMATS)
def test_trees_10000_deep_and_wide_survive(written, format):
    records = [Record(None, shape(10_000), 0) for shape in (deep, wide)]
    assert contents(read_trees(written(records, format), format)) == contents(records)


@pytest.mark.parametrize("format", FORMATS)
def test_blank_records_keep_their_place_except_at_the_end(written, format):
    records = [RECORDS[1], Record(("no", "tree"), None, 0), *RECORDS]
    assert contents(read_trees(written([*records, RECORDS[1]], format), format)) == contents(records)


@pytest.mark.parametrize("format", STREAMS)
@pytest.mark.parametrize("ending", ["\r\n", "  \n", "\t\n"])
@pytest.mark.parametrize("sentences", [True, False])
def test_a_file_as_people_save_it_gives_the_clean_result(written, save, format, ending, sentences):
    records = RECORDS if sentences else [Record(None, record.tree, 0) for record in RECORDS[1::-1]]
    text = "\ufeff" + written(records, format).read_text("utf-8").replace("\n", ending)
    assert contents(read_trees(save(text.rstrip()), format)) == contents(records)
    assert contents(read_trees(save(text + ending * 2), format)) == contents(records)


@pytest.mark.parametrize("format", STREAMS)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_with_its_line(save, format, data):
    text = format_record(data.draw(trees(awkward_labels, max_size=4)), format, ["a"]) * 2
    start = data.draw(st.integers(0, len(text)))
    path = save(text[:start] + data.draw(awkward_labels) + text[start + data.draw(st.integers(0, 3)) :])
    try:
        list(read_trees(path, format))
    except InputError as error:
        assert (error.file, bool(error.line)) == (str(path), True)


@pytest.mark.parametrize("format", STREAMS)
def test_an_empty_file_is_refused(save, format):
    with pytest.raises(InputError, match="empty"):
        list(read_trees(save("\n \n"), format))


@pytest.mark.parametrize("format", FORMATS)
def test_predictions_pair_with_gold_under_any_name(written, save, format):
    gold, forest = written(RECORDS, format), [None, TREE, None]
    predicted = save("".join(format_record(tree, stream_format(format)) for tree in forest))
    pairs = list(read_predictions(gold, predicted, None if format == format_of(gold) else format))
    assert [(right.tree, guess.tree) for right, guess in pairs] == [
        (r.tree, t) for r, t in zip(RECORDS, forest, strict=True)
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_of_trees_serves_as_its_sentences(written, format):
    assert list(read_sentences(written(RECORDS, format))) == ["a 語", "", "c"]


def test_the_suffix_decides_the_format_under_gzip_too(written, tmp_path):
    assert [format_of(path) for path in ("a.conllu.gz", "a.JSONL", "a.txt", "-", tmp_path)] == [
        *("conllu", "jsonl", "brackets", "brackets", "parents")
    ]
    assert format_of("a.jsonl", "top") == "top"
    assert contents(read_trees(written(RECORDS, "jsonl", ".gz"))) == contents(RECORDS)


def test_a_source_file_gives_the_sentences_and_must_be_as_long(save):
    path = save("old\t(f a)\n\n\n")
    assert contents(read_trees(path, source=save("x\ny\n", "source"))) == [
        (("x",), Tree.node("f", "a")),
        (("y",), None),
    ]
    with pytest.raises(InputError, match=r"ends after 3 records, but .*source has 4"):
        list(read_trees(path, source=save("w\nx\ny\nz\n", "source")))


@pytest.mark.parametrize("format", ["parents", "jsonl"])
def test_bad_input_leaves_no_output_behind(save, tmp_path, format):
    with contextlib.suppress(InputError):
        write_trees(read_trees(save("(f a)\n(f\n")), format, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("path", "format", "count", "mean_size"),
    [
        ("atis/test.txt", None, 448, 13.6),
        ("geoquery/train.txt", None, 600, 9.4),
        ("jobs/train.txt", "prolog", 500, 9.0),
        ("synthetic/test", None, 500, 4.6),
        ("mt-fr-en/test.en.conllu", None, 1000, 12.9),
    ],
)
def test_real_data_has_its_known_size_and_survives(data, written, path, format, count, mean_size):
    records, format = list(read_trees(data / path, format)), format_of(data / path, format)
    assert len(records) == count
    assert sum(len(record.tree) for record in records) / count == pytest.approx(mean_size, abs=0.1)
    assert contents(read_trees(written(records, format), format)) == contents(records)


@pytest.mark.parametrize(
    ("text", "cause"), [("sentence\ttree\na\tb\n", "header"), (format_record(TREE, "conllu", ["a"]), "CoNLL-U")]
)
def test_what_is_no_file_of_sentences_is_not_taken_for_one(save, text, cause):
    with pytest.raises(InputError, match=cause):
        list(read_sentences(save(text)))


def test_a_sentence_may_be_a_string_and_a_format_must_be_known():
    assert format_record(TREE, "top", "call  Ada") == format_record(TREE, "top", ["call", "Ada"])
    with pytest.raises(InputError, match="no format 'xml'"):
        format_record(TREE, "xml")
