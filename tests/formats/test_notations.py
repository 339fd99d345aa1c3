"""What each tree format spells in its own way."""

import gzip

import nltk
import pytest
from hypothesis import given

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats import brackets
from drnn_jax.formats.tree_files import format_record, read_trees
from tests.trees.strategies import trees

node = Tree.node
FGA = node("f", node("g", "a"), "b")


def from_nltk(tree):
    return node(tree) if isinstance(tree, str) else node(tree.label(), *map(from_nltk, tree))


@given(trees().filter(lambda tree: len(tree) > 1))
def test_nltk_reads_our_brackets_and_we_read_its_spread_ones(save, tree):
    theirs = nltk.Tree.fromstring(format_record(tree, "brackets"))
    assert from_nltk(theirs) == tree
    assert [record.tree for record in read_trees(save(theirs.pformat(margin=10)))] == [tree]


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("( f ( g a ) b )", FGA),
        ("(f(g a)b)", FGA),
        ("(f (g (a)) (b))", FGA),
        ('("f" (g "a") b)', FGA),
        ("(f\n\t(g a)\n\n  b\n)", FGA),
        ("( (f (g a) b) )", FGA),
        ("007", node("007")),
        ("(count 1,000)", node("count", "1,000")),
        ("((g a) b)", node("", node("g", "a"), "b")),
        ("(f ())", node("f", "")),
        (r'(f "a \"b\" (c)" "" 5")', node("f", 'a "b" (c)', "", '5"')),
        ('(S (P ") (, ,) (P "))', node("S", node("P", '"'), node(",", ","), node("P", '"'))),
    ],
)
def test_every_spelling_of_brackets(save, text, tree):
    [alone], [after_sentence] = read_trees(save(text)), read_trees(save(f"a  b\t{text}", "other.txt"))
    assert (alone.sentence, alone.tree, after_sentence.sentence, after_sentence.tree) == (None, tree, ("a", "b"), tree)


def test_blank_lines_in_a_treebank_are_no_records(save):
    records = list(read_trees(save("\n( (X a) )\n\n( (f \n    (g a)\n    b ))\n\n( (X a) )\n")))
    assert [(record.line, record.tree) for record in records] == [(2, node("X", "a")), (4, FGA), (8, node("X", "a"))]


@pytest.mark.parametrize(
    ("format", "text", "same"),
    [
        ("prolog", r"job(A), \+ uses(A, c)", r"(and (job A) (\+ (uses A c)))"),
        ("prolog", "job(A)", "(job A)"),
        ("prolog", "a, b ; c", "(or (and a b) c)"),
        ("prolog", r"a, (b ; c), \+ (d, e)", r"(and a (or b c) (\+ (and d e)))"),
        ("prolog", "f('new york', (a, b), 'it''s')", """(f "new york" (and a b) it's)"""),
        ("prolog", r"'\\+'(and(a), or)", r"(\+ (and a) or)"),
        ("top", '[IN:SAY say "hi" :) [SL:TO Ada ] [SL:NOW ] ]', r'(IN:SAY say "\"hi\"" ":)" (SL:TO Ada) SL:NOW)'),
        ("ifttt", '(ROOT (IF) (PARAMS (Name ("")) ("a [b]")))', '(ROOT IF (PARAMS (Name "") "a [b]"))'),
        ("jsonl", '{"labels": ["f", "g", "語", "a"], "parents": [-1, 0, 0, 1]}', "(f (g a) 語)"),
    ],
)
def test_each_notation_reads_and_writes_its_usual_form(save, format, text, same):
    [record] = read_trees(save(text), format)
    assert record.tree == brackets.parse(same)
    assert format_record(record.tree, format) == text + "\n"


@pytest.mark.parametrize(
    ("format", "text", "same"),
    [
        ("prolog", r"job ( A ) , \+ ( ( a ) ; ( b ) ) .", r"(and (job A) (\+ (or a b)))"),
        ("prolog", r"""\+a,f("b c",'\'')""", r"""(and (\+ a) (f "b c" '))"""),
        ("top", "[ IN:A b[SL:C d]]", "(IN:A b (SL:C d))"),
        ("jsonl", '{"id": 1, "source": ["a"], "labels": ["a", "f"], "parents": [1, -1]}', "(f a)"),
    ],
)
def test_other_spellings_give_the_same_tree(save, format, text, same):
    assert [record.tree for record in read_trees(save(text), format)] == [brackets.parse(same)]


