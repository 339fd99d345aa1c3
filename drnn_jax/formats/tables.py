"""Read chosen columns of a table: CSV, tab-separated text or JSON records."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from typing import NamedTuple, TypeAlias

from drnn_jax.errors import InputError, errors_at, excerpt
from drnn_jax.formats import lookalikes
from drnn_jax.formats.json_rows import describe_keys, matching_names, read_json_rows, starts_json, with_keys
from drnn_jax.formats.lines import Line, Lines, peek, suffix
from drnn_jax.formats.quoting import split_tabs

Column: TypeAlias = str | int
"""A name in a table's header row, or a number, counted from 1, in a table that has no header."""

TOP_LINES = 20
"""A header must be among this many first lines."""

PLAIN_TABS = "plain tabs"
"""Stands in the place of a CSV separator for tab-separated text, in which a quotation mark is part of its cell."""

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "vertical bar"}
_MAX_LISTED = 20
_MAX_CELL = 2**31 - 1  # The csv module's own limit is too small for a large tree.


class Row(NamedTuple):
    """A row's first line, its cells and, for CSV, its text as the file has it."""

    line: int
    cells: list[str]
    text: str = ""


def read_columns(lines: Lines, file: str, columns: Sequence[Column], json_column: int | None = None) -> Iterator[Row]:
    """Yield the chosen cells of each row below the header.

    Every cell of a blank row is empty. In JSON records, the cell `columns[json_column]` stays JSON whatever it holds.
    """
    columns = [normalize_column(column) for column in columns]
    names = [column for column in columns if isinstance(column, str)]
    if 0 < len(names) < len(columns):
        raise InputError("`columns` has a name and a number. Give names if the table has a header, or else numbers.")
    first, lines = peek(lines)
    if starts_json(first, file):
        for line, record in read_json_rows(lines, file, rows_are_arrays=not names):
            with errors_at(file, line):
                cells = [json_cell(record, column, index == json_column) for index, column in enumerate(columns)]
            yield Row(line, cells)
    elif first and names:
        yield from _read_named_columns(iter(lines), file, names)
    elif first:
        yield from _read_numbered_columns(lines, file, [int(column) - 1 for column in columns])


def normalize_column(column: Column) -> Column:
    """Return a column given in digits as an `int`, and a name as it is."""
    if isinstance(column, str) and not re.fullmatch(r"-?[0-9]{1,9}", column):
        return column
    if int(column) < 1:
        raise InputError(f"there is no column {column}. Columns are counted from 1.")
    return int(column)


def json_cell(record: object, column: Column, as_json: bool = False) -> str:
    """Return a JSON record's field as text. A list of strings is a list of words, and an object stays JSON."""
    if record is None:
        return ""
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
    if as_json or not isinstance(value, str | list | None):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        if not all(isinstance(word, str) for word in value):
            raise InputError(f"field {column!r} is a list, but not one of words. Write it as a string.")
        value = " ".join(value)
    return (value or "").strip()


def has_heading(lines: Lines, file: str, name: str) -> bool:
    """Return whether the file is a table with this heading."""
    filled = (line for _, line in islice(lines, TOP_LINES) if line.strip())
    # A pipe must be answered line by line, so only a file's header may come below a title.
    for line in filled if os.path.isfile(file) else islice(filled, 1):
        # In a text file, neither the sentence `text` nor the sentence `hello, text` is a header.
        is_table = suffix(file) in (".csv", ".tsv") or "\t" in line.strip() or re.search(r"[,;|]\S", line)
        if is_table and _header_separator(line, file, [name]):
            return True
    return False


def refuse_header(rows: Iterable[Row], file: str) -> None:
    """Refuse a header among rows that should have none, and that hold a sentence, or a sentence and a tree."""
    rows = iter(rows)
    first = next(rows, None)
    if first is None:
        return
    names = tuple(cell.strip('"') for cell in first.cells)
    if len(names) == 1:
        is_header = lookalikes.is_sentence_heading(names[0])
    else:
        next_tree = next((row.cells[1] for row in rows), "")
        is_header = lookalikes.is_header(first.cells[0], first.cells[1], next_tree)
    if is_header:
        option = f"`column={names[0]!r}`" if len(names) == 1 else f"`columns={names!r}`"
        remedy = f"Choose by name, with {option}. If it is a record, move it further down."
        raise InputError(f"this looks like a header row. {remedy}", file, first.line)


