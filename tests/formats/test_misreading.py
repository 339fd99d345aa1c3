"""Input that is easy to misread gives the right result, or a message that names the true cause."""

import struct
from typing import get_args

import pytest

from drnn_jax import InputError, Tree, format_reordered, parse_tree, read_aligned, read_parses, read_trees
from drnn_jax.formats.lines import read_lines
from drnn_jax.formats.notations import Format
from drnn_jax.formats.record import Record
from drnn_jax.formats.tokenized import read_tokenized
from drnn_jax.formats.tree_files import read_predictions, write_trees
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
    ("text", "message"),
    [
        ("(X (-LRB- () (NN fee) (-RRB- )))\n", ":1: a parenthesis"),
        ("(X\n (PUNCT ()\n (NN fee)\n (PUNCT )))\n", ":1: a parenthesis"),
        ("(X (P () (N a))\n(X (N b) (P )))\n", ":1: a parenthesis"),
        ("call Bo now (call Bo)\n", ":1: .*put a tab"),
        ("a\t(f a)\ncall Bo    (call (who Bo))\n", ":2: .*put a tab"),
        ("f (g a) b\n", "put brackets around it"),
        ("stop;(stop it)\n", "CSV"),
        ("stop;STOP\n", "put a tab"),
        ("call Bo ; call\n", "put a tab"),
        ("call Bo [IN:CALL Bo ]\n", "put a tab"),
        ("# of jobs (count jobs)\na\t(f a)\n", ":1: .*comment"),
        ("*x* All rights reserved *x*\n(f a)\n", ":1: .*banner"),
        ("(f a)\n------\n(f a)\n", ":2: .*banner"),
        (";; parsed in 2020\n(f a)\n", ":1: .*comment"),
        ("My first treebank\n(f a)\n", ":1: .*title"),
        ("Training\n\na\t(f a)\n", ":1: .*no sentence.*title"),
        ("a\t(f a)\nMusic\nb\t(f b)\n", ":2: .*no sentence.*title"),
        ("a\t(f a)\n(f b)\n", ":2: .*no sentence"),
        ("Satz\tBaum\na\t(f a)\n", ":1: .*header"),
        ("# exported today\nInput sentence\tExpected tree\na\t(f a)\n", ":2: .*header"),
        ("lambda x ( city x )\tall cities\n", "Swap"),
        ("(greet you)\thello\n", "Swap"),
        ('"all cities"\t"lambda x ( city x )"\n', "in quotes"),
        ("cities\tlambda x \uff08 city x \uff09\n", "full-width"),
        ("(f a)\n(f b)\r(f c)\n", ":2: a carriage return"),
        ("(f a)\r(f b)\r\n", ":1: a carriage return"),
        ('version: "3.1"\nnlu:\n- intent: greet\n  examples: |\n    - hi\n', "Rasa.*a sentence, a tab and a tree"),
        ("# my bot\nnlu:\n- intent: greet\n", "Rasa"),
        ("## intent:greet\n- hi\n", "Rasa"),
    ],
)
def test_doubtful_input_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        contents(save(text))


@pytest.mark.parametrize(
    "text",
    [
        "# ::snt a dog (barking)\n(f a)\n# ::snt b\n(f b)\n",
        "(f a)\n# the second, now\n(f b)\n",
        "(f a)\r(f b)\r",
        "(f a)\r\n(f b)\r",
        "(f a)\r\r\n(f b)\r\r\n",
        "\u200b(f\u200b a\ufeff)\n(f \u200bb)\n",
    ],
)
def test_comments_line_endings_and_invisible_characters_change_nothing(save, caplog, text):
    assert contents(save(text)) == [(None, node("f", "a")), (None, node("f", "b"))]
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "sentence", "tree"),
    [
        ("(X (-LRB- -LRB-) (-RRB- -RRB-))", None, node("X", node("-LRB-", "-LRB-"), node("-RRB-", "-RRB-"))),
        ('(f "(g ()" "")', None, node("f", "(g ()", "")),
        ("<unk>", None, node("<unk>")),
        ("what is f() (roughly)\t(define f)", "what is f() (roughly)", node("define", "f")),
        ("# of jobs\t(count jobs)", "# of jobs", node("count", "jobs")),
        ("all\tf (g a) b", "all", node("f", node("g", "a"), "b")),
        ("(f กา\u200bกา)", None, node("f", "กา\u200bกา")),
        ('"say ""hi"""\t"(say ""hi there"")"', 'say "hi"', node("say", "hi there")),
        ('"Hello," he said\t(say)', '"Hello," he said', node("say")),
        ('"Hello"\t(say)', '"Hello"', node("say")),
    ],
)
def test_ordinary_input_is_read_as_it_is_meant(save, text, sentence, tree):
    assert contents(save(text)) == [(sentence and tuple(sentence.split()), tree)]


