"""Read chosen columns of a table: CSV, tab-separated text or JSON records."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from typing import Any, NamedTuple, TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.formats import lookalikes
from drnn_jax.formats.json_rows import describe_keys, read_json_rows, starts_json, with_keys
from drnn_jax.formats.text import Lines, errors_at, excerpt, peek, suffix

Column: TypeAlias = str | int
"""A name in a table's header row, or a number, counted from 1, in a table that has no header."""

CHOOSE_COLUMNS = "Choose the sentence and the tree with `columns`, by their names in a header row or by their numbers."
SPREADSHEET_QUOTING = "is in quotes, as spreadsheets save it. Save the file without quoting, or as CSV."
TOP_LINES = 20
"""A header must be among this many first lines."""

_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "vertical bar"}
_MAX_LISTED = 20
_MAX_CELL = 2**31 - 1  # The csv module's own limit is too small for a large tree.


class Row(NamedTuple):
    """A row's cells, and the line on which it starts."""

    line: int
    cells: list[str]


class _RawRow(NamedTuple):
    line: int
    cells: list[str]
    text: str


class _Dialect(NamedTuple):
    separator: str
    has_quoting: bool  # In plain tab-separated text, a quotation mark is part of its cell.


_PLAIN_TABS = _Dialect("\t", has_quoting=False)
_CSV_DIALECTS = [_Dialect(separator, has_quoting=True) for separator in _SEPARATORS]


def read_columns(lines: Lines, file: str, columns: Sequence[Column], json_column: int | None = None) -> Iterator[Row]:
    """Yield the chosen cells of each row below the header.

    Every cell of a blank row is empty. In JSON records, the cell `columns[json_column]` stays JSON whatever it holds.
    """
    columns = [normalize_column(column) for column in columns]
    if len({type(column) for column in columns}) > 1:
        raise InputError("`columns` has a name and a number. Give names if the table has a header, or else numbers.")
    first, lines = peek(lines)
    if starts_json(first, file):
        return _read_json_columns(lines, file, columns, json_column)
    if not first:
        return iter(())
    if isinstance(columns[0], str):
        return _read_named_columns(lines, file, [str(column) for column in columns])
    return _read_numbered_columns(lines, file, [int(column) - 1 for column in columns])


def normalize_column(column: Column) -> Column:
    """Return a column given in digits as an `int`, and a name as it is."""
    if isinstance(column, str) and not re.fullmatch(r"-?[0-9]{1,9}", column):
        return column
    if int(column) < 1:
        raise InputError(f"there is no column {column}. Columns are counted from 1.")
    return int(column)


def has_named_column(lines: Lines, file: str, name: str) -> tuple[bool, Lines]:
    """Return whether the file is a table with this heading, and all the lines, still unread."""
    ahead, lines = tee(lines)
    filled = (line for _, line in islice(ahead, TOP_LINES) if line.strip())
    # A pipe must be answered line by line, so only a file's header may come below a title.
    for line in filled if os.path.isfile(file) else islice(filled, 1):
        dialect = _header_dialect(line, file, [name])
        # In a text file, neither the sentence `text` nor the sentence `hello, text` is a header.
        is_table = suffix(file) in (".csv", ".tsv") or "\t" in line.strip() or re.search(r"[,;|]\S", line)
        if dialect and is_table:
            return True, lines
    return False, lines


def read_only_column(lines: Lines, file: str, remedy: str) -> Iterator[Row]:
    """Yield the rows of a CSV file that must have a single column."""
    for row in _read_rows(lines, file, _Dialect(",", has_quoting=True)):
        cells = split_line(row.text.replace("\n", " "))
        if _filled_width(cells) > 1:
            raise InputError(f"this row has {describe_columns(cells)}. {remedy}", file, row.line)
        yield Row(row.line, row.cells[:1] or [""])


def split_tabs(line: str) -> list[str]:
    """Return the cells of a line of tab-separated text."""
    return [unquote_cell(cell.strip()) for cell in line.split("\t")]


