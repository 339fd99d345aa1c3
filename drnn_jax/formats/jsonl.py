"""JSON Lines: `{"source": "a b", "labels": ["f", "x"], "parents": [-1, 0]}`, and "positions" in a dependency tree."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from drnn_jax.errors import InputError
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.record import Record, join_words, located
from drnn_jax.formats.text import Lines
from drnn_jax.trees.tree import Tree

_EXAMPLE = '{"source": "a b", "labels": ["f", "x"], "parents": [-1, 0]}'


def read(lines: Lines, file: str) -> Iterator[Record]:
    """The records of a file. Keys other than the four are ignored."""
    for number, line in lines:
        with located(file, number):
            record = _parse(line, number) if line.strip() else Record(None, None, number)
        yield record


def is_record(line: str) -> bool:
    """Whether a line is a JSON object with a sentence, rather than a sentence itself."""
    try:
        return line.lstrip().startswith("{") and "source" in json.loads(line)
    except (ValueError, RecursionError):
        return False


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """One record's line."""
    if tree is None and not sentence:
        return "\n"
    fields = {
        "source": None if sentence is None else join_words(sentence),
        "labels": tree.labels if tree else [],
        "parents": tree.parents if tree else [],
        "positions": tree.positions if tree else None,
    }
    return to_json({key: value for key, value in fields.items() if value is not None}) + "\n"


def _parse(line: str, number: int) -> Record:
    try:
        fields = json.loads(line.strip())
    except (ValueError, RecursionError) as error:
        cause = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"this is not JSON{cause}. Put one whole object on each line, such as {_EXAMPLE}") from None
    if not isinstance(fields, dict):
        raise InputError(f"this is not a JSON object. Put one on each line, such as {_EXAMPLE}")
    source = fields.get("source")
    if source is not None and not isinstance(source, str):
        source = " ".join(_list(fields, "source", str))
    if source is not None and not fields.keys() & {"labels", "parents"}:
        return Record(tuple(source.split()), None, number)
    labels, parents = _list(fields, "labels", str), _list(fields, "parents", int)
    positions = None if fields.get("positions") is None else _list(fields, "positions", int)
    tree = Tree(labels, parents, positions) if labels or parents else None
    return Record(None if source is None else tuple(source.split()), tree, number)


def _list(fields: dict[str, Any], key: str, kind: type) -> list[Any]:
    values = fields.get(key)
    if not isinstance(values, list) or any(type(value) is not kind for value in values):
        fault = f"is not a list of {'strings' if kind is str else 'whole numbers'}" if key in fields else "is missing"
        raise InputError(f'"{key}" {fault}. Write records such as {_EXAMPLE}')
    return values
