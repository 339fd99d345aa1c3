r"""Prolog queries: `sentence TAB job(ANS), \+ language(ANS, c)`.

A conjunction is a node `and`, a disjunction a node `or`, and `\+` the parent of its goal. They bind as in Prolog:
`\+` most tightly, then the comma, then the semicolon.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import ESCAPED, QUOTED, SPREADSHEET_QUOTING, to_json, unquote, word_pattern
from drnn_jax.formats.record import Record
from drnn_jax.formats.rows import format_row, read_rows, resembles_header

_NOT = "\\+"
_SEPARATORS = {"and": ", ", "or": " ; "}
_ATOM = rf"""'(?:[^'\\]|\\.|'')*+'|{QUOTED}|\[\]|(?!['"]){word_pattern("(),;[]")}"""
_TOKEN = re.compile(rf"(?!\\\+)({_ATOM})(\s*\()?|(\\\+|\S)")
_NEEDS_QUOTES = re.compile(rf"""\A\Z|\A\\\+|\.\Z|[\s(),;\[\]'"{ESCAPED}]""")


@dataclass
class _Level:
    """The nodes read so far within one pair of parentheses, or outside them all."""

    functor: str | None = None  # It is None if the parentheses only group.
    arguments: list[int] = field(default_factory=list)
    alternatives: list[int] = field(default_factory=list)
    goals: list[int] = field(default_factory=list)
    negations: int = 0  # These apply to the next goal.


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file."""
    return read_rows(lines, file, parse)


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record. An operator with the wrong number of children becomes an ordinary functor."""
    if tree is None:
        return format_row(sentence, "")
    children = tree.children()
    operators = [
        label if (label in _SEPARATORS and len(child_nodes) > 1) or (label == _NOT and len(child_nodes) == 1) else ""
        for label, child_nodes in zip(tree.labels, children, strict=True)
    ]
    parts: list[str] = []
    closings: list[str] = []
    for node, entering in tree.walk():
        if not entering:
            parts.append(closings.pop())
            continue
        parent = tree.parents[node]
        if node and node != children[parent][0]:
            parts.append(_SEPARATORS.get(operators[parent], ", "))
        if operators[node] == _NOT:
            opening = f"{_NOT} "
        elif operators[node]:
            opening = "(" if node and (operators[parent], operators[node]) != ("or", "and") else ""
        else:
            opening = _atom(tree.labels[node]) + "(" * bool(children[node])
        parts.append(opening)
        closings.append(")" * opening.endswith("("))
    text = "".join(parts)
    return format_row(sentence, f"({text})" if resembles_header(sentence, text) else text)


def parse(text: str) -> Tree:
    """Parse the text of one query. The parser keeps its own stack, so depth is not limited by recursion."""
    if text.startswith('"') and text.endswith((')"', ')."')):
        raise InputError(f"the whole query {SPREADSHEET_QUOTING}")
    labels: list[str] = []
    parents: list[int] = []

    def add(label: str, children: Sequence[int] = ()) -> int:
        for child in children:
            parents[child] = len(labels)
        labels.append(label)
        parents.append(NO_PARENT)
        return len(labels) - 1

    def join(operator: str, operands: list[int]) -> int:
        node = operands[0] if len(operands) == 1 else add(operator, operands)
        operands.clear()
        return node

    def end_term(level: _Level) -> int:
        level.alternatives.append(join("and", level.goals))
        return join("or", level.alternatives)

    def end_goal(level: _Level, node: int) -> None:
        for _ in range(level.negations):
            node = add(_NOT, [node])
        level.negations = 0
        level.goals.append(node)

    # Goals and the marks between them alternate. An opening parenthesis starts a level, and a closing one ends it.
    levels = [_Level()]
    expects_goal = True
    for atom, call, mark in _TOKEN.findall(text.removesuffix(".")):
        level = levels[-1]
        if expects_goal and (call or mark == "("):
            levels.append(_Level(_label(atom) if call else None))
        elif expects_goal and mark == _NOT:
            level.negations += 1
        elif expects_goal and atom:
            end_goal(level, add(_label(atom)))
            expects_goal = False
        elif not expects_goal and mark in (",", ";"):
            if mark == ";":
                level.alternatives.append(join("and", level.goals))
            elif level.functor is not None:
                level.arguments.append(end_term(level))
            expects_goal = True
        elif not expects_goal and mark == ")" and len(levels) > 1:
            last = end_term(levels.pop())
            end_goal(levels[-1], last if level.functor is None else add(level.functor, [*level.arguments, last]))
        else:
            raise InputError(_unexpected_token_message(atom or mark, expects_goal))
    if len(levels) > 1:
        raise InputError("a parenthesis is never closed. Add the missing ')'.")
    if expects_goal:
        raise InputError("the query ends where a goal is expected. Add the goal, or delete the operator before it.")
    end_term(levels[0])
    return Tree.build(labels, parents)


def _unexpected_token_message(token: str, expects_goal: bool) -> str:
    if token in ("'", '"'):
        return f"a quotation mark is never closed. Add the missing {token}."
    if token == ")" and not expects_goal:
        return "a closing parenthesis has no opening one. Delete it."
    cause = f"{token[:40]!r} was found where {'a term' if expects_goal else 'a comma'} is expected"
    remedy = "Write terms as name(argument, ...), with no lists or infix operators, and put a tab after a sentence."
    return f"{cause}. {remedy}"


def _label(atom: str) -> str:
    if atom[0] == "'":
        as_json = {"''": "'", "\\'": "'", '"': '\\"'}
        return unquote('"' + re.sub(r"""''|\\.|["]""", lambda part: as_json.get(part[0], part[0]), atom[1:-1]) + '"')
    return unquote(atom) if atom[0] == '"' else atom


def _atom(label: str) -> str:
    return "'" + to_json(label)[1:-1].replace("'", "''") + "'" if _NEEDS_QUOTES.search(label) else label
