"""Statements of the standard library, each with a description in English that fixed rules make from it."""

import ast
import random
import sysconfig
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import drnn_jax as drnn

SIZES = {"1-10": range(1, 11), "11-20": range(11, 21), "21-30": range(21, 31), "31-60": range(31, 61)}
SPLITS = ("train",) * 8 + ("dev", "test")

_OPERATORS = {
    ast.Add: "plus",
    ast.Sub: "minus",
    ast.Mult: "times",
    ast.Div: "divided by",
    ast.Mod: "modulo",
    ast.And: "and also",
    ast.Or: "or else",
    ast.Eq: "equals",
    ast.NotEq: "differs from",
    ast.Lt: "is below",
    ast.LtE: "is at most",
    ast.Gt: "is above",
    ast.GtE: "is at least",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "is in",
    ast.NotIn: "is not in",
}


class Example(NamedTuple):
    """A description and its statement's tree."""

    sentence: str
    tree: drnn.Tree


class _NoRule(Exception):
    """The rules do not cover some part of a statement."""


def standard_library() -> list[Path]:
    """Return the modules of this Python's standard library, without its tests and generated files."""
    root = Path(sysconfig.get_path("stdlib"))
    skipped = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}
    return [path for path in sorted(root.rglob("*.py")) if skipped.isdisjoint(path.relative_to(root).parts)]


def make_splits(modules: Iterable[Path]) -> dict[str, list[Example]]:
    """Return the train, dev and test examples, shuffled. Each module is in one split, and no statement repeats."""
    splits: dict[str, list[Example]] = {name: [] for name in SPLITS}
    seen = set()
    for path in modules:
        split = SPLITS[zlib.crc32(path.name.encode()) % len(SPLITS)]
        for sentence, code in _described_statements(ast.parse(path.read_bytes())):
            if code not in seen:
                seen.add(code)
                splits[split].append(Example(sentence, drnn.parse_tree(code, "python")))
    for examples in splits.values():
        random.Random(0).shuffle(examples)
    return splits


def balanced(examples: Sequence[Example], count: int) -> list[Example]:
    """Return at most `count` examples, with as many for each of the `SIZES`. Most real statements are small."""
    groups = ([example for example in examples if len(example.tree) in sizes] for sizes in SIZES.values())
    return [example for group in groups for example in group[: count // len(SIZES)]]


def describe(statement: ast.stmt) -> str:
    """Describe a statement. Names come in another order than in the code, and parentheses settle what is nested."""
    match statement:
        case ast.Assign(targets=[target], value=value):
            return f"set {_phrase(target)} to {_phrase(value)}"
        case ast.AugAssign(target=target, op=ast.Add(), value=value):
            return f"add {_phrase(value)} to {_phrase(target)}"
        case ast.AugAssign(target=target, op=ast.Sub(), value=value):
            return f"take {_phrase(value)} from {_phrase(target)}"
        case ast.Expr(value=ast.Call() as call):
            return f"call {_call(call)}"
        case ast.Return(value=ast.expr() as value):
            return f"return {_phrase(value)}"
        case ast.Raise(exc=ast.expr() as error, cause=None):
            return f"raise {_phrase(error)}"
        case ast.Delete(targets=[target]):
            return f"delete {_phrase(target)}"
        case ast.If(test=test, body=body, orelse=[]):
            return f"if {_phrase(test)}, {_block(body)}"
        case ast.If(test=test, body=body, orelse=orelse):
            return f"if {_phrase(test)}, {_block(body)}, and otherwise {_block(orelse)}"
        case ast.For(target=target, iter=items, body=body, orelse=[]):
            return f"for each {_phrase(target)} in {_phrase(items)}, {_block(body)}"
        case ast.While(test=test, body=body, orelse=[]):
            return f"as long as {_phrase(test)}, {_block(body)}"
        case ast.Break():
            return "leave the loop"
        case ast.Continue():
            return "go on with the loop"
    raise _NoRule


def _described_statements(module: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(module):
        if isinstance(node, ast.stmt) and (node.end_lineno or 0) - node.lineno < 8:
            try:
                yield describe(node), ast.unparse(node)
            except _NoRule:
                continue


def _block(statements: Sequence[ast.stmt]) -> str:
    return "; then ".join(f"({describe(one)})" if hasattr(one, "body") else describe(one) for one in statements)


def _phrase(expression: ast.expr) -> str:
    match expression:
        case ast.Name(id=name):
            return name
        case ast.Constant(value=str() as text) if len(text) <= 40 and "'" not in text:
            return repr(text)
        case ast.Constant(value=int() | float() | None as value):
            return repr(value)
        case ast.Attribute(value=owner, attr=name):
            return f"the {name} of {_operand(owner)}"
        case ast.Subscript(value=owner, slice=index):
            return f"item {_operand(index)} of {_operand(owner)}"
        case ast.Call():
            return f"the result of {_call(expression)}"
        case ast.UnaryOp(op=ast.Not() | ast.USub() as operator, operand=operand):
            return f"{'not' if isinstance(operator, ast.Not) else 'negative'} {_operand(operand)}"
        case (
            ast.BinOp(left=left, op=operator, right=right) | ast.Compare(left=left, ops=[operator], comparators=[right])
        ) if type(operator) in _OPERATORS:
            return f"{_operand(left)} {_OPERATORS[type(operator)]} {_operand(right)}"
        case ast.BoolOp(op=operator, values=values):
            return f" {_OPERATORS[type(operator)]} ".join(map(_operand, values))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            kind = type(expression).__name__.lower()
            return f"a {kind} of {_listed([*map(_operand, items)])}" if items else f"an empty {kind}"
    raise _NoRule


def _operand(expression: ast.expr) -> str:
    is_simple = isinstance(expression, ast.Name | ast.Constant | ast.Attribute)
    return _phrase(expression) if is_simple else f"({_phrase(expression)})"


def _call(call: ast.Call) -> str:
    if not all(keyword.arg for keyword in call.keywords):
        raise _NoRule
    arguments = [*map(_operand, call.args), *(f"{_operand(one.value)} as {one.arg}" for one in call.keywords)]
    match call.func:
        case ast.Attribute(value=owner, attr=name):
            function = f"{name} on {_operand(owner)}"
        case other:
            function = _operand(other)
    return f"{function} with {_listed(arguments)}" if arguments else function


def _listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
