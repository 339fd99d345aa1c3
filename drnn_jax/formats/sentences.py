"""Read the sentences that a model is to answer: a file's lines, a column of a table, or the sources of its records.

A model answers any text, even an id or a header. So a file whose sentences are in doubt is refused.
"""

import os
import re
from collections.abc import Iterator
from itertools import chain, tee

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import split_words
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats import conllu, ifttt, json_rows, lookalikes, parents, tables
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.lines import File, Line, Lines, display_name, peek, read_lines, suffix
from drnn_jax.formats.notations import implied_format, notation_module
from drnn_jax.formats.quoting import QUOTED, are_all_quoted, split_tabs, unquote_cell
from drnn_jax.formats.record import Record
from drnn_jax.formats.tables import Column

_CHOOSE_COLUMN = "Choose the sentences with `column`, by its name in a header row or by its number."
_LONGEST_LABEL = 3  # in words


def read_sentences(path: File, column: Column | None = None, default_column: Column | None = None) -> Iterator[str]:
    r"""Read a file's sentences as strings, which a model splits into words in its own way.

    Args:
        path: A file with one sentence on each line, in which a tree after a tab is ignored. It may also be a table, or
            a file or folder of trees with their sentences. `-` is standard input.
        column: The table's column of sentences: its name in the header, or its number from 1 if there is no header.
        default_column: The column to read if `column` is None and the file is a table that has it. Pass
            `parser.column` for the column that a model was trained on.

    Returns:
        An iterator with one string for each record. A blank record gives an empty string.

    >>> from pathlib import Path
    >>> _ = Path("example.csv").write_text('id,text\n7,"hello, Ada"\n')
    >>> list(read_sentences("example.csv", column="text"))
    ['hello, Ada']
    """
    return (" ".join(record.sentence or ()) for record in read_sentence_records(path, column, default_column))


def read_sentence_records(path: File, column: Column | None, default_column: Column | None) -> Iterator[Record]:
    """Yield the records of `read_sentences`, which know their lines."""
    file = display_name(path)
    for record in _read_records(path, column, default_column):
        if record.sentence is None and record.tree:
            raise InputError("this tree has no sentence. Give a file of sentences instead.", file, record.line)
        WORDS.check(len(record.sentence or ()), file, record.line)
        yield record


def read_requests(path: File, column: Column | None = None, default_column: Column | None = None) -> Iterator[str]:
    """Yield the raw requests that a JSON model answers. Nothing in them is changed, not even their white space."""
    file = display_name(path)
    max_words = WORDS.maximum
    for number, text in _read_texts(read_lines(path), file, column, default_column, may_have_trees=False):
        if len(text) > max_words:
            WORDS.check(len(tokenize(text)), file, number)
        yield text


def read_source_lines(path: File) -> Iterator[Line]:
    """Yield the sentences of a file that must have one on each line."""
    remedy = "Give a text file with one sentence on each line, and nothing else."
    return _read_plain_texts(read_lines(path), display_name(path), remedy, may_have_trees=True)


def _read_records(path: File, column: Column | None, default_column: Column | None) -> Iterator[Record]:
    file = display_name(path)
    format = implied_format(path) if column is None else None
    if format == "parents":
        source = parents.sentences_file(path)
        if source is None:
            return parents.read(path)
        texts = read_lines(source)
    else:
        first, lines = peek(read_lines(path))
        if not format and column is None and default_column is None and ifttt.is_header(first):
            format = "ifttt"
        if format and format != "jsonl":
            return notation_module(format).read(lines, file)
        texts = _read_texts(lines, file, column, default_column, may_have_trees=True)
    return (Record(tuple(split_words(text)), None, number) for number, text in texts)


def _read_texts(
    lines: Lines, file: str, column: Column | None, default_column: Column | None, may_have_trees: bool
) -> Iterator[Line]:
    """Yield each record's text as it was typed. `may_have_trees` says whether a line may be `sentence TAB tree`."""
    lines = iter(lines)
    if column is None and default_column is None and not os.path.isfile(file):
        # Blank lines are answered at once, because a pipe may wait for each answer.
        for number, line in lines:
            if line.strip():
                lines = chain([(number, line)], lines)
                break
            yield number, line
    first, lines = peek(lines)
    if default_column is not None:
        default_column = tables.normalize_column(default_column)

    if column is None and (suffix(file) in json_rows.SUFFIXES or json_rows.starts_json(first, file)):
        for number, record in json_rows.read_json_rows(lines, file, rows_are_arrays=isinstance(default_column, int)):
            with errors_at(file, number):
                text = _json_text(record, default_column)
            yield number, text
        return
    if column is None and default_column is not None:
        ahead, lines = tee(lines)
        column = default_column if _has_column(ahead, file, default_column) else None
        del ahead  # It would keep every later line in memory.
    if column is None:
        yield from _read_plain_texts(lines, file, _CHOOSE_COLUMN, may_have_trees)
    else:
        yield from ((row.line, row.cells[0]) for row in tables.read_columns(lines, file, [column]))


