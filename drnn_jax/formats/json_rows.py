"""The records of a JSON file, which has one on each line or all of them in one array."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats.lines import Lines, peek, suffix

SUFFIXES = ".json", ".jsonl", ".ndjson"
_OPENS_DOCUMENT = re.compile(r'[\[{]$|\[\s*\{\s*("|$)')
_START_OF_VALUE = re.compile(r"[^\s,]")
_LAYOUTS = "Put one whole record on each line, or all the records in one array."
_MAX_LISTED = 20


class JsonRow(NamedTuple):
    """A record's value and the line on which it starts. A blank line is a record whose value is None."""

    line: int
    value: object


def starts_json(line: str, file: str) -> bool:
    """Return whether a file is JSON, given its first line that is not blank."""
    line = line.strip()
    if not line.startswith(("{", "[")):
        return False
    if suffix(file) in SUFFIXES or _OPENS_DOCUMENT.match(line):
        return True
    return bool(_value_or_none(line)) and '"' in line  # A sentence such as `[1]` is JSON only by chance.


def read_json_rows(lines: Lines, file: str, rows_are_arrays: bool = False) -> Iterator[JsonRow]:
    """Yield the records of a file. With `rows_are_arrays`, a line such as `["a", "b"]` is one record and not two."""
    first, lines = peek(lines)
    if first and not _is_whole_record(_value_or_none(first), rows_are_arrays):
        yield from _read_document("\n".join(line for _, line in lines), file)
        return
    for number, line in lines:
        yield JsonRow(number, parse_json(line.strip(), _LAYOUTS, file, number) if line.strip() else None)


def parse_json(text: str, remedy: str, file: str | None = None, line: int | None = None) -> Any:
    """Return one JSON value, or raise an error that ends with `remedy`. A whole file's text needs no `line`."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        if file and not line:
            line = getattr(error, "lineno", None)
        raise _not_json(error, remedy, file, line) from None


def matching_names(names: Iterable[str], wanted: str) -> list[str]:
    """Return the keys or headings that equal `wanted`, or failing that, those that differ only in case or padding."""
    similar = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return [name for name in similar if name == wanted] or similar


def with_keys(fields: dict[str, object], keys: Iterable[str]) -> dict[str, object]:
    """Add each of `keys` that a record spells in another case, or with padding."""
    for key in keys:
        spellings = [] if key in fields else matching_names(fields, key)
        if len(spellings) > 1:
            raise InputError(f"this record has both {spellings[0]!r} and {spellings[1]!r}. Keep one.")
        if spellings:
            fields = fields | {key: fields[spellings[0]]}
    return fields


def describe_keys(record: object) -> str:
    """List a JSON record's keys for a message."""
    if not record or not isinstance(record, Mapping):
        return "no keys"
    return "the keys " + ", ".join(repr(excerpt(key)) for key in list(record)[:_MAX_LISTED])


def _without_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuse a repeated key, of which all values but one would be lost."""
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"an object has the key {key!r} twice. Keep one, or put the values in an array.")
        fields[key] = value
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)


def _value_or_none(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_whole_record(value: object, rows_are_arrays: bool) -> bool:
    if isinstance(value, list):
        return rows_are_arrays and not all(isinstance(item, dict | list) for item in value)
    return value is not None


def _read_document(text: str, file: str) -> Iterator[JsonRow]:
    """Yield the items of one array, or else each of several values that are spread over lines."""
    line = 1
    counted = 0  # `line` is the line of this offset.
    try:
        if text.lstrip().startswith("["):
            json.loads(text)  # This checks the commas, so the loop can skip them.
            text = text.replace("[", " ", 1).rstrip().removesuffix("]")
        start = _START_OF_VALUE.search(text)
        while start:
            line += text.count("\n", counted, start.start())
            counted = start.start()
            value, end = _DECODER.raw_decode(text, counted)
            yield JsonRow(line, value)
            start = _START_OF_VALUE.search(text, end)
    except (ValueError, RecursionError) as error:
        raise _not_json(error, _LAYOUTS, file, getattr(error, "lineno", line)) from None


def _not_json(error: Exception, remedy: str, file: str | None, line: int | None) -> InputError:
    if isinstance(error, InputError):
        return InputError(error.message, file, line)
    cause = ""
    if isinstance(error, json.JSONDecodeError):
        cause = f" ({error.msg.removesuffix(' at').removesuffix(' starting')}, column {error.colno})"
    return InputError(f"this is not JSON{cause}. {remedy}", file, line)
