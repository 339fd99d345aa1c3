"""Turn Python source into a tree and back, through `ast`. Nothing is executed. `python_nodes` has the tree's layout."""

import ast
import re
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

from drnn_jax.data.code_tokens import token_kind
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats.limits import CODE
from drnn_jax.formats.python_nodes import ABSENT, FIELDS, FLAGS, LEAF_KINDS, ROOT_TYPE, SINGLETONS, TYPES, Field

MAX_DEPTH = 200
"""`ast.unparse` recurses, with up to four calls for each level."""

_TOO_DEEP = f"the code is nested over {MAX_DEPTH} levels deep, or is too complex for Python's parser. Split it up."
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv]|[0-3]?[0-7]{1,2}|(?:x|uHH|U00(?:0H|10)HH)HH)""".replace("H", "[0-9a-fA-F]"))


class _Pending(NamedTuple):
    """A part of a program that has yet to become a node."""

    value: object
    type: str
    parent: int
    depth: int


class _Wrapped(NamedTuple):
    """A field's wrapper, and the items under it with their types."""

    label: str
    items: list[tuple[object, str]]


def tree_of(source: str) -> Tree:
    """Return the tree of a program.

    >>> tree_of("print(1)").labels
    ('Module', 'Expr', 'Call', 'Name', 'Num', 'print', '1')
    """
    labels: list[str] = []
    parents: list[int] = []

    def add(label: str, parent: int) -> int:
        labels.append(label)
        parents.append(parent)
        return len(labels) - 1

    # Depth-first, so that a wrapper's elder siblings are added before it.
    stack = [_Pending(_parse_module(source), ROOT_TYPE, NO_PARENT, 0)]
    while stack:
        value, value_type, parent, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        if value_type in LEAF_KINDS:
            add(str(value), parent)
        elif isinstance(value, _Wrapped):
            node = add(value.label, parent)
            stack += [_Pending(item, item_type, node, depth) for item, item_type in reversed(value.items)]
        else:
            label, values = _take_apart(value, value_type)
            node = add(label, parent)
            children = [_Pending(*child, node, depth + 1) for child in _children(FIELDS[label], values)]
            stack += reversed(children)
    return Tree.build(labels, parents)


def python_source(tree: Tree) -> str:
    r"""Write a tree of the format `python` as source code.

    Args:
        tree: A program's tree, such as a model's answer.

    Returns:
        The program as `ast.unparse` lays it out. Python's parser accepts it.

    Raises:
        InputError: If the tree is no program, or one that this version of Python cannot spell.

    >>> from drnn_jax import parse_tree
    >>> print(python_source(parse_tree("if (x>1) : y=[x,\n 'a']  # a comment", "python")))
    if x > 1:
        y = [x, 'a']
    """
    module = module_of(tree)
    with _errors_of_writing():
        source = ast.unparse(module)
    _parse_module(source)  # The grammar leaves out a few rules, such as that `try` needs `except` or `finally`.
    return source


def module_of(tree: Tree) -> ast.Module:
    """Return the module that a tree stands for, and refuse a tree that lacks a program's structure."""
    with _errors_of_writing():
        return _build(tree, tree.children(), 0, ROOT_TYPE)


@contextmanager
def _errors_of_writing() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"Python cannot write this tree ({error!s:.80}). Write it in format brackets.") from None


def _parse_module(source: str) -> ast.Module:
    CODE.check(len(source))
    try:
        with warnings.catch_warnings(action="ignore"):  # Those about the code itself, such as its unknown escapes.
            return _parse_at_any_margin(source)
    except SyntaxError as error:
        place = f" in its line {error.lineno}" if error.lineno and "\n" in source.strip() else ""
        cause = f"the code is not valid Python{place}: {error.msg}"
        raise InputError(f"{cause}. Correct it, or use a version of Python that has its syntax.") from None
    except ValueError:
        raise InputError("the code holds a null or a lone surrogate. Write that character as an escape.") from None
    except (RecursionError, MemoryError):  # The parser reports its own stack's overflow as the second.
        raise InputError(_TOO_DEEP) from None


def _parse_at_any_margin(source: str) -> ast.Module:
    """Parse code that may have been cut from inside a block. Its first line may have lost its indentation."""
    source = source.strip()
    try:
        return ast.parse(source)
    except IndentationError as error:
        # Try the faulty line's indentation as the margin. Removing it instead would change strings of several lines.
        line = error.text or ""
        margin = line[: len(line) - len(line.lstrip())]
        try:
            match ast.parse(f"if True:\n{margin}{source}").body:
                case [ast.If(body=body, orelse=[])]:
                    return ast.Module(body, [])
        except SyntaxError:
            pass
        raise error from None


