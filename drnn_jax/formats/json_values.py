"""Raw text with any JSON value, one record on each line: `{"source": "call Ada", "target": {"name": "Ada"}}`.

Commands that need no model see a value as a plain tree. An object is `{}` with a child for each key, an array is `[]`,
and everything else is its JSON text. Two values are equal exactly if their trees are.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from drnn_jax.data.tokens import Tokens, text_of
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError, errors_at, excerpt
from drnn_jax.formats.json_rows import describe_keys, matching_names, parse_json, read_json_rows, with_keys
from drnn_jax.formats.lines import File, Lines, display_name, read_lines
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.record import Record

OBJECT = "{}"
ARRAY = "[]"
_CANONICAL = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))
MAX_DEPTH = 64
"""Schemas are checked by recursion, which allows no deeper values."""

KIND_KEYS = "function", "tool", "intent", "action", "command", "method", "operator", "op", "kind", "type", "name"
"""The usual names of the key with which an object says what it is."""

_EXAMPLE = '{"source": "call Ada", "target": {"name": "Ada"}}'


@dataclass(frozen=True, slots=True)
class JsonRecord(Record):
    """A record whose tree stands for a JSON value. One with no tree has no value, and its `target` means nothing."""

    target: Any
    file: str
    abstained: bool = False  # whether the record says that its request has no answer

    @property
    def text(self) -> str:
        """The request as it was typed."""
        return text_of(self.sentence if self.sentence is not None else "")

    @classmethod
    def of(cls, source: str | None, target: object, file: str, line: int) -> "JsonRecord":
        sentence = None if source is None else Tokens.between_spaces(source)
        return cls(sentence, tree_of(target), line, target, file)


def is_record(value: object) -> bool:
    """Return whether a file that starts with this JSON value is in this format, and not in `jsonl`."""
    if not isinstance(value, dict) or value.keys() & {"labels", "parents"}:
        return False
    return bool(matching_names(value, "target")) or value.get("abstained") is True


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. Unknown keys are ignored, and an abstention has no tree."""
    for number, fields in read_json_rows(lines, file):
        with errors_at(file, number):
            record = Record(None, None, number) if fields is None else _build_record(fields, file, number)
        yield record


def parse(text: str) -> Tree:
    """Return the tree of one JSON value."""
    return tree_of(load(text))


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None and not sentence:
        return "\n"
    source = {} if sentence is None else {"source": text_of(sentence)}
    return to_json(source | ({"target": value_of(tree)} if tree else {"target": None, "abstained": True})) + "\n"


def load(text: str) -> Any:
    """Return the JSON value in a table's cell."""
    return parse_json(text, "Write one JSON value, with double quotes around its strings.")


def canonical(value: object) -> str:
    """Return the one text that all equal JSON values share.

    >>> canonical({"b": 1.0, "a": [True]})
    '{"a":[true],"b":1}'
    """
    return _CANONICAL.encode(_with_whole_numbers(value))


def json_pointer(path: Iterable[str | int]) -> str:
    """Return a path into a value as RFC 6901 writes it, such as `/arguments/todo/0`."""
    return "".join(map(_pointer_step, path))


def _pointer_step(key: str | int) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def scalars_of(value: object, pointer: str = "") -> dict[str, object]:
    """Return all that a value holds besides objects and arrays, by JSON pointer.

    >>> scalars_of({"to": ["Ada", 2]})
    {'/to/0': 'Ada', '/to/1': 2}
    """
    if not isinstance(value, (dict, list)):
        return {pointer: value}
    scalars: dict[str, object] = {}
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        scalars |= scalars_of(inner, pointer + _pointer_step(key))
    return scalars


def function_of(value: object) -> str | None:
    """Return the name with which an object says what it is, if it has one."""
    if not isinstance(value, dict):
        return None
    return next((value[key] for key in KIND_KEYS if isinstance(value.get(key), str)), None)


