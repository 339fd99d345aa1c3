"""Find the texts in a file that a model is to answer: its lines, a column of a table, or its JSON records' sources.

A model answers any text, even an id or a header. So a file whose texts are in doubt is refused.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.formats import conllu, json_rows, lookalikes, tables
from drnn_jax.formats.quoting import QUOTED
from drnn_jax.formats.tables import Column
from drnn_jax.formats.text import Lines, errors_at, peek, suffix

_CHOOSE_COLUMN = "Choose the sentences with `column`, by its name in a header row or by its number."
_LONGEST_LABEL = 3  # in words


class Text(NamedTuple):
    """A sentence as it was typed, and the line on which it starts."""

    line: int
    text: str


def read_texts(
    lines: Lines, file: str, column: Column | None, default_column: Column | None, may_have_trees: bool
) -> Iterator[Text]:
    """Yield the text of each record.

    Args:
        lines: The file's lines.
        file: Its name.
        column: The column to read.
        default_column: The column to read if `column` is None and the file is a table that has it.
        may_have_trees: Whether a line may be `sentence TAB tree`.
    """
    lines = iter(lines)
    if column is None and default_column is None and not os.path.isfile(file):
        # Blank lines are answered at once, because a pipe may wait for each answer.
        for number, line in lines:
            if line.strip():
                lines = chain([(number, line)], lines)
                break
            yield Text(number, line)
    first, lines = peek(lines)
    if default_column is not None:
        default_column = tables.normalize_column(default_column)

    if column is None and (suffix(file) in json_rows.SUFFIXES or json_rows.starts_json(first, file)):
        yield from _read_json_texts(lines, file, default_column)
        return
    if column is None and isinstance(default_column, str):
        has_column, lines = tables.has_named_column(lines, file, default_column)
        column = default_column if has_column else None
    elif column is None and isinstance(default_column, int) and _fits_numbered_column(first, file, default_column):
        column = default_column

    if column is None:
        yield from read_plain_texts(lines, file, _CHOOSE_COLUMN, may_have_trees)
    else:
        yield from (Text(row.line, row.cells[0]) for row in tables.read_columns(lines, file, [column]))


def read_plain_texts(lines: Lines, file: str, remedy: str, may_have_trees: bool) -> Iterator[Text]:
    """Yield the text of each line, and refuse a table with a message that ends in `remedy`."""
    rows: Lines = lines
    if suffix(file) == ".csv":
        rows = ((row.line, row.cells[0]) for row in tables.read_only_column(lines, file, remedy))
    is_first = True
    has_shown_tree = False
    for number, line in rows:
        cells = tables.split_tabs(line.rstrip())
        if line.strip() and is_first:
            _check_first_line(line, file, number, remedy)
        has_heading = (is_first or len(cells) > 1) and any(map(lookalikes.is_sentence_heading, cells))
        is_header = has_heading and number <= tables.TOP_LINES and lookalikes.could_be_header(cells)
        is_row = number <= tables.TOP_LINES and lookalikes.looks_like_csv(line)
        if len(cells) > 1 and may_have_trees:
            is_row = len(cells) > 2 or not (has_shown_tree or _is_pair(cells[0], cells[1]))
            has_shown_tree = has_shown_tree or lookalikes.looks_like_tree(cells[1])
        elif len(cells) > 1:
            is_row = is_first or cells[0].isdigit() or suffix(file) == ".tsv"
        if is_header or is_row:
            columns = tables.describe_columns(tables.split_line(line))
            raise InputError(f"this looks like a header or a row of a table, with {columns}. {remedy}", file, number)
        if len(cells) > 1 and may_have_trees and _is_unclosed(cells[1]):
            cause = "this line's tree goes on, and its next lines would be read as sentences"
            raise InputError(f"{cause}. Convert the file to brackets, which puts each on one line.", file, number)
        is_first = is_first and not line.strip()
        yield Text(number, cells[0] if may_have_trees else tables.unquote_cell(line))


def _check_first_line(line: str, file: str, number: int, remedy: str) -> None:
    lookalikes.refuse_yaml(line, file, "one sentence on each line")
    if conllu.FIRST_COMMENT.match(line.strip()) or conllu.FIRST_ROW.match(line.strip()):
        raise InputError("this looks like CoNLL-U. Give one sentence on each line, or end its name in .conllu.", file)
    if json_rows.starts_json(line, file):
        raise InputError(f"this looks like JSON. {remedy}", file, number)


def _is_pair(first: str, second: str) -> bool:
    """Return whether two cells are plainly a sentence and its tree, and not an id or a label and then a sentence."""
    if tables.are_all_quoted([first, second]):
        return False
    if lookalikes.looks_like_id(first):
        return second.startswith(("(", "[")) and second.endswith((")", "]"))
    if lookalikes.looks_like_tree(second) or _is_unclosed(second) or not first:
        return True
    # The tree has no brackets, so the first cell must be too long for a label, or the second too short for a sentence.
    words = first.split()
    is_heading = lookalikes.could_be_header([first]) and any(map(lookalikes.is_sentence_heading, words))
    return len(words) > _LONGEST_LABEL or (len(words) > 1 and len(second.split()) == 1 and not is_heading)


def _is_unclosed(tree: str) -> bool:
    unquoted = re.sub(QUOTED, "", tree)
    return tree.startswith("(") and unquoted.count("(") > unquoted.count(")")


def _fits_numbered_column(first_line: str, file: str, column: int) -> bool:
    """Return whether a file is a table with sentences in the column that a model was trained on.

    A number says nothing of what a column holds, so the first row must not contradict it.
    """
    cells = tables.split_line(first_line) if suffix(file) == ".csv" else tables.split_tabs(first_line.rstrip())
    if len(cells) < max(column, 2) or lookalikes.looks_like_id(cells[column - 1]):
        return False
    if len(cells) == column == 2:  # This could also be the usual `sentence TAB tree`.
        tree_comes_first = lookalikes.looks_like_tree(cells[0]) and not lookalikes.looks_like_tree(cells[1])
        return tree_comes_first or lookalikes.looks_like_id(cells[0])
    return True


def _read_json_texts(lines: Lines, file: str, default_column: Column | None) -> Iterator[Text]:
    for line, record in json_rows.read_json_rows(lines, file, rows_are_arrays=isinstance(default_column, int)):
        with errors_at(file, line):
            text = _json_text(record, default_column)
        yield Text(line, text)


def _json_text(record: Any, default_column: Column | None) -> str:
    """Return a record that is a string, or else its default column, or else its "source"."""
    if record is None or isinstance(record, str):
        return record or ""
    if isinstance(record, list) and isinstance(default_column, int):
        return tables.json_cell(record, default_column)
    if not isinstance(record, dict):
        raise InputError(f"this record is neither an object nor a string. {_CHOOSE_COLUMN}")
    key = str(default_column or "source")
    fields = json_rows.with_keys(record, [key, "source"])
    if key != "source" and key in fields:
        return tables.json_cell(fields, key)
    if "source" not in fields or not isinstance(fields["source"], str | list | None):
        keys = json_rows.describe_keys(record)
        raise InputError(f'this record has {keys}, but no text under "source". {_CHOOSE_COLUMN}')
    return fields["source"] if isinstance(fields["source"], str) else tables.json_cell(fields, "source")