def read_table_rows(lines: Lines, file: str, separator: str) -> Iterator[Row]:
    """Yield every row, with all its cells. A quoted cell may span several lines."""
    if separator == PLAIN_TABS:
        yield from (Row(number, split_tabs(line)) for number, line in lines)
        return
    taken: list[Line] = []  # The lines of the row that the csv module is reading.

    def take_lines() -> Iterator[str]:
        for number, line in lines:
            taken.append((number, line))
            # The csv module refuses spaces after a closing quotation mark. Any others may be inside a cell.
            trimmed = line.rstrip(" " if separator == "\t" else " \t")
            yield (trimmed if trimmed.endswith('"') else line) + "\n"

    try:
        for cells in _read_csv(take_lines(), separator, strict=True):
            yield Row(taken[0][0], cells, "\n".join(line for _, line in taken))
            taken.clear()
    except csv.Error as error:
        remedy = "Close every quotation mark, and double those inside a cell."
        raise InputError(f"this row is not valid CSV ({error!s:.60}). {remedy}", file, taken[0][0]) from None


def split_line(line: str) -> list[str]:
    """Split a line at its likeliest separator."""
    return split_tabs(line.rstrip()) if "\t" in line.strip() else _split(line, _likeliest_separator(line))


def describe_columns(cells: Sequence[str]) -> str:
    """List a row's cells for a message."""
    listed = [f"{number} {excerpt(cell)!r}" for number, cell in enumerate(cells[:_MAX_LISTED], 1)]
    return f"{len(cells)} column{'s' * (len(cells) != 1)}: {', '.join(listed)}{', ...' * (len(cells) > _MAX_LISTED)}"


def _read_named_columns(lines: Iterator[Line], file: str, names: Sequence[str]) -> Iterator[Row]:
    # The names show which line is the header, and what separates its cells.
    above: list[Row] = []
    for number, line in islice(lines, TOP_LINES):
        separator = _header_separator(line, file, names)
        if separator:
            break
        above.append(Row(number, split_line(line), line))
    else:
        raise _missing_header(above, file, names)
    header = _split(line, separator)
    if above and _filled_width(_split(above[-1].text, separator)) >= _filled_width(header) > 1:
        remedy = "Move the header to the top, or put an empty row between it and a title."
        raise InputError(f"this row is above the header, but is as wide as a record. {remedy}", file, above[-1].line)

    indices = []
    for name in names:
        headings = matching_names(header, name)
        if len(headings) > 1:
            cause = f"the header has {len(headings)} columns named {name!r}"
            raise InputError(f"{cause}. Rename all but one.", file, number)
        indices.append(header.index(headings[0]))
    rows = read_table_rows(lines, file, separator)
    if len(header) > 1:  # `cat a.tsv b.tsv` repeats the header.
        rows = (row for row in rows if row.cells != header)
    return _choose_cells(rows, file, separator, indices, header)


def _header_separator(line: str, file: str, names: Sequence[str]) -> str | None:
    """Return the separator with which a line has all these headings, if there is one."""
    for separator in _SEPARATORS if suffix(file) == ".csv" else [PLAIN_TABS, *_SEPARATORS]:
        if all(matching_names(_split(line, separator), name) for name in names):
            return separator
    return None


def _missing_header(rows: Sequence[Row], file: str, names: Sequence[str]) -> InputError:
    """Describe the row that is likeliest to be the header: the first with some of the names, or with several cells."""
    row = max(rows, key=lambda row: (any(matching_names(row.cells, name) for name in names), len(row.cells) > 1))
    missing = next((name for name in names if not matching_names(row.cells, name)), names[0])
    cause = f"there is no column {missing!r}. This row has {describe_columns(row.cells)}"
    remedy = f"Choose among them. A name needs a header in the first {TOP_LINES} lines."
    return InputError(f"{cause}. {remedy}", file, row.line)


