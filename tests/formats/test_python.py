"""Python source as trees, and the grammar of those trees."""

import ast
import csv
import io
import json
import random
import sys
import sysconfig
import tokenize
from pathlib import Path

import pytest

import drnn_jax as drnn
from drnn_jax.data.code_tokens import IDENTIFIER, NUMBER, tokenize_code
from drnn_jax.formats.python_trees import module_of
from drnn_jax.schema.programs import program_automaton
from drnn_jax.schema.trimming import START, trim

RARE_SYNTAX = r'''
from ...a.b import *
from . import c as d
import e.f, g as h
@i
async def j(k, /, l: int = 1, *m: *Ts, n, o=2, **p) -> None:
    """Two
    lines. """
    global Name, Call
    async with q as (r, *s), t:
        [u async for u in await v if u if not u]
    (w): int = yield
    x.y: "z"
class A(B, *C, metaclass=D, **E):
    del a[1:2, ::3], b[:], c[*d]
try:
    raise a from b
except* (C, D) as e:
    assert a < b <= c is not d, {1: 2, **e, None: ...}
finally:
    a = b = f"{a!r:>{b}} {{ {c=}", b"\xff\\'", "", " ", "\\n\n\"'\ud800é", ".args", 1e999, 2j, 1e-7, 0x10, True
match a:
    case [None, True, *_] | {"b": c, **d} | E(f, g=-1) | _ if (h := lambda: 0):
        pass
'''
if sys.version_info >= (3, 15):
    RARE_SYNTAX += "lazy import a\nlazy from b import c\n[*a for a in b], {**a for a in b}\n"
TWO_LINES = 'if a:\n    b("""x  \n\ty""", 1)'


def parse(code):
    return drnn.parse_tree(code, "python")


def dump(source):
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, ast.Constant):
            node.kind = None  # The `u` of u"text" has no meaning.
    return ast.dump(module)


