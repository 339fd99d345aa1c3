"""Input that is easy to misread gives the right result, or a message that names the true cause."""

import re
import struct
from typing import get_args

import pytest

from drnn_jax import InputError, Tree, format_reordered, parse_tree, read_aligned, read_parses, read_trees
from drnn_jax.formats.notations import Format
from drnn_jax.formats.record import Record
from drnn_jax.formats.records import read_predictions, write_trees
from drnn_jax.formats.text import read_lines
from drnn_jax.formats.vectors import read_vectors

node = Tree.node
HALF = "2\xa01/2"
SONG = node("S", node("NP", "Bo"), node("VP", "hums"))
ROW = "{}\t{}\t_\tX\t_\t_\t{}\tdep\t_\t_\n"
PARSES = (ROW.format(1, "a", 0) + ROW.format(2, "b", 1) + "\n") * 2


def contents(path, format=None):
    return [(record.sentence, record.tree) for record in read_trees(path, format)]


@pytest.mark.parametrize(
    ("format", "text"),
    [("brackets", f"(f {HALF}\xa0 kg)"), ("top", f"[f {HALF} kg ]"), ("prolog", f"f({HALF}, kg)")],
)
def test_a_no_break_space_stays_inside_its_word(save, format, text):
    assert contents(save(f"{HALF} kg\t{text}"), format) == [((HALF, "kg"), node("f", HALF, "kg"))]


@pytest.mark.parametrize("format", [format for format in get_args(Format) if format != "json"])
def test_every_writer_keeps_a_no_break_space(tmp_path, format):
    record = Record((HALF, "10\u202f000"), node("f", HALF, "10\u202f000"), 1)
    write_trees([record], format, tmp_path / "out")
    assert contents(tmp_path / "out", format) == [(record.sentence, record.tree)]


def test_the_sentiment_treebank_is_binary(data):
    trees = [record.tree for record in read_trees(data / "sst/train.txt.gz")]
    assert all(len(tree) == 3 * len(tree.words()) - 1 for tree in trees)
    assert sum("\xa0" in word for tree in trees for word in tree.words()) == 3


@pytest.mark.parametrize("sentence", [None, ("Bo", "hums")])
@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("brackets", "(S (NP Bo)\t(VP hums))"),
        ("brackets", "(S\t(NP\tBo)\t(VP\thums))"),
        ("brackets", "(S\t(NP Bo)\n  (VP hums))"),
        ("brackets", "(S\t(NP Bo)\n\t(VP hums))"),
        ("brackets", "(S\t\n  (NP Bo)\n  (VP hums))"),
        ("top", "[S [NP Bo ]\t[VP hums ] ]"),
        ("prolog", "S(NP(Bo),\tVP(hums))"),
    ],
)
def test_a_tab_inside_a_tree_is_white_space(save, format, text, sentence):
    assert contents(save("Bo hums\t" * bool(sentence) + text), format) == [(sentence, SONG)]


@pytest.mark.parametrize("format", ["brackets", "top", "prolog"])
@pytest.mark.parametrize("sentence", ["good night :)", "(sighs) fine :)", "[ok", "yes, please (today)"])
def test_a_sentence_without_a_tree_may_end_in_a_bracket(save, format, sentence):
    if format == "prolog" and sentence.startswith("yes"):  # That is a valid query.
        sentence = f"oh {sentence}"
    assert contents(save(f"{sentence}\t\n"), format) == [(tuple(sentence.split()), None)]


def test_a_malformed_tree_before_a_tab_is_not_taken_for_a_sentence(save):
    with pytest.raises(InputError, match="closing bracket"):
        contents(save("(f a))\t\n"))


@pytest.mark.parametrize(
    ("text", "records", "warning"),
    [
        ("(X (-LRB- () (NN fee) (-RRB- )))\n" * 2, 2, ":1: A parenthesis"),
        ("(X\n (PUNCT ()\n (NN fee)\n (PUNCT )))\n", 1, ":1: A parenthesis"),
        ("call Bo now (call Bo)\n" * 2, 2, ":1: .*put a tab"),
        ("call Bo    (call (who Bo))\n", 1, "put a tab"),
        ("stop;(stop it)\n", 1, "put a tab"),
        ("call Bo ; call\n", 1, "put a tab"),
        ("call Bo [IN:CALL Bo ]\n", 1, "put a tab"),
        ("*x* All rights reserved *x*\n(f a)\n", 2, ":1: .*banner"),
        ("(f a)\n# ::snt a dog barks\n(f a)\n", 3, ":2: .*comment"),
        (";; parsed in 2020\n(f a)\n", 2, ":1: .*comment"),
        ("lambda x ( city x )\tall cities\n", 1, "sentence's column"),
        ('"all cities"\t"lambda x ( city x )"\n', 1, "single label"),
        ("cities\tlambda x \uff08 city x \uff09\n", 1, "full-width"),
        ("My first treebank\n(f a)\n", 2, ":1: .*title"),
        ("# ::snt a dog, barking\n(f a)\n# ::snt b\n(f b)\n", 2, ":1: .*comment in it is skipped"),
        ("(f a)\n(f b)\r(f c)\n", 3, ":2: a carriage return"),
        ("(f a)\r(f b)\r\n", 2, ":1: a carriage return"),
        ("(f a)\n(f\u200b a)\n(f\u200b b)\n", 3, ":2: .*zero-width space"),
        ("(f a\ufeffb)\n", 1, "byte-order mark"),
    ],
)
def test_doubtful_input_is_read_with_one_warning(save, caplog, text, records, warning):
    assert len(contents(save(text))) == records
    [message] = caplog.messages
    assert re.search(warning, message)


