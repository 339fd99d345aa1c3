"""JSON Lines: `{"source": "a b", "labels": ["f", "x"], "parents": [-1, 0]}`, and "positions" in a dependency tree."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_rows import describe_keys, parse_json, read_json_rows, with_keys
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.record import Record, join_words, only_tree

T = TypeVar("T")

SUFFIX = ".jsonl"

_KEYS = ("source", "labels", "parents")
_EXAMPLE = '{"source": "a b", "labels": ["f", "x"], "parents": [-1, 0]}'


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. Unknown keys are ignored."""
    for number, fields in read_json_rows(lines, file):
        with errors_at(file, number):
            record = Record(None, None, number) if fields is None else _build_record(fields, number)
        yield record


def parse(text: str) -> Tree:
    """Parse the tree in one JSON object."""
    if not text.startswith("{"):
        raise InputError("the tree is not a JSON object. `format` must name the notation of the tree itself.")
    return only_tree([_build_record(parse_json(text, f"Write an object such as {_EXAMPLE}"), 1)])


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None and not sentence:
        return "\n"
    fields = {
        "source": None if sentence is None else join_words(sentence),
        "labels": tree.labels if tree else [],
        "parents": tree.parents if tree else [],
        "positions": tree.positions if tree else None,
    }
    return to_json({key: value for key, value in fields.items() if value is not None}) + "\n"


def _build_record(fields: object, number: int) -> Record:
    if not isinstance(fields, dict):
        raise InputError(f"this is not a JSON object. Put one on each line, such as {_EXAMPLE}")
    fields = with_keys(fields, [*_KEYS, "positions"])
    if not fields.keys() & _KEYS:
        remedy = f"Choose the sentence and the tree with `columns`, or write records such as {_EXAMPLE}"
        raise InputError(f'this record has {describe_keys(fields)}, and "labels" is missing. {remedy}')
    source = fields.get("source")
    if source is not None and not isinstance(source, str):
        source = " ".join(_list_field(fields, "source", str))
    sentence = None if source is None else tuple(split_words(source))
    if sentence is not None and not fields.keys() & {"labels", "parents"}:
        return Record(sentence, None, number)
    labels = _list_field(fields, "labels", str)
    parents = _list_field(fields, "parents", int)
    positions = None if fields.get("positions") is None else _list_field(fields, "positions", int)
    return Record(sentence, Tree(labels, parents, positions) if labels or parents else None, number)


def _list_field(fields: dict[str, object], key: str, kind: type[T]) -> list[T]:
    values = fields.get(key)
    if not isinstance(values, list) or any(type(value) is not kind for value in values):
        problem = f"is not a list of {'strings' if kind is str else 'whole numbers'}" if key in fields else "is missing"
        raise InputError(f'"{key}" {problem}. Write records such as {_EXAMPLE}')
    return values