def _read_numbered_columns(lines: Lines, file: str, indices: Sequence[int]) -> Iterator[Row]:
    separator = PLAIN_TABS
    if suffix(file) == ".csv":
        ahead, lines = tee(lines)
        separator = _even_separator([line for _, line in islice(ahead, TOP_LINES)], file)
    rows = _choose_cells(read_table_rows(lines, file, separator), file, separator, indices, header=None)
    top_rows, rows = tee(rows)
    refuse_header((row for row in top_rows if any(row.cells)), file)
    return rows


def _even_separator(lines: Sequence[str], file: str) -> str:
    """Return the one separator that splits all these lines into equally many cells."""
    fitting = []
    for separator in _SEPARATORS:
        widths = {len(cells) for cells in _read_csv(lines, separator) if any(cells)}
        if len(widths) == 1 and min(widths) > 1:
            fitting.append(separator)
    if len(fitting) > 1 and "\t" not in fitting:
        choices = " or ".join(f"a {_SEPARATORS[separator]}" for separator in fitting)
        raise InputError(f"the cells could be separated by {choices}. Add a header, and choose by name.", file)
    # If none fits, the table has one column or a faulty row. The first row then decides.
    return fitting[0] if fitting else _likeliest_separator(next(filter(str.strip, lines), ""))


def _choose_cells(
    rows: Iterable[Row], file: str, separator: str, indices: Sequence[int], header: Sequence[str] | None
) -> Iterator[Row]:
    """Yield the chosen cells. Refuse a row of another width, in which later cells may be in the wrong columns."""
    separator_name = _SEPARATORS.get(separator, "tab")
    has_tabs = separator_name == "tab"
    needed = max(indices) + 1
    first_row = header
    record_width = 0
    for line, cells, text in rows:
        if not any(cells):
            yield Row(line, [""] * len(indices))
            continue
        if first_row is None and len(cells) < needed:
            cause = f"there is no column {needed}. The first row has {describe_columns(cells)}"
            remedy = "Choose among them, and delete any title. With no header, CSV needs a name that ends in .csv."
            raise InputError(f"{cause}. {remedy}", file, line)
        first_row = first_row or cells
        record_width = record_width or len(cells)
        # Tabs at the end of a line are white space, but an extra comma has moved an empty last cell.
        fits_first_row = len(cells) >= needed and not any(first_row[len(cells) :]) and not any(cells[len(first_row) :])
        if not fits_first_row or (len(cells) != record_width and not has_tabs):
            width = record_width if fits_first_row else len(first_row)
            cause = f"an earlier row has {width} columns, but this one has {describe_columns(cells)}"
            raise InputError(f"{cause}. Look for a missing {separator_name}, or one outside quotes.", file, line)
        # A comma in a sentence leaves a spare cell, and has a space after it.
        has_spare_cells = len(cells) > (len(header) if header else needed)
        if has_spare_cells and not has_tabs and f"{separator} " in re.sub(r'"[^"]*"', '""', text.rstrip()):
            cause = f"a {separator_name} outside quotes seems to split a sentence"
            remedy = f"Put that cell in quotes, or remove the spaces after the {separator_name}s."
            raise InputError(f"{cause}, so the row has {describe_columns(cells)}. {remedy}", file, line)
        yield Row(line, [cells[index] for index in indices])


def _likeliest_separator(line: str) -> str:
    return max(_SEPARATORS, key=lambda separator: len(_split(line, separator)))


def _split(line: str, separator: str) -> list[str]:
    return split_tabs(line) if separator == PLAIN_TABS else next(_read_csv([line], separator), [])


def _read_csv(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(_MAX_CELL)
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _filled_width(cells: Sequence[str]) -> int:
    """Count a row's cells up to the last that is not empty."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)