def _take_apart(value: object, value_type: str) -> tuple[str, dict[str, Any]]:
    """Return the label of a part of a program, and the values of its fields."""
    match value:
        case ast.Constant(value=str() | bytes() as text):
            return "Str" if isinstance(text, str) else "Bytes", {"value": _escape(text) or None}
        case ast.Constant(value=bool() | None as constant):
            return str(constant), {}
        case ast.Constant(value=int() as number) if number.bit_length() > 10_000:
            raise InputError("the code has a number of over 10,000 bits. Write it as an expression.")
        case ast.Constant(value=int() | float() | complex() as number):
            return "Num", {"value": repr(number).replace("inf", "1e999")}
        case ast.Constant():
            return "Ellipsis", {}
        case ast.AST():
            values = dict(ast.iter_fields(value))
            values |= {name: FLAGS[name][values[name]] for name in values.keys() & FLAGS.keys()}
            if isinstance(value, ast.ImportFrom):
                values["level"] = ["."] * value.level
            if isinstance(value, ast.JoinedStr):  # Python 3.12.1 ends a nested format with an empty string.
                values["values"] = [piece for piece in value.values if getattr(piece, "value", None) != ""]
            return type(value).__name__, values
        case str() if value_type in ("dotted", "imported") and value != "*":
            return "Dotted", {"parts": value.split(".")}
        case None if value_type != "singleton":
            return ABSENT, {}
    return str(value), {}


def _children(fields: Sequence[Field], values: dict[str, Any]) -> Iterator[tuple[object, str]]:
    """Yield each child of a node, with its type."""
    for field in fields:
        columns = [values[name] if field.is_list else [values[name]] for name in field.names]
        if not (field.is_list or field.least) and columns == [[None]]:
            continue
        items = [item for row in zip(*columns, strict=True) for item in zip(row, field.types, strict=True)]
        if not field.wrapper:
            yield from items
        elif items:
            yield _Wrapped(field.wrapper, items), field.wrapper


def _build(tree: Tree, children: list[list[int]], node: int, node_type: str) -> Any:
    """Return the part of a program that a node stands for, and refuse one that does not fit its type."""
    label = tree.labels[node]
    if node_type in LEAF_KINDS and not children[node] and LEAF_KINDS[node_type] in (None, token_kind(label)):
        return label
    if label not in TYPES.get(node_type, ()):
        raise _no_program(f"{excerpt(label)!r} cannot stand for the type {node_type}")

    fields = TYPES[node_type][label]
    wrappers = {field.wrapper for field in fields}
    remaining = deque(children[node])
    values: dict[str, Any] = {}
    for field in fields:
        # Take this field's items from the front of the children.
        items: list[int] = []
        if not field.wrapper:
            while remaining and tree.labels[remaining[0]] not in wrappers and (field.is_list or not items):
                items.append(remaining.popleft())
        elif remaining and tree.labels[remaining[0]] == field.wrapper:
            items = children[remaining.popleft()]
        count, unpaired = divmod(len(items), len(field.names))
        if unpaired or count < field.least or (count > 1 and not field.is_list):
            raise _no_program(f"{label} has the wrong number of {field.names[0]}")

        built = [_build(tree, children, item, item_type) for item, item_type in zip(items, cycle(field.types))]
        for offset, name in enumerate(field.names):
            values[name] = built[offset :: len(field.names)] if field.is_list else next(iter(built), None)
    if remaining:
        raise _no_program(f"{label} has no place for {excerpt(tree.labels[remaining[0]])!r}")
    return _put_together(label, node_type, values)


def _put_together(label: str, node_type: str, values: dict[str, Any]) -> object:
    """Undo `_take_apart`."""
    if label in SINGLETONS:
        return SINGLETONS[label] if node_type == "singleton" else ast.Constant(SINGLETONS[label])
    if label == "Num":
        return ast.Constant(_number(values["value"]))
    if label == "Str":
        return ast.Constant(_unescape(values["value"] or ""))
    if label == "Bytes":
        return ast.Constant(_unescape(values["value"] or "").encode("latin-1"))
    if label == "Dotted":
        return ".".join(values["parts"])
    if label == ABSENT:
        return None
    if node_type in FLAGS or label in ("*", "."):
        return label

    for name in values.keys() & FLAGS.keys():
        values[name] = next(number for number, flag in FLAGS[name].items() if flag == values[name])
    if label == "ImportFrom":
        values["level"] = len(values["level"])
    if label == "Module":
        values["type_ignores"] = []
    node = getattr(ast, label)(**values)
    node.lineno = 1  # `ast.unparse` looks up a statement's type comment by its line.
    return node


def _number(label: str) -> int | float | complex:
    try:
        return int(label, 0)
    except ValueError:
        return complex(label) if label.endswith("j") else float(label)


def _escape(text: str | bytes) -> str:
    r"""Spell a string as a sentence would between quotes, such as `a\n`, so that the two can be matched."""
    if isinstance(text, bytes):
        return text.decode("latin-1").encode("unicode_escape").decode()
    return "".join(repr(character)[1:-1] for character in text)


def _unescape(label: str) -> str:
    """Undo `_escape`. As in Python, a backslash that starts no escape stands for itself."""
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), label)


def _no_program(cause: str) -> InputError:
    return InputError(f"this tree is no Python program: {cause}. Give at least one statement, as code that compiles.")
