"""Read chosen columns of a table: CSV, JSON Lines or tab-separated text, according to the file's suffix."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import LINE
from drnn_jax.formats.text import FileWarnings, Lines, errors_at, suffix

Column: TypeAlias = str | int
"""A name in a table's header row, or a number, counted from 1, in a table that has no header."""

CHOOSE_COLUMNS = "Choose the sentence and the tree with `columns`, by their names in a header row or by their numbers."
KINDS_OF_TABLE = (
    "A table is read as CSV if its name ends in .csv, as JSON if in .jsonl, and otherwise as tab-separated."
)
SPREADSHEET_QUOTING = "is in quotes, as spreadsheets save it. Save the file without quoting, or as CSV."
QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
"""A cell in which a spreadsheet has doubled the quotation marks."""

_SENTENCE_HEADING = r"(sentence|source|src|text|question|utterance|input|nl|query|words|tokens)s?"
_TREE_HEADING = (
    r"(tree|(semantic.)?parse|target|tgt|output|logical.?form|lf|mr|query|program|code|label|meaning|answer)s?"
)
_TWO_COLUMN_HEADER = re.compile(rf'{_SENTENCE_HEADING}[ "]*\t[ "]*{_TREE_HEADING}', re.IGNORECASE)
# Prose has a space after each comma, and Prolog has parentheses after a name. A line of CSV has neither.
_CSV_CELL = r'(?:"(?:[^"]|"")*+"|[(\[][^",]*+|(?! )[^",()]*+)'
_CSV_LINE = re.compile(rf'(?=.*(?:"|,[(\[])|[^\W\d]\S*$){_CSV_CELL}(?:,{_CSV_CELL})++')
_SEPARATORS = {
    '{"': "JSON",
    "\t": "tab-separated text",
    ",": "CSV",
    ";": "cells separated by semicolons, which must be saved with commas or tabs instead",
}
_MAX_LISTED = 20


def read_columns(
    lines: Lines, file: str, columns: Sequence[Column], json_column: int | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number of each row below the header, and the text of its chosen cells.

    Every cell of a blank row is empty. In JSON lines, the cell `columns[json_column]` stays JSON whatever it holds.
    """
    columns = [normalize_column(column) for column in columns]
    if len({type(column) for column in columns}) > 1:
        raise InputError("`columns` has a name and a number. Give names if the table has a header, or else numbers.")
    if suffix(file) == ".jsonl":
        return _read_json_columns(lines, file, columns, json_column)
    return _read_delimited_columns(lines, file, columns)


def normalize_column(column: Column) -> Column:
    """Return a column given in digits as an `int`, and a name as it is."""
    if isinstance(column, str) and not re.fullmatch(r"-?[0-9]{1,9}", column):
        return column
    if int(column) < 1:
        raise InputError(f"there is no column {column}. Columns are counted from 1.")
    return int(column)


def has_column(first_line: str, file: str, column: Column) -> bool:
    """Return whether a file that starts with this line is a table with this column."""
    if suffix(file) == ".jsonl":
        return _has_field(json_value(first_line), column)
    is_csv = suffix(file) == ".csv"
    cells = _split_csv_line(first_line) if is_csv else first_line.rstrip().split("\t")
    if isinstance(column, int):
        return len(cells) >= max(column, 2)
    # A text file of sentences is no table, even if its first sentence equals the column's name.
    return (len(cells) > 1 or suffix(file) in (".csv", ".tsv")) and bool(_matching_cells(cells, column))


def two_column_header(line: str) -> tuple[str, ...]:
    """Return the two cells of a line if they are usual headings for a sentence and a tree, and otherwise nothing."""
    is_header = _TWO_COLUMN_HEADER.fullmatch(line.strip().strip('"'))
    return tuple(cell.strip() for cell in line.strip().split("\t")) if is_header else ()


def csv_cells(line: str, file: str) -> list[str]:
    """Return the cells of a line if it looks like CSV, and otherwise an empty list."""
    line = line.strip()
    looks_like_csv = "\t" not in line and "," in line and (suffix(file) == ".csv" or _CSV_LINE.fullmatch(line))
    return _split_csv_line(line) if looks_like_csv else []


def are_all_quoted(cells: Sequence[str]) -> bool:
    """Return whether every cell starts and ends with a quotation mark."""
    return all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells)


def json_value(line: str) -> Any:
    """Return the JSON value on a line, or None if it is not JSON."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def parse_json(line: str, remedy: str, **options: Any) -> Any:
    """Return the JSON value on a line, or raise an error that ends with `remedy`."""
    try:
        return json.loads(line.strip(), **options)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cause = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"this is not JSON{cause}. {remedy}") from None


def describe_columns(cells: Sequence[str]) -> str:
    """List a row's cells for a message.

    >>> describe_columns(["id", "text"])
    "2 columns: 1 'id', 2 'text'"
    """
    listed = [f"{number} {_shorten(cell)!r}" for number, cell in enumerate(cells[:_MAX_LISTED], 1)]
    return f"{len(cells)} column{'s' * (len(cells) != 1)}: {', '.join(listed)}{', ...' * (len(cells) > _MAX_LISTED)}"