@pytest.mark.parametrize("format", [format for format in get_args(Format) if format != "json"])
@pytest.mark.parametrize("sentence", ["stop", "text", '"a ""b"""', '"hi"', "(sighs)"])
@pytest.mark.parametrize("label", ["tree", "New York", "a\u200bb", "a;b", "----"])
def test_what_is_written_is_never_mistaken_for_a_header_or_a_quoted_cell(tmp_path, format, sentence, label):
    records = [Record(tuple(sentence.split()), node(label), 1), Record(("b",), node("+", "a", "b"), 2)]
    write_trees(records, format, tmp_path / "out")
    assert contents(tmp_path / "out", format) == [(record.sentence, record.tree) for record in records]


def test_a_string_may_leave_out_the_outer_brackets():
    assert parse_tree("f (g a) b") == node("f", node("g", "a"), "b")


def test_a_folder_of_slot_tags_is_refused_with_what_is_expected(tmp_path):
    for name, text in {"seq.in": "play jazz", "seq.out": "O B-genre", "label": "PlayMusic"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"seq\.in.*a sentence, a tab and a tree"):
        contents(tmp_path)
    with pytest.raises(InputError, match="no tab"):
        list(read_trees(tmp_path / "seq.out", source=tmp_path / "seq.in"))


def test_trees_without_sentences_are_not_paired_with_a_folders_old_ones(tmp_path):
    write_trees([Record(("old",), SONG, 1)], "parents", tmp_path)
    with pytest.raises(InputError, match=r"s\.toks: .*old ones"):
        write_trees([Record(None, node("new"), 1)], "parents", tmp_path)
    assert contents(tmp_path) == [(("old",), SONG)]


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


def test_conllu_plus_is_read_by_its_declared_columns_and_keeps_the_others_in_misc(save):
    header = "# global.columns = ID FORM UPOS HEAD DEPREL PARSEME:MWE\n"
    [parse] = read_parses(save(header + "1\ta\tX\t0\tdep\t_\n2\tb\tX\t1\tdep\t1:VID\n"))
    rows = ROW.format(1, "a", 0) + ROW.format(2, "b", 1).replace("_\n", "PARSEME:MWE=1:VID\n")
    assert format_reordered(parse, [0, 1], "conllu") == rows + "\n"


def links(save, text):
    return [links for _, links in read_aligned(save(PARSES, "parses"), save(text))]


@pytest.mark.parametrize(
    "text",
    ["0-1 1p0\n\n", "0-1 1?0\n\n", "0-1-S 1-0-P\n\n", "1\t0-1 1-0\n2\t\n", "1 0-1 1-0\n2\n", "s-1\t0-1 1-0\ns-2\n"],
)
def test_possible_links_count_and_ids_are_ignored(save, caplog, text):
    assert links(save, text) == [[(0, 1), (1, 0)], []]
    assert not caplog.text


def test_alignments_that_count_from_one_are_refused_from_20_lines_up(save):
    parses = save(PARSES * 10, "parses")
    with pytest.raises(InputError, match="counted from 1"):
        next(read_aligned(parses, save("1-1\n" * 20)))
    assert len(list(read_aligned(parses, save("1-1\n" * 19 + "0-1\n")))) == 20
    assert len(list(read_aligned(parses, save("1-1\n" * 19 + "\n")))) == 20


def test_a_short_file_counts_from_one_only_if_a_link_is_out_of_range(save):
    assert links(save, "1-2\n1-1\n") == [[(1, 2)], [(1, 1)]]
    with pytest.raises(InputError, match=r":1: .*counted from 1"):
        links(save, "1-2 2-1\n10-10\n")
    with pytest.raises(InputError, match=r":1: .*tokenized alike"):
        links(save, "1-2 2-1\n0-1\n")