@pytest.mark.parametrize(
    "text",
    [
        "(X (-LRB- -LRB-) (-RRB- -RRB-))",
        '(f "(g ()" "")',
        "f (g a) b\nf (g a)\nf a b\n<unk>\n* a b",
        "what is f() (roughly)\t(define f)",
        "# of jobs\t(count jobs)",
        "(f a)\r(f b)\r",
        "(f a)\r\n(f b)\r",
        "(f می\u200cروم 👩\u200d🔬)",
    ],
)
def test_ordinary_input_gets_no_warning(save, caplog, text):
    assert contents(save(text))
    assert not caplog.text


def test_zero_width_joiners_are_part_of_a_word():
    assert parse_tree("(f a\u200db a\u200cb)") == node("f", "a\u200db", "a\u200cb")


def test_joining_files_leaves_no_byte_order_mark(save):
    assert list(read_lines(save("\ufeffa\n\ufeffb\t\ufeffc\n"))) == [(1, "a"), (2, "b\tc")]


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("brackets", "(X (-LRB- () (NN fee))\n", "parenthesis seems to be used as a word"),
        ("brackets", "(X (NN fee) (-RRB- )))\n", "parenthesis seems to be used as a word"),
        ("brackets", "*x* Copyright 1995, a university *x*\n(f a)\n", ":1: .*banner"),
        ("brackets", "# newdoc\n# text = a b\n" + PARSES, "format='conllu'"),
        ("brackets", "# global.columns = ID FORM HEAD\n1\ta\t0\n", "format='conllu'"),
        ("prolog", "% the job queries\nf(a)\n", ":1: .*comment"),
        ("prolog", "jobs in Oslo job(X)\n", "put a tab"),
        ("top", "# ::snt call Bo\n[IN:CALL Bo ]\n", ":1: .*comment"),
        ("top", '"call Bo"\t"[IN:CALL Bo ]"\n', "every cell is in quotes"),
        ("top", "[IN:CALL Bo ]\tcall Bo\n", "Swap"),
        ("top", '"call Bo, now","[IN:CALL Bo ]"\n', "CSV"),
        ("conllu", "# global.columns = ID FORM UPOS\n1\ta\tX\n", "CoNLL-U Plus file has no HEAD"),
        ("conllu", "# global.columns = ID FORM HEAD\n1\ta\n", ":2: this CoNLL-U Plus file declares 3"),
    ],
)
def test_a_refusal_names_the_true_cause(save, format, text, message):
    with pytest.raises(InputError, match=message):
        contents(save(text), format)


def test_predictions_under_a_comment_are_not_taken_for_conllu(save):
    [(_, predicted)] = read_predictions(save("(f a)\n", "gold"), save("# beam = 5\n(f b)\n"))
    assert predicted.tree == node("f", "b")


def test_conllu_plus_is_read_by_its_declared_columns(save, caplog):
    header = "# global.columns = ID FORM UPOS HEAD DEPREL PARSEME:MWE\n"
    [parse] = read_parses(save(header + "1\ta\tX\t0\tdep\t*\n2\tb\tX\t1\tdep\t1:VID\n"))
    assert format_reordered(parse, [0, 1], "conllu") * 2 == PARSES
    assert "left out: PARSEME:MWE" in caplog.text


def links(save, text):
    return [links for _, links in read_aligned(save(PARSES, "parses"), save(text))]


@pytest.mark.parametrize(
    "text",
    ["0-1 1p0\n\n", "0-1 1?0\n\n", "0-1-S 1-0-P\n\n", "1\t0-1 1-0\n2\t\n", "1 0-1 1-0\n2\n", "s-1\t0-1 1-0\ns-2\n"],
)
def test_possible_links_count_and_ids_are_ignored(save, caplog, text):
    assert links(save, text) == [[(0, 1), (1, 0)], []]
    assert not caplog.text


def test_alignments_that_seem_to_count_from_one_are_named(save, caplog):
    assert links(save, "1-2\n1-1\n") == [[(1, 2)], [(1, 1)]]
    assert "counted from 1" in caplog.text
    with pytest.raises(InputError, match=r":1: .*counted from 1"):
        links(save, "1-2 2-1\n10-10\n")
    with pytest.raises(InputError, match=r":1: .*tokenised alike"):
        links(save, "1-2 2-1\n0-1\n")


def test_ids_must_be_on_every_line_and_should_be_in_order(save, caplog):
    with pytest.raises(InputError, match=r":2: .*starts with an id"):
        links(save, "1\t0-0\n0-0 1-1\n")
    links(save, "2\t0-0\n1\t0-0\n")
    assert "out of order" in caplog.text


def test_a_vector_whose_word_is_cut_inside_a_character_is_skipped(save, caplog):
    vectors = read_vectors(save("\ufeffa 1 2\n".encode() + "語".encode()[:2] + b" 3 4\r\nb 5 6 \n"), {"a", "b"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"a": [1, 2], "b": [5, 6]}
    assert ":2: this word is not valid UTF-8" in caplog.text


@pytest.mark.parametrize(
    "content", [struct.pack("<4i", 793712314, 12, 300, 5), b"1 2\nthe " + struct.pack("<2f", -0.123, 0.456) + b"\n"]
)
def test_binary_vectors_are_named(save, content):
    with pytest.raises(InputError, match=r"\.bin file of fastText or word2vec"):
        read_vectors(save(content, "vectors.bin"), {"the"})
