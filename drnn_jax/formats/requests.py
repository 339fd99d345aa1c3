"""Read the raw requests that a JSON model answers. Nothing in them is changed, not even their white space."""

from collections.abc import Iterator

from drnn_jax.errors import InputError
from drnn_jax.formats import json_values, tables
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.text import File, FileWarnings, Lines, display_name, errors_at, peek, read_lines, suffix
from drnn_jax.text.raw import tokenize

_CHOOSE_COLUMN = "Choose the requests with `column`."


def read_requests(
    path: File, column: tables.Column | None = None, default_column: tables.Column | None = None
) -> Iterator[str]:
    """Yield each line of a file, or the "source" of each of its JSON records, or the cells of a table's column."""
    lines: Lines = read_lines(path)
    file, most_words = display_name(path), WORDS.maximum
    if column is None and default_column is not None:
        first, lines = peek(lines)
        column = default_column if tables.has_column(first, file, default_column) else None
    rows = _lines_or_sources(lines, file) if column is None else tables.read_columns(lines, file, [column])
    for number, (text,) in rows:
        if len(text) > most_words:
            WORDS.check(len(tokenize(text)), file, number)
        yield text


def _lines_or_sources(lines: Lines, file: str) -> Iterator[tuple[int, list[str]]]:
    """The first line that is not blank decides whether the file holds records. Blank lines do not wait for it."""
    has_records = True if suffix(file) in (".jsonl", ".json") else None
    for number, line in lines:
        if has_records is None and line.strip():
            fields = tables.json_value(line)
            has_records = isinstance(fields, dict) and "source" in fields
            if not has_records and (isinstance(fields, dict) or suffix(file) in (".csv", ".tsv") or "\t" in line):
                message = f"each whole line is read as a request, but this looks like a table. {_CHOOSE_COLUMN}"
                FileWarnings(file).warn(message, number)
        with errors_at(file, number):
            text = _source(line) if has_records and line.strip() else line
        yield number, [text]


def _source(line: str) -> str:
    fields = json_values.load(line, 'Put one whole record on each line, such as {"source": "call Ada"}')
    if not isinstance(fields, dict) or not isinstance(fields.get("source"), str):
        raise InputError(f'this record has no string under "source". {_CHOOSE_COLUMN}')
    return fields["source"]