@pytest.fixture(scope="module")
def sources():
    """Rare syntax, and a seeded sample of the standard library's modules."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    found = [RARE_SYNTAX]
    for path in random.Random(0).sample([path for path in paths if 1000 < path.stat().st_size < 30_000], 12):
        with tokenize.open(path) as file:
            found.append(file.read())
    return found


@pytest.fixture(scope="module")
def grammar(sources):
    trees = list(map(parse, sources))
    return program_automaton(trees, {label for tree in trees for label in tree.labels}, has_kinds=True)


def test_real_source_survives_a_round_trip_and_follows_the_grammar(sources, grammar):
    for source in sources:
        tree = parse(source)
        assert dump(drnn.python_source(tree)) == dump(source)
        assert parse(drnn.format_record(tree, "python")) == tree
        assert grammar.accepts(tree)


@pytest.mark.parametrize(
    ("code", "brackets"),
    [
        ("x = 'a b'", '(Assign (.targets (Name x)) (Str "a b"))'),
        ("f(1, k=None)", "(Expr (Call (Name f) (Num 1) (.keywords (keyword (.arg k) None))))"),
        ("if a < b: pass\nelse: return", "(If (Compare (Name a) Lt (Name b)) Pass (.orelse Return))"),
        ("def f(a): {**a}", "(FunctionDef f (arguments (.args (arg a))) (Expr (Dict Absent (Name a))))"),
        ("import os.path", "(Import (alias (Dotted os path)))"),
        ("{a: b for a in c}", "(Expr (DictComp (Name a) (Name b) (comprehension (Name a) (Name c))))"),
    ],
)
def test_the_layout_that_saved_models_write_never_changes(code, brackets):
    assert parse(code) == drnn.Tree.node("Module", drnn.parse_tree(brackets))


def random_tree(automaton, generator):
    """Follow random rules of a trimmed automaton, and the cheapest ones once the tree is large."""
    words = {drnn.Copy(IDENTIFIER): "copied", drnn.Copy(NUMBER): "0.50", drnn.Automaton.OTHER: "it's \\d"}
    needed = [0 if may_end else nodes for may_end, nodes in zip(automaton.may_end, automaton.min_nodes, strict=True)]
    labels, parents = [], []
    waiting = [(START, drnn.NO_PARENT)]
    for state, parent in waiting:
        rules = automaton.rules[state]
        is_large = len(labels) > 15
        if automaton.may_end[state] and (is_large or not rules or generator.random() < 0.5):
            continue
        if is_large:
            symbol = min(rules, key=lambda symbol: sum(needed[successor] for successor in rules[symbol]))
        else:
            symbol = generator.choice(list(rules))
        waiting += zip(rules[symbol], (len(labels), parent), strict=True)
        labels.append(words.get(symbol, symbol))
        parents.append(parent)
    return drnn.Tree(labels, parents)


def test_every_tree_of_the_grammar_has_a_programs_structure_and_a_record():
    rare = parse(RARE_SYNTAX)
    automaton = trim(program_automaton([rare], rare.labels, has_kinds=True), rare.labels)
    generator = random.Random(0)
    for _ in range(300):
        tree = random_tree(automaton, generator)
        assert isinstance(module_of(tree), ast.Module)
        record = drnn.format_record(tree, "python")
        assert record.count("\n") == 1
        assert parse(record) == tree or not record.startswith("#")


def test_the_grammar_names_only_what_the_data_has_and_copies_by_kind():
    automaton = program_automaton([parse("x = None"), parse("y = 1")], ["x", "a b", "2"], has_kinds=True)
    leaves = [set(rules) for rules in automaton.rules if any(isinstance(symbol, drnn.Copy) for symbol in rules)]
    assert {drnn.Copy(NUMBER), "2"} in leaves
    assert not any({"y", "a b", "None"} & symbols for symbols in leaves)
    assert automaton.accepts(parse("x = x = None"))
    assert not automaton.accepts(parse("x = True"))


@pytest.mark.parametrize(
    "brackets",
    [
        "(f a)",
        "Module",
        "(Module (Name a))",
        "(Module (Expr (Name for)))",
        "(Module (Expr (Num x)))",
        "(Module (Expr (Name a) (Name b)))",
        "(Module (Expr (Compare (Name a) Lt)))",
        "(Module (Assign (.targets (Num 1)) (Num 1)))",
        "(Module (Try Pass))",
        "(Module (Raise (.cause (Name a))))",
    ],
)
def test_a_tree_that_is_no_program_has_no_source_but_keeps_its_record(brackets):
    tree = drnn.parse_tree(brackets)
    with pytest.raises(drnn.InputError):
        drnn.python_source(tree)
    assert drnn.format_record(tree, "python") == f"# not Python: {brackets}\n"


def test_lines_of_code_come_from_a_file_of_records_and_from_any_table(save):
    table = io.StringIO()
    csv.writer(table).writerows([("intent", "snippet"), ("do it", TWO_LINES)])
    files = [
        (save(f"do it\t{json.dumps(TWO_LINES)}\r\n"), None),
        (save(table.getvalue(), "a.csv"), ("intent", "snippet")),
        (save(json.dumps([{"intent": "do it", "snippet": TWO_LINES}], indent=1), "a.json"), ("intent", "snippet")),
        (save(f"7\tdo it\t{json.dumps(TWO_LINES)}", "a.tsv"), (2, 3)),
    ]
    for path, columns in files:
        [(words, tree)] = drnn.read_pairs(path, "python", columns=columns)
        assert (words, dump(drnn.python_source(tree))) == (["do", "it"], dump(TWO_LINES))


@pytest.mark.parametrize("code", ["x = 1", "'a\\nb'", '["it\'s"]', "{'a': \"it's\"}", "text", "a\nb", "'\t'"])
@pytest.mark.parametrize("sentence", [None, ("text",)])
def test_what_is_written_is_never_taken_for_json_or_a_header(save, code, sentence):
    [record] = drnn.read_trees(save(drnn.format_record(parse(code), "python", sentence)), "python")
    assert (record.sentence, record.tree) == (sentence, parse(code))


def test_code_may_be_cut_from_inside_a_block():
    assert parse("    if a:\n        b\n    c = '''\n    d'''") == parse("if a: b\nc = '\\n    d'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tx = 1\nb\tprint 'x'", ":2: the code is not valid Python"),
        ("a b\tif x:\n    y()", ":1: .*one JSON string"),
        ("a b\tx = 1\n\ty = 2", ":2: .*one JSON string"),
        ('a\t"x = 1\\ny ="', ":1: .*in its line 2"),
        ('a b\t"f(a, b)"', "wholly in double quotes"),
        ("1\ta\tx = 1", "3 columns"),
        ('{"intent": "a", "snippet": "x = 1"}', "looks like JSON"),
        ("question\tcode\na\tf(x)", "header"),
        ('a\t"x = 1\\n\\u0000"', "null"),
        pytest.param("a\t" + "(" * 5000 + ")" * 5000, "too many nested", id="parentheses"),
        pytest.param("a\t" + "-" * 100_000 + "x", "nested over 200", id="signs"),
        pytest.param("a\t" + "x+" * 20_000 + "x", "nested over 200", id="long sum"),
        pytest.param("a\t" + "x+" * 300 + "x", "nested over 200", id="sum"),
        pytest.param("a\t" + "x;" * 600_000, "over 1,000,000 characters", id="length"),
        pytest.param("a\t0x" + "f" * 5000, "over 10,000 bits", id="number"),
    ],
)
def test_bad_code_names_its_cause(save, text, message):
    with pytest.raises(drnn.InputError, match=message):
        list(drnn.read_trees(save(text), "python"))


@pytest.mark.parametrize("code", ["x" + ".a()" * 98, "[" * 195 + "]" * 195, "if a: b\n" + "elif a: b\n" * 190])
def test_the_deepest_code_that_is_read_can_be_written(code):
    assert parse(drnn.python_source(parse(code))) == parse(code)


@pytest.mark.filterwarnings("error")
def test_code_is_neither_run_nor_warned_of(tmp_path):
    tree = parse(f"open({str(tmp_path / 'made')!r}, 'w').write('\\d')")
    assert "'\\\\d'" in drnn.python_source(tree)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sentence", "code"),
    [
        ("Call `os.path.join` with my_dir2, and 'a b.txt'.", "os.path.join(my_dir2, 'a b.txt')"),
        ("split the user's line at '\\n' or \"it's\"", "line.split('\\n' or \"it's\")"),
        ("scale x by -0.25, 1e-05 or 3.", "x * -0.25 or 1e-05 or 3"),
        ("把größe设为b'ab'", "größe = b'ab'"),
        ("import xml.dom", "import xml.dom"),
    ],
)
def test_identifiers_and_literals_are_tokens_of_their_sentence(sentence, code):
    assert set(parse(code).words()) - {"Or", "Mult", "USub"} <= set(tokenize_code(sentence))


def test_training_refuses_a_tree_that_is_no_program():
    with pytest.raises(drnn.InputError, match=r"pair 2 \('b'\): this tree is no Python program"):
        drnn.train_parser([("a", parse("x")), ("b", parse("# nothing"))], format="python")


def test_a_module_may_start_with_a_byte_order_mark():
    assert drnn.parse_tree("\ufeffx = 1\n", "python") == drnn.parse_tree("x = 1", "python")