def unquote_cell(cell: str) -> str:
    """Undo a spreadsheet's quoting of a tab-separated cell. Only doubled quotation marks prove that it is quoted.

    >>> unquote_cell('"a ""b"" c"'), unquote_cell('"Hello," he said')
    ('a "b" c', '"Hello," he said')
    """
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell


def quote_cell(cell: str) -> str:
    """Return the text that `unquote_cell` turns into `cell`."""
    return '"' + cell.replace('"', '""') + '"' if _QUOTED_CELL.fullmatch(cell) else cell


def are_all_quoted(cells: Sequence[str]) -> bool:
    """Return whether every cell starts and ends with a quotation mark."""
    return all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells)


def split_line(line: str) -> list[str]:
    """Split a line at its likeliest separator, in order to describe it in a message."""
    if "\t" in line.strip():
        return split_tabs(line.rstrip())
    return max((_split(line, dialect) for dialect in _CSV_DIALECTS), key=len)


def describe_columns(cells: Sequence[str]) -> str:
    """List a row's cells for a message.

    >>> describe_columns(["id", "text"])
    "2 columns: 1 'id', 2 'text'"
    """
    listed = [f"{number} {excerpt(cell)!r}" for number, cell in enumerate(cells[:_MAX_LISTED], 1)]
    return f"{len(cells)} column{'s' * (len(cells) != 1)}: {', '.join(listed)}{', ...' * (len(cells) > _MAX_LISTED)}"


def _read_named_columns(lines: Lines, file: str, names: Sequence[str]) -> Iterator[Row]:
    # The names show which line is the header, and what separates its cells.
    lines = iter(lines)
    above: list[tuple[int, str]] = []
    for number, line in islice(lines, TOP_LINES):
        dialect = _header_dialect(line, file, names)
        if dialect:
            break
        above.append((number, line))
    else:
        raise _missing_header(above, file, names)
    header = _split(line, dialect)
    if above and _filled_width(_split(above[-1][1], dialect)) >= _filled_width(header) > 1:
        remedy = "Move the header to the top, or put an empty row between it and a title."
        raise InputError(f"this row is above the header, but is as wide as a record. {remedy}", file, number - 1)
    with errors_at(file, number):
        indices = [_column_index(header, name) for name in names]

    rows = _read_rows(lines, file, dialect)
    if len(header) > 1:  # `cat a.tsv b.tsv` repeats the header.
        rows = (row for row in rows if row.cells != header)
    return _choose_cells(rows, file, dialect, indices, header)


def _header_dialect(line: str, file: str, names: Sequence[str]) -> _Dialect | None:
    """Return the dialect in which a line has all these headings, if there is one."""
    dialects = _CSV_DIALECTS if suffix(file) == ".csv" else [_PLAIN_TABS, *_CSV_DIALECTS]
    for dialect in dialects:
        cells = _split(line, dialect)
        if all(_matching_cells(cells, name) for name in names):
            return dialect
    return None


def _missing_header(lines: Sequence[tuple[int, str]], file: str, names: Sequence[str]) -> InputError:
    """Describe the line that is likeliest to be the header: the first with some of the names, or with several cells."""
    rows = [Row(number, split_line(line)) for number, line in lines]
    row = max(rows, key=lambda row: (any(_matching_cells(row.cells, name) for name in names), len(row.cells) > 1))
    missing = next((name for name in names if not _matching_cells(row.cells, name)), names[0])
    remedy = f"Choose among them. A name needs a header in the first {TOP_LINES} lines."
    cause = f"there is no column {missing!r}. This row has {describe_columns(row.cells)}"
    return InputError(f"{cause}. {remedy}", file, row.line)


def _column_index(header: Sequence[str], name: str) -> int:
    matches = _matching_cells(header, name)
    if len(matches) > 1:
        raise InputError(f"the header has {len(matches)} columns named {name!r}. Rename all but one.")
    return matches[0]