def describe_keys(fields: dict[str, Any]) -> str:
    """List a JSON object's keys for a message."""
    return "the keys " + ", ".join(repr(_shorten(key)) for key in list(fields)[:_MAX_LISTED]) if fields else "no keys"


def _shorten(cell: str) -> str:
    return cell if len(cell) <= 30 else cell[:27] + "..."


def _read_delimited_columns(lines: Lines, file: str, columns: Sequence[Column]) -> Iterator[tuple[int, list[str]]]:
    is_csv, has_header = suffix(file) == ".csv", isinstance(columns[0], str)
    rows = _csv_rows(lines, file) if is_csv else ((number, line.split("\t")) for number, line in lines)
    warnings, first_row, indices = FileWarnings(file), list[str](), list[int]()
    for number, cells in rows:
        if not any(map(str.strip, cells)):
            if first_row or not has_header:
                yield number, [""] * len(columns)
            continue
        if not first_row:
            with errors_at(file, number):
                first_row, indices = cells, [_column_index(cells, column) for column in columns]
            if has_header:
                continue
            if re.fullmatch(_SENTENCE_HEADING, cells[indices[0]].strip(), re.IGNORECASE):
                warnings.warn("this looks like a header, but is read as a record. Choose columns by name.", number)
        elif has_header and cells == first_row:
            warnings.warn("the header row is repeated here, and is skipped.", number)
            continue
        # A stray or missing separator moves every later cell into the wrong column.
        has_extra_cells = any(map(str.strip, cells[len(first_row) :]))
        if len(cells) <= max(indices) or (has_extra_cells and has_header):
            cause = f"the first row has {len(first_row)} columns, but this one has {describe_columns(cells)}"
            separator = "a missing comma, or one outside quotes" if is_csv else "a missing or stray tab or line break"
            raise InputError(f"{cause}. Look for {separator}.", file, number)
        if has_extra_cells or any(map(str.strip, first_row[len(cells) :])):
            warnings.warn("this row and the first differ in their number of columns. Check that they line up.", number)
        chosen = [cells[index].strip() for index in indices]
        if not is_csv and QUOTED_CELL.fullmatch(chosen[0]):
            warnings.warn(f"the sentence {SPREADSHEET_QUOTING}", number)
        yield number, chosen


def _csv_rows(lines: Lines, file: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the line on which it starts. A quoted cell may span several lines."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE.maximum))  # The default is too small for a large tree.
    reader = csv.reader((line.rstrip(" ") + "\n" for _, line in lines), strict=True, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        remedy = "Separate the cells with commas, close every quotation mark, and double those inside a cell."
        raise InputError(f"this row is not valid CSV ({error}). {remedy}", file, start) from None


def _split_csv_line(line: str) -> list[str]:
    """Split the start of a line, which is enough to recognise or describe a table."""
    return next(csv.reader([line[: csv.field_size_limit()]], skipinitialspace=True), [])


def _column_index(first_row: Sequence[str], column: Column) -> int:
    if isinstance(column, int):
        matches = [column - 1] if column <= len(first_row) else []
    else:
        matches = _matching_cells(first_row, column)
    if len(matches) > 1:
        raise InputError(f"the header has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches:
        remedy = "Choose among them, or delete any title above the table. A name needs a header in the first row."
        separators = [name for mark, name in _SEPARATORS.items() if len(first_row) == 1 and mark in first_row[0]]
        if separators:
            remedy = f"This row looks like {separators[0]}. {KINDS_OF_TABLE}"
        elif are_all_quoted(first_row):
            remedy = f"Every cell {SPREADSHEET_QUOTING}"
        raise InputError(f"there is no column {column!r}. The first row has {describe_columns(first_row)}. {remedy}")
    return matches[0]


def _matching_cells(header: Sequence[str], name: str) -> list[int]:
    """Return the indices of the cells that equal `name`, or failing that, of those that differ in case or padding."""
    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [index for index, cell in enumerate(header) if cell.strip().lower() == name.strip().lower()]


def _read_json_columns(
    lines: Lines, file: str, columns: Sequence[Column], json_column: int | None
) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        if not line.strip():
            yield number, [""] * len(columns)
            continue
        with errors_at(file, number):
            row = parse_json(line, "Put one whole object on each line, with no array around them.")
            cells = [_json_cell(row, column, index == json_column) for index, column in enumerate(columns)]
        yield number, cells


def _has_field(row: Any, column: Column) -> bool:
    if isinstance(row, list):
        return isinstance(column, int) and column <= len(row)
    return isinstance(row, dict) and str(column) in row


def _json_cell(row: Any, column: Column, as_json: bool) -> str:
    """Return a field as text. A list of strings is a list of words, and an object stays JSON."""
    if not _has_field(row, column):
        if isinstance(row, dict):
            raise InputError(f"there is no key {column!r}. This record has {describe_keys(row)}. Choose among them.")
        raise InputError(f"this line has no field {column!r}. Names need a JSON object, and numbers an array.")
    value = row[int(column) - 1 if isinstance(row, list) else str(column)]
    if as_json:
        return json.dumps(value)
    if isinstance(value, list):
        if not all(isinstance(word, str) for word in value):
            raise InputError(f"field {column!r} is a list, but not one of words. Write it as a string.")
        value = " ".join(value)
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
