"""The records of a JSON file, which has one on each line or all of them in one array."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import tee
from typing import Any, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.formats.text import Lines, errors_at, excerpt, peek, suffix

SUFFIXES = ".json", ".jsonl", ".ndjson"
_OPENS_DOCUMENT = re.compile(r'[\[{]$|\[\s*\{\s*("|$)')
_START_OF_VALUE = re.compile(r"[^\s,]")
_LAYOUTS = "Put one whole record on each line, or all the records in one array."
_MAX_LISTED = 20


class JsonRow(NamedTuple):
    """A record's value and the line on which it starts. A blank line is a record whose value is None."""

    line: int
    value: Any


def starts_json(line: str, file: str) -> bool:
    """Return whether a file is JSON, given its first line that is not blank."""
    line = line.strip()
    if not line.startswith(("{", "[")):
        return False
    if suffix(file) in SUFFIXES or _OPENS_DOCUMENT.match(line):
        return True
    value = _value_or_none(line)
    return bool(value) and '"' in line  # A sentence such as `[1]` is JSON only by chance.


def read_json_rows(lines: Lines, file: str, rows_are_arrays: bool = False) -> Iterator[JsonRow]:
    """Yield the records of a file. With `rows_are_arrays`, a line such as `["a", "b"]` is one record and not two."""
    first, lines = peek(lines)
    if first and not _is_whole_record(first, rows_are_arrays):
        yield from _read_document("\n".join(line for _, line in lines), file)
        return
    for number, line in lines:
        with errors_at(file, number):
            value = parse_json(line, _LAYOUTS) if line.strip() else None
        yield JsonRow(number, value)


def peek_record(lines: Lines, file: str) -> tuple[JsonRow, Lines]:
    """Return the first record that is not blank, and all the lines, still unread."""
    ahead, lines = tee(lines)
    rows = (row for row in read_json_rows(ahead, file) if row.value is not None)
    return next(rows, JsonRow(1, None)), lines


def parse_json(text: str, remedy: str) -> Any:
    """Return one JSON value, or raise an error that ends with `remedy`."""
    try:
        return DECODER.decode(text.strip())
    except (ValueError, RecursionError) as error:
        raise InputError(_describe_failure(error, remedy)) from None


def with_keys(fields: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Add each of `keys` that a record spells in another case, or with padding.

    >>> with_keys({"Text": "hi"}, ["text", "tree"])
    {'Text': 'hi', 'text': 'hi'}
    """
    for key in keys:
        if key in fields:
            continue
        spellings = [other for other in fields if other.strip().casefold() == key.strip().casefold()]
        if len(spellings) > 1:
            raise InputError(f"this record has both {spellings[0]!r} and {spellings[1]!r}. Keep one.")
        if spellings:
            fields = fields | {key: fields[spellings[0]]}
    return fields


def describe_keys(fields: dict[str, Any]) -> str:
    """List a JSON object's keys for a message."""
    listed = ", ".join(repr(excerpt(key)) for key in list(fields)[:_MAX_LISTED])
    return f"the keys {listed}" if fields else "no keys"


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"an object has the key {key!r} twice. Keep one, or put the values in an array.")
        fields[key] = value
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
"""It refuses a repeated key, of which all values but one would be lost."""


def _value_or_none(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_whole_record(line: str, rows_are_arrays: bool) -> bool:
    value = _value_or_none(line)
    if rows_are_arrays and isinstance(value, list):
        return not all(isinstance(item, dict | list) for item in value)
    return value is not None and not isinstance(value, list)


def _read_document(text: str, file: str) -> Iterator[JsonRow]:
    """Yield the items of one array, or else each of several values that are spread over lines."""
    line = 1
    end = 0
    try:
        if text.lstrip().startswith("["):
            json.loads(text)  # This checks the commas, so the loop can skip them.
            text = text.replace("[", " ", 1).rstrip().removesuffix("]")
        start = _START_OF_VALUE.search(text)
        while start:
            line += text.count("\n", end, start.start())
            value, end = DECODER.raw_decode(text, start.start())
            yield JsonRow(line, value)
            line += text.count("\n", start.start(), end)
            start = _START_OF_VALUE.search(text, end)
    except (ValueError, RecursionError) as error:
        raise InputError(_describe_failure(error, _LAYOUTS), file, getattr(error, "lineno", line)) from None


def _describe_failure(error: Exception, remedy: str) -> str:
    if isinstance(error, InputError):
        return error.message
    cause = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
    return f"this is not JSON{cause}. {remedy}"