def _matching_cells(header: Sequence[str], name: str) -> list[int]:
    """Return the indices of the cells that equal `name`, or failing that, of those that differ in case or padding."""
    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [index for index, cell in enumerate(header) if cell.casefold() == name.strip().casefold()]


def _read_numbered_columns(lines: Lines, file: str, indices: Sequence[int]) -> Iterator[Row]:
    dialect = _PLAIN_TABS
    if suffix(file) == ".csv":
        lines = iter(lines)
        top = list(islice(lines, TOP_LINES))
        dialect = _headless_dialect(top, file)
        lines = chain(top, lines)
    rows = _choose_cells(_read_rows(lines, file, dialect), file, dialect, indices, header=None)

    # Numbers imply that there is no header, so one would become a record.
    rows, ahead = tee(rows)
    top_rows = list(islice((row for row in ahead if any(row.cells)), len(indices)))
    if not top_rows:
        return rows
    first = top_rows[0]
    if len(indices) == 1:
        is_header = lookalikes.is_sentence_heading(first.cells[0])
    else:
        next_tree = top_rows[1].cells[1] if len(top_rows) > 1 else ""
        is_header = lookalikes.is_header(first.cells[0], first.cells[1], next_tree)
    if is_header:
        cause = f"this looks like a header row, with {' and '.join(map(repr, first.cells))}"
        remedy = "Choose the columns by name. If it is a record, move it further down."
        raise InputError(f"{cause}. {remedy}", file, first.line)
    return rows


def _headless_dialect(lines: Sequence[tuple[int, str]], file: str) -> _Dialect:
    """Return the one dialect that splits all these lines into equally many cells."""
    fitting = []
    for dialect in _CSV_DIALECTS:
        rows = _csv_reader((line for _, line in lines), dialect, strict=False)
        widths = {len(cells) for cells in rows if _filled_width(cells)}
        if len(widths) == 1 and min(widths) > 1:
            fitting.append(dialect)
    if len(fitting) > 1 and fitting[0].separator != "\t":
        separators = " or ".join(f"a {_SEPARATORS[dialect.separator]}" for dialect in fitting)
        raise InputError(f"the cells could be separated by {separators}. Add a header, and choose by name.", file)
    if fitting:
        return fitting[0]
    # The table has one column, or some row is faulty. The first row then decides.
    first_line = next((line for _, line in lines if line.strip()), "")
    return max(_CSV_DIALECTS, key=lambda dialect: len(_split(first_line, dialect)))


def _choose_cells(
    rows: Iterator[_RawRow], file: str, dialect: _Dialect, indices: Sequence[int], header: Sequence[str] | None
) -> Iterator[Row]:
    """Yield the chosen cells. Refuse a row of another width, in which later cells may be in the wrong columns."""
    first_row = header
    record_width = 0
    for row in rows:
        cells = row.cells
        if not _filled_width(cells):
            yield Row(row.line, [""] * len(indices))
            continue
        if first_row is None and len(cells) <= max(indices):
            cause = f"there is no column {max(indices) + 1}. The first row has {describe_columns(cells)}"
            remedy = "Choose among them, and delete any title. With no header, CSV needs a name that ends in .csv."
            raise InputError(f"{cause}. {remedy}", file, row.line)
        first_row = first_row or cells
        record_width = record_width or len(cells)
        is_too_short = len(cells) < max(_filled_width(first_row), max(indices) + 1)
        is_too_long = _filled_width(cells) > len(first_row)
        # Tabs at the end of a line are white space, but an extra comma has moved an empty last cell.
        is_uneven = dialect.separator != "\t" and len(cells) != record_width
        if is_too_short or is_too_long or is_uneven:
            width = len(first_row) if is_too_short or is_too_long else record_width
            cause = f"an earlier row has {width} columns, but this one has {describe_columns(cells)}"
            remedy = f"Look for a missing {_SEPARATORS[dialect.separator]}, or one outside quotes."
            raise InputError(f"{cause}. {remedy}", file, row.line)
        if len(cells) > (len(header) if header else max(indices) + 1):
            _refuse_split_sentence(row, file, dialect)
        yield Row(row.line, [cells[index] for index in indices])