def test_ids_must_be_on_every_line(save):
    with pytest.raises(InputError, match=r":2: .*starts with an id"):
        links(save, "1\t0-0\n0-0 1-1\n")


@pytest.mark.parametrize("ids", [("2", "1"), ("1", "1"), ("s10", "s9"), ("2:", "1:")])
def test_ids_that_are_out_of_order_are_refused(save, ids):
    with pytest.raises(InputError, match=r":2: .*out of order"):
        links(save, "".join(f"{name}\t0-0\n" for name in ids))


@pytest.mark.parametrize("ids", ["123", "abc"])
def test_ids_in_another_order_than_the_sentences_own_are_refused(save, ids):
    parses = save("".join(f"# sent_id = {name}\n{ROW.format(1, 'a', 0)}\n" for name in ids[1:] + ids[0]), "parses")
    with pytest.raises(InputError, match=r":3: .*out of order"):
        list(read_aligned(parses, save("".join(f"{name}\t0-0\n" for name in ids))))


@pytest.mark.parametrize("ids", ["012", "234"])
def test_ids_may_start_from_another_number_than_the_sentences_own(save, ids):
    parses = save("".join(f"# sent_id = {name}\n{ROW.format(1, 'a', 0)}\n" for name in "123"), "parses")
    assert len(list(read_aligned(parses, save("".join(f"{name}\t0-0\n" for name in ids))))) == 3


@pytest.mark.parametrize("sentence", ["turn it off", "stop"])
def test_a_first_record_of_one_node_is_no_header(save, sentence):
    assert contents(save(f"{sentence}\tSTOP\na\t(f a)\n"))[0] == (tuple(sentence.split()), node("STOP"))


@pytest.mark.parametrize(
    ("format", "pair"), [("top", "call Bo\t[IN:CALL Bo ]"), ("prolog", "call Bo\tcall(bo)"), ("prefix", "sum\t+ a b")]
)
@pytest.mark.parametrize("stray", ["Music", "My requests", None])
def test_every_notation_refuses_a_title_and_a_lost_tab(save, format, pair, stray):
    stray = stray or pair.replace("\t", " ")
    with pytest.raises(InputError, match=":2: "):
        list(read_trees(save(f"{pair}\n{stray}\n{pair}\n"), format))


def test_ids_may_follow_the_order_of_the_sentences_own(save):
    parses = save("".join(f"# sent_id = {name}\n{ROW.format(1, 'a', 0)}\n" for name in "21"), "parses")
    assert [links for _, links in read_aligned(parses, save("2\t0-0\n1\t0-1\n"))] == [[(0, 0)], [(0, 1)]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b\n7\tc d\n", ":2: this line has a tab"),
        ("id,text\n7,a b\n", "CSV"),
        ('{"text": "a b"}\n', "JSON"),
        ("It is raining, isn't it?\n", "not to be tokenized"),
        ("今日は雨が降っていますね。\n", "not to be tokenized"),
    ],
)
def test_text_to_reorder_must_be_tokenized_sentences(save, text, message):
    with pytest.raises(InputError, match=message):
        list(read_tokenized(save(text)))


def test_a_long_word_and_an_abbreviation_are_tokenized_text(save):
    assert list(read_tokenized(save("Entschuldigung\nthe U.S.\n"))) == [["Entschuldigung"], ["the", "U.S."]]


def test_a_vector_whose_word_is_cut_inside_a_character_is_skipped(save):
    vectors = read_vectors(save("\ufeffa 1 2\n".encode() + "語".encode()[:2] + b" 3 4\r\nb 5 6 \n"), {"a", "b"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"a": [1, 2], "b": [5, 6]}


def test_vectors_in_another_encoding_are_refused(save):
    with pytest.raises(InputError, match=r":2: .*UTF-8"):
        read_vectors(save("a 1 2\nfür 3 4\n".encode("latin-1")), {"a", "für"})


@pytest.mark.parametrize(
    "content", [struct.pack("<4i", 793712314, 12, 300, 5), b"1 2\nthe " + struct.pack("<2f", -0.123, 0.456) + b"\n"]
)
def test_binary_vectors_are_named(save, content):
    with pytest.raises(InputError, match=r"\.bin file of fastText or word2vec"):
        read_vectors(save(content, "vectors.bin"), {"the"})