def _has_column(lines: Lines, file: str, column: Column) -> bool:
    """Return whether a file is a table with sentences in the column that a model was trained on."""
    if isinstance(column, str):
        return tables.has_heading(lines, file, column)
    # A number says nothing of what a column holds, so the first row must not contradict it.
    first, _ = peek(lines)
    cells = tables.split_line(first) if suffix(file) == ".csv" else split_tabs(first.rstrip())
    if len(cells) < max(column, 2) or lookalikes.looks_like_id(cells[column - 1]):
        return False
    if len(cells) == column == 2:  # This could also be the usual `sentence TAB tree`.
        tree_comes_first = lookalikes.looks_like_tree(cells[0]) and not lookalikes.looks_like_tree(cells[1])
        return tree_comes_first or lookalikes.looks_like_id(cells[0])
    return True


def _json_text(record: object, default_column: Column | None) -> str:
    """Return a record that is a string, or else its default column, or else its "source"."""
    if isinstance(record, str | None):
        return record or ""
    if isinstance(record, list) and isinstance(default_column, int):
        return tables.json_cell(record, default_column)
    key = str(default_column or "source")
    fields = json_rows.with_keys(record, [key, "source"]) if isinstance(record, dict) else {}
    if key != "source" and key in fields:
        return tables.json_cell(fields, key)
    source = fields.get("source")
    if "source" not in fields or not isinstance(source, str | list | None):
        keys = json_rows.describe_keys(record)
        raise InputError(f'this record has {keys}, and no text under "source". {_CHOOSE_COLUMN}')
    return source if isinstance(source, str) else tables.json_cell(fields, "source")


def _read_plain_texts(lines: Lines, file: str, remedy: str, may_have_trees: bool) -> Iterator[Line]:
    """Yield the text of each line, and refuse a table with a message that ends in `remedy`."""
    if suffix(file) == ".csv":
        lines = _read_only_column(lines, file, remedy)
    is_first = True
    has_shown_tree = False
    for number, line in lines:
        if is_first and line.strip():
            _refuse_other_files(line, file, number, remedy)
        cells = split_tabs(line.rstrip())
        is_near_top = number <= tables.TOP_LINES
        may_be_header = is_near_top and (is_first or len(cells) > 1) and lookalikes.could_be_header(cells)
        if may_be_header and any(map(lookalikes.is_sentence_heading, cells)):
            is_table = True
        elif len(cells) == 1:
            is_table = is_near_top and lookalikes.looks_like_csv(line)
        elif may_have_trees:
            is_table = len(cells) > 2 or not (has_shown_tree or _is_sentence_and_tree(*cells))
            has_shown_tree = has_shown_tree or lookalikes.looks_like_tree(cells[1])
        else:
            is_table = is_first or cells[0].isdigit() or suffix(file) == ".tsv"
        if is_table:
            columns = tables.describe_columns(tables.split_line(line))
            raise InputError(f"this looks like a header or a row of a table, with {columns}. {remedy}", file, number)
        if len(cells) > 1 and may_have_trees and _is_unclosed(cells[1]):
            cause = "this line's tree goes on, and its next lines would be read as sentences"
            raise InputError(f"{cause}. Convert the file to brackets, which puts each on one line.", file, number)
        is_first = is_first and not line.strip()
        yield number, cells[0] if may_have_trees else unquote_cell(line)


def _read_only_column(lines: Lines, file: str, remedy: str) -> Iterator[Line]:
    """Yield the cells of a CSV file that must have a single column."""
    for row in tables.read_table_rows(lines, file, ","):
        cells = tables.split_line(row.text.replace("\n", " "))
        if any(cells[1:]):
            raise InputError(f"this row has {tables.describe_columns(cells)}. {remedy}", file, row.line)
        yield row.line, row.cells[0] if row.cells else ""


def _refuse_other_files(first_line: str, file: str, number: int, remedy: str) -> None:
    lookalikes.refuse_yaml(first_line, file, "one sentence on each line")
    if conllu.FIRST_COMMENT.match(first_line.strip()) or conllu.FIRST_ROW.match(first_line.strip()):
        raise InputError("this looks like CoNLL-U. Give one sentence on each line, or end its name in .conllu.", file)
    if json_rows.starts_json(first_line, file):
        raise InputError(f"this looks like JSON. {remedy}", file, number)


def _is_sentence_and_tree(first: str, second: str) -> bool:
    """Return whether two cells are plainly a sentence and its tree, and not an id or a label and then a sentence."""
    if are_all_quoted([first, second]):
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