def _refuse_split_sentence(row: _RawRow, file: str, dialect: _Dialect) -> None:
    """Refuse a row that has spare cells if a space follows a separator, as it follows a comma in a sentence."""
    if dialect.separator != "\t" and f"{dialect.separator} " in re.sub(r'"[^"]*"', '""', row.text.rstrip()):
        name = _SEPARATORS[dialect.separator]
        cause = f"a {name} outside quotes seems to split a sentence, so the row has {describe_columns(row.cells)}"
        raise InputError(f"{cause}. Put that cell in quotes, or remove the spaces after the {name}s.", file, row.line)


def _read_rows(lines: Lines, file: str, dialect: _Dialect) -> Iterator[_RawRow]:
    """Yield each row with the line on which it starts. A quoted cell may span several lines."""
    if not dialect.has_quoting:
        yield from (_RawRow(number, split_tabs(line), line) for number, line in lines)
        return
    taken: list[tuple[int, str]] = []  # The lines of the row that is being read.

    def take_lines() -> Iterator[str]:
        for number, line in lines:
            taken.append((number, line))
            yield line.rstrip(" " if dialect.separator == "\t" else " \t") + "\n"

    try:
        for cells in _csv_reader(take_lines(), dialect, strict=True):
            text = "\n".join(line for _, line in taken)
            yield _RawRow(taken[0][0], [cell.strip() for cell in cells], text)
            taken.clear()
    except csv.Error as error:
        remedy = "Close every quotation mark, and double those inside a cell."
        raise InputError(f"this row is not valid CSV ({error!s:.60}). {remedy}", file, taken[0][0]) from None


def _split(line: str, dialect: _Dialect) -> list[str]:
    if not dialect.has_quoting:
        return split_tabs(line)
    return [cell.strip() for cell in next(_csv_reader([line], dialect, strict=False), [])]


def _csv_reader(lines: Iterable[str], dialect: _Dialect, strict: bool) -> Iterator[list[str]]:
    csv.field_size_limit(_MAX_CELL)
    return csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, strict=strict)


def _filled_width(cells: Sequence[str]) -> int:
    """Count a row's cells up to the last that is not empty."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _read_json_columns(lines: Lines, file: str, columns: Sequence[Column], json_column: int | None) -> Iterator[Row]:
    for line, record in read_json_rows(lines, file, rows_are_arrays=isinstance(columns[0], int)):
        if record is None:
            yield Row(line, [""] * len(columns))
            continue
        with errors_at(file, line):
            cells = [json_cell(record, column, index == json_column) for index, column in enumerate(columns)]
        yield Row(line, cells)


def json_cell(record: Any, column: Column, as_json: bool = False) -> str:
    """Return a field as text. A list of strings is a list of words, and an object stays JSON."""
    if isinstance(record, dict):
        fields = with_keys(record, [str(column)])
        if str(column) not in fields:
            remedy = "Choose among them. The records must not be inside another object."
            raise InputError(f"there is no key {column!r}. This record has {describe_keys(record)}. {remedy}")
        value = fields[str(column)]
    elif isinstance(record, list) and isinstance(column, int) and column <= len(record):
        value = record[column - 1]
    else:
        raise InputError(f"this record has no field {column!r}. Names need a JSON object, and numbers an array.")
    if as_json:
        return json.dumps(value)
    if value is None:
        return ""
    if isinstance(value, list):
        if not all(isinstance(word, str) for word in value):
            raise InputError(f"field {column!r} is a list, but not one of words. Write it as a string.")
        value = " ".join(value)
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