def shorten(value: object) -> str:
    """Return a value as JSON that is short enough for a message."""
    return excerpt(to_json(value), 60)


def read_json_file(path: File) -> Any:
    """Return the one JSON value that a whole file holds, such as a schema."""
    return parse_json("\n".join(line for _, line in read_lines(path)), "Correct it.", display_name(path))


def tree_of(value: object) -> Tree:
    """Return the plain tree of a value, with its keys sorted. Refuse anything that is not JSON.

    >>> tree_of({"to": ["Ada", 2.0]}).labels
    ('{}', '"to":', '[]', '"Ada"', '2')
    """
    labels: list[str] = []
    parents: list[int] = []

    def add(inner: object, parent: int, path: tuple[str | int, ...]) -> None:
        _check_value(inner, path)
        node = len(labels)
        parents.append(parent)
        if isinstance(inner, dict):
            labels.append(OBJECT)
            for key in sorted(inner):
                parents.append(node)
                labels.append(f"{canonical(key)}:")
                add(inner[key], len(labels) - 1, (*path, key))
        elif isinstance(inner, list):
            labels.append(ARRAY)
            for index, item in enumerate(inner):
                add(item, node, (*path, index))
        else:
            labels.append(canonical(inner))

    add(value, NO_PARENT, ())
    return Tree.build(labels, parents)


def is_too_deep(value: object, depth: int = 0) -> bool:
    """Return whether a value is nested more deeply than a record may be."""
    if not isinstance(value, (dict, list)):
        return depth > MAX_DEPTH
    items = value.values() if isinstance(value, dict) else value
    return depth > MAX_DEPTH or any(map(is_too_deep, items, repeat(depth + 1)))


def value_of(tree: Tree) -> Any:
    """Undo `tree_of`."""
    values: list[Any] = [None] * len(tree)
    try:
        for node, children in reversed(list(enumerate(tree.children()))):
            label = tree.labels[node]
            inner = [values[child] for child in children]
            if label in (OBJECT, ARRAY):
                values[node] = dict(inner) if label == OBJECT else inner
            else:  # A key becomes a pair with its value.
                values[node] = (json.loads(label[:-1]), *inner) if inner else json.loads(label)
        if tree_of(values[0]) == tree:
            return values[0]
    except (ValueError, TypeError, RecursionError):
        pass
    raise InputError("this tree does not stand for a JSON value. Format jsonl writes any tree as JSON.")


def _check_value(value: object, path: Sequence[str | int]) -> None:
    if len(path) > MAX_DEPTH:
        raise InputError(f"the target is nested over {MAX_DEPTH} levels deep. Flatten it.")
    if type(value) not in (dict, list, str, int, float, bool, type(None)):
        cause = f"has the type {type(value).__name__}"
    elif type(value) is float and not math.isfinite(value):
        cause = f"is {value}"
    elif type(value) is dict and not all(type(key) is str for key in value):
        cause = "has a key that is no string"
    else:
        return
    raise InputError(f"the value at {json_pointer(path) or 'the top'} {cause}, which JSON does not allow. Convert it.")


def _build_record(written: object, file: str, number: int) -> Record:
    if not isinstance(written, dict):
        raise InputError(f"this is not a JSON object. Write records such as {_EXAMPLE}")
    fields = with_keys(written, ["source", "target"])
    source = fields.get("source")
    if not isinstance(source, str | None):
        raise InputError(f'"source" is not a string. Write records such as {_EXAMPLE}')
    if source is None and {key.strip().casefold() for key in fields} - {"source", "target", "abstained"}:
        remedy = "Rename the text's key, or name both keys with `columns` and `format='json'`."
        raise InputError(f'this record has {describe_keys(written)}, and "source" is missing. {remedy}')
    abstained = fields.get("abstained") is True
    if "target" not in fields or abstained:
        return JsonRecord(
            None if source is None else Tokens.between_spaces(source), None, number, None, file, abstained
        )
    return JsonRecord.of(source, fields["target"], file, number)


def _with_whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