@pytest.mark.parametrize(
    ("format", "text", "message"),
    [
        ("brackets", "a\t(f a)\nb\t(f (g a)\nc\t(f a))\n", ":2: .*never closed"),
        ("brackets", "(f a)\n(f (g a)\n(f a)\n", ":2: .*never closed"),
        ("brackets", "(f a))", ":1: a closing bracket"),
        ("brackets", "(f a) (f b)", "one tree a line"),
        ("brackets", '(f "a b)', "quotes"),
        ("brackets", r'(f "a\d")', "unknown escape"),
        ("brackets", "Sentence\tLogical form\na\tb\n", ":1: .*header"),
        ("brackets", '"a b"\t"(f a)"', "in quotes"),
        ("brackets", '"text"\t"tree"', "header"),
        ("brackets", "a\t\uff08f a\uff09", "full-width"),
        ("prolog", '"a"\t"f(a), g(a)"', "in quotes"),
        ("brackets", "(f a)\ta b", "Swap"),
        ("brackets", "1\ta b\t(f a)", "3 columns"),
        ("brackets", "a\tjob ( A ) , uses ( A , c )", "format='prolog'"),
        ("brackets", "a\tuses(A, c)", "format='prolog'"),
        ("brackets", "a\t[IN:GREET hello ]", "format='top'"),
        ("brackets", "a\t[greet hello [name Ada]]", "format='top'"),
        ("brackets", '{"labels": ["a"], "parents": [-1]}', "format='jsonl'"),
        ("brackets", "1\ta\t_\tX\tX\t_\t0\troot\t_\t_", "format='conllu'"),
        ("brackets", "Filename\tUrl\tID", "format='ifttt'"),
        ("top", "[IN:A [SL:B c ]", "'IN:A' is never closed"),
        ("top", "[IN:A b ] c", "'c' is outside"),
        ("top", "[IN:A [] ]", "no label"),
        ("prolog", "f(a", "never closed"),
        ("prolog", "f(a))", "no opening"),
        ("prolog", "f(a),", "ends where a goal"),
        ("prolog", "f('a)", "quotation mark"),
        ("prolog", "X = a", "infix"),
        ("jsonl", '{"labels": ["a"]', "not JSON"),
        ("jsonl", "[1]", "not a JSON object"),
        ("jsonl", '{"labels": ["a"]}', '"parents" is missing'),
        ("jsonl", '{"labels": ["a"], "parents": [true]}', "whole numbers"),
        ("jsonl", '\n{"labels": ["a", "b", "c"], "parents": [-1, 2, 1]}', ":2: .*cycle"),
        ("ifttt", "a\tb\t(ROOT)", "3 columns"),
    ],
)
def test_bad_input_names_its_cause(save, format, text, message):
    with pytest.raises(InputError, match=message):
        list(read_trees(save(text), format))


def test_several_roots_hang_under_a_virtual_one_that_is_not_written(save):
    text = "# source_text = a b\n# text = a b\n1\ta\t_\t_\t_\t_\t0\troot\t_\t_\n2\tb\t_\t_\t_\t_\t0\troot\t_\t_\n\n"
    [record] = read_trees(save(text.partition("\n")[2]), "conllu")
    assert record.tree.labels == ("<roots>", "a", "b")
    assert format_record(record.tree, "conllu", record.sentence) == text


def test_a_parents_folder_counts_from_one_and_may_be_gzipped(tmp_path):
    with pytest.raises(InputError, match=r"t\.toks and t\.parents"):
        list(read_trees(tmp_path))
    (tmp_path / "t.toks.gz").write_bytes(gzip.compress(b"f g a b\n"))
    (tmp_path / "t.parents").write_text("0 1 2 1\n")
    assert [(record.sentence, record.tree) for record in read_trees(tmp_path)] == [(None, FGA)]
    for parents, cause in [("0 1 2", "4 labels but 3"), ("-1 0 1 0", "Count nodes from 1"), ("0 3 2 1", "cycle")]:
        (tmp_path / "t.parents").write_text(parents)
        with pytest.raises(InputError, match=rf"t\.parents:1: .*{cause}"):
            list(read_trees(tmp_path))


def test_the_header_of_an_ifttt_table_may_be_spelled_loosely(save):
    [record] = read_trees(save(' TITLE \t"code"\na b\t(f (g (a)) (b))\n'), "ifttt")
    assert (record.sentence, record.tree) == (("a", "b"), FGA)
